"""Ordinary files work, and others get an answer that names the cause."""

import gzip
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

import irimport
from irimport import FileError
from tests.support.models import model_with_initializer

WEIGHT = np.arange(2000, dtype=np.float32)
MODEL = model_with_initializer(numpy_helper.from_array(WEIGHT, "w"))
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def assert_works(path):
    assert irimport.build(path)().tolist() == WEIGHT.tolist()


def write_external(path, location, **entries):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[2000], data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model_with_initializer(tensor).SerializeToString())
    return path


@pytest.mark.parametrize("name", ["a b/mödel 模型.onnx", "M.ONNX", "model", "model.pb"])
def test_names(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(MODEL.SerializeToString())
    assert_works(tmp_path / name)


@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto", ".ONNXJSON"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_forms_as_windows_saves_them(tmp_path, suffix):
    onnx.save(MODEL, tmp_path / f"plain{suffix.lower()}")
    text = (tmp_path / f"plain{suffix.lower()}").read_text()
    (tmp_path / f"m{suffix}").write_text(text, "utf-8-sig", newline="\r\n")
    assert_works(tmp_path / f"m{suffix}")


@pytest.mark.parametrize("suffix", [".onnx", ".irm"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS, "Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML page"),
        (pickle.dumps({"w": 1}), "pickled checkpoint"),
        (gzip.compress(b"model"), "gzip archive"),
        (safetensors.numpy.save({"w": WEIGHT}), "safetensors file, which has weights but no graph"),
        (b"\xff" * 64, "or a damaged one"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_what_is_not_a_model(tmp_path, suffix, content, message):
    (tmp_path / f"m{suffix}").write_bytes(content)
    with pytest.raises(FileError, match=f"m{suffix}: .*{message}"):
        irimport.load(tmp_path / f"m{suffix}")


@pytest.mark.parametrize(
    ("member", "message"), [("archive/data.pkl", "PyTorch checkpoint"), ("m.onnx", "zip archive")]
)
def test_zip_archives(tmp_path, member, message):
    with zipfile.ZipFile(tmp_path / "m.onnx", "w") as archive:
        archive.writestr(member, "content")
    with pytest.raises(FileError, match=message):
        irimport.load(tmp_path / "m.onnx")


def test_a_file_cut_at_any_point_is_called_truncated():
    data = MODEL.SerializeToString()
    for length in [*range(1, 40), 4000, *range(len(data) - 20, len(data))]:
        with pytest.raises(FileError, match="truncated"):
            irimport.load(data[:length])


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    cases = {"absent.onnx": "no such file", "pipe.onnx": "not a regular file", ".": "a folder"}
    for name, message in cases.items():
        with pytest.raises(FileError, match=message):
            irimport.load(tmp_path / name)


def test_the_hugging_face_cache(tmp_path):
    write_external(tmp_path / "blobs" / "aaa", "m.onnx_data")
    WEIGHT.tofile(tmp_path / "blobs" / "bbb")
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/aaa")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/bbb")
    assert_works(snapshot / "m.onnx")


def hub_cache(cache, model_blob, data_blob):
    """A snapshot's links lead to the repository's blobs, and those to the given files."""
    repository = cache / "models--acme--net"
    snapshot = repository / "snapshots" / "0123" / "onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, etag, blob in [("m.onnx", "e1", model_blob), ("m.onnx_data", "e2", data_blob)]:
        real = cache / blob if blob else repository / "blobs" / etag
        real.parent.mkdir(parents=True, exist_ok=True)
        write_external(real, "m.onnx_data") if name == "m.onnx" else WEIGHT.tofile(real)
        if blob:
            (repository / "blobs" / etag).symlink_to(f"../../{blob}")
        (snapshot / name).symlink_to(f"../../../blobs/{etag}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("model_blob", [None, f"blobs/aa/{'a' * 64}"])
@pytest.mark.parametrize("data_blob", [None, f"blobs/bb/{'b' * 64}"])
def test_the_caches_shared_blobs(tmp_path, model_blob, data_blob):
    hub_cache(tmp_path / "cache", model_blob, data_blob)
    (tmp_path / "linked").symlink_to("cache")
    for cache in ("cache", "linked"):
        assert_works(tmp_path / cache / "models--acme--net/snapshots/0123/onnx/m.onnx")


@pytest.mark.parametrize(
    "data_blob",
    [
        "token",
        "blobs/bb/token",
        f"blobs/cc/{'b' * 64}",
        f"../blobs/bb/{'b' * 64}",
        "other/blobs/e2",
    ],
)
def test_other_links_out_of_the_cache_are_refused(tmp_path, data_blob):
    with pytest.raises(FileError, match="outside the model's folder"):
        irimport.convert(hub_cache(tmp_path / "cache", None, data_blob))


def test_a_link_in_place_of_the_shared_blobs_is_refused(tmp_path):
    path = hub_cache(tmp_path / "cache", None, f"blobs/bb/{'b' * 64}")
    (tmp_path / "cache/blobs").rename(tmp_path / "private")
    (tmp_path / "cache/blobs").symlink_to("../private")
    with pytest.raises(FileError, match="outside the model's folder"):
        irimport.convert(path)


def test_a_linked_model_has_data_beside_its_real_file(tmp_path):
    (tmp_path / "link.onnx").symlink_to(write_external(tmp_path / "real" / "m.onnx", "data"))
    WEIGHT.tofile(tmp_path / "real" / "data")
    assert_works(tmp_path / "link.onnx")


def test_hard_links_in_a_read_only_folder(tmp_path):
    path = write_external(tmp_path / "model" / "m.onnx", "./data", offset=8)
    (tmp_path / "elsewhere").write_bytes(bytes(8) + WEIGHT.tobytes() + bytes(8))
    path.with_name("data").hardlink_to(tmp_path / "elsewhere")
    path.parent.chmod(0o555)
    assert_works(path)


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "link", "up/secret", None])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    WEIGHT.tofile(tmp_path / "secret")
    path = write_external(tmp_path / "model" / "m.onnx", location or tmp_path / "secret")
    path.with_name("link").symlink_to("../secret")
    path.with_name("up").symlink_to("..")
    with pytest.raises(FileError, match="outside the model's folder"):
        irimport.convert(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, '"data" is missing'), (bytes(100), "too short: it has 100 bytes"), (LFS, "Git LFS")],
)
def test_data_that_is_missing_or_short(tmp_path, content, message):
    path = write_external(tmp_path / "m.onnx", "data", length=8000)
    if content:
        (tmp_path / "data").write_bytes(content)
    with pytest.raises(FileError, match=message):
        irimport.convert(path)
