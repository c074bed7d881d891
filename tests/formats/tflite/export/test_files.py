"""The file itself, and the command that writes it."""

import io
import os
import zipfile

import numpy as np
import pytest

import irimport
from irimport import DType, FileError, ops
from irimport.formats.tflite import container
from irimport.formats.tflite.export import graph_writer
from irimport.ir import IRTensor
from tests.benchmarks.measuring import peak_private_megabytes
from tests.benchmarks.synthetic import write_external
from tests.mappings.tflite.cases.movement import detection
from tests.support.commands import command
from tests.support.litert import litert, made_up, operators, run, schema, traced, written
from tests.support.models import SAMPLE, SAMPLE_INPUTS
from tests.support.tflite_files import Net, Op, T, drawn, file_of, one, result, tables_of


def buffers_of(data):
    model = schema.Model.GetRootAs(data)
    return [model.Buffers(index) for index in range(1, model.BuffersLength())]


def test_weights_lie_aligned():
    data = written(SAMPLE)
    start = np.frombuffer(data, np.uint8).ctypes.data
    assert {(each.DataAsNumpy().ctypes.data - start) % 16 for each in buffers_of(data)} == {0}


def test_above_the_limit_weights_go_behind_the_flatbuffer(monkeypatch):
    monkeypatch.setattr(container, "MAX_FLATBUFFER", 1000)
    data, inputs = written(SAMPLE), made_up(irimport.convert(SAMPLE), batch=2)
    assert all(each.DataIsNone() and each.Offset() % 16 == 0 for each in buffers_of(data))
    expected = irimport.build(SAMPLE)(*inputs)
    assert np.allclose(run(data, [inputs])[0][0], expected, atol=1e-5)
    assert np.allclose(irimport.build(data)(*inputs), expected, atol=1e-5)


@pytest.mark.exhaustive
def test_a_file_above_2_gb_is_streamed(tmp_path):
    source, path = tmp_path / "big.onnx", tmp_path / "big.tflite"
    write_external(source, 9 * 2**28)
    assert peak_private_megabytes("convert", source, "-o", path) < 300
    assert path.stat().st_size > 2**31
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=kernels)
    model = irimport.convert(source)
    (x,) = made_up(model, **dict.fromkeys(map(str, model.graph.inputs[0].shape), 1))
    (actual,) = interpreter.get_signature_runner()(**{model.graph.inputs[0].name: x}).values()
    assert np.allclose(actual, irimport.build(model)(x), rtol=1e-3, atol=1e-3)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    class Unreadable(IRTensor):
        name, dtype, shape = "w", DType.INT8, (2**20,)

        def numpy(self):
            raise OSError(28, os.strerror(28))

    model = traced(lambda: ops.cast(ops.weight(Unreadable(), "w"), dtype=DType.FLOAT32))
    (path := tmp_path / "m.tflite").write_bytes(b"earlier")
    with pytest.raises(FileError, match="No space"):
        irimport.save(model, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_metadata_and_files_reach_a_written_file(tmp_path):
    entries = {"TFLITE_METADATA": b"\0\xff\1", "note": b"text", "OfflineMemoryAllocation": b"\1"}
    tables = tables_of(one("TANH", [drawn("float32", 2)]).net)
    tables.metadata = [
        schema.MetadataT(name, i) for i, name in enumerate(entries, len(tables.buffers))
    ]
    tables.buffers += [schema.BufferT(list(data)) for data in entries.values()]
    source = io.BytesIO(file_of(tables))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    irimport.save(irimport.convert(source.getvalue()), tmp_path / "m.irm")
    data = written(tmp_path / "m.irm")
    model = schema.ModelT.InitFromPackedBuf(data)
    kept = {each.name.decode(): bytes(model.buffers[each.buffer].data) for each in model.metadata}
    assert kept == {name: entries[name] for name in ("TFLITE_METADATA", "note")}
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog"
    assert run(data, [[np.zeros(2, "f")]])[0][0].tolist() == [0, 0]


def test_a_custom_operator_of_the_source_is_kept(tmp_path):
    x, between, y = T(drawn("float32", 1, 4)), *(result("float32", shape=(1, 4)) for _ in "ab")
    nodes = [Op("Acme", [x], [between], custom={"on": True}, version=2), Op("TANH", [between], [y])]
    (source := tmp_path / "in.tflite").write_bytes(file_of(Net([x], [y], nodes)))
    assert command("convert", source, "-o", tmp_path / "out.tflite").code == 0
    before, after = (
        schema.ModelT.InitFromPackedBuf(path.read_bytes())
        for path in (source, tmp_path / "out.tflite")
    )
    assert (after.operatorCodes[0].customCode, after.operatorCodes[0].version) == (b"Acme", 2)
    first = [bytes(each.subgraphs[0].operators[0].customOptions) for each in (before, after)]
    assert first[0] == first[1] and len(after.subgraphs[0].operators) == 2


@pytest.mark.parametrize(
    "case", [case for case in detection() if case.net.nodes[0].custom], ids=lambda case: case.id
)
def test_a_detectors_last_operator_is_kept(case, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(source := file_of(case.net))
    assert command("convert", path, "-o", path).code == 0
    calls = [[x.data for x in case.net.inputs]]
    assert operators(path.read_bytes()) == {"CUSTOM": 1}
    assert run(path.read_bytes(), calls)[0][3] == run(source, calls)[0][3] > 0


def test_micro_prints_its_resolver(tmp_path):
    path = tmp_path / "m.tflite"
    ended = command("convert", SAMPLE, "-o", path, "--profile", "micro", "--dim", "batch=1")
    used = operators(path.read_bytes())
    assert f"MicroMutableOpResolver<{len(used)}>" in ended.out and "AddConv2D();" in ended.out
    assert all(name in ended.out for name in used)
    assert command("convert", SAMPLE, "-o", path, "--profile", "nano").code == 2
    assert command("convert", SAMPLE, "-o", tmp_path / "m.onnx", "--profile", "micro").code == 2


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx"])
@pytest.mark.parametrize("given", [[], ["--inputs", SAMPLE_INPUTS]])
def test_verify_runs_the_result(name, given, tmp_path):
    ended = command("convert", SAMPLE, "-o", tmp_path / name, "--verify", *given)
    assert ended.code == 0 and "passed" in ended.out


def test_verify_keeps_a_wrong_file_from_being_written(tmp_path, monkeypatch):
    def with_other_activations(graph):
        for node in graph.nodes:
            node.op_type = "TANH" if node.op_type == "RELU" else node.op_type

    monkeypatch.setattr(graph_writer, "fuse_into_layers", with_other_activations)
    ended = command("convert", SAMPLE, "-o", tmp_path / "m.tflite", "--verify")
    assert ended.code == 1 and "FAILED" in ended.out and not any(tmp_path.iterdir())
