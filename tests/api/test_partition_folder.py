import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest

import irimport
from irimport import Device, FileError, OnnxBuilder
from irimport.api.partition_folder import read_manifest
from tests.support.models import oracle

FEEDS = {"../x": np.ones(1000, np.float32)}


def partition(amount, repeats):
    builder = OnnxBuilder(name="../../graph")
    x = builder.input("../x", "float32", [1000])
    for _ in range(repeats):
        x = builder.node("Abs", builder.node("Add", x, np.full(1000, amount, np.float32)))
    builder.output(x, "/y")
    return irimport.partition(builder.model(), [Device("../NPU", ["Add"]), Device("CPU")])


def result(folder):
    return read_manifest(folder).run(FEEDS, oracle)[0][0]


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_manifest_lists_the_parts_and_finds_the_model(tmp_path):
    (tmp_path / "here").mkdir()
    irimport.save(partition(2, 1).model, tmp_path / "here/m.onnx")
    devices = [Device("NPU", ["Add"]), Device("CPU")]
    irimport.partition(tmp_path / "here/m.onnx", devices).save(tmp_path / "here/new/parts")
    folder = (tmp_path / "here").rename(tmp_path / "there") / "new/parts"
    entries = json.loads((folder / "manifest.json").read_text())["parts"]
    assert [
        [entry[key] for key in ("file", "device", "inputs", "outputs")] for entry in entries
    ] == [
        ["part_000.onnx", "NPU", ["../x"], ["_add"]],
        ["part_001.onnx", "CPU", ["_add"], ["/y"]],
    ]
    assert read_manifest(folder).model.resolve() == tmp_path / "there/m.onnx"
    assert result(folder) == 3


def test_a_new_partition_removes_the_earlier_one_and_nothing_else(tmp_path):
    partition(2, 3).save(tmp_path / "out", external_data=True)
    for name in ("victim.onnx", "out/notes.txt", "out/part_099.onnx"):
        (tmp_path / name).write_text("mine")
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    manifest["files"] += ["../victim.onnx", "notes.txt"]
    (tmp_path / "out/manifest.json").write_text(json.dumps(manifest))
    partition(5, 1).save(tmp_path / "out")
    assert result(tmp_path / "out") == 6
    kept = ["manifest.json", "notes.txt", "part_000.onnx", "part_001.onnx", "part_099.onnx"]
    assert sorted(files(tmp_path / "out")) == kept
    assert (tmp_path / "victim.onnx").exists()


@pytest.mark.parametrize("name", ["manifest.json", "part_001.onnx"])
def test_a_file_of_someone_elses_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileError, match=f"{name}.*se another folder"):
        partition(2, 1).save(tmp_path)
    assert files(tmp_path) == {name: b"{}"}


def test_a_part_is_not_replaced_by_its_own_parts(tmp_path):
    partition(2, 1).save(tmp_path)
    with pytest.raises(FileError, match="its own parts would take its place"):
        irimport.partition(tmp_path / "part_000.onnx", [Device("CPU")]).save(tmp_path)
    assert result(tmp_path) == 3


def before_each_change(monkeypatch, act):
    def watched(function):
        def call(*arguments, **options):
            act()
            return function(*arguments, **options)

        return call

    for name in ("fsync", "replace", "link", "unlink"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))


def test_a_process_killed_at_any_step_leaves_a_whole_partition(tmp_path, monkeypatch):
    folder, snapshots = tmp_path / "out", []
    partition(2, 2).save(folder, external_data=True)
    with monkeypatch.context() as patch:
        before_each_change(
            patch, lambda: snapshots.append(shutil.copytree(folder, tmp_path / str(len(snapshots))))
        )
        partition(7, 1).save(folder, external_data=True)
    assert [key for key, _ in itertools.groupby(map(result, snapshots))] == [5, 8]
    for snapshot in snapshots:
        partition(1, 1).save(snapshot)
        assert sorted(path.name for path in snapshot.glob("part*")) == [
            "part_000.onnx",
            "part_001.onnx",
        ]
        assert result(snapshot) == 2
        assert [path for path in snapshot.glob(".*.partial") if path.is_dir()] == []


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_write_leaves_things_as_they_were(fault, step, exists, tmp_path, monkeypatch):
    if exists:
        partition(2, 2).save(tmp_path / "out")
    before, steps = files(tmp_path), itertools.count()

    def fsync(_):
        if next(steps) == step:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((FileError, KeyboardInterrupt)):
        partition(7, 1).save(tmp_path / "out", external_data=True)
    assert files(tmp_path) == before
    assert (tmp_path / "out").exists() == exists


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"file": "', '"file": "../', "outside the folder"), ('"device"', '"dev"', "damaged")],
)
def test_a_damaged_manifest_is_refused(old, new, message, tmp_path):
    partition(2, 1).save(tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FileError, match=message):
        read_manifest(tmp_path)
