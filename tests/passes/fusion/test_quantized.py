import numpy as np
import pytest

import irimport
from tests.support.codes import codes
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.quantizing import op_types, with_arrays


@pytest.mark.parametrize("factors", ["x_scale, scale", "scale, x_scale"])
@pytest.mark.parametrize(
    ("scale", "bias", "rest"),
    [
        ((), (3,), []),
        ((3,), (1, 3), []),
        ((3,), (2, 3), ["add"]),
        ((2, 1), (3,), None),  # A scale for each row.
    ],
)
def test_a_dynamically_quantized_layer(scale, bias, rest, factors):
    model = parse(f"""g(float[2, 4] x) => (float[2, 3] y) <uint8 zero = {{99}}> {{
        q, x_scale, x_zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, x_zero, zero)
        reals = Cast <to = 1> (sums)
        both = Mul({factors})
        product = Mul(reals, both)
        y = Add(bias, product)
    }}""")
    with_arrays(
        model, w=codes((4, 3), np.uint8), scale=random_array(scale), bias=random_array(bias)
    )
    assert_matches_oracle(model, {"x": random_array((2, 4))})
    kinds = [kind for kind in op_types(irimport.convert(model)) if kind != "reshape"]
    if rest is None:
        assert "integer_matmul" in kinds
    else:
        assert kinds == ["dynamic_quantize", "scaled_matmul", *rest]


def test_a_block_quantized_layer_takes_its_bias():
    text = """g(float[2, 16] x) => (float[2, 3] y) {
        product = com.microsoft.MatMulNBits <K = 16, N = 3, block_size = 16> (x, w, scales)
        y = Add(product, bias)
    }"""
    arrays = {"w": codes((3, 1, 8), np.uint8), "scales": random_array(3), "bias": random_array(3)}
    model = with_arrays(parse(text, com_microsoft=1), **arrays)
    assert_matches_oracle(model, {"x": random_array((2, 16))})
    assert op_types(irimport.convert(model)) == ["block_quantized_linear"]
