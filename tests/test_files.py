"""A model's file changes while the model is in use."""

import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irimport
from irimport import FileError
from irimport.ir import mapped
from tests.support.commands import command
from tests.support.models import assert_same, with_weights

X = np.ones((1, 64), np.float32)
LAYER = """
g (float[1, 64] x) => (float[1, 64] y) {
    p = MatMul (x, w)
    q = Mul (p, s)
    y = Add (q, b)
}"""


@pytest.fixture(params=[0, 10_000], ids=["no descriptor", "descriptor"])
def descriptors(request, monkeypatch):
    monkeypatch.setattr(mapped, "_MAX_DESCRIPTORS", request.param)


@pytest.fixture(params=["onnx", "external", "irm"])
def files(request, tmp_path, descriptors):
    """The model's file, and the one that holds its weights."""
    path = tmp_path / ("m.irm" if request.param == "irm" else "m.onnx")
    model = irimport.load(with_weights(LAYER, w=(64, 64), s=(64,), b=(64,)))
    irimport.save(model, path, external_data=request.param == "external")
    weights = next(tmp_path.glob("*.data"), path)
    os.utime(weights, (1e9, 1e9))  # The clock of a file system ticks only every few milliseconds.
    return path, weights


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(64))


def truncate(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_the_next_use_notices(files, change, tmp_path):
    path, weights = files
    loaded, untouched = irimport.load(path), irimport.load(path)
    converted, folded = irimport.convert(loaded), irimport.convert(loaded, passes=["fold_weights"])
    built, prepared = irimport.build(converted), irimport.backend.prepare(converted)
    change(weights)
    for use in [
        lambda: built(X),
        lambda: built.apply({}, X),
        lambda: prepared.run([X]),
        lambda: irimport.convert(loaded),
        lambda: irimport.convert(untouched),
        lambda: irimport.build(converted),
        lambda: irimport.build(folded),
        lambda: irimport.save(loaded, tmp_path / f"again{path.suffix}"),
        lambda: irimport.save(converted, tmp_path / "again.irm"),
        lambda: irimport.save(folded, tmp_path / "again.irm"),
        lambda: pickle.dumps(converted),
    ]:
        with pytest.raises(FileError, match=f"{weights.name}: the file was overwritten or trunc"):
            use()
    assert not list(tmp_path.glob("again*"))


def test_replacing_or_deleting_the_file_is_harmless(files):
    path, weights = files
    built = irimport.build(path)
    expected = built(X)
    other = weights.with_name("other")
    other.write_bytes(b"something else")
    other.replace(weights)
    assert_same(built(X), expected)
    weights.unlink()
    assert_same(built(X), expected)


def test_more_data_files_than_descriptors(tmp_path):
    builder = irimport.OnnxBuilder()
    weights = [np.full(2000, index, np.float32) for index in range(300)]
    builder.output(builder.node("Sum", builder.input("x", "float32", [1]), *weights), "y")
    proto, path = irimport.to_onnx(builder.model()), tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=False)
    assert len(list(tmp_path.iterdir())) == 301
    script = """
import resource, sys, irimport
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
models = [irimport.build(sys.argv[1]) for _ in range(3)]
irimport.save(irimport.load(sys.argv[1]), sys.argv[1])
print([int(model([0.0])[-1]) for model in [*models, irimport.build(sys.argv[1])]])
"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output == f"{[sum(range(300))] * 4}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_mapping_lasts_as_long_as_its_views(files):
    def is_mapped():
        gc.collect()
        return str(files[1]) in Path("/proc/self/maps").read_text()

    model = irimport.load(files[0])
    view = max((v.initializer.numpy() for v in model.graph.initializers), key=np.size)[1:]
    copy = view.copy()
    del model
    assert is_mapped() and not view.flags.writeable
    assert_same(view, copy)
    del view
    assert not is_mapped()


def test_a_system_that_cannot_replace_a_mapped_file(tmp_path, monkeypatch):
    path = tmp_path / "m.irm"
    irimport.save(irimport.load(with_weights(LAYER, w=(64, 64), s=(64,), b=(64,))), path)
    before = path.read_bytes()

    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "replace", refuse)
    result = command("convert", path, "-o", path)
    assert result.code == 1 and "On Windows" in result.err and "another name" in result.err
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
