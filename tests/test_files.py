"""A model's file changes while the model is in use."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import FileError
from tests.support.commands import command
from tests.support.models import assert_same, with_weights

X = np.ones((1, 64), np.float32)
LAYER = """
g (float[1, 64] x) => (float[1, 64] y) {
    p = MatMul (x, w)
    q = Mul (p, s)
    y = Add (q, b)
}"""


@pytest.fixture(params=["onnx", "external", "irm"])
def files(request, tmp_path):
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
