import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    oracle,
    random_array,
)


def contrib(op_type, inputs, **options):
    return node_model(f"com.microsoft::{op_type}", inputs, opset=1, **options)


def random_bytes(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def scales(shape):
    return np.asarray(np.abs(random_array(shape, seed=7)) / 64 + 0.01, np.float32)


@given(
    inner=st.sampled_from([16, 40, 64, 100]),
    bits=st.sampled_from([2, 4, 8]),
    block=st.sampled_from([16, 32]),
    zero=st.sampled_from([None, "packed", "float"]),
    flags=st.tuples(*[st.booleans()] * 3),
)
def test_matmul_n_bits(inner, bits, block, zero, flags):
    (biased, flat, shuffled), blocks = flags, -(-inner // block)
    zero_points = {
        None: None,
        "packed": random_bytes((5, -(-blocks * bits // 8)), 1),
        "float": random_array((5, blocks)) + 8 if bits == 4 else None,
    }[zero]
    groups = np.random.default_rng(0).permutation(np.arange(inner, dtype=np.int32) // block)
    shuffled = shuffled and bits == 4 and inner % block == 0 and zero != "packed"
    inputs = [
        random_array((2, 3, inner)),
        random_bytes((5, blocks, block * bits // 8)),
        scales(5 * blocks if flat else (5, blocks)),
        zero_points,
        groups if shuffled else None,
        random_array(5) if biased else None,
    ]
    options = {"K": inner, "N": 5, "bits": bits, "block_size": block}
    model = contrib("MatMulNBits", inputs, constants=range(1, 6), dynamic=True, **options)
    assert_matches_oracle(*model, atol=1e-4)


def test_groups_in_order_change_nothing():
    """With packed zero points, they do in onnxruntime."""
    inputs = [random_array((2, 48)), random_bytes((5, 3, 8)), scales((5, 3)), random_bytes((5, 2))]
    options = {"K": 48, "N": 5, "block_size": 16}
    expected = oracle(*contrib("MatMulNBits", inputs, **options))
    groups = np.arange(48, dtype=np.int32) // 16
    assert_gives(*contrib("MatMulNBits", [*inputs, groups], **options), expected)


def test_an_omitted_projection_gives_its_bias():
    bias = random_array(5)
    inputs = [random_array((2, 16)), random_bytes((0, 1, 8)), scales((0, 1)), None, None, bias]
    model = contrib("MatMulNBits", inputs, K=16, N=5, block_size=16)
    assert_gives(*model, [np.stack([bias, bias])])


@pytest.mark.parametrize("has_zero", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gathering_from_packed_bytes(bits, has_zero):
    inputs = [random_bytes((4, 48 * bits // 8)), np.int64([[3, -1], [0, 9]]), scales((4, 3))]
    inputs.append(random_bytes((4, -(-3 * bits // 8)), 1) if has_zero else None)
    assert_matches_oracle(*contrib("GatherBlockQuantized", inputs, bits=bits, block_size=16))


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), list(np.ndindex(2, 2)))
def test_gathering_from_int4(gather_axis, quantize_axis):
    blocks = (2, 20) if quantize_axis == 0 else (20, 2)
    data, zeros = (random_array(s, np.int8).astype(ml_dtypes.int4) for s in ((20, 20), blocks))
    inputs = [data, np.int32([17, -20, 2]), scales(blocks), zeros]
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    assert_matches_oracle(*contrib("GatherBlockQuantized", inputs, constants=[0, 2, 3], **options))


@pytest.mark.parametrize("shape", [(), (5,)])
def test_products_of_quantized_matrices(shape):
    weight = [random_array((8, 5), np.int8), scales(shape), random_array(shape, np.int8)]
    bias = random_array(5)
    assert_matches_oracle(*contrib("DynamicQuantizeMatMul", [random_array((2, 8)), *weight, bias]))
    inputs = [random_bytes((2, 3, 8)), weight[0], scales(()), weight[1], np.uint8(99), weight[2]]
    assert_matches_oracle(*contrib("MatMulIntegerToFloat", [*inputs, bias]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(("shape", "options"), [((), {}), ((3,), {}), ((2,), {"axis": 0})])
def test_linear_quantization(dtype, shape, options):
    parameters = [scales(shape), random_array(shape, dtype)]
    x, codes = random_array((2, 3)), random_array((2, 3), dtype, 1)
    assert_matches_oracle(*contrib("QuantizeLinear", [x, *parameters], **options))
    assert_matches_oracle(*contrib("DequantizeLinear", [codes, *parameters], **options))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("rows", "inner"), [(4, 32), (5, 7)])
def test_matmul_bnb4(rows, inner, quant_type):
    def model(a, **more):
        inputs = [a, random_bytes((rows * inner + 1) // 2), scales(-(-rows * inner // 16))]
        options = {"K": inner, "N": rows, "block_size": 16, "quant_type": quant_type}
        return contrib("MatMulBnb4", inputs, constants=[1, 2], **options, **more)

    assert_matches_oracle(*model(random_array((2, 3, inner))))
    # Without `transB`, onnxruntime's CPU kernel does not give what its specification says.
    (transposed,), a = oracle(*model(np.eye(inner, dtype=np.float32))), random_array((2, rows))
    assert_gives(*model(a, transB=0), [a @ transposed.T])
