"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import lowers, writes
from irimport.formats.tflite.export.writers.movement import broadcast, padded
from irimport.formats.tflite.export.writers.windows import (
    as_image,
    by_axis,
    is_image,
    is_near_image,
    with_padding,
)
from irimport.ir import DType, TensorType


def _is_plain(node: Any) -> bool:
    """The kernels have no dilation."""
    is_narrow = node.inputs[0].dtype in (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16)
    return is_narrow and set(node.params["dilations"]) == {1} and node.inputs[0].rank <= 4


def _is_native(node: Any) -> bool:
    return _is_plain(node) and is_image(node)


def _options(window: Sequence[int], how: Any, padding: str) -> dict[str, Any]:
    sizes = {"filter_height": window[0], "filter_width": window[1]}
    return {"padding": padding, **by_axis("stride_{}", how["strides"]), **sizes}


@writes(ops.max_pool, when=_is_native)
def _(out: Writer, x: Term, *, window: Sequence[int], channels_last: bool, **how: Any) -> Term:  # noqa: ARG001
    """After a ReLU, zeros pad as well as -inf does, and delegates take only those."""
    rows = zip((*window, *window), (*how["before"], *how["after"]), strict=True)
    is_reached = all(isinstance(amount, int) and amount < taps for taps, amount in rows)
    least = -math.inf if x.dtype.is_float else x.dtype.finite_range[0]
    fill = 0 if x.dtype.is_float and is_reached and out.operand_range(0)[0] >= 0 else least
    x, padding = with_padding(out, x, window, how, out.constant(fill, x.dtype))
    return out.op("MAX_POOL_2D", x, **_options(window, how, padding))


@writes(ops.average_pool, when=_is_native)
def _(
    out: Writer,
    x: Term,
    *,
    window: Sequence[int],
    count_padding: bool,
    channels_last: bool,  # noqa: ARG001
    **how: Any,
) -> Term:
    """The padding of SAME is left out of a mean, and that of a PAD is counted."""
    amounts: Any = {"before": (0, *how["before"], 0), "after": (0, *how["after"], 0)}
    if count_padding:
        wide, padding = padded(out, x, None, **amounts), "VALID"
    else:
        wide, padding = with_padding(out, x, window, how)
    options = _options(window, how, padding)
    means = out.op("AVERAGE_POOL_2D", wide, **options)
    if count_padding or wide is x:
        return means
    ones = broadcast(out, out.constant(1, x.dtype), shape=[1, *x.shape[1:3], 1])
    type_ = TensorType(x.dtype, [1, *means.shape[1:3], 1])
    shares = out.emit("AVERAGE_POOL_2D", type_, padded(out, ones, None, **amounts), **options)
    return out.op("DIV", means, shares)


for _op in (ops.max_pool, ops.average_pool):
    lowers(_op, when=lambda node: _is_plain(node) and is_near_image(node))(as_image(_op))
