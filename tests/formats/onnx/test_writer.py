import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import irimport
from irimport import FileError, OnnxBuilder
from irimport.formats.onnx import writer
from irimport.testing import node_cases
from tests.support.cases import TRICKY_CASES
from tests.support.models import parse, run_written

X = np.ones(1000, np.float32)


def adder(amount):
    """`x + amount`, with a weight that is large enough to be external."""
    builder = OnnxBuilder()
    x = builder.input("x", "float32", [1000])
    builder.output(builder.node("Add", x, np.full(1000, amount, np.float32)), "y")
    return builder.model()


def added(path):
    return run_written(path, {"x": X})[0][0] - 1


def laden():
    """A model with something in each field that is easy to lose."""
    model = parse(
        """
        main (float[n, 1000] x, bool c) => (float[n, 1000] y, float[2] z) {
            a = com.acme.Twice <gain = 2.0> (x)
            b = Add(a, w)
            y = If(c) <
                then_branch = yes () => (float[n, 1000] t) { t = Relu(b) },
                else_branch = no () => (float[n, 1000] e) { e = Neg(b) }>
            z = com.acme.Opaque(s)
        }
        <domain: "com.acme", opset_import: ["": 21]>
        Twice <gain, bias: float = 1.0> (v) => (r) {
            g = Constant <value_float: float = @gain> ()
            r = Mul(v, g)
        }
        """,
        com_acme=1,
    )
    graph, function = model.graph, model.functions[0]
    weight = numpy_helper.from_array(np.arange(1000, dtype=np.float32), "w")
    typed = helper.make_tensor("typed", TensorProto.FLOAT, [300], range(300))
    values = numpy_helper.from_array(np.arange(600, dtype=np.float32), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.arange(600)), [900])
    graph.initializer.append(weight)
    graph.sparse_initializer.append(sparse)
    type_ = helper.make_tensor_type_proto(TensorProto.INT4, ["k", 2])
    samples = [1.5, 3, b"\xff\x00", typed, sparse, graph.node[2].attribute[0].g, type_]
    for index, sample in enumerate(samples):
        kinds = [(f"one{index}", sample), (f"many{index}", [sample, sample])]
        graph.node[3].attribute.extend(helper.make_attribute(*kind, "about") for kind in kinds)
    graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, ["n", 1000]))
    graph.input[0].type.denotation = "TENSOR"
    graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="w"
    )
    model.configuration.add(name="pair", num_devices=2)
    graph.node[1].device_configurations.add(configuration_id="pair").sharding_spec.add(
        tensor_name="a"
    )
    model.producer_name, model.model_version = "maker", 7
    branch = graph.node[2].attribute[0].g
    described = [model, graph, function, function.node[0], branch, branch.node[0], *graph.node]
    for proto in [*described, graph.initializer[0], graph.input[0], *graph.value_info]:
        proto.doc_string = f"about a {type(proto).__name__}"
        proto.metadata_props.add(key="kind", value=type(proto).__name__)
    return model


def test_every_node_case_is_written_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for case in node_cases():
        irimport.save(irimport.load(case.model.SerializeToString()), tmp_path / "x.onnx")
        assert onnx.load(tmp_path / "x.onnx") == case.model, case.name


def test_every_tricky_case_is_written_as_it_was(tmp_path):
    for folder in TRICKY_CASES:
        irimport.save(irimport.load(folder / "model.onnx"), tmp_path / "x.onnx")
        assert onnx.load(tmp_path / "x.onnx") == onnx.load(folder / "model.onnx"), folder.name


def test_a_loaded_model_keeps_its_very_bytes(tmp_path):
    data = laden().SerializeToString() + b"\xc2\x3e\x03new"  # A field of a later ONNX.
    irimport.save(irimport.load(data), tmp_path / "x.onnx")
    assert (tmp_path / "x.onnx").read_bytes() == data


@pytest.mark.parametrize("copy", [irimport.extract, lambda model: irimport.merge([model])])
def test_a_copy_through_the_neutral_interfaces_loses_nothing(copy, tmp_path):
    original = laden()
    irimport.save(copy(original.SerializeToString()), tmp_path / "x.onnx")
    written = onnx.load(tmp_path / "x.onnx")
    # An empty domain is the same as none.
    for proto in (original, written):
        for graph in (proto.graph, proto.functions[0], *subgraphs(proto.graph)):
            for node in graph.node:
                if not node.domain:
                    node.ClearField("domain")
    assert written == original


def subgraphs(graph):
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    return [g for a in attributes for g in ([a.g] if a.HasField("g") else a.graphs)]


def test_weights_go_outside_on_request_and_come_back(tmp_path):
    path, original = tmp_path / "x.onnx", laden()
    irimport.save(irimport.load(original), path, external_data=True)
    (data,) = tmp_path.glob("x.onnx.*.data")
    assert data.read_bytes().count(np.arange(1000, dtype=np.float32).tobytes()) == 1
    stored = onnx.load(path, load_external_data=False).graph.initializer[0]
    assert stored.data_location == TensorProto.EXTERNAL and not stored.raw_data
    irimport.save(irimport.load(path), path, external_data=False)
    data.unlink()
    assert onnx.load(path).graph.initializer == original.graph.initializer


def test_a_source_with_external_data_is_saved_with_its_data(tmp_path):
    (tmp_path / "from").mkdir()
    onnx.save(irimport.to_onnx(adder(3)), tmp_path / "from/m.onnx", save_as_external_data=True)
    irimport.save(irimport.load(tmp_path / "from/m.onnx"), tmp_path / "x.onnx")
    (tmp_path / "from").rename(tmp_path / "gone")
    assert added(tmp_path / "x.onnx") == 3
    assert len(list(tmp_path.glob("*.data"))) == 1


@pytest.mark.parametrize("limit", [3999, 4010])
def test_what_protobuf_cannot_hold_goes_outside(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_PROTO_BYTES", limit)
    irimport.save(adder(3), tmp_path / "x.onnx")
    assert (tmp_path / "x.onnx").stat().st_size < 1000
    assert added(tmp_path / "x.onnx") == 3
    with pytest.raises(FileError, match="at most 2 GB"):
        irimport.save(adder(3), tmp_path / "x.onnx", external_data=False)


def test_writing_over_the_source_keeps_it_readable_and_leaves_other_files(tmp_path):
    path = tmp_path / "x.onnx"
    proto = irimport.to_onnx(adder(3))
    onnx.save(proto, path, save_as_external_data=True, location="x.onnx.data")
    source = irimport.load(path)
    irimport.save(source, path)
    assert added(path) == 3
    irimport.save(adder(5), path, external_data=True)
    assert added(path) == 5
    assert irimport.build(source)(X)[0] == 4
    assert (tmp_path / "x.onnx.data").exists() and len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("external_data", [True, False])
def test_a_copy_of_the_earlier_model_keeps_its_data(external_data, tmp_path):
    path = tmp_path / "x.onnx"
    irimport.save(adder(3), path, external_data=True)
    backup = shutil.copy(path, tmp_path / "backup.onnx")
    irimport.save(adder(5), path, external_data=external_data)
    assert (added(path), added(backup)) == (5, 3)


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("amount", [3, 5])
def test_a_failed_write_leaves_the_earlier_model_and_its_data(
    step, fault, amount, tmp_path, monkeypatch
):
    irimport.save(adder(3), tmp_path / "x.onnx", external_data=True)
    before, steps = {path: path.read_bytes() for path in tmp_path.iterdir()}, iter(range(9))

    def fsync(_):
        if next(steps) == step:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((FileError, KeyboardInterrupt)):
        irimport.save(adder(amount), tmp_path / "x.onnx", external_data=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_process_that_dies_between_the_two_files_leaves_the_earlier_model(tmp_path):
    irimport.save(adder(3), tmp_path / "x.onnx", external_data=True)
    irimport.save(adder(5), tmp_path / "new.onnx")
    script = """
import os, sys, irimport
die_at_the_end = lambda done, total: done == total and os._exit(9)
irimport.save(irimport.load(sys.argv[1]), sys.argv[2], external_data=True, progress=die_at_the_end)
"""
    paths = [tmp_path / "new.onnx", tmp_path / "x.onnx"]
    assert subprocess.run([sys.executable, "-c", script, *paths], check=False).returncode == 9
    assert len(list(tmp_path.glob("*.data"))) == 2
    assert added(tmp_path / "x.onnx") == 3
