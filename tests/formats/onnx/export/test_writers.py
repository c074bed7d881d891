"""Each core op gives in onnxruntime what its kernel gives, at old opsets and at new ones."""

import math

import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.models import node_model, parse, random_array, run_written
from tests.support.writing import assert_writes, counts, written

X = random_array((2, 4, 3, 6))
SPECIAL = np.array(
    [0, -0.0, 1e-9, -1e-9, 0.5, -0.5, 3, 100, -100, math.inf, -math.inf, math.nan], np.float32
)
OPSETS = pytest.mark.parametrize("opset", [11, 13, 23])


@pytest.mark.parametrize(
    ("op_type", "since", "function"),
    [
        ("HardSwish", 14, ops.hard_swish),
        ("GridSample", 16, lambda x: ops.grid_sample(x, ops.narrow(x, 3, 0, 2))),
        ("LayerNormalization", 17, lambda x: ops.layer_norm(x, axis=2, epsilon=1e-3)),
        ("Mish", 18, ops.mish),
        ("Gelu", 20, ops.gelu),
        ("Gelu", 20, lambda x: ops.gelu(x, approximate=True)),
        ("GroupNormalization", 21, lambda x: ops.group_norm(x, groups=2, epsilon=1e-3)),
        ("RMSNormalization", 23, lambda x: ops.rms_norm(x, axis=3, epsilon=1e-3)),
        ("Attention", 23, lambda x: ops.attention(x, x, x, scale=0.3, causal=True)),
        (
            "Attention",
            23,
            lambda x: ops.attention(
                x, *[ops.narrow(x, 1, 0, 2)] * 2, scale=0.3, grouped=True, softcap=2.0
            ),
        ),
        (
            "Attention",
            23,
            lambda x: ops.attention(
                ops.narrow(x, 2, 0, 2), x, x, scale=1.0, causal=True, lower_right=True, window=2
            ),
        ),
        (
            "RotaryEmbedding",
            23,
            lambda x: ops.rotary(x, *(ops.constant(X[i, 0, :, :2]) for i in (0, 1))),
        ),
        (
            "RotaryEmbedding",
            23,
            lambda x: ops.rotary(
                x, *(ops.constant(X[i, :, :1, :3]) for i in (0, 1)), interleaved=True
            ),
        ),
        ("Swish", 24, ops.silu),
        ("CumProd", 26, lambda x: ops.cumprod(x, axis=1)),
    ],
)
def test_a_composite_is_one_operator_from_the_opset_that_has_it(op_type, since, function):
    assert op_type not in assert_writes(function, X, opset=since - 1)
    assert assert_writes(function, X, opset=since)[op_type] == 1


@OPSETS
@pytest.mark.parametrize(
    "mask",
    [
        np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool),
        np.array([0, -math.inf, 1], np.float32),
        np.array(True),
    ],
)
def test_a_mask_of_any_shape(mask, opset):
    def function(x, mask):
        return ops.attention(x, x, x, mask, scale=0.5, zero_masked_rows=True)

    assert_writes(function, X, mask, opset=opset)


@pytest.mark.parametrize("op", [ops.expm1, ops.log1p, ops.relu, lambda x: ops.clip(x, 0)])
def test_special_numbers(op):
    assert_writes(op, SPECIAL, opset=13, atol=0)


def test_the_angle_of_any_point():
    assert_writes(ops.atan2, SPECIAL[:, None], SPECIAL, opset=13)


def test_sorting_puts_nan_last():
    assert_writes(lambda x: ops.argsort(x, axis=0), np.tile(SPECIAL[::-1], 2), opset=13)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64"])
@pytest.mark.parametrize("opset", [13, 21])
def test_integers_of_any_width(dtype, opset):
    low, high = DType(dtype).finite_range
    x = np.array([low, high, 1, 0, 5, 70], dtype)

    def function(x, y):
        results = [x & y, x | y, x ^ y, ~x, ops.select(ops.equal(x, y), x, y)]
        if dtype == "bool":
            return results
        shifts = [ops.shift_left(x, y), ops.shift_right(x, y)]
        return [*results, *shifts, x & 15, x + y, x * y, ops.maximum(x, y), ops.cumsum(x, axis=0)]

    assert_writes(function, x[:, None], x, opset=opset)


@OPSETS
def test_repeated_rows_add_up(opset):
    assert_writes(ops.scatter_add, X[0], np.array([1, -3, 0, 1]), X[1], opset=opset)


@OPSETS
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {"ceil_mode": 1, "pads": [1, 0, 0, 1]}),
        ("MaxPool", {"auto_pad": "SAME_LOWER"}),
        ("MaxPool", {"dilations": [2, 2], "ceil_mode": 1}),
        ("AveragePool", {"auto_pad": "SAME_UPPER"}),
        ("AveragePool", {"ceil_mode": 1, "count_include_pad": 1, "pads": [1, 1, 1, 1]}),
    ],
)
def test_windows_over_images_of_any_size(op_type, attributes, opset):
    options = {"kernel_shape": [3, 2], "strides": [2, 2], **attributes}
    model, _ = node_model(op_type, [X], opset=19, dynamic=True, **options)
    written(model, *({"x0": random_array((1, 2, n, n + 1))} for n in (6, 7)), opset=opset)


def test_channels_last_is_transposed_back():
    source = parse("""g (float[n, 4, h, w] x, float[4, 4, 3, 3] k) => (float[n, 4, ?, ?] y) {
        c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)
        y = MaxPool<kernel_shape = [2, 2]>(c)
    }""")
    moved = irimport.convert(source, passes=["channels_last"])
    assert counts(written(source)) == counts(irimport.to_onnx(moved)) == {"Conv": 1, "MaxPool": 1}


def test_a_recurrent_layer_keeps_the_state_of_an_empty_sequence():
    def function(x, w, r, h, lengths):
        return ops.gru(x, w, r, h, lengths=lengths, reverse=True)

    arrays = map(random_array, [(3, 2, 4), (6, 4), (6, 2), (2, 2)])
    assert assert_writes(function, *arrays, np.array([2, 0]), opset=13)["GRU"] == 1


def test_quantization_in_blocks():
    def function(x, scale):
        return ops.dequantize(ops.quantize(x, scale, dtype=DType.INT8), scale)

    scale = np.abs(X[:, :, :1]) + 0.01
    assert assert_writes(function, X, scale, opset=21)["QuantizeLinear"] == 1
    assert "QuantizeLinear" not in assert_writes(function, X, scale, opset=19)


def test_a_loop_counts_by_itself():
    source = parse("""g (float[n, 2] x, float[2] h) => (float[2] last, float[n, 2] all) {
        last, all = Scan<num_scan_inputs = 1, body = b (float[2] s, float[2] row)
        => (float[2] t, float[2] u) {
            t = Add(s, row)
            u = Neg(t)
        }>(h, x)
    }""")
    proto = written(source, *({"x": random_array((n, 2)), "h": X[0, 0, 0, :2]} for n in (1, 3)))
    assert not {"Less", "If", "Concat"} & counts(proto).keys()


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_loop_whose_pieces_differ_in_length(count):
    def function(limit):
        def body(index):
            return [index + 1 < limit, index + 1, ops.iota(size=ops.as_dim(index) + 1)]

        return ops.repeat(limit > 0, [ops.constant(0)], body)

    assert_writes(function, np.array(count), opset=13)


@pytest.mark.parametrize("limit", [0, 2])
def test_a_counted_loop_that_runs_at_least_once(limit):
    def function(x, limit):
        def body(index, x):
            return [index + 1 < limit, index + 1, x + x]

        return ops.repeat(ops.constant(True), [ops.constant(0), x], body)[1]

    assert_writes(function, X, np.array(limit), opset=13)


def test_a_check_still_fails():
    def function(x):
        ops.require(x > 0, "x must be positive")
        return ops.log(x)

    graph = ops.trace(function, irimport.TensorType(DType.FLOAT32, [2]))
    proto = irimport.to_onnx(irimport.Model("core", graph))
    assert run_written(proto, {"x0": np.ones(2, np.float32)})[0].tolist() == [0, 0]
    with pytest.raises(Exception, match="x must be positive"):
        run_written(proto, {"x0": np.array([1, -1], np.float32)})


@pytest.mark.parametrize("opset", [13, 18, 21, 23])
def test_a_transpose_of_dequantized_int8_loads_in_an_optimizing_session(opset):
    source = parse("""g (float[2, 3] x) => (float[3, 2] y) <float s = {0.1}, int8 z = {-3}> {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        y = Transpose(d)
    }""")
    written(source, {"x": random_array((2, 3))}, opset=opset)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_integer_reciprocal_is_not_fused_into_a_product(dtype):
    assert_writes(lambda x, y: x * (1 / y), *np.array([[6, 6, 6], [3, 1, -1]], dtype), opset=18)
    assert_writes(
        lambda x: ops.as_value(x.size * (1 // x.size)), X[0, 0, 0], opset=18, dynamic=True
    )
