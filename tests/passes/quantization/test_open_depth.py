"""Sums whose length only the inputs tell."""

import pytest

import irimport
from tests.support.cases import FAULTS, read_case
from tests.support.models import assert_same


@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_a_product_of_open_depth_does_not_wrap_around(target):
    case = read_case(FAULTS / "quantized_open_depth")
    run = irimport.build(case.model, target, passes="quantized")
    for inputs, expected in case.data_sets:
        assert_same([run(*inputs)], expected, rtol=0, atol=0)


def test_it_is_in_integers_once_its_depth_is_known_to_be_small():
    model = irimport.convert(
        FAULTS / "quantized_open_depth" / "model.onnx", dims={"n": 100}, passes="quantized"
    )
    assert "quantized_matmul" in {node.op_type for node in model.graph.nodes}
