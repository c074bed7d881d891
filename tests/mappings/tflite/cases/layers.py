"""Convolutions, products, pools, reductions and resizing, in each type."""

import itertools
import struct

import attrs
import numpy as np

from tests.support.tflite_files import (
    T,
    coded,
    coded_result,
    drawn,
    one,
    result,
    rng,
    stored,
    zero_of,
)

KINDS = [
    "float32",
    "uint8",
    "int8",
    "int8 per tensor",
    "int8 int4",
    "int16",
    "int16 int32",
    "hybrid",
    "hybrid per tensor",
]
WINDOWS = [
    {"padding": "SAME", "stride_h": 2, "stride_w": 1, "fused_activation_function": "RELU6"},
    {"padding": "VALID", "stride_h": 1, "stride_w": 3},
]


def layer(kind, x_shape, weight_shape, axis=0, reach=12):
    """The input, the weight, the bias and the result of a layer."""
    dtype, count = kind.split()[0], weight_shape[axis]
    if dtype == "float32":
        return (
            drawn(dtype, *x_shape),
            stored(drawn(dtype, *weight_shape)),
            stored(drawn(dtype, count)),
            result(dtype),
        )
    is_single = dtype == "uint8" or "per tensor" in kind
    codes = "uint8" if dtype == "uint8" else "int4" if "int4" in kind else "int8"
    most = 7 if codes == "int4" else 127
    scales = rng.uniform(0.3, 0.7, 1 if is_single else count).astype(np.float32) / most
    data = (
        drawn(codes, *weight_shape)
        if codes == "uint8"
        else drawn(codes, *weight_shape, low=-most, high=most)
    )
    weight = stored(data, scales, zero_of(codes) * (codes == "uint8"), axis * (not is_single))
    if dtype == "hybrid":
        return (
            drawn("float32", *x_shape) + 0.5,
            weight,
            stored(drawn("float32", count)),
            result("float32"),
        )
    x, sums = coded(dtype, *x_shape), "int64" if kind == "int16" else "int32"
    bias = stored(drawn(sums, count, low=-9999, high=9999), scales * np.float32(x.scale))
    return x, weight, bias, coded_result(dtype, reach)


def convolutions():
    for kind, window in itertools.product(KINDS, WINDOWS):
        narrow = {"quantized_bias_type": 2} if kind == "int16 int32" else {}
        *inputs, y = layer(kind, (2, 14, 15, 4), (6, 3, 2, 4))
        yield one("CONV_2D", inputs, y, **window, **narrow)
        if not narrow and kind != "hybrid per tensor":
            *inputs, y = layer(kind, (2, 14, 15, 4), (1, 3, 2, 8), 3, reach=6)
            yield one(
                "DEPTHWISE_CONV_2D", inputs, y, depth_multiplier=2, dilation_w_factor=2, **window
            )
        if "int4" not in kind:
            x, weight, bias, y = layer(kind, (2, 5, 4, 4), (6, 3, 4, 4))
            size = [2, 10, 4, 6] if window["padding"] == "SAME" else [2, 7, 14, 6]
            yield one("TRANSPOSE_CONV", [size, weight, x, bias], y, **window, **narrow)
    for kind in ("float32", "int8", "int16", "hybrid"):
        *inputs, y = layer(kind, (1, 9, 8, 6), (4, 3, 3, 3))
        yield one("CONV_2D", inputs, y, dilation_h_factor=2, **WINDOWS[0])
    x, weight, _, y = layer("float32", (1, 3, 3, 2), (3, 3, 3, 2))
    yield one(
        "TRANSPOSE_CONV",
        [np.int32([1, 5, 6, 3]), weight, x],
        y,
        padding="SAME",
        stride_h=2,
        stride_w=2,
    )
    yield one("DEPTHWISE_CONV_2D", [x, drawn("float32", 1, 2, 2, 2)], **WINDOWS[0])
    for window in WINDOWS:
        *inputs, y = layer("float32", (2, 5, 6, 7, 3), (2, 3, 2, 3, 4), 4)
        yield one("CONV_3D", inputs, y, stride_d=2, dilation_d_factor=2, **window)
        x, weight, bias, y = layer("float32", (2, 2, 3, 2, 3), (2, 3, 2, 4, 3), 3)
        size = [2, 4, 6, 2, 4] if window["padding"] == "SAME" else [2, 5, 5, 5, 4]
        yield one(
            "CONV_3D_TRANSPOSE",
            [size, weight, x, bias],
            y,
            stride_d=2,
            dilation_d_factor=2,
            **window,
        )
    for padding, taps, size in [(1, 2, 8), (2, 3, 9)]:
        *inputs, _ = layer("float32", (1, 4, 4, 3), (2, taps, taps, 3))
        y = result("float32", shape=(1, size, size, 2))
        yield one("Convolution2DTransposeBias", inputs, y, custom=struct.pack("<3i", padding, 2, 2))


def products():
    for kind in [*KINDS, "int16 per tensor int32", "hybrid int4"]:
        *inputs, y = layer(kind, (20, 30, 16), (40, 16))
        narrow = {"quantized_bias_type": 2} if "int32" in kind else {}
        yield one("FULLY_CONNECTED", inputs, y, fused_activation_function="RELU", **narrow)
        yield one(
            "FULLY_CONNECTED",
            [*inputs[:2], None],
            y,
            keep_num_dims=True,
            asymmetric_quantize_inputs=True,
            **narrow,
        )
    *inputs, y = layer("float32", (2, 3, 4), (5, 6))
    yield one("FULLY_CONNECTED", inputs, y)
    *inputs, _ = layer("uint8", (4, 32), (8, 32))
    yield one("FULLY_CONNECTED", inputs, result("int16", 2.0**-11))
    x, weight = (T(each.data, each.scale, 128, role=each.role) for each in inputs[:2])
    outputs = [result("int16", 2.0**-11), result("uint8", x.scale, 128, (4, 32))]
    case = one(
        "FULLY_CONNECTED", [x, weight, inputs[2]], outputs, weights_format="SHUFFLED4x16INT8"
    )
    yield attrs.evolve(case, net=attrs.evolve(case.net, outputs=outputs[:1]))
    for adj_x, adj_y in itertools.product([False, True], repeat=2):
        left, right = (2, 1, *[30, 8][:: -1 if adj_x else 1]), (3, *[8, 40][:: -1 if adj_y else 1])
        flips = {"adj_x": adj_x, "adj_y": adj_y}
        yield one("BATCH_MATMUL", [drawn("float32", *left), drawn("float32", *right)], **flips)
        for dtype in ("int8", "int16"):
            yield one(
                "BATCH_MATMUL",
                [coded(dtype, *left), coded(dtype, *right)],
                coded_result(dtype, 40),
                **flips,
            )
        weight = stored(drawn("int8", *right, low=-127), 0.01)
        yield one(
            "BATCH_MATMUL",
            [drawn("float32", *left), weight],
            asymmetric_quantize_inputs=adj_x,
            **flips,
        )
    yield one("BATCH_MATMUL", [coded("int8", 3, 4), coded("int8", 4, 5)], result("int32", 1e-4))


def rounding_edges():
    """Sums around one at which the result steps. They show the last bits of the multiplier."""
    for op, dtype in itertools.product(["CONV_2D", "FULLY_CONNECTED"], ["uint8", "int8"]):
        scales = np.float32([1.3371e-3, 1.7093e-3, 1.1873])
        edge = int(120.5 * scales[2] / scales[0] / scales[1])
        bias = stored(np.arange(edge - 99, edge + 99, dtype=np.int32), scales[0] * scales[1])
        is_conv = op == "CONV_2D"
        weight = stored(np.zeros((198, 1, 1, 1) if is_conv else (198, 1), dtype), scales[1])
        inputs = [T(np.zeros((1, 1, 1, 1), dtype), scales[0]), weight, bias]
        yield one(op, inputs, result(dtype, scales[2]), **(WINDOWS[1] if is_conv else {}))


def pools():
    sizes = {"filter_height": 3, "filter_width": 2}
    for window in WINDOWS:
        yield one("L2_POOL_2D", [drawn("float32", 2, 7, 8, 3)], **window, **sizes)
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            yield one(op, [5 * drawn("float32", 2, 7, 8, 3)], **window, **sizes)
            for dtype in ("int8", "uint8", "int16"):
                yield one(op, [coded(dtype, 2, 7, 8, 9, reach=9)], **window, **sizes)
    for function, dtype in [
        ("ADD", "float32"),
        ("MUL", "float32"),
        ("MINIMUM", "int32"),
        ("MAXIMUM", "int8"),
        ("ALL", "bool"),
        ("ANY", "bool"),
    ]:
        initial = stored(np.array(function != "ANY", dtype))
        how = [stored(np.int64(each)) for each in ([2, 2], [1, 2], [2, 1])]
        yield one("REDUCE_WINDOW", [drawn(dtype, 5, 7), initial, *how], reduce_function=function)


def reductions():
    for op in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        for dtype in ("float32", "int32", "int64"):
            yield one(op, [drawn(dtype, 2, 3, 2), [0, -1, 2]], keep_dims=dtype == "int32")
        yield one(op, [drawn("float32", 2, 3, 4), np.int32([1])])
        yield one(op, [drawn("float32", 2, 3), stored(np.int32([]))])
    for dtype in ("int8", "uint8", "int16"):
        for axes, keep in [([1, 2], True), ([1, 2], False), ([3], True)]:
            yield one(
                "MEAN", [coded(dtype, 9, 7, 7, 30), axes], coded_result(dtype, 2), keep_dims=keep
            )
            yield one("MEAN", [coded(dtype, 9, 2, 2, 30), axes], keep_dims=keep)
        yield one("SUM", [coded(dtype, 99, 5), [1]], coded_result(dtype, 12), steps=1)
        yield one("SUM", [coded(dtype, 99, 2), [1]], steps=1)
        for op in ("REDUCE_MAX", "REDUCE_MIN"):
            yield one(op, [coded(dtype, 9, 5), [1]])
        if dtype != "uint8":
            yield one(
                "REDUCE_PROD", [coded(dtype, 99, 3, reach=2), [1]], coded_result(dtype, 6), steps=1
            )
    for op in ("REDUCE_ANY", "REDUCE_ALL"):
        yield one(op, [drawn("bool", 9, 2), 1])
    for op, dtype in itertools.product(
        ["ARG_MAX", "ARG_MIN"], ["float32", "uint8", "int8", "int32", "bool"]
    ):
        wide = dtype == "float32"
        yield one(
            op,
            [drawn(dtype, 3, 40), [-1]],
            "int64" if wide else "int32",
            output_type=4 if wide else 2,
        )
    for dtype, exclusive, reverse in itertools.product(
        ["float32", "int32", "int64"], *[[False, True]] * 2
    ):
        yield one("CUMSUM", [drawn(dtype, 3, 4), -1], exclusive=exclusive, reverse=reverse)
    for dtype in ("float32", "uint8", "int8", "int16", "int32", "int64"):
        few = drawn("int8", 2, 9, low=0, high=4).astype(dtype)
        yield one("TOPK_V2", [few, np.array(3, np.int32)], [dtype, "int32"])
        yield one("UNIQUE", [few[0]], [dtype, "int32"])
        if dtype != "int16":
            yield one("WHERE", [few], "int64")
    yield one("WHERE", [drawn("bool", 2, 3, 4)], "int64")


def resizing():
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for mode, size, dtype in itertools.product(
        modes, [[10, 24], [21, 1], [3, 14]], ["float32", "uint8", "int8", "int16"]
    ):
        x = drawn(dtype, 2, 5, 6, 3) if dtype == "float32" else coded(dtype, 2, 5, 6, 3)
        yield one("RESIZE_BILINEAR", [x, size], steps=dtype == "uint8", **mode)
        yield one("RESIZE_NEAREST_NEIGHBOR", [x, size], **mode)
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        yield one(op, [drawn("float32", 1, 4, 5, 2), np.int32([7, 3])], align_corners=True)
    yield one(
        "RESIZE_NEAREST_NEIGHBOR",
        [drawn("float32", 1, 4, 5, 2), [7, 9]],
        align_corners=True,
        half_pixel_centers=True,
    )


CASES = [*convolutions(), *products(), *rounding_edges(), *pools(), *reductions(), *resizing()]
