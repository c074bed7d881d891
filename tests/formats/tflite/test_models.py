"""Signatures, names, sizes, storage and state of whole files."""

import copy
import json
import runpy
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
import pytest

import irimport
from irimport import InputError, UnsupportedError
from tests.mappings.tflite.cases.stateful import accumulator, unary_net
from tests.support.commands import command
from tests.support.corpus import needs
from tests.support.tflite_files import (
    Net,
    Op,
    T,
    coded,
    drawn,
    file_of,
    one,
    result,
    running,
    schema,
    stored,
    tables_of,
)

X = np.float32([1, 2, 4])


def saved(model, folder):
    (folder / "m.tflite").write_bytes(file_of(model))
    return folder / "m.tflite"


def dense(**fields):
    x, weight = T(drawn("float32", 1, 4), name="x", fields=fields), stored(drawn("float32", 3, 4))
    hidden, y = result("float32", shape=[1, 3], name="hidden"), result("float32", name="y")
    return Net([x], [y], [Op("FULLY_CONNECTED", [x, weight], [hidden]), Op("TANH", [hidden], [y])])


def test_the_commands_take_a_file(tmp_path):
    path = saved(net := dense(), tmp_path)
    np.save(tmp_path / "x.npy", x := net.inputs[0].data)
    for arguments in [
        ("check", path),
        ("verify", path, "--each-node"),
        ("convert", path, "-o", tmp_path / "m.onnx"),
        ("extract", path, "--outputs", "hidden", "-o", tmp_path / "part.irm"),
        ("run", path, "--inputs", tmp_path / "x.npy", "-o", tmp_path / "y.npy"),
    ]:
        assert command(*arguments)[::2] == (0, "")
    hidden = x @ net.nodes[0].inputs[1].data.T
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.tanh(hidden), rtol=1e-5)
    np.testing.assert_allclose(irimport.build(tmp_path / "part.irm")(x), hidden, rtol=1e-5)
    assert "fused_activation_function" in command("ops", "CONV_2D", "--format", "tflite").out


def test_it_needs_neither_litert_nor_onnx(tmp_path):
    code = "import sys; sys.modules.update(ai_edge_litert=None, tensorflow=None, onnx=None)\n"
    code += "import irimport; print(irimport.build(sys.argv[1])([1, 2, 3]))"
    path = saved(unary_net("NEG"), tmp_path)
    assert subprocess.check_output([sys.executable, "-c", code, path]).strip() == b"[-1. -2. -3.]"


def test_scales_and_zero_points_are_shown(tmp_path):
    path = saved(one("RELU", [T(drawn("int8", 3), 0.25, -3)]).net, tmp_path)
    for model in (irimport.load(path), irimport.convert(path)):
        ends = [*model.graph.inputs, *model.graph.outputs]
        assert [v.quantization for v in ends] == [irimport.Quantization([0.25], [-3])] * 2
    assert "0.25" in command("inspect", path).out
    (described,) = json.loads(command("inspect", path, "--json").out)["outputs"]
    assert described["quantization"] == {"scales": [0.25], "zero_points": [-3], "axis": None}


def test_names_may_repeat():
    x, y, z = (T(X, name="same") for _ in range(3))
    run = irimport.build(file_of(Net([x, y], [z], [Op("SUB", [x, y], [z])])))
    assert run(X, 3 * X).tolist() == [-2, -4, -8]


def test_a_signature_opens_a_size_and_a_shape_changes_one():
    rows = drawn("float32", 5, 4)
    assert irimport.build(file_of(dense(shapeSignature=[-1, 4])))(rows).shape == (5, 3)
    with pytest.raises(InputError):
        irimport.build(file_of(dense()))(rows)
    for shape in [(5, 4), ("n", 4)]:
        assert irimport.build(file_of(dense()), shapes={"x": shape})(rows).shape == (5, 3)


def test_signatures_are_chosen_by_name(tmp_path):
    model = tables_of(unary_net("NEG"), unary_net("SQUARE"))
    model.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT("a", 0)], [schema.TensorMapT("b", 1)], key, index)
        for index, key in enumerate(["negate", "square"])
    ]
    path = saved(model, tmp_path)
    assert irimport.load(path).signatures == ("negate", "square")
    assert irimport.build(path)(X).tolist() == [-1, -2, -4]
    assert irimport.build(path, signature="square")(a=X).tolist() == [1, 4, 16]
    assert "SQUARE" in command("inspect", path, "--signature", "square").out
    with pytest.raises(InputError, match='"negate".*"square"'):
        irimport.load(path, signature="cube")


def test_a_weight_behind_the_flatbuffer_is_mapped(tmp_path):
    model, offset = tables_of(unary_net("MUL", stored(X))), 2**32 + 16
    vars(model.buffers[1]).update(data=None, offset=offset, size=X.nbytes)
    with (path := saved(model, tmp_path)).open("r+b") as file:
        file.seek(offset)  # The gap takes no room on the disk.
        file.write(X.tobytes())
    assert not irimport.load(path).graph.initializers[0].initializer.numpy().flags.owndata
    assert irimport.build(path)(X).tolist() == [1, 4, 16]


def test_unknown_operators_are_reported_together():
    x, y, z = T(X), result("float32"), result("float32")
    data = file_of(Net([x], [z], [Op("Scale", [x], [y]), Op("FlexErf", [y], [z])]))
    with pytest.raises(UnsupportedError, match="(?s)2 operators.*Scale.*FlexErf"):
        irimport.convert(data)


def test_a_rule_gets_the_options_of_a_custom_operator():
    rules = irimport.RuleSet("tflite")

    @rules.lower("Scale")
    def _(x, *, factor: float, offsets: Sequence[int]):
        return x * factor + float(sum(offsets))

    def scale(**options):
        return file_of(one("Scale", [T(X)], custom={"factor": 0.5, **options}).net)

    assert irimport.build(scale(offsets=[1, 2]), rules=rules)(X).tolist() == [3.5, 4, 5]
    with pytest.raises(irimport.IRImportError, match="clamp"):
        irimport.convert(scale(offsets=[1], clamp=True), rules=rules)


def test_a_rule_is_checked_against_litert():
    rules = irimport.RuleSet("tflite")
    rules.map("NEG", to=irimport.ops.absolute, override=True)
    irimport.testing.check_rule("SQUARE", [X], rules=rules)
    with pytest.raises(AssertionError):
        irimport.testing.check_rule("NEG", [X], rules=rules)


def test_integer_layers_are_the_quantized_ops():
    x, weight = coded("int8", 1, 5, 5, 2), stored(drawn("int8", 4, 3, 3, 2), [0.01] * 4)
    case = one("CONV_2D", [x, weight, None], stride_h=1, stride_w=1)
    converted = irimport.convert(file_of(case.net), passes=["fold_weights", "channels_last"])
    assert [node.op_type for node in converted.graph.nodes] == ["quantized_conv"]


def totals(run):
    return [np.asarray(run(X)).tolist() for _ in range(2)]


TOTALS = [[1, 2, 3], [2, 4, 7]]


@pytest.mark.parametrize("target", ["numpy", "primitives", "torch", "torch.nn"])
def test_state_lasts_from_call_to_call_until_it_is_reset(target, tmp_path):
    if "torch" in target:
        needs("torch")
    irimport.save(irimport.convert(file_of(accumulator())), tmp_path / "m.irm")
    run = irimport.build(tmp_path / "m.irm", target)
    fresh = copy.deepcopy(run)
    assert totals(run) == TOTALS != totals(run)
    run.reset()
    assert totals(run) == TOTALS == totals(fresh)


def test_generated_code_keeps_state(tmp_path):
    torch = needs("torch")
    assert command("generate", saved(accumulator(), tmp_path), "-o", tmp_path / "out").err == ""
    module = runpy.run_path(str(tmp_path / "out" / "model.py"))["load"]()
    for _ in range(2):
        assert totals(lambda x: module(torch.from_numpy(x)).detach()) == TOTALS
        module.reset()


def test_state_is_further_inputs_and_outputs():
    model = irimport.convert(file_of(accumulator()))
    assert [value.name for value in model.graph.inputs] == ["x", "total"]
    assert [(each.before, each.after) for each in model.state] == [("total", "total_next")]
    run = running(model, "onnx")
    assert totals(lambda x: run({"x": x})[0]) == TOTALS


@pytest.mark.parametrize("read", [irimport.load, irimport.convert])
def test_a_part_keeps_the_state_that_it_reads(read, tmp_path):
    irimport.save(irimport.extract(read(file_of(accumulator()))), tmp_path / "part.irm")
    assert totals(irimport.build(tmp_path / "part.irm")) == TOTALS


def test_state_is_not_lost_by_merging_or_partitioning():
    data = file_of(accumulator())
    with pytest.raises(UnsupportedError, match="has state"):
        irimport.partition(data, [irimport.Device("CPU")])
    with pytest.raises(UnsupportedError, match="has state"):
        irimport.merge([data, data])
