"""The JAX target of docs/examples, as installed."""

import ast
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import InputError, RunError, UnsupportedError, ops
from irimport.testing import conformance, run_case
from tests.support.corpus import corpus_inputs, corpus_model, needs
from tests.support.exports import resnet18
from tests.support.models import SAMPLE, assert_same, node_model, oracle, parse, random_array

PACKAGE = Path(__file__).parents[3] / "docs" / "examples" / "irimport-jax" / "irimport_jax"


@pytest.fixture
def jax():
    needs("irimport_jax")
    return needs("jax")


def build(text):
    return irimport.build(parse(text), "jax")


def count(program, op):
    return sum(node.op is op for node in program.graph.walk())


def test_it_is_short_and_uses_public_names():
    sources = {path.name: path.read_text() for path in PACKAGE.glob("*.py")}
    assert sum(text.count("\n") for name, text in sources.items() if name != "native.py") <= 400
    for node in ast.walk(ast.parse("\n".join(sources.values()))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "irimport":
            assert node.module == "irimport"
            assert {alias.name for alias in node.names} <= set(irimport.__all__)


def test_it_takes_every_primitive_and_no_composite_that_computes(jax):
    target = needs("irimport_jax").JAX
    for op in ops.core_ops().values():
        if op.tier is not ops.Tier.EXTENSION:
            assert target.takes(op) == (op.tier is ops.Tier.PRIMITIVE or op is ops.stop_gradient), (
                op
            )


@pytest.mark.slow
def test_a_sample_of_the_node_cases(jax):
    report = conformance("jax", sample=200)
    # Where a case expects its own rounding noise, the reference kernels miss it in the same way.
    for outcome in report.having("wrong"):
        assert outcome.detail == run_case(outcome.case, "primitives").detail, outcome
    assert not [outcome for outcome in report.having("refused") if not outcome.missing]
    assert len(report.having("passed")) >= 200 * 1950 / 2228


def test_64_bits_inside_a_call_and_nowhere_else(jax):
    program = build("g (int64[1] i, double[1] d) => (j, e) { j = Mul (i, i)  e = Add (d, d) }")
    j, e = program([2**20], [1 + 2.0**-40])
    assert (j.tolist(), e.tolist()) == ([2**40], [2 + 2.0**-39])
    assert jax.numpy.arange(2).dtype == np.int32
    with pytest.raises(InputError, match='"d" is float32, but must be float64'):
        jax.jit(program)(np.int64([1]), np.float64([1]))
    square = jax.jit(build("g (int64[1] i) => (j) { j = Mul (i, i) }"))
    assert square(np.int64([2**20])).tolist() == [2**40]


@pytest.mark.parametrize(
    ("node", "good", "expected", "bad", "message"),
    [
        ("Gather (x, i)", -2, [7], -3, "outside 2 elements"),
        ("ScatterElements (x, i, i)", 1, [7, 1], 2, "outside 2 elements"),
        ("Div (x, i)", -2, [-3, -4], 0, "division by zero"),
    ],
)
def test_what_jax_lets_pass_is_an_error(jax, node, good, expected, bad, message):
    program = build(f"g (int32[2] x, int32[1] i) => (y) {{ y = {node} }}")
    x = np.int32([7, 9])
    with pytest.raises(RunError, match=f'node "y" .*{message}'):
        program(x, [bad])
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(program)(x, np.int32([bad])).block_until_ready()
    assert jax.vmap(program, (None, 0))(x, np.int32([[good]])).tolist() == [expected]
    assert jax.jit(program)(x, np.int32([good])).tolist() == expected


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("<float c = {3}> { y = Div (x, c) }", np.float32([5, 10]), np.float32([5, 10]) / 3),
        ("{ h = Cast <to = 16> (x)  y = Cast <to = 1> (h) }", np.float32([1.001]), np.float32([1])),
        ("{ y = ReduceMax (x) }", np.float32([np.nan, *range(9999)]), np.float32([np.nan])),
        ("{ y = Tanh (x) }", np.float32([-5, 7]), np.tanh([-5.0, 7]).astype(np.float32)),
        ("<int64 c = {65}> { y = Pow (x, c) }", np.int64([2, -1]), np.int64([0, -1])),
        ("<int64 c = {-3}> { y = Pow (x, c) }", np.int64([2, -1]), np.int64([0, -1])),
    ],
)
def test_xla_takes_no_liberties(jax, body, x, expected):
    program = build(f"g ({'float' if x.dtype.kind == 'f' else 'int64'}[n] x) => (y) {body}")
    assert_same(np.asarray(program(x)), expected, rtol=0, atol=0)


def test_sizes_that_depend_on_shapes_can_be_traced(jax):
    program = build("""g (float[n] x) => (y) {
        n = Shape (x)
        real = Cast <to = 1> (n)
        root = Sqrt (real)
        side = Cast <to = 7> (root)
        shape = Concat <axis = 0> (side, side)
        y = Reshape (x, shape)
    }""")
    assert count(program, ops.read_dims)
    assert jax.jit(program)(np.float32([1, 2, 3, 4])).tolist() == [[1, 2], [3, 4]]


def test_sizes_that_depend_on_data_run_but_cannot_be_traced(jax):
    program = build("g (float[3] x) => (y) { y = NonZero (x) }")
    assert program([1.0, 0, 2]).tolist() == [[0, 2]]
    with pytest.raises(RunError, match='NonZero node "y" failed in read_dims'):
        jax.jit(program)(np.float32([1, 0, 2]))


def test_branches_and_loops_on_traced_data(jax):
    program = build("""g (int64 n, bool c, float x) => (y) {
        z = Loop (n, "", x) <body = b (int64 i, bool go, float now) => (go, next) {
            next = Add (now, now)
        }>
        y = If (c) <
            then_branch = t () => (negated) { negated = Neg (z) },
            else_branch = e () => (squared) { squared = Mul (z, z) }>
    }""")
    jitted = jax.jit(program)
    assert [jitted(np.int64(3), np.bool_(c), np.float32(1)).item() for c in (1, 0)] == [-8, 64]


@pytest.mark.parametrize("node", ["Identity (s)", "StringConcat (s, s)", "RandomNormalLike (x)"])
def test_strings_and_randomness_are_refused(jax, node):
    with pytest.raises(UnsupportedError, match="the target has no"):
        build(f"g (string[1] s, float[1] x) => (y) {{ y = {node} }}")


@pytest.mark.parametrize(
    ("mask", "causal", "native"),
    [(None, False, True), (None, True, True), (np.float32, False, True), (bool, False, False)],
)
def test_native_attention_where_it_means_the_same(jax, mask, causal, native):
    inputs = [random_array([2, 3, length, 4], seed=i) for i, length in enumerate([5, 6, 6])]
    inputs += [random_array([5, 6], mask) | np.eye(5, 6, dtype=bool)] if mask is bool else []
    inputs += [random_array([5, 6])] if mask is np.float32 else []
    rules = irimport.RuleSet()
    rules.map(
        "com.acme::Attend", to=ops.attention, scale=0.3, causal=causal, zero_masked_rows=False
    )
    model, feeds = node_model("com.acme::Attend", inputs, opset=1)
    program = irimport.build(model, "jax-native", rules=rules)
    assert count(program, ops.attention) == native
    assert_same(np.asarray(program(**feeds)), irimport.build(model, rules=rules)(**feeds))


def test_native_convolution(jax):
    inputs = [random_array(shape) for shape in ([2, 4, 7, 6], [6, 2, 3, 2], [6])]
    options = {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 3]}
    model, feeds = node_model("Conv", inputs, opset=21, **options)
    program = irimport.build(model, "jax-native")
    assert count(program, ops.conv) == 1
    assert_same([np.asarray(program(**feeds))], oracle(model, feeds))


def assert_runs_and_differentiates(jax, path, feeds, target):
    """The gradient is held against the change that a small step along it makes."""
    program = irimport.build(path, target)
    forward = jax.jit(program.apply)
    (expected,) = oracle(path, feeds)
    assert_same(np.asarray(forward(program.weights, **feeds)), expected, rtol=1e-3, atol=1e-4)

    direction = random_array(expected.shape)
    gradient = jax.jit(jax.grad(lambda w, feeds: (program.apply(w, **feeds) * direction).sum()))
    slopes = jax.tree.map(np.asarray, gradient(program.weights, feeds))
    step = 0.05 / sum(float(np.square(slope).sum()) for slope in slopes.values())
    ahead, behind = (
        forward(
            {name: np.asarray(w) + by * slopes[name] for name, w in program.weights.items()},
            **feeds,
        )
        for by in (step, -step)
    )
    assert (np.asarray(ahead - behind) * direction).sum() == pytest.approx(0.1, rel=0.05)
    return program


def test_the_sample_on_primitives(jax):
    assert_runs_and_differentiates(jax, SAMPLE, {"image": random_array([8, 1, 8, 8]) / 4}, "jax")


@pytest.mark.parametrize(("target", "attentions"), [("jax", 0), ("jax-native", 6)])
def test_minilm(jax, target, attentions):
    path, feeds = corpus_model("minilm"), corpus_inputs("minilm")[1]
    program = assert_runs_and_differentiates(jax, path, feeds, target)
    assert count(program, ops.attention) == attentions


@pytest.mark.parametrize(("target", "convolutions"), [("jax", 0), ("jax-native", 20)])
def test_resnet18(jax, target, convolutions):
    feeds = {"image": random_array([1, 3, 64, 64])}
    program = assert_runs_and_differentiates(jax, resnet18(False), feeds, target)
    assert count(program, ops.conv) == convolutions
