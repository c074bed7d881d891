"""Where infinity must survive. Without XNNPACK, arithmetic ends at the largest finite float.

A mask of -inf before a softmax does not mind that. One that is compared, or returned, does.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.formats.tflite.export.emitter import Emitter
from irimport.formats.tflite.export.graph import Term
from irimport.ir import DType

_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.div)
_EXTREMES = (ops.reduce_max, ops.reduce_min)
_PASSING = (*_ARITHMETIC, ops.select, ops.neg, ops.absolute, ops.maximum, ops.minimum, ops.pad)
_LARGEST = float(np.finfo(np.float32).max)


def _passes_infinity(node: CoreNode) -> bool:
    is_moving = node.op in _PASSING or node.op.traits.view or node.op.traits.selecting
    return is_moving and all(getattr(y.type, "dtype", 0) is DType.FLOAT32 for y in node.outputs)


def _holds_infinity(x: Value) -> bool:
    is_plain = x.dtype is DType.FLOAT32 and (x.known is not None or not x.in_checkpoint)
    return is_plain and bool(np.isinf(x.constant).any())  # type: ignore[arg-type]


def losing_infinity(graph: CoreGraph) -> Mapping[CoreNode, list[int]]:
    """The nodes that would lose one of the model's own, and the operands that may bring it."""
    infinite: set[Any] = set(filter(_holds_infinity, graph.initializers))
    nodes = all_nodes(graph) if infinite else []
    for node in nodes:
        if _passes_infinity(node) and not infinite.isdisjoint(node.inputs):
            infinite.update(node.outputs)
    seen, tested = set[Any](graph.outputs), set[Any]()
    for node in reversed(nodes):
        if node.op is ops.is_nan:
            tested.update(node.inputs)
        shows_as_nan = node.op is ops.softmax and node.outputs[0] in tested
        is_passing = _passes_infinity(node) and not seen.isdisjoint(node.outputs)
        if node.op in (ops.equal, ops.is_nan) or shows_as_nan or is_passing:
            seen.update(node.inputs)
    return {
        node: [index for index, x in enumerate(node.inputs) if x in infinite]
        for node in nodes
        if node.op in (*_ARITHMETIC, *_EXTREMES) and {node.outputs[0]} <= seen & infinite
    }


def with_infinity(out: Emitter, node: CoreNode, operands: list[Term], y: Term) -> Term:
    """The result `y` of `node`, infinite again where one of `operands` has made it so."""

    def is_infinite(x: Term) -> Term:
        return out.binary("EQUAL", out.emit("ABS", x.type, x), math.inf)

    caused = is_infinite(operands[0])
    if node.op in _EXTREMES:
        axes, keep = out.constant(node.params["axes"]), node.params["keep"]
        finite = out.cast(out.emit("LOGICAL_NOT", caused.type, caused), y.dtype)
        caused = out.binary("EQUAL", out.emit("SUM", y.type, finite, axes, keep_dims=keep), 0)
    for other in operands[1:]:
        caused = out.binary("LOGICAL_OR", caused, is_infinite(other))
    is_lost = out.binary(
        "LOGICAL_AND", caused, out.binary("EQUAL", out.emit("ABS", y.type, y), _LARGEST)
    )
    ends = (out.constant(end, y.dtype) for end in (-math.inf, math.inf))
    return out.select(is_lost, out.select(out.binary("LESS", y, 0), *ends), y)
