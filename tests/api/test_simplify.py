"""`simplify` makes a model smaller, and never worse."""

import numpy as np
import onnx
import onnxruntime
import pytest

import irimport
from irimport import UnsupportedError
from irimport.formats.onnx.simplifier.declarations import without_value_info
from irimport.testing.verification import verify_simplified
from tests.support.cases import FAULTS, read_case
from tests.support.commands import command
from tests.support.models import SAMPLE, parse, random_array, with_weights
from tests.support.writing import assert_runs, checked, counts, simplified

X = random_array((2, 4))


def after_a_needless_node(nodes, output="float[?, ?] y", stored="", **options):
    """A model that shrinks by one node, so that the source itself cannot be the result."""
    return parse(
        f"g (float[n, 4] x0) => ({output}) {stored} {{ x = Identity(x0)\n {nodes} }}", **options
    )


def test_shape_arithmetic_and_batch_normalization_go():
    source = with_weights(
        """g (float[n, 2, 4, 4] x) => (float[n, 48] y)
        <int64[1] rest = {-1}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
            p = Pad(x, pads)
            c = Conv(p, w)
            b = BatchNormalization(c, s, s, s, s)
            batch = Shape<end = 1>(b)
            shape = Concat<axis = 0>(batch, rest)
            y = Reshape(b, shape)
        }""",
        w=(3, 2, 3, 3),
        s=(3,),
    )
    assert counts(simplified(source, {"x": random_array((2, 2, 4, 4))})) == {
        "Conv": 1,
        "Reshape": 1,
    }


def test_slices_and_joins_merge():
    source = parse("""g (float[4, 4] x) => (float[?, ?] y, float[?, ?] z)
        <int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i4 = {4}> {
        a = Slice(x, i0, i1, i1)
        b = Slice(x, i1, i4, i1)
        c = Concat<axis = 1>(b, a)
        y = Concat<axis = 1>(c, a)
        d = Slice(y, i1, i4, i0)
        z = Slice(d, i1, i4, i1)
    }""")
    proto = simplified(source, {"x": random_array((4, 4))})
    assert counts(proto) == {"Split": 1, "Concat": 1, "Slice": 1}


@pytest.mark.parametrize(
    ("node", "domains"),
    [
        ("y = LpNormalization(x)", {}),
        ("y = Trilu(x)", {}),
        ("y = com.microsoft.QuickGelu(x)", {"com_microsoft": 1}),
        ('y = ai.onnx.ml.Normalizer<norm = "L1">(x)', {"ai_onnx_ml": 1}),
    ],
)
def test_an_operator_that_would_grow_is_kept(node, domains):
    source = after_a_needless_node(node, **domains)
    (kept,) = simplified(source, {"x0": X}).graph.node
    original = source.graph.node[1]
    assert (kept.domain, kept.op_type, kept.attribute) == (
        original.domain,
        original.op_type,
        original.attribute,
    )


def test_sizes_are_known_past_a_kept_operator():
    nodes = "t = Trilu(x)\n s = Shape(t)\n y = Reshape(t, s)"
    assert counts(simplified(after_a_needless_node(nodes), {"x0": X})) == {"Trilu": 1}


def test_an_operator_without_a_rule_is_kept_with_what_reads_it():
    nodes = """
        a, "", b = com.acme.Mystery<gain = 2.0>(x, "", x)
        c, "", d = com.acme.Mystery<gain = 2.0>(x, "", x)
        u = Unsqueeze<axes = [0]>(a)
        y = Sum(u, b, c, d)"""
    source = after_a_needless_node(nodes, "float[1, n, 4] y", opset=11, com_acme=3)
    proto = checked(irimport.simplify(source))
    assert counts(proto) == {"com.acme::Mystery": 2, "Unsqueeze": 1, "Sum": 1}
    assert irimport.load(proto).opsets == {"": 13, "com.acme": 3}
    assert proto.graph.node[0].input == ["x0", "", "x0"]
    assert proto.graph.node[0].output == ["a", "", "b"]
    assert proto.graph.output == source.graph.output


def test_a_declared_type_lets_what_follows_a_custom_operator_be_simplified():
    nodes = "a = com.acme.Mystery(x)\n t = Transpose(a)\n u = Transpose(t)\n y = Relu(u)"
    source = after_a_needless_node(nodes, stored="<float[n, 4] a>", com_acme=1)
    proto = checked(irimport.simplify(source))
    assert counts(proto) == {"com.acme::Mystery": 1, "Relu": 1}
    assert proto.graph.value_info == source.graph.value_info


def test_an_untyped_operand_cannot_change_its_opset():
    source = after_a_needless_node("a = com.acme.Mystery(x)\n y = Softmax(a)", opset=11, com_acme=1)
    with pytest.raises(UnsupportedError, match=r"Softmax .* declares no type for its operand"):
        irimport.simplify(source)


def test_custom_operators_in_functions_and_branches():
    source = parse(
        """g (float[2] x, bool c) => (float[2] y) {
            i = Identity(x)
            y = If<
                then_branch = t () => (float[2] a) { a = local.F<k = 3>(i) },
                else_branch = e () => (float[2] b) {
                    b = com.acme.Map<body = m () => (float[2] r) { r = Neg(i) }>()
                }>(c)
        }
        <domain: "local", opset_import: ["": 21, "com.acme": 1]>
        F <k> (p) => (q) { q = com.acme.Mystery<gain: int = @k>(p) }""",
        local=1,
        com_acme=1,
    )
    nodes = {
        node.op_type: node
        for node in irimport.load(checked(irimport.simplify(source))).graph.walk()
    }
    assert nodes.keys() == {"If", "Mystery", "Map", "Neg"}
    assert nodes["Mystery"].attributes["gain"].value == 3
    assert nodes["Neg"].inputs[0].name == "x"


def test_a_scan_is_kept_with_what_it_captures():
    nodes = """y = Scan<num_scan_inputs = 1, body = b (float[4] row) => (float[n, 4] u)
    <float two = {2}> {
        t = Add(x, row)
        u = Mul(t, two)
    }>(x)"""
    proto = simplified(after_a_needless_node(nodes, "float[n, n, 4] y"), {"x0": X})
    assert counts(proto) == {"Scan": 1, "Add": 1, "Mul": 1}


def test_random_nodes_stay_apart():
    nodes = "a = Bernoulli(x)\n b = Bernoulli(x)\n y = Sub(a, b)"
    assert counts(simplified(after_a_needless_node(nodes))) == {"Bernoulli": 2, "Sub": 1}


@pytest.mark.parametrize("opset", [10, 21])
def test_qdq_pairs_stay_and_no_weight_grows(opset):
    nodes = """
        q = QuantizeLinear(w, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        e = DequantizeLinear(codes, scale, zero)
        f = ConstantOfShape(shape)
        y = Sum(x, d, e)
        z = Concat<axis = 0>(x, f)"""
    stored = """<float[4] w = {1, 2, 3, 4}, int8[4] codes = {1, 2, 3, 4}, float scale = {0.5},
        int8 zero = {1}, int64[2] shape = {4096, 4}>"""
    source = after_a_needless_node(nodes, "float[?, ?] y, float[?, ?] z", stored, opset=opset)
    proto = simplified(source, {"x0": X})
    assert counts(proto) | {"Identity": 1} == counts(source)
    assert {"w", "codes"} < {tensor.name for tensor in proto.graph.initializer}


def test_an_older_opset_dissolves_what_it_lacks():
    assert "Trilu" not in counts(
        simplified(after_a_needless_node("y = Trilu(x)"), {"x0": X}, opset=13)
    )


def test_an_operator_whose_meaning_has_changed_is_not_kept():
    source = after_a_needless_node(
        "r = Unsqueeze<axes = [0]>(x)\n y = Softmax<axis = 1>(r)", "float[?, ?, ?] y", opset=11
    )
    simplified(source, {"x0": X})


def test_half_precision_gets_no_casts():
    source = parse(
        """g (float16[n, 4] x0) => (float16[n, 4] y) <float16 e = {5120}> {
        x = Identity(x0)
        s = Mul(x, x)
        m = ReduceMean<axes = [-1]>(s)
        a = Add(m, e)
        r = Sqrt(a)
        y = Div(x, r)
    }""",
        opset=14,
    )
    assert sum(counts(simplified(source)).values()) == 5


def test_pinned_sizes_reach_the_outputs():
    source = after_a_needless_node("y = Trilu(x)", "float[n, 4] y")
    proto = simplified(source, {"x0": X}, dims={"n": 2})
    assert str(irimport.load(proto).graph.outputs[0].type) == "float32[2, 4]"


def test_the_command_counts_and_verifies(tmp_path):
    onnx.save(after_a_needless_node("y = Relu(x)"), path := tmp_path / "m.onnx")
    result = command("simplify", path, "-o", path, "--verify")
    rows = [line.split() for line in result.out.splitlines()]
    assert rows[:4] == [
        ["operator", "before", "after"],
        ["Identity", "1", "0"],
        ["Relu", "1", "1"],
        ["total", "2", "1"],
    ]
    assert (result.code, counts(path)) == (0, {"Relu": 1})
    assert "passed: the two models match" in result.out
    assert command("simplify", SAMPLE, "-o", tmp_path / "m.irm").code == 2


def test_a_model_that_fails_verification_is_not_written(tmp_path):
    onnx.save(after_a_needless_node("y = Relu(x)"), path := tmp_path / "m.onnx")
    (rules := tmp_path / "wrong.py").write_text(
        "import irimport\nrules = irimport.RuleSet()\n"
        "rules.map('Relu', to=irimport.ops.neg, override=True)\n"
    )
    np.savez(inputs := tmp_path / "in.npz", x0=X)
    result = command(
        "simplify",
        path,
        "-o",
        tmp_path / "o.onnx",
        "--verify",
        "--inputs",
        inputs,
        "--rules",
        rules,
    )
    assert (result.code, "FAILED" in result.out, (tmp_path / "o.onnx").exists()) == (1, True, False)


def simplified_case(name):
    """The proto that `simplify` makes of a stored case, whose results it still gives."""
    case = read_case(FAULTS / name)
    proto = checked(irimport.simplify(case.model))
    for inputs, expected in case.data_sets:
        names = [value.name for value in proto.graph.input]
        assert_runs(proto, dict(zip(names, inputs, strict=True)), expected)
    return proto


def test_equal_kept_nodes_merge_after_their_operands_have():
    found = counts(simplified_case("simplify_kept_node_after_merge"))
    assert (found["NonZero"], found["Selu"]) == (1, 1)


def test_equal_qdq_pairs_stay_apart(tmp_path):
    def optimized(model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return counts(tmp_path / "optimized.onnx")

    proto = simplified_case("simplify_merges_qdq_pairs")
    assert counts(proto)["QuantizeLinear"] == 4
    assert optimized(proto) == optimized(onnx.load(FAULTS / "simplify_merges_qdq_pairs/model.onnx"))


def test_a_constant_output_keeps_its_name():
    proto = simplified_case("constant_output_renamed")
    assert [value.name for value in proto.graph.output] == ["size", "y"]
    converted = irimport.convert(FAULTS / "constant_output_renamed" / "model.onnx")
    assert [value.name for value in converted.graph.outputs] == ["size", "y"]


def test_inner_shapes_can_be_left_out(tmp_path):
    source = parse(
        """g (float[n, 4] x0) => (float[n, 4] y) <float[n, 4] e> { e = Exp(x0)\n y = Trilu(e) }"""
    )
    assert simplified(source, {"x0": X}).graph.value_info
    proto = simplified(source, {"x0": X}, value_info=False)
    assert (list(proto.graph.value_info), proto.graph.output) == ([], source.graph.output)
    assert irimport.to_onnx(without_value_info(irimport.load(source))).graph.value_info == []
    onnx.save(source, path := tmp_path / "m.onnx")
    assert command("simplify", path, "-o", path, "--no-value-info").code == 0
    assert not onnx.load(path).graph.value_info


def test_the_command_names_the_initializers_that_it_takes_off_the_inputs(tmp_path):
    source = parse("""g (float[2] x, float[2] w, float[2] b) => (float[2] y)
        <float[2] w = {1, 2}, float[2] b = {3, 4}> { p = Mul(x, w)\n y = Add(p, b) }""")
    onnx.save(source, path := tmp_path / "m.onnx")

    def printed(*options):
        return command("simplify", path, "-o", tmp_path / "o.onnx", *options).out

    assert '2 initializers are no longer among the inputs: "w", "b"' in printed()
    assert '1 initializer is no longer among the inputs: "b"' in printed("--as-input", "w")
    assert "no longer" not in printed("--as-input", "w", "--as-input", "b")


def test_verification_fails_where_only_a_default_session_differs():
    """At a fixed size it takes the slice's shape from ONNX's inference, against its own kernel."""

    def model(size):
        return irimport.load(
            parse(f"""g (float[{size}] x) => (int64[1] length)
            <int64[1] last = {{-1}}, int64[1] end = {{{2**63 - 1}}}, int64[1] axis = {{0}}> {{
                y = Slice(x, last, end, axis, last)
                length = Shape(y)
            }}""")
        )

    def verdict(source, written):
        return verify_simplified(source, written, {"x": np.ones(5, np.float32)}, 1e-3, {})

    sound, unsound = model("n"), model(5)
    failure = verdict(sound, unsound)
    assert (failure.passed, "not in a default session" in failure.explanation) == (False, True)
    assert verdict(unsound, unsound).passed
    assert verdict(unsound, sound).passed


def test_a_decomposed_group_norm_leaves_no_node_on_its_weights():
    source = with_weights(
        """g (float[n, 4, 3, 3] x) => (float[n, 4, 3, 3] y)
        <int64[3] runs = {0, 2, -1}, float[2] ones = {1, 1}, float[2] zeros = {0, 0}> {
            grouped = Reshape(x, runs)
            normalized = InstanceNormalization(grouped, ones, zeros)
            shape = Shape(x)
            whole = Reshape(normalized, shape)
            scaled = Mul(whole, scale)
            y = Add(scaled, bias)
        }""",
        scale=(4, 1, 1),
        bias=(4, 1, 1),
    )
    result = simplified(source, {"x": random_array((2, 4, 3, 3))}, opset=18)
    assert counts(result) == {"Reshape": 2, "InstanceNormalization": 1, "Mul": 1, "Add": 1}


def test_a_gathered_padding_mask_is_recovered():
    source = parse("""g (int64[b, n] tokens, bool[b, n] mask) => (bool[b, n] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] second = {1}, int64[1] third = {2}> {
            shape = Shape(tokens)
            b = Gather(shape, zero)
            n = Gather(shape, one)
            items = Range(zero, b, one)
            column = Unsqueeze(items, second)
            places = Range(zero, n, one)
            all_items = Expand(column, shape)
            all_places = Expand(places, shape)
            first = Unsqueeze(all_items, third)
            last = Unsqueeze(all_places, third)
            pairs = Concat<axis = 2>(first, last)
            y = GatherND(mask, pairs)
        }""")
    feeds = {"tokens": random_array((2, 5), np.int64), "mask": random_array((2, 5), bool)}
    assert not {"GatherND", "Range", "Expand"} & counts(simplified(source, feeds)).keys()
