import errno
import os
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import irimport
from irimport import DType, FileError, Model, Tensor, ops
from irimport.formats.irm import check_weights
from tests.formats.irm.specimen import specimen
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same


@pytest.fixture
def path(tmp_path):
    irimport.save(irimport.convert(SAMPLE), tmp_path / "m.irm")
    return tmp_path / "m.irm"


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_everything_survives_a_round_trip(tmp_path):
    irimport.save(specimen(), tmp_path / "a.irm")
    loaded = irimport.load(tmp_path / "a.irm")
    irimport.save(loaded, tmp_path / "b.irm")
    assert str(loaded) == str(specimen())
    assert (tmp_path / "a.irm").read_bytes() == (tmp_path / "b.irm").read_bytes()
    assert safetensors.numpy.load_file(tmp_path / "a.irm")["int4"].tolist()[0] == 0x78


def test_safetensors_finds_the_weights_under_their_source_names(path):
    stored = safetensors.numpy.load_file(path)
    for value in irimport.load(SAMPLE).graph.initializers:
        assert np.array_equal(stored[value.name], value.initializer.numpy())


def test_the_same_input_gives_the_same_bytes(path, tmp_path):
    code = "import irimport, sys; irimport.save(irimport.convert(sys.argv[1]), sys.argv[2])"
    python(code, SAMPLE, tmp_path / "again.irm", PYTHONHASHSEED="123")
    assert (tmp_path / "again.irm").read_bytes() == path.read_bytes()


def test_it_runs_without_onnx(path):
    code = """import sys; sys.modules["onnx"] = None
import irimport, numpy
print(irimport.build(sys.argv[1])(**numpy.load(sys.argv[2])).argmax(1))"""
    assert python(code, path, SAMPLE_INPUTS).stdout == "[0 1 2 3 4 5 6 7 8 9]\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'version":"3"', b'version":"4"', "format version 4.*Upgrade irimport"),
        (b"softmax", b"softmix", "graph does not match its checksum"),
        (b'"data_offsets":[0,', b'"data_offsets":[4,', "overlap or leave a gap"),
    ],
)
def test_a_changed_header_is_refused(path, old, new, message):
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FileError, match=message):
        irimport.load(path)


@pytest.mark.parametrize("length", [4, 20, 200, -1])
def test_a_truncated_file_is_refused(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(FileError, match="damaged one"):
        irimport.load(path)


def test_a_changed_weight_fails_its_checksum(path):
    assert check_weights(path) == 6
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(FileError, match='tensor ".*" does not match its checksum'):
        check_weights(path)


@pytest.mark.parametrize("dtype", ["float32", "int4", "string"])
@pytest.mark.parametrize("size", [2, 4096])
def test_a_changed_weight_is_neither_run_nor_written_again(tmp_path, dtype, size):
    builder = irimport.OnnxBuilder()
    weight = np.full(size, "a" if dtype == "string" else 1, irimport.DType(dtype).numpy)
    builder.output(builder.node("Identity", weight), "y")
    irimport.save(builder.model(), path := tmp_path / "damaged.irm")
    data = bytearray(path.read_bytes())
    data[-3 if dtype == "string" else -1] ^= 1
    path.write_bytes(data)
    for use in [
        lambda: irimport.build(path)(),
        lambda: irimport.save(irimport.convert(path), tmp_path / "again.irm"),
        lambda: irimport.save(irimport.convert(path), tmp_path / "again.onnx"),
        lambda: pickle.dumps(irimport.load(path)),
    ]:
        with pytest.raises(FileError, match="damaged.irm: .* does not match its checksum"):
            use()
    assert not list(tmp_path.glob("again*"))


def test_a_weight_is_summed_once_and_only_when_it_is_read(tmp_path, monkeypatch):
    builder = irimport.OnnxBuilder()
    x = builder.input("x", "float32", [1, 64])
    builder.output(builder.node("MatMul", x, np.ones((64, 64), np.float32)), "y")
    irimport.save(builder.model(), tmp_path / "m.irm")
    sizes, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data: sizes.append(len(data)) or crc32(data))
    model = irimport.convert(tmp_path / "m.irm")
    assert sizes == []
    irimport.build(model), irimport.build(model)
    assert sizes == [64 * 64 * 4]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(path, fault):
    def fail(done, total):
        raise fault

    before = path.read_bytes()
    with pytest.raises((FileError, KeyboardInterrupt)):
        irimport.save(specimen(), path, progress=fail)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_killed_write_leaves_the_earlier_file(path):
    code = """import irimport, os, sys
path = sys.argv[1]
irimport.save(irimport.load(path), path, progress=lambda *_: os.kill(os.getpid(), 9))"""
    before = path.read_bytes()
    assert python(code, path).returncode == -9
    assert path.read_bytes() == before


def test_writing_over_the_file_that_is_being_read(path):
    model = irimport.build(path)
    irimport.save(irimport.load(path), path)
    irimport.save(specimen(), path)
    assert model(**np.load(SAMPLE_INPUTS)).argmax(1).tolist() == list(range(10))


def test_bfloat16_is_stored_as_safetensors_own(tmp_path):
    weight = Tensor(np.array([[1.5, -2]], DType.BFLOAT16.numpy))
    graph = ops.trace(lambda: ops.weight(weight, "w") * 2)
    irimport.save(Model("core", graph), tmp_path / "m.irm")
    assert_same(safetensors.numpy.load_file(tmp_path / "m.irm")["w"], weight.numpy())
