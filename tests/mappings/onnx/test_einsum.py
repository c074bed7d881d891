import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from tests.support.models import node_model, random_array
from tests.support.single_nodes import assert_node, assert_node_fails, assert_node_gives

SIZES = {"a": 2, "B": 3, "c": 4, "d": 1, "e": 0}
TERMS = st.lists(st.text("aaBBccde", max_size=3), min_size=1, max_size=3)


@given(st.data(), TERMS, st.booleans(), st.sampled_from([np.float32, np.int32]))
def test_einsum_matches_numpy(data, terms, explicit, dtype):
    dots, inputs = data.draw(st.sampled_from(["", "..."])), []
    for seed, term in enumerate(terms):
        batch = data.draw(st.sampled_from([(), (1,), (2,), (3, 1)])) if dots else ()
        inputs.append(random_array([*map(SIZES.get, term), *batch], dtype, seed))
    equation = ", ".join(term + dots for term in terms)
    if explicit:
        labels = data.draw(st.permutations(sorted(set("".join(terms)))))
        equation += "->" + dots + "".join(labels[: data.draw(st.integers(0, len(labels)))])
    expected = np.asarray(np.einsum(equation, *inputs))
    assert_node(data, "Einsum", inputs, [expected], opset=12, equation=equation or " ")


def test_a_summed_axis_of_size_1_broadcasts():
    x, y = random_array([2, 1]), random_array([3, 2])
    assert_node_gives("Einsum", [x, y], x * y.sum(0), equation="ij,jk")


def test_a_chain_avoids_outer_products():
    inputs = [random_array([5, 5])] * 3
    model, _ = node_model("Einsum", inputs, opset=12, equation="ab,cd,bc->ad")
    assert max(node.outputs[0].size for node in irimport.convert(model).graph.nodes) == 25


@pytest.mark.parametrize("equation", ["i", "ijk", "ij,jk", "ii", "ij->k", "ij->ii", "i1", "......"])
def test_invalid_equations(equation):
    assert_node_fails("Einsum", [random_array([2, 3])], equation=equation)
