import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.simplifying import only, op_types, simplified


def operands(*shapes, dtype=np.float32):
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 3, 4)])
@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, w, b: x @ w + b,
        lambda x, w, b: b + x @ w,
        lambda x, w, b: x @ ops.transpose(w, perm=(1, 0)) + b,
        lambda x, w, b: ops.linear(x, w, transposed=True) + b,
    ],
)
def test_linear(spelling, shape):
    model = simplified(spelling, *operands(shape, (4, 4), (4,)), dynamic=True)
    assert op_types(model) == ["linear"]


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 4), (4, 4), (4, 1)],
        [(4, 4), (4, 4), (4, 4)],
        [(4, 4), (4, 4), (1,)],
        [(4, 4), (4, 1), (4,)],
        [(4, 4), (4,), (4,)],
        [(4, 4), (2, 4, 4), (4,)],
    ],
)
def test_other_shapes_are_not_linear(shapes):
    assert op_types(simplified(lambda x, w, b: x @ w + b, *operands(*shapes))) == ["matmul", "add"]


def test_integers_and_a_product_that_is_read_elsewhere_are_not_linear():
    shapes = (2, 4), (4, 4), (4,)
    integers = simplified(lambda x, w, b: x @ w + b, *operands(*shapes, dtype=np.int32))
    shared = simplified(lambda x, w, b: [(dots := x @ w) + b, dots], *operands(*shapes))
    assert op_types(integers) == op_types(shared) == ["matmul", "add"]


@pytest.mark.parametrize(("rows", "fuses"), [("2, 2", True), ("2", False)])
def test_weights_are_shared_and_keep_their_names(rows, fuses):
    model = parse(f"""
    layer (float[{rows}] x) => (float[] y)
    <float[3, 2] weight = {{1, 2, 3, 4, 5, 6}}, float[1, 3] bias = {{7, 8, 9}}> {{
        turned = Transpose(weight)
        product = MatMul(x, turned)
        y = Add(product, bias)
    }}""")
    loaded = irimport.load(model)
    converted = irimport.convert(loaded)
    layer = only(converted, "linear")
    assert layer.params["transposed"] and (layer.inputs[2] is not None) == fuses
    weights = {value.name: value.initializer for value in converted.graph.initializers}
    assert weights == {value.name: value.initializer for value in loaded.graph.initializers}
    assert_matches_oracle(model, {"x": random_array((2, 2) if fuses else (2,))})
