"""A part may begin and end at nodes."""

import pytest

import irimport
from irimport import InputError
from tests.support.models import with_weights

MODEL = with_weights(
    """g (float[N, 4] x) => (y) {
        [first] a = Relu(x)
        [twice] t = Tanh(w)
        [product] b = MatMul(a, t)
        [bias] c = Add(b, v)
        [halves] d, e = Split<axis=1, num_outputs=2>(c)
        [twice] y = Mul(d, e) }""",
    w=(4, 4),
    v=(4,),
)


def ends(model):
    return [[value.name for value in each] for each in (model.graph.inputs, model.graph.outputs)]


def test_the_named_nodes_are_in_the_part():
    part = irimport.extract(MODEL, "product", "halves")
    assert ends(part) == [["a"], ["d", "e"]]
    assert [node.op_type for node in part.graph.nodes] == ["Tanh", "MatMul", "Add", "Split"]


def test_a_converted_node_has_the_name_of_its_last_source():
    converted = irimport.convert(MODEL)
    assert ends(irimport.extract(converted, "bias", "halves")) == [["a"], ["d", "e"]]
    with pytest.raises(InputError, match='"product" has become part of the linear node "bias"'):
        irimport.extract(converted, outputs="product")


def test_a_name_that_is_ambiguous_or_unknown_is_refused():
    with pytest.raises(InputError, match='2 nodes are called "twice"'):
        irimport.extract(MODEL, outputs="twice")
    with pytest.raises(InputError, match='Did you mean "product"'):
        irimport.extract(MODEL, outputs="prodcut")
