import pytest

import irimport
from irimport import dims, queries
from tests.support.models import parse

MODEL = parse("""m (float[n, 4] x, bool c) => (float[n, 4] y, int64[2, ?] found) <float w = {2}> {
    [choose] y = If(c) <
        then_branch = yes () => (float[n, 4] t) { inner = Add(a, b)  t = Neg(inner) },
        else_branch = no () => (float[n, 4] e) { e = Mul(x, w) }>
    [first] a = Relu(x)
    [second] b = Mul(a, w)
    [twice] both = Concat <axis = 0> (a, b)
    [search] found = NonZero(both)
}""")


def names(boundary):
    return [[value.name for value in values] for values in boundary]


def test_types_are_inferred_at_every_depth():
    found = {v.name: str(type_) for v, type_ in queries.types(irimport.load(MODEL)).items()}
    assert [found[name] for name in ("w", "both", "inner", "found")] == [
        "float32[]",
        "float32[2 * n, 4]",
        "float32[n, 4]",
        "int64[2, ?]",
    ]


def test_sizes_are_bytes():
    model, n = irimport.load(MODEL), dims.symbol("n")
    sizes = queries.sizes(model)
    assert sizes[model.graph.node("second")] == ([16 * n, 4], [16 * n])
    assert sizes[model.graph.node("search")] == ([32 * n], [None])


def test_order_and_boundaries_count_captures():
    graph = irimport.load(MODEL).graph
    assert [n.name for n in queries.topological_order(graph)][:3] == ["first", "second", "choose"]
    inputs, outputs, stored = names(queries.boundary(graph, ["choose"]))
    assert (sorted(inputs), outputs, stored) == (["a", "b", "c", "x"], ["y"], ["w"])
    inner = queries.boundary(graph, ["first", "second", "twice", "search"])
    assert names(inner) == [["x"], ["a", "b", "found"], ["w"]]
    with pytest.raises(irimport.InputError, match="not one of this graph's"):
        queries.boundary(graph, irimport.load(MODEL).graph.nodes)


def test_in_a_converted_model_a_dimension_is_a_dependency():
    model = irimport.convert(
        parse("""m (float[1] x, int64[1] size, float[n] other) => (float[?] y, float[n] z) {
            y = Expand(x, size)  shape = Shape(other)  z = Expand(x, shape)
        }""")
    )
    graph = model.graph
    y, z = graph.outputs
    assert names(queries.boundary(graph, [z.producer]))[:2] == [["x", "other"], ["z"]]
    (binder,) = [node for node in graph.nodes if node.op_type == "read_dims"]
    assert queries.boundary(graph, [binder]).outputs == list(binder.outputs)
    assert binder.outputs[0] in queries.boundary(graph, [y.producer]).inputs
    assert queries.sizes(model)[z.producer].outputs == [4 * dims.symbol("n")]
