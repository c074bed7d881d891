"""If, Loop, Scan and local functions."""

import numpy as np
import pytest

import irimport
from irimport import InvalidModelError, RunError
from tests.support.control import assert_runs, op_types, output_types, programs
from tests.support.models import assert_gives, oracle, parse, random_array

X = random_array((2, 3))


def assert_fails(model, inputs, message):
    for program in programs(model):
        with pytest.raises(RunError, match=message):
            program.run([np.asarray(x) for x in inputs])


def test_nested_branches_read_values_from_every_level():
    model = parse("""g (bool[1] a, bool b, float[n, 3] x) => (float[] y) <float[3] w = {1, 2, 3}> {
        doubled = Add(x, x)
        y = If(a) <
            then_branch = t () => (float[] r) {
                scaled = Mul(doubled, w)
                r = If(b) <
                    then_branch = tt () => (float[] s) { s = Sub(scaled, x) },
                    else_branch = te () => (float[] s) { s = Concat<axis=0>(scaled, doubled) }
                >
            },
            else_branch = e () => (float[] r) { r = Identity(x) }
        >
    }""")
    assert_runs(model, *([np.array([a]), b, X] for a in (True, False) for b in (True, False)))
    assert output_types(model) == ["float32[?, 3]"]


SQUEEZE_IF_ONE = """
    zero = Constant<value_ints=[0]>()  one = Constant<value_ints=[1]>()
    rows = Shape<end=1>(x)  is_one = Equal(rows, one)
    v = If(is_one) <
        then_branch = t () => (float[] r) { r = Squeeze(x, zero) },
        else_branch = e () => (float[] r) { r = Identity(x) }
    >
"""


def test_ops_after_branches_that_differ_in_rank():
    model = parse(f"""g (float[n, 3] x) => (float[] y, int64[] shape, float[] z) {{
        {SQUEEZE_IF_ONE}
        a = Relu(v)  b = Softmax<axis=0>(a)  c = Transpose(b)  y = Unsqueeze(c, one)
        shape = Shape(y)  z = Reshape(v, shape)
    }}""")
    assert_runs(model, [X], [X[:1]])
    assert [node.op_type for node in irimport.convert(model).graph.walk()].count("if") == 1


def test_a_rank_that_cannot_go_on_leaves_a_check_and_no_branch():
    model = parse(f"""g (float[n, 3] x) => (float[] y) {{
        {SQUEEZE_IF_ONE}
        a = Softmax<axis=0>(v)  b = Transpose<perm=[1, 0]>(a)  y = MatMul(x, b)
    }}""")
    assert_runs(model, [X])
    assert_fails(model, [X[:1]], "cannot run")
    assert "if" not in op_types(model)
    assert output_types(model) == ["float32[n, n]"]


def test_ranks_are_traced_through_elementwise_ops():
    """A random node keeps the rest of the graph from being moved into the branches."""
    model = parse(f"""g (float[n, 3] x) => (float[] y, float[] noise) {{
        {SQUEEZE_IF_ONE}
        noise = RandomUniform<shape=[1], low=1.0, high=1.0>()
        a = Exp(v)  b = Add(a, v)  y = Transpose(b)
    }}""")
    assert_runs(model, [X], [X[:1]])
    assert [node.op_type for node in irimport.convert(model).graph.walk()].count("if") == 2


def test_many_branches_that_differ_in_rank_stay_linear_in_size():
    steps = "".join(
        f"""u{i} = If(c) <
            then_branch = t () => (float[] r) {{ r = Unsqueeze(x{i}, zero) }},
            else_branch = e () => (float[] r) {{ r = Neg(x{i}) }}
        >  x{i + 1} = Flatten<axis=-1>(u{i})
        """
        for i in range(20)
    )
    model = parse(
        f"g (bool c, float[n, 3] x0) => (float[] x20) <int64[1] zero = {{0}}> {{{steps}}}"
    )
    assert_runs(model, [True, X], [False, X])
    assert len(list(irimport.convert(model).graph.walk())) < 20 * 12


@pytest.mark.parametrize("size", ["2", "n"])
def test_an_invalid_branch_fails_only_those_who_take_it(size):
    model = parse(f"""g (bool c, float[{size}, 3] x) => (float[] y) <int64[1] five = {{5}}> {{
        y = If(c) <
            then_branch = t () => (float[] r) {{ r = Neg(x) }},
            else_branch = e () => (float[] r) {{ r = Reshape(x, five) }}
        >
    }}""")
    assert_runs(model, [True, X], expected=[[-X]])
    assert_fails(model, [False, X], "size")


def test_branches_that_differ_in_dtype_are_refused():
    model = parse("""g (bool c, float[2] x) => (float[] y) {
        y = If(c) <
            then_branch = t () => (float[] r) { r = Neg(x) },
            else_branch = e () => (int64[] r) { r = Shape(x) }
        >
    }""")
    with pytest.raises(InvalidModelError, match="on one path"):
        irimport.convert(model)


@pytest.mark.parametrize("opset", [1, 11, 21])
def test_nested_loops_with_captures(opset):
    text = """g (int64 m, float[n, 3] x) => (float[] total, float[] partial) {
        total, partial = Loop(m, "", x) <body = outer (int64 i, bool c, float[] a)
                                              => (bool c2, float[] b, float[] copy) {
            c2 = Identity(c)
            b = Loop(i, c, a) <body = inner (int64 j, bool d, float[] u) => (bool d2, float[] w) {
                d2 = Identity(d)  t = Tanh(u)  w = Max(t, x)
            }>
            copy = Neg(b)
        }>
    }"""
    first, second = X, np.maximum(np.tanh(X), X)
    third = np.maximum(np.tanh(np.maximum(np.tanh(second), X)), X)
    expected = [[third, -np.stack([first, second, third])], [X, np.zeros((0, 2, 3), np.float32)]]
    assert_runs(parse(text, opset), [3, X], [0, X], expected=expected)


def test_state_that_grows():
    model = parse("""g (int64 m, float[1, 3] x) => (float[] y, int64[] sizes) {
        y, sizes = Loop(m, "", x) <body = b (int64 i, bool c, float[] a)
                                        => (bool c2, float[] longer, int64[] size) {
            c2 = Identity(c)  longer = Concat<axis=0>(a, a, x)  size = Shape(longer)
        }>
    }""")
    assert_runs(model, [3, X[:1]], [1, X[:1]])
    assert output_types(model) == ["float32[?, 3]", "int64[?, 2]"]


def test_state_that_changes_rank():
    model = parse("""g (int64 m, float[n] x) => (float[] y) <int64[1] zero = {0}> {
        last = Loop(m, "", x) <body = b (int64 i, bool c, float[] a) => (bool c2, float[] higher) {
            c2 = Identity(c)  higher = Unsqueeze(a, zero)
        }>
        y = Transpose(last)
    }""")
    calls = [[passes, X[0]] for passes in (0, 1, 3)]
    assert_runs(model, *calls, expected=[[X[0].reshape(3, *[1] * n)] for n, _ in calls])


def test_condition_and_counter_as_vectors():
    model = parse("""g (int64[1] m, bool[1] go, int64[1] stop) => (int64[] ys) {
        ys = Loop(m, go) <body = b (int64[1] i, bool[1] c) => (bool[1] more, int64[] y) {
            more = Less(i, stop)  y = Concat<axis=0>(i, stop)
        }>
    }""")
    assert_runs(model, *([np.array([m]), np.array([True]), np.array([2])] for m in (2, 9)))


@pytest.mark.parametrize(("limit", "go"), [(0, True), (-1, True), (4, False)])
def test_zero_trips(limit, go):
    model = parse("""g (int64 m, bool go, float[n, 3] x) => (float[] y, float[] ys) {
        y, ys = Loop(m, go, x) <body = b (int64 i, bool c, float[] a)
                                     => (bool c, float[] b, float[] b) { b = Neg(a) }>
    }""")
    assert_runs(model, [limit, go, X], expected=[[X, np.zeros((0, 2, 3), np.float32)]])


@pytest.mark.parametrize(("given", "passes"), [('""', 3), ("yes", 1)])
def test_the_returned_condition_counts_only_if_one_is_given(given, passes):
    model = parse(f"""g (int64 m) => (int64[] ys) <bool yes = {{1}}> {{
        ys = Loop(m, {given}) <body = b (int64 i, bool c) => (bool no, int64 i) {{ no = Not(yes) }}>
    }}""")
    assert_runs(model, [3], expected=[[np.arange(passes)]])


def test_a_counted_loop_knows_the_length_of_its_outputs():
    model = parse("""g (float[n, 3] x) => (float[] ys) <bool yes = {1}> {
        m = Shape<end=1>(x)
        ys = Loop(m, yes) <body = b (int64 i, bool c) => (bool c2, float[] y) {
            c2 = Identity(c)  y = Gather(x, i)
        }>
    }""")
    assert_runs(model, [X], [X[:0]], expected=[[X], [X[:0]]])
    assert output_types(model) == ["float32[n, 3]"]


def test_a_body_that_pinning_makes_invalid_fails_only_if_it_runs():
    model = parse("""g (int64 m, float[n, 3] x) => (float[] y, float[] ys) <int64[1] six = {6}> {
        y, ys = Loop(m, "", x) <body = b (int64 i, bool c, float[] a)
                                     => (bool c, float[] a, float[] b) { b = Reshape(a, six) }>
    }""")
    pinned = irimport.convert(irimport.convert(model), dims={"n": 1})
    assert_gives(pinned, [np.array(0), X[:1]], [X[:1], np.zeros((0, 6), np.float32)])
    assert_fails(pinned, [1, X[:1]], "cannot run")


def test_a_loop_that_never_starts_is_gone():
    model = parse("""g (float[n, 3] x) => (float[] ys) {
        m = Shape<end=1>(x)
        ys = Loop(m, "") <body = b (int64 i, bool c) => (bool c, float[] y) { y = Gather(x, i) }>
    }""")
    pinned = irimport.convert(irimport.convert(model), dims={"n": 0})
    assert "while" not in op_types(pinned)
    assert_gives(pinned, [X[:0]], [X[:0]])


def test_an_invalid_body_fails_only_if_it_runs():
    model = parse("""g (int64 m, float[2, 3] x) => (float[] y, float[] ys) <int64[1] five = {5}> {
        y, ys = Loop(m, "", x) <body = b (int64 i, bool c, float[] a)
                                     => (bool c, float[] a, float[5] b) { b = Reshape(a, five) }>
    }""")
    assert_runs(model, [0, X], expected=[[X, np.zeros((0, 5), np.float32)]])
    assert_fails(model, [1, X], "cannot run")


def test_a_scan_output_that_changes_shape_is_an_error():
    model = parse("""g (int64 m) => (int64[] ys) <int64 zero = {0}, int64 one = {1}> {
        ys = Loop(m, "") <body = b (int64 i, bool c) => (bool c, int64[] y) {
            y = Range(zero, i, one)
        }>
    }""")
    assert_fails(model, [3], "Loop")


@pytest.mark.parametrize("opset", [9, 11, 21])
@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [0, 1]",
        ", scan_input_axes = [1, 1], scan_output_axes = [1, 0], scan_output_directions = [1, 0]",
        ", scan_input_axes = [-1, -1], scan_output_axes = [-1, -2]",
    ],
)
def test_scan(opset, attributes):
    text = f"""g (float[k] start, float[n, m] x, float[n, m] z)
               => (float[] s, float[] p, float[] q) {{
        s, p, q = Scan(start, x, z) <num_scan_inputs = 2 {attributes},
            body = b (float[] old, float[] a, float[] b) => (float[] new, float[] u, float[] v) {{
                t = Mul(old, a)  new = Add(t, b)  u = Neg(new)  v = Sub(a, start)
            }}>
    }}"""
    model, start = parse(text, opset), X[:, 0] if "input_axes" in attributes else X[0]
    inputs = [start, X, X + 1]
    feeds = dict(zip(["start", "x", "z"], inputs, strict=True))
    assert_runs(model, inputs, expected=[oracle(parse(text), feeds)])


SUMS = """g (float[3] start, float[n, 3] x, float[m, 3] z) => (float[] s, float[] ys) {
    s, ys = Scan(start, x, z) <num_scan_inputs = 2,
        body = b (float[] old, float[] a, float[] b) => (float[] new, float[] new) {
            new = Sum(old, a, b)
        }>
}"""


def test_scan_of_nothing():
    assert_runs(parse(SUMS), [X[0], X[:0], X[:0]], expected=[[X[0], X[:0]]])


def test_scan_inputs_must_have_one_length():
    assert_fails(parse(SUMS), [X[0], X[:1], X], "differ in length")


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_8_runs_each_sequence_of_a_batch(lengths, direction):
    text = f"""g (int64[b] lengths, float[b, 3] start, float[b, t, 3] x)
               => (float[] s, float[] ys) {{
        s, ys = Scan({lengths}, start, x) <num_scan_inputs = 1, directions = [{direction}],
            body = b (float[3] old, float[3] a) => (float[3] new, float[3] y) {{
                t = Tanh(old)  new = Add(t, a)  y = Neg(new)
            }}>
    }}"""
    assert_runs(parse(text, 8), [np.array([2, 4]), X, random_array((2, 4, 3))])


def test_functions_with_references_defaults_and_subgraphs():
    model = parse(
        """g (bool c, float[n, 3] x) => (float[] a, float[] b, float[] d) {
            a = local.Outer<slope=0.5>(c, x)
            b = local.Outer(c, a)
            d = local.Leaky(x)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer <slope: float = 0.25> (c, x) => (y) {
            y = If(c) <
                then_branch = t () => (float[] r) { r = local.Leaky<alpha: float = @slope>(x) },
                else_branch = e () => (float[] r) {
                    k = Constant<value_float: float = @slope>()  r = Add(x, k)
                }
            >
        }
        <domain: "local", opset_import: ["": 21]>
        Leaky <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""",
        local=1,
    )
    half, eighth, default = (np.where(X < 0, X * slope, X) for slope in (0.5, 0.125, 0.01))
    expected = [[half, eighth, default], [X + 0.5, X + 0.75, default]]
    assert_runs(model, [True, X], [False, X], expected=expected)


def test_overloads_called_from_a_loop():
    model = parse(
        """g (int64 m, float[n, 3] x) => (float[] y) {
            y = Loop(m, "", x) <body = b (int64 i, bool c, float[] a) => (bool c, float[] b) {
                t = local.F:twice(a)  b = local.F:negated(t)
            }>
        }
        <domain: "local", overload: "twice", opset_import: ["": 21]>
        F (x) => (y) { y = Add(x, x) }
        <domain: "local", overload: "negated", opset_import: ["": 21]>
        F (x) => (y) { y = Neg(x) }""",
        local=1,
    )
    assert_runs(model, [3, X], expected=[[-8 * X]])


def test_a_graph_passed_to_a_function_reads_the_values_of_its_caller():
    model = parse(
        """g (int64 m, float[n, 3] x) => (float[] y) {
            start = Neg(x)
            y = local.Repeat(m, start) <
                step = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Add(a, x) }
            >
        }
        <domain: "local", opset_import: ["": 21]>
        Repeat <step> (m, x) => (y) { y = Loop(m, "", x) <body: graph = @step> }""",
        local=1,
    )
    assert_runs(model, [3, X], expected=[[2 * X]])
