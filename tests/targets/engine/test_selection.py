"""Finding an engine's ops in a graph, from what each computes."""

from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import UnsupportedError
from irimport.api.runner import ArrayRunner
from tests.support.models import assert_same, oracle, parse, random_array
from tests.support.quantizing import with_arrays

NARROW = Path(__file__).with_name("narrow.toml")


@pytest.fixture
def engine(tmp_path):
    def read(text):
        (tmp_path / "e.toml").write_text(text)
        return irimport.load_target(tmp_path / "e.toml")

    return read


def op(name, inputs, computes, attributes="", when=""):
    lines = [f"[op.{name}]", f"inputs = {inputs.split()}", f'computes = """{computes}"""']
    return "\n".join([*lines, f"attributes = {{ {attributes} }}", f'when = "{when or True}"\n'])


def selected(model, target, atol=1e-5):
    """The nodes, which are all the engine's and give onnxruntime's results."""
    runner = ArrayRunner(model, target)
    feeds = {
        v.name: random_array([d if isinstance(d, int) else 2 for d in v.shape], v.dtype.numpy, i)
        for i, v in enumerate(runner.graph.inputs)
    }
    assert_same(runner(feeds), oracle(model, feeds), atol=atol)
    assert {node.domain for node in runner.graph.nodes} == {runner._target.name}
    return runner.graph.nodes


def names(nodes):
    return [node.op_type for node in nodes]


PAD = parse("""g (float[3, 4] x) => (y) <int64[4] p = {1, 2, 0, 2}> {
    y = Pad <mode = "reflect"> (x, p) }""")
REFLECT = "mode='reflect'"


@pytest.mark.parametrize(
    ("arguments", "attributes", "expected"),
    [
        (f"before=[t, s], after=[b, s], {REFLECT}", 't = "int", b = "int", s = "int"', [1, 0, 2]),
        (f"before=p[:2], after=p[2:], {REFLECT}", 'p = "ints"', [(1, 2, 0, 2)]),
        (f"before=p[::2], after=p[1::2], {REFLECT}", 'p = "ints"', [(1, 0, 2, 2)]),
        (f"before=[p[2], p[0]], after=[p[3], p[1]], {REFLECT}", 'p = "ints"', [(2, 2, 1, 0)]),
        (
            f"before=reversed(b), after=a[::-1], {REFLECT}",
            'b = "ints", a = "ints"',
            [(2, 1), (2, 0)],
        ),
        (f"before=[1, *b], after=[0] + b, {REFLECT}", 'b = "ints"', [(2,)]),
        (f"before=[n - 1, n], after=[0, 4 // n], {REFLECT}", 'n = "int"', [2]),
        (f"before=[1, 2 * n], after=[0, -m], {REFLECT}", 'n = "int", m = "int"', [1, -2]),
        ("before=[1, 2], after=[0, 2], mode={7: 'edge', 9: 'reflect'}[m]", 'm = "int"', [9]),
        ("before=[1, 2], after=[0, 2], mode=['edge', 'reflect'][m]", 'm = "int"', [1]),
        ("before=[1, 2], after=[0, 2], mode='edge' if not m else 'reflect'", 'm = "bool"', [True]),
        (
            f"before=[max(n - 5, 0), 2], after=[0, 2], {REFLECT}",
            'n = { type = "int", value = "pad.before[0] + 5" }, '
            'r = { type = "int", value = "x.rank" }',
            [6, 2],
        ),
        (f"before=[1, 2], after=[0, 2], {REFLECT}", 'd = { type = "float", default = 3 }', [3.0]),
    ],
)
def test_attributes_are_worked_out_from_the_parameters(engine, arguments, attributes, expected):
    (node,) = selected(PAD, engine(op("Pad", "x", f"pad(x, {arguments})", attributes)))
    assert list(node.params.values()) == expected


@pytest.mark.parametrize(
    ("arguments", "attributes", "when", "need"),
    [
        (f"before=p, after=p, {REFLECT}", 'p = "ints"', "", "after=p, not [0, 2]"),
        (f"before=[2 * n, 2], after=[0, 2], {REFLECT}", 'n = "int"', "", "not [1, 2]"),
        (f"before=[n], after=[0, 2], {REFLECT}", 'n = "int"', "", "before=[n], not [1, 2]"),
        ("before=[1, 2], after=[0, 2]", "", "", "mode='constant', not 'reflect'"),
        ("before=[1, 2], after=[0, 2], mode=m", 'm = ["edge"]', "", "not one of edge"),
        (f"before=b, after=[0, 2], {REFLECT}", 'b = "ints"', "max(b) < 2", "`max(b) < 2`"),
    ],
)
def test_an_op_that_would_compute_something_else_says_so(engine, arguments, attributes, when, need):
    with pytest.raises(UnsupportedError, match="Pad needs") as error:
        irimport.convert(PAD, engine(op("Pad", "x", f"pad(x, {arguments})", attributes, when)))
    assert need in str(error.value)


def test_an_open_size_fits_only_an_attribute_of_dims(engine):
    model = parse("g (float[n, 2, 3] x) => (y) { y = Flatten (x) }")
    text = op("Reshape", "x", "reshape(x, shape=s)", 's = "ints"')
    with pytest.raises(UnsupportedError, match="s depends on an open size"):
        irimport.convert(model, engine(text))
    assert irimport.convert(model, engine(text), dims={"n": 5}).graph.nodes[0].params == {
        "s": (5, 6)
    }
    selected(model, engine(text.replace("ints", "dims")))


LAYER = """g (float[2, 3] x) => (y%s) { m = MatMul (x, w)  s = Add (b, m)  y = Relu (s) }"""
WEIGHTS = {"w": random_array([3, 4]), "b": random_array([4])}
DENSE = op(
    "Dense",
    "x w b",
    "y = linear(x, w, b, transposed=True)\nmaximum(y, 0) if rectifies else y",
    'rectifies = "bool"',
)


def test_a_fused_op_gets_its_weight_in_its_own_layout(engine):
    (node,) = selected(with_arrays(parse(LAYER % ""), **WEIGHTS), engine(DENSE))
    assert node.params == {"rectifies": True}
    assert_same(node.inputs[1].initializer.numpy(), WEIGHTS["w"].T)


def test_nothing_is_fused_whose_result_another_node_reads(engine):
    target = engine(DENSE + '[op.Relu]\ncomputes = "relu"')
    assert names(selected(with_arrays(parse(LAYER % ", s"), **WEIGHTS), target)) == [
        "Dense",
        "Relu",
    ]


def test_an_op_is_found_in_a_decomposition(engine):
    target = engine(op("Gemm", "a b c", "a @ b + c") + op("Clip", "x", "clip(x, 0, inf)"))
    assert names(selected(with_arrays(parse(LAYER % ""), **WEIGHTS), target)) == ["Gemm", "Clip"]


def test_ops_that_share_a_weight_share_its_transpose_and_get_a_neutral_bias(engine):
    text = "g (float[2, 40] x) => (y) { m = MatMul (x, w)  y = MatMul (m, w) }"
    first, second = selected(with_arrays(parse(text), w=random_array([40, 40]) / 9), engine(DENSE))
    assert first.inputs[1] is second.inputs[1]
    assert first.inputs[2].constant.tolist() == [0] * 40


def test_a_transpose_is_absorbed_or_else_added(engine):
    target = engine(op("Product", "a b", "a @ b.T") + '[op.Permute]\ncomputes = "transpose"')
    inputs = "g (float[2, 3, 3] a, float[2, 3, 3] b) => (y)"
    turned = parse(inputs + "{ t = Transpose <perm = [0, 2, 1]> (b)  y = MatMul (a, t) }")
    assert names(selected(turned, target)) == ["Product"]
    assert names(selected(parse(inputs + "{ y = MatMul (a, b) }"), target)) == [
        "Permute",
        "Product",
    ]


def test_a_number_that_raises_the_rank_is_no_attribute(engine):
    target = engine(op("Scale", "x", "k * x", 'k = "float"') + '[op.Mul]\ncomputes = "mul"')
    text = "g (float[2] x) => (y) <float%s c = {3}> { y = Mul (x, c) }"
    assert names(selected(parse(text % "[1]"), target)) == ["Scale"]
    assert names(selected(parse(text % "[1, 1]"), target)) == ["Mul"]


def test_a_function_that_is_spelt_out_is_known_as_the_core_op(engine):
    target = engine(op("Gelu", "x", "0.5 * x * (1 + erf(x / sqrt(2)))"))
    assert names(selected(parse("g (float[4] x) => (y) { y = Gelu (x) }"), target)) == ["Gelu"]


def test_several_results_any_number_of_inputs_and_sizes_from_data(engine):
    ops = ["split", "concat", "nonzero", "equal", "bit_not", "reshape", "div", "mul", "sub"]
    target = engine("".join(f'[op.{name.title()}]\ncomputes = "{name}"\n' for name in ops))
    model = parse("""g (float[2, 6] x) => (y) {
        a, b, c = Split <axis = 1, num_outputs = 3> (x)  j = Concat <axis = 0> (c, a, b)
        z = NonZero (j)  y = Concat <axis = 1> (z, z) }""")
    assert {"Split", "Concat", "Nonzero"} <= set(names(selected(model, target)))


def test_outputs_that_are_one_value_are_copied_by_its_own_op(engine):
    model = parse("g (float[2] x) => (a, b) { a = Identity (x)  b = Identity (x) }")
    assert names(selected(model, engine('[op.View]\ncomputes = "reshape"'))) == ["View", "View"]


def test_what_follows_from_weights_needs_no_op(engine):
    model = with_arrays(
        parse("g (float[2, 40, 2] x) => (y) { y = BatchNormalization (x, s, b, m, v) }"),
        **{name: abs(random_array([40], seed=ord(name))) for name in "sbmv"},
    )
    target = engine(op("Binary", "a b", "[a + b, a * b][kind]", 'kind = "int"'))
    assert set(names(selected(model, target))) == {"Binary"}


def test_scales_and_zero_points_as_attributes(engine):
    numbers = 'scale = "float", zero = "int"'
    target = engine(
        op("Quantize", "x", "quantize(x, scale, zero, dtype=int8)", numbers)
        + op("Dequantize", "x", "dequantize(x, scale, zero)", numbers)
    )
    model = parse("""g (float[8] x) => (y) <float s = {0.25}, int8 z = {-3}> {
        q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z) }""")
    assert [node.params for node in selected(model, target)] == [{"scale": 0.25, "zero": -3}] * 2


@pytest.mark.parametrize(
    ("inputs", "body", "wanted"),
    [
        ("float[n, 2, 9] x", "y = Conv <pads = [2, 1], strides = [2]> (x, w3, b)", "Conv"),
        ("float[1, 2, 5, 6] x", "y = Conv <pads = [1, 0, 2, 1]> (x, w4, b)", "Conv"),
        (
            "float[1, 2, 5, 5] x",
            "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)",
            "MaxPool",
        ),
        ("float[1, 2, 6] x", "y = AveragePool <kernel_shape = [2]> (x)", "AvgPool"),
        ("float[n, 2, 4, 5] x", "y = GlobalAveragePool (x)", "AvgPool"),
        ("float[n, 2, 3] x", "y = MatMul (x, w2)", "Dense"),
        ("float[n, 2, 3] x", "y = LayerNormalization (x, b, b)", "Norm"),
        ("float[n, 2, 3] x", "y = Softmax <axis = 1> (x)", "Softmax"),
        ("float[n, 2, 3] x", "y = ReduceSum <keepdims = 0> (x, one)", "Sum"),
        ("float[n, 2, 3] x", "y = Sub (x, b)", "Arithmetic"),
        ("float[n, 3] x", "y = Pow (x, two)", "Arithmetic"),
        ("float[n, 2, 3] x", "y = Gather <axis = 1> (x, grid)", "Rows"),
        ("float[n, 3] x", "y = Relu (x)", "Max"),
        ("float[1, 2, 3, 4] x, bool[3, 3] m", "y = Attention (x, x, x, m)", "Attention"),
        ("float[1, 2, 3, 4] x", "y = Attention (x, x, x)", "Attention"),
    ],
)
def test_a_node_is_rewritten_into_the_form_that_the_engine_has(inputs, body, wanted):
    constants = "<int64[1] one = {1}, float two = {2}, int64[2, 2] grid = {1, 0, -1, 0}>"
    shapes = {"w4": [3, 2, 3, 2], "w3": [3, 2, 3], "w2": [3, 4], "b": [3]}
    weights = {name: random_array(shape) for name, shape in shapes.items()}
    model = with_arrays(parse(f"g ({inputs}) => (y) {constants} {{ {body} }}", 23), **weights)
    assert wanted in names(selected(model, NARROW))


def test_a_masked_row_is_zeros_although_the_engines_attention_gives_nan():
    model = parse("g (float[1, 1, 2, 2] x, bool[2, 2] m) => (y) { y = Attention (x, x, x, m) }", 23)
    x, mask = np.float32([[[[1, 2], [3, 4]]]]), np.array([[False, False], [True, False]])
    assert irimport.build(model, NARROW)(x, mask).tolist() == [[[[0, 0], [1, 2]]]]


def test_structure_is_refused_unless_it_is_listed(engine):
    model = parse("""g (bool c, float[2] x) => (y) { y = If (c) <
        then_branch = a () => (p) { p = Relu (x) },
        else_branch = b () => (q) { q = Tanh (x) }> }""")
    text = op("Act", "x", "tanh(x) if smooth else relu(x)", 'smooth = "bool"')
    with pytest.raises(UnsupportedError, match="the target has no if"):
        irimport.convert(model, engine(text))
    target = engine('core_ops = ["if"]\n' + text)
    assert names(irimport.convert(model, target).graph.walk()) == ["if", "Act", "Act"]
    assert irimport.build(model, target)(np.True_, [-1, 2]).tolist() == [0, 2]


def test_a_check_on_sizes_is_dropped_only_if_the_file_says_so(engine):
    rules = irimport.RuleSet()

    @rules.lower("com.acme::Pair")
    def pair(x):
        irimport.ops.require_equal(x.shape[0], 2, "needs two")
        return irimport.ops.relu(x)

    model = parse("g (float[n] x) => (y) { y = com.acme.Pair (x) }", com_acme=1)
    text = '[op.Relu]\ncomputes = "relu"'
    with pytest.raises(UnsupportedError, match="check_sizes = false"):
        irimport.convert(model, engine(text), rules=rules)
    unchecked = irimport.convert(model, engine("check_sizes = false\n" + text), rules=rules)
    assert names(unchecked.graph.nodes) == ["Relu"]


def test_a_near_miss_inside_a_decomposition_is_told(engine):
    model = parse("g (float[1, 2, 3, 4] x) => (y) { y = Attention (x, x, x) }", opset=23)
    with pytest.raises(UnsupportedError, match="On the way there, Softmax needs axis=1, not 3"):
        irimport.convert(model, engine(op("Softmax", "x", "softmax(x, axis=1)")))


def test_the_types_of_the_engine_hold_for_every_op(engine):
    target = engine('dtypes = ["float32"]\n[op.Add]\ncomputes = "add"')
    with pytest.raises(UnsupportedError, match="Add needs int32 to be among the dtypes"):
        irimport.convert(parse("g (int32[2] x) => (y) { y = Add (x, x) }"), target)


def test_a_rule_reaches_an_op_whose_condition_still_holds(engine):
    target = engine(
        op("Fast", "x", "x * k", 'k = "float"', "x.rank == 1")
        + '[op.Mul]\ncomputes = "mul"\n'
        + '[[rule]]\noperator = "com.acme::Scale"\nto = "Fast"\nbind.k = { formula = "1 / by" }'
    )
    for shape, wanted in (([2], "Fast"), ([1, 2], "Mul")):
        text = f"g (float{shape} x) => (y) {{ y = com.acme.Scale <by = 4.0> (x) }}"
        runner = ArrayRunner(parse(text, com_acme=1), target)
        assert names(runner.graph.nodes) == [wanted]
        assert runner([np.full(shape, 8, np.float32)])[0].ravel().tolist() == [2, 2]


def test_the_report_names_the_op_that_unlocks_the_most(engine):
    model = parse(
        """g (float[1, 2, 3, 4] x) => (y) {
            a = Attention (x, x, x)  b = Attention (a, a, a)  c = Softmax (b)
            d = Sin (c)  e = Sin (d)  y = Cos (e) }""",
        opset=23,
    )
    listed = 'core_ops = ["matmul", "transpose", "mul", "select", "equal", "reduce_max"]'
    with pytest.raises(UnsupportedError) as error:
        irimport.convert(model, engine(listed))
    assert "would unlock the most is softmax: 3 of 6 nodes; then attention (2) and sin (2)" in str(
        error.value
    )
