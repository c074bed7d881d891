import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import irimport
from irimport import DType, FileError, Model, Tensor, ops
from irimport.storage import check_weights
from tests.storage.specimen import specimen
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
        (b'version":"2"', b'version":"3"', "format version 3.*Upgrade irimport"),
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
