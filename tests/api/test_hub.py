"""Models on the Hugging Face hub. A folder stands in for it."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import irimport
from irimport import Device, FileError
from irimport.api.partition_folder import read_manifest
from irimport.hub import HubFile
from tests.support.commands import command
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same


@pytest.fixture
def requests(tmp_path, monkeypatch):
    (tmp_path / "hub/onnx").mkdir(parents=True)
    irimport.save(irimport.load(SAMPLE), tmp_path / "hub/onnx/m.onnx", external_data=True)
    made = []

    def download(repo, path, *, revision, repo_type):
        made.append((repo, path, revision))
        (tmp_path / "cache/onnx").mkdir(parents=True, exist_ok=True)
        cached = tmp_path / "cache" / path
        return cached if cached.exists() else shutil.copy(tmp_path / "hub" / path, cached)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return made


def test_a_model_comes_with_its_external_data(requests):
    image = np.load(SAMPLE_INPUTS)["image"]
    built = irimport.build("hf://acme/digits@v2/onnx/m.onnx")
    assert_same(built(image), irimport.build(SAMPLE)(image))
    assert [(repo, Path(path).suffix, at) for repo, path, at in requests] == [
        ("acme/digits", ".onnx", "v2"),
        ("acme/digits", ".data", "v2"),
    ]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("models/acme/digits/m.onnx", ("acme/digits", "m.onnx", None, "model")),
        ("datasets/acme/digits/a/m.onnx", ("acme/digits", "a/m.onnx", None, "dataset")),
        ("spaces/acme/digits@v2/m.onnx", ("acme/digits", "m.onnx", "v2", "space")),
        ("acme/digits@refs/pr/1/a/m.onnx", ("acme/digits", "a/m.onnx", "refs/pr/1", "model")),
        ("acme/digits@fix%2Fpads/m.onnx", ("acme/digits", "m.onnx", "fix/pads", "model")),
    ],
)
def test_addresses_mean_what_they_mean_to_the_hub(address, expected, monkeypatch):
    def download(repo, path, *, revision, repo_type):
        assert (repo, path, revision, repo_type) == expected
        return SAMPLE

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for source in (f"hf://{address}", Path(f"hf://{address}")):
        assert irimport.load(source).format == "onnx"


@pytest.mark.parametrize(
    ("address", "message"),
    [("acme", "names no file"), ("datasets/a/b", "names no file"), ("buckets/a/b/m", "bucket")],
)
def test_addresses_of_other_things(address, message, requests):
    with pytest.raises(FileError, match=message):
        irimport.load(f"hf://{address}")
    assert not requests


def test_the_commands_take_an_address(requests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("convert", "hf://acme/digits/onnx/m.onnx").out.startswith("m.irm: ")
    for name in ("inspect", "check"):
        assert command(name, "hf://acme/digits/onnx/m.onnx").out.startswith("hf://acme/digits/")
    assert "cannot be downloaded" in command("check", "hf://acme/digits/absent.onnx").err
    assert "names no file" in command("check", "hf://acme/digits").err


@pytest.mark.parametrize("location", ["../x", "/x", "a/../../x"])
def test_data_outside_the_models_folder_is_not_fetched(location):
    with pytest.raises(FileError, match="outside its folder"):
        HubFile("acme/digits", "onnx/m.onnx", None).beside(location)


def test_a_partition_names_the_downloaded_file(requests, tmp_path):
    irimport.partition("hf://acme/digits/onnx/m.onnx", [Device("CPU")]).save(tmp_path / "parts")
    assert read_manifest(tmp_path / "parts").model.samefile(tmp_path / "cache/onnx/m.onnx")
