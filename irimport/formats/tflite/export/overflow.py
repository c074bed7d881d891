"""Where the int32 sums of an integer kernel could wrap around, as those of floats do not."""

from __future__ import annotations

import math

import numpy as np

from irimport.formats.tflite.export.graph import Operator, Term
from irimport.ir import DType

_ROOM = 2**31
_BYTE = 255
"""The greatest distance of a byte from its zero point."""


def sum_may_overflow(node: Operator, dtype: DType) -> bool:
    """Whether `node` may add too many terms of `dtype`. Products of int16 are added in int64."""
    x = node.inputs[0]
    if node.op_type == "BATCH_MATMUL" and dtype.bits == 8:
        depth = x.shape[-2 if node.options.get("adj_x") else -1]
        return not isinstance(depth, int) or depth * _BYTE * _BYTE >= _ROOM
    if node.op_type not in ("MEAN", "SUM"):
        return False
    sizes = [x.shape[axis] for axis in node.inputs[1].numpy().ravel()]
    fixed = [size for size in sizes if isinstance(size, int)]
    if dtype.bits == 8:  # It takes 2 ** 23 of them, so a pool over an open image stays in int8.
        return math.prod(fixed) * _BYTE >= _ROOM
    return len(fixed) < len(sizes) or math.prod(fixed) * 2**15 >= _ROOM


def layer_may_overflow(weight: Term, axis: int, dtype: DType) -> bool:
    """The same for a layer, whose weight has its output channels along `axis`."""
    others = (size for index, size in enumerate(weight.shape) if index != axis)
    if dtype.bits > 8 or math.prod(others, start=_BYTE * _BYTE) < _ROOM:  # type: ignore[operator]
        return False
    zero = weight.quantization.zero_points[0] if weight.quantization else 0
    channels = np.moveaxis(weight.numpy(), axis, 0)
    return any(np.abs(each.astype(np.int64) - zero).sum() * _BYTE >= _ROOM for each in channels)
