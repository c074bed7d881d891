"""Sizes that share a name, and computed sizes of 0: each output is right, or fails."""

import itertools
import runpy

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import irimport
from irimport import InputError, RunError
from irimport.testing import verify
from irimport.testing.verification import verify_simplified
from tests.support.cases import FAULTS, read_case
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    assert_same,
    default_session,
    oracle,
    parse,
    random_array,
    run_written,
)
from tests.support.writing import checked, counts

TWO_SIZES = FAULTS / "one_name_two_sizes"

APART = {
    "a size as a number": ("s = Shape <start = 1> (b) y = Cast <to = 1> (s)", (2, 3), (4, 5)),
    "a product": ("t = Transpose (b) y = MatMul (a, t)", (2, 3), (4, 3)),
    "a concatenation": ("c = Concat <axis = 1> (a, b) y = Flatten <axis = 0> (c)", (2, 3), (2, 5)),
    "broadcasting": ("y = Add (a, b)", (1, 3), (4, 1)),
    "a broadcast size": ("c = Mul (a, b) s = Shape (c) y = Cast <to = 1> (s)", (1, 3), (4, 1)),
    "a reshape": ("s = Shape (a) y = Reshape (b, s)", (2, 3), (3, 2)),
    "a comparison": (
        "s = Shape (a) t = Shape (b) e = Equal (s, t) y = Cast <to = 1> (e)", (2, 3), (2, 5)
    ),
    "a branch that is not taken": (
        """s = Size (a) t = Size (b) e = Equal (s, t)
        y = If (e) <then_branch = t () => (float[?, ?] p) { p = Concat <axis = 0> (a, b) },
                    else_branch = e () => (float[?, ?] q) { q = Flatten <axis = 0> (b) }>""",
        (2, 3),
        (2, 5),
    ),
}  # fmt: skip

GATE = """s = Sigmoid (a) g = Mul (a, s) p = Mul (g, b)
    n = Shape (b) f = Cast <to = 1> (n) m = ReduceProd (f) y = Mul (p, m)"""


def shared(body):
    model = parse(f"g (float[rows, n] a, float[rows, n] b) => (float y) {{ {body} }}", 18)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def feeds(a, b):
    return {"a": random_array(a), "b": random_array(b, seed=1)}


def written_forms(model, opset=None):
    """What `convert` and `simplify` write. The latter may be the source, with no output rank."""
    return checked(irimport.convert(model), opset), irimport.to_onnx(
        irimport.simplify(model, opset=opset)
    )


def padded(body):
    """`body` in a model too large for a second conversion to be tried."""
    chain = " ".join(f"a{i + 1} = Relu (a{i})" for i in range(300))
    return f"{body.replace('y = ', 'a0 = ')} {chain} y = Neg (a300)"


@pytest.mark.parametrize("name", APART)
def test_axes_of_one_name_may_differ(name, tmp_path):
    body, *shapes = APART[name]
    model, given = shared(body), feeds(*shapes)
    expected = oracle(model, given)
    irimport.save(irimport.convert(model), tmp_path / "m.irm")
    for source in model, tmp_path / "m.irm":
        assert_gives(source, given, expected)
    for proto in written_forms(model):
        assert_same(run_written(proto, given), expected)
        for value in proto.graph.input:
            assert [dim.dim_param for dim in value.type.tensor_type.shape.dim] == ["rows", "n"]


def test_values_of_different_sizes_share_no_buffer_in_onnxruntime():
    source = shared(
        "p = Sin (a) q = Cos (p) r = ReduceSum (q) s = Add (b, r) t = Sin (s) y = Cos (t)"
    )
    given = feeds((2, 3), (4, 5))
    expected = np.cos(np.sin(given["b"] + np.cos(np.sin(given["a"])).sum()))
    assert_same(run_written(checked(irimport.convert(source)), given), [expected])


def test_three_inputs_are_checked_at_once():
    body = padded("s = Sum (a, b, c) n = Shape (c) y = Reshape (s, n)")
    source = parse(f"g (float[n] a, float[n] b, float[n] c) => (float[n] y) {{ {body} }}")
    proto, given = checked(irimport.convert(source)), {k: random_array(3) for k in "abc"}
    assert_same(run_written(proto, given), oracle(source, given))
    with pytest.raises((Fail, InvalidArgument), match="the inputs must agree"):
        oracle(proto, given | {"b": random_array(1)})


def test_two_axes_of_one_input_may_differ():
    model = parse("g (float[n, n] a) => (int64[2] y) { t = Transpose (a) y = Shape (t) }")
    assert irimport.build(model)(random_array((2, 3))).tolist() == [3, 2]


def test_a_large_model_keeps_apart_what_never_meets():
    assert_matches_oracle(shared(padded(APART["a concatenation"][0])), feeds((2, 3), (2, 5)))


def test_a_large_model_takes_a_placeholder_for_a_branch_that_does_not_run():
    body = padded("""y = If (cached) <
        then_branch = t () => (float[?, ?] p) { s = ReduceSum <keepdims = 0> (cache, last)
                                                p = Add (s, x) },
        else_branch = e () => (float[?, ?] q) { q = Abs (x) }>""")
    model = parse(f"""g (bool cached, float[rows, n] x, float[rows, n, 2] cache) => (float[?, ?] y)
        <int64[1] last = {{2}}> {{ {body} }}""")
    for cached, length in (False, 0), (True, 3):
        given = {"cached": np.array(cached), "x": random_array((2, 3))}
        given["cache"] = random_array((2, length, 2))
        assert_matches_oracle(model, given)
        assert_same(run_written(checked(irimport.convert(model)), given), oracle(model, given))


@pytest.mark.parametrize("target", ["numpy", "torch", "torch.nn"])
def test_a_mean_over_the_second_input(target):
    if target != "numpy":
        pytest.importorskip("torch")
    case = read_case(TWO_SIZES)
    for inputs, outputs in case.data_sets:
        given = dict(zip("ab", inputs, strict=True))
        assert_gives(case.model, given, outputs, targets=[target])
        for proto in written_forms(case.model):
            assert_same(run_written(proto, given), outputs)


def test_sizes_that_an_operator_ties_are_one_and_need_no_check():
    model = irimport.convert(shared("y = Concat <axis = 0> (a, b)"))
    a, b = model.graph.inputs
    assert a.shape[1] == b.shape[1]
    assert a.shape[0] != b.shape[0]
    assert str(a.type) == str(b.type) == "float32[rows, n]"
    assert counts(checked(model)) == {"Concat": 1}


@pytest.mark.parametrize("body", [GATE, padded(GATE)], ids=["small", "large"])
def test_an_equality_that_a_fusion_relies_on_is_checked(body):
    source = shared(body)
    model = irimport.convert(source)
    assert "glu" in {node.op_type for node in model.graph.nodes}
    equal, proto = feeds((3, 2), (3, 2)), checked(model)
    assert_same(run_written(proto, equal), oracle(source, equal))
    for unequal in feeds((3, 2), (1, 2)), feeds((1, 2), (3, 2)), feeds((3, 1), (3, 2)):
        with pytest.raises(InputError, match="--dim"):
            irimport.build(model)(**unequal)
        with pytest.raises((Fail, InvalidArgument)):
            oracle(proto, unequal)
        with pytest.raises((Fail, InvalidArgument)):
            default_session(proto, unequal)
        apart = irimport.convert(source, dims={"rows": None, "n": None})
        a, b = unequal.values()
        gated = a / (1 + np.exp(-a)) * b * np.float32(b.size)
        assert_gives(apart, unequal, [gated if body == GATE else -np.maximum(gated, 0)])


def test_a_name_pins_and_renames_all_of_its_axes():
    source, given = shared(APART["a size as a number"][0]), feeds((2, 3), (4, 5))
    for model in source, irimport.convert(source):
        pinned = irimport.convert(model, dims={"rows": 2, "n": 3})
        assert [value.shape for value in pinned.graph.inputs] == [(2, 3), (2, 3)]
        renamed = irimport.convert(model, dims={"n": "length"})
        assert {str(value.type) for value in renamed.graph.inputs} == {"float32[rows, length]"}
        assert irimport.build(renamed)(**given).tolist() == [5]
    fixed = irimport.build(source, shapes={"a": (2, 3), "b": (4, 5)})
    assert fixed(**given).tolist() == [5]


def test_verification_tries_unequal_sizes():
    source = irimport.load(shared(APART["a size as a number"][0]))
    wrong = irimport.load(shared("s = Shape <start = 1> (a) y = Cast <to = 1> (s)"))
    assert verify(source).passed
    assert verify_simplified(source, irimport.simplify(source), None, 1e-3, {}).passed
    verdict = verify_simplified(source, wrong, None, 1e-3, {})
    assert not verdict.passed
    assert '"b" [2, 32]' in verdict.explanation
    gate = irimport.load(shared(GATE))
    assert verify_simplified(
        gate, irimport.load(checked(irimport.convert(gate))), None, 1e-3, {}
    ).passed


def test_verification_finds_a_rule_that_confuses_two_sizes():
    rules = irimport.RuleSet("onnx")

    @rules.lower("Concat", since=4, override=True)
    def concat(a: irimport.Value, b: irimport.Value, *, axis: int) -> irimport.Value:
        return irimport.ops.narrow(irimport.ops.concat(a, b, b, axis=axis), axis, 0, 2 * a.shape[1])

    model = shared("y = Concat <axis = 1> (a, b)")
    assert verify(model, feeds((2, 3), (2, 3)), rules=rules).passed
    verdict = verify(model, rules=rules)
    assert not verdict.passed
    assert "Concat" in verdict.explanation


def reshaping(order, allowzero=0, rest=""):
    """x[a, b, c] in the shape that `order` takes from its sizes, a 1 and a -1."""
    plain = f"y = Reshape <allowzero = {allowzero}> (x, shape)"
    return parse(
        f"""g (float[a, b, c] x) => (float[{", ".join("?" * len(order))}] y)
        <int64[2] more = {{1, -1}}, int64[{len(order)}] order = {{{", ".join(map(str, order))}}}> {{
            s = Shape (x) all = Concat <axis = 0> (s, more) shape = Gather (all, order)
            {rest or plain}
        }}""",
        18,
    )


@pytest.mark.parametrize(
    ("order", "allowzero"),
    [
        *itertools.product([(1, 0, 2), (2, 1, 0), (3, 0, 1, 2)], [0, 1]),
        *itertools.product([(1, 4), (4, 0), (2, 4, 0)], [0]),
    ],
)
def test_a_computed_zero_in_a_reshape(order, allowzero):
    model = reshaping(order, allowzero)
    protos = [*written_forms(model), *written_forms(model, 13)]
    program, empty = irimport.build(model), 0
    for shape in itertools.product([0, 2], [0, 3], [0, 4]):
        given = {"x": random_array(shape)}
        sizes = [(*shape, 1, -1)[index] for index in order]
        if not allowzero:
            sizes = [size or (*shape, None)[axis] for axis, size in enumerate(sizes)]
        try:
            expected = given["x"].reshape(sizes)
        except (ValueError, TypeError):
            continue
        empty += 0 in shape
        assert_same(program(**given), expected)
        for proto in protos:
            assert_same(run_written(proto, given), [expected])
    assert empty


def test_a_large_model_fails_where_a_computed_zero_would_be_a_copy():
    model = reshaping((1, 0, 2), rest=padded("y = Reshape (x, shape)"))
    assert_matches_oracle(model, {"x": random_array((2, 3, 4))})
    given = {"x": random_array((2, 0, 0))}
    with pytest.raises(RunError, match="the computed size b is 0"):
        irimport.build(model)(**given)
    with pytest.raises((Fail, InvalidArgument), match="the computed size b is 0"):
        run_written(checked(irimport.convert(model), 13), given)
    assert_gives(irimport.convert(model, dims={"b": 0}), given, oracle(model, given))


def test_allowzero_at_opset_13():
    case = read_case(FAULTS / "opset13_reshape_allowzero")
    for proto in written_forms(case.model, 13):
        for inputs, outputs in case.data_sets:
            assert_same(run_written(proto, dict(zip("xz", inputs, strict=True))), outputs)


def test_an_empty_tflite_reshape_at_opset_13():
    folder = FAULTS / "empty_reshape_opset13"
    proto = checked(irimport.convert(folder / "model.tflite"), 13)

    def read(role):
        paths = sorted((folder / "test_data_set_0").glob(f"{role}_*.pb"))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    given = dict(zip((value.name for value in proto.graph.input), read("input"), strict=True))
    assert_same(run_written(proto, given), read("output"))
    assert any(np.size(array) for array in read("output"))


def test_generated_code_checks_the_equalities_that_it_relies_on(tmp_path):
    torch = pytest.importorskip("torch")
    irimport.generate(shared(GATE), tmp_path)
    module = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    equal = feeds((3, 2), (3, 2))
    given = module(*map(torch.from_numpy, equal.values()))
    assert_same(given.detach().numpy(), irimport.build(shared(GATE))(**equal))
    with pytest.raises(ValueError, match=r"shape \(3, 2\), not \(1, 2\)"):
        module(*map(torch.from_numpy, feeds((3, 2), (1, 2)).values()))
