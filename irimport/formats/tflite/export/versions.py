"""The version of an operator that first had given types and options.

A runtime refuses a version that is newer than its own, and a delegate one that it does not know.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from irimport.formats.tflite.export.kernels import KERNELS
from irimport.ir import DType

_ROWS = """
ABS int8=2 uint8=2 int16=3 int32=5
ADD int8=2 int16=3 int64=4
ARG_MAX,ARG_MIN,DEPTH_TO_SPACE,SPACE_TO_DEPTH,EQUAL,NOT_EQUAL,LESS,LESS_EQUAL int8=2
LOG_SOFTMAX,SPLIT_V,SQUARED_DIFFERENCE,SUM,TOPK_V2 int8=2
AVERAGE_POOL_2D,MAX_POOL_2D,BATCH_MATMUL,LOGISTIC,TANH,SOFTMAX,MEAN,MIRROR_PAD int8=2 int16=3
REDUCE_MAX,REDUCE_MIN,RELU6 int8=2 int16=3
BROADCAST_TO any=2 int8=3 int16=3
CAST uint32=2 int8=3 uint16=4 float16=5 float64=5 bfloat16=7
CONCATENATION int8=2 int16=3 uint32=4
CONV_2D int8=3 int16=4
DEPTHWISE_CONV_2D int8=3 int16=5
DEQUANTIZE int8=2 int16=3 float16=3
EMBEDDING_LOOKUP any=4
EXP int8=2 int16=2
FILL bool=2 int8=3 int16=3
FLOOR_DIV float32=2
FULLY_CONNECTED int8=4 int16=7
GATHER int8=2 bool=3 int16=4
GELU int8=2 uint8=2
LEAKY_RELU int16=2
MAXIMUM,MINIMUM int8=2 int16=4 broadcast5=3
MUL int8=2 int16=4 int64=5
PAD,PADV2 int8=2 int16=3 rank5=4
RELU int8=2 uint8=2 int16=3
RESIZE_BILINEAR,RESIZE_NEAREST_NEIGHBOR int8=2 int16=4
REVERSE_V2 bool=2 int8=3
SIGN int32=2
SLICE int8=2 int16=4 rank5=5 uint32=6
SPLIT int8=2 int32=3 int16=4
STRIDED_SLICE int8=2 bool=3 rank5=4 uint32=7
SUB int8=2 broadcast5=3 int64=4 int16=5
DIV broadcast5=2
TILE int8=3
TRANSPOSE int8=2 bool=3 rank5=4 int16=5
TRANSPOSE_CONV int8=2 int16=2
"""
"""Operators, and the version that each property of their data needs."""

_NEEDS = {
    name: {key: int(number) for key, _, number in (word.partition("=") for word in words)}
    for names, *words in map(str.split, _ROWS.strip().splitlines())
    for name in names.split(",")
}


def _is_hybrid(node: Any) -> bool:
    return node.inputs[0].dtype is DType.FLOAT32 and node.inputs[1].dtype is not DType.FLOAT32


def _has_channel_scales(term: Any) -> bool:
    return term.quantization is not None and len(term.quantization.scales) > 1


def _conv(node: Any) -> int:
    x, weight = node.inputs[:2]
    if x.shape[-1] != weight.shape[-1]:
        return 6
    return (5 if _has_channel_scales(weight) else 2) if _is_hybrid(node) else 1


def _depthwise(node: Any) -> int:
    if _is_hybrid(node):
        return 6 if _has_channel_scales(node.inputs[1]) else 4
    return 2 if max(node.options["dilation_h_factor"], node.options["dilation_w_factor"]) > 1 else 1


def _fully_connected(node: Any) -> int:
    if _is_hybrid(node):
        return 12 if _has_channel_scales(node.inputs[1]) or node.inputs[3:] else 9
    return 5 if node.options["keep_num_dims"] else 1


def _mul(node: Any) -> int:
    grids = [term.quantization for term in (*node.inputs, *node.outputs)]
    if None in grids:
        return 1
    a, b, result = (grid.scales[0] for grid in grids)
    return 3 if a * b >= result else 1


def _quantize(node: Any) -> int:
    (y,) = node.outputs
    return 3 if _has_channel_scales(y) else 2 if y.dtype is DType.INT16 else 1


def _transpose_conv(node: Any) -> int:
    is_fused = node.options.get("fused_activation_function", "NONE") != "NONE"
    return 4 if is_fused else 3 if len(node.inputs) == 4 else 1


_BY_OPTIONS: Mapping[str, Callable[[Any], int]] = {
    "CAST": lambda node: _NEEDS["CAST"].get(str(node.outputs[0].dtype), 1),
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "DEQUANTIZE": lambda node: 5 if _has_channel_scales(node.inputs[0]) else 1,
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": lambda node: 5 if node.options.get("batch_dims") else 1,
    "MUL": _mul,
    "QUANTIZE": _quantize,
    "RESIZE_BILINEAR": lambda node: 3 if node.options["half_pixel_centers"] else 1,
    "RESIZE_NEAREST_NEIGHBOR": lambda node: 3 if any(node.options.values()) else 1,
    "TRANSPOSE_CONV": _transpose_conv,
}


def lowest_version(node: Any) -> int:
    """That of an `Operator`."""
    needs, by_options = _NEEDS.get(node.op_type, {}), _BY_OPTIONS.get(node.op_type)
    found = [1, by_options(node) if by_options else 1]
    if needs:
        data = [node.inputs[index] for index in KERNELS[node.op_type].data(len(node.inputs))]
        facts = ["any", *(str(term.dtype) for term in data[:1])]
        if any(term.rank > 4 for term in data):
            facts += ["rank5", "broadcast5" if data[0].shape != data[-1].shape else ""]
        found += (needs.get(fact, 1) for fact in facts)
    return max(found)
