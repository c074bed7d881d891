"""Bounds on the elements of a value, which spare the operators that would handle the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeAlias

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, dims
from irimport.ir.polynomial import ANONYMOUS, bounds
from irimport.passes.quantization.integers import selected_from
from irimport.passes.rewrite.expressions import scalar_of

Range: TypeAlias = tuple[float, float]

_MAX_DEPTH = 12
_LARGEST_SIZE = 2**31 - 1
"""A file has its shapes in int32."""


def _product(x: Range, y: Range) -> Range:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return min(corners), max(corners)


def _quotient(x: Range, y: Range) -> Range:
    return (min(x[0], 0), max(x[1], 0)) if y[0] >= 1 else (-math.inf, math.inf)


_RULES: Mapping[AnyOp, Callable[..., Range]] = {
    ops.add: lambda x, y: (x[0] + y[0], x[1] + y[1]),
    ops.sub: lambda x, y: (x[0] - y[1], x[1] - y[0]),
    ops.mul: _product,
    ops.div: _quotient,
    ops.mod: lambda _, y: (min(y[0], 0), max(y[1], 0)),
    ops.maximum: lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    ops.minimum: lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    ops.relu: lambda x: (max(x[0], 0), max(x[1], 0)),
}


def value_range(x: Value, counters: Container[Value] = (), depth: int = _MAX_DEPTH) -> Range:
    """The least and the greatest element that `x` can have. `counters` count loops' iterations."""
    whole = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.finite_range
    found = _derived(x, counters, depth) if depth > 0 else None
    # Beyond the ends of its type an integer wraps around, and may be anything.
    return found if found and whole[0] <= found[0] and found[1] <= whole[1] else whole


def _derived(x: Value, counters: Container[Value], depth: int) -> Range | None:
    if x in counters:
        return 0, _LARGEST_SIZE
    if x.known is not None or (x.initializer is not None and x.dtype.is_integer):
        array: Any = x.constant
        return (array.min().item(), array.max().item()) if array.size else (0, 0)
    if x.symbolic is not None:
        ends = [_size_range(dim) for dim in x.symbolic.flat] or [(0, 0)]
        return min(low for low, _ in ends), max(high for _, high in ends)
    node: Any = x.producer
    if node is None:
        return None
    op, varying = node.op, sum(v is not None and v.known is None for v in node.inputs)

    def of(value: Value) -> Range:
        return value_range(value, counters, depth - max(varying, 1))

    if op in _RULES:
        return _RULES[op](*map(of, node.inputs))
    if op is ops.iota:
        return 0, max(_size_range(dims.as_size(node.params["size"]))[1] - 1, 0)
    if op in (ops.argmax, ops.argmin, ops.argsort, ops.nonzero, ops.top_k):
        return (0, _LARGEST_SIZE) if x is node.outputs[-1] else None
    if op is ops.cast:
        low, high = of(node.inputs[0])
        return (low, high) if x.dtype.is_integer and node.inputs[0].dtype.is_integer else None
    if op is ops.clip:
        found = of(node.inputs[0])
        for end, rule in zip(node.inputs[1:], (ops.maximum, ops.minimum), strict=True):
            found = _RULES[rule](found, of(end)) if end else found
        return found
    if op is ops.dequantize:
        integers, scale, zero = node.inputs
        step, origin = scalar_of(scale), scalar_of(zero) if zero else 0
        is_least = origin == integers.dtype.finite_range[0] and (step or 0) > 0
        return (0, math.inf) if is_least or _is_rectified(integers, origin, of) else None
    picked = node.inputs[1:] if op is ops.select else selected_from(node)
    if not picked or op in (ops.pad, ops.max_pool, ops.reduce_max, ops.reduce_min):
        return None
    ranges = list(map(of, picked))
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _is_rectified(integers: Value, zero: float | None, of: Callable[[Value], Range]) -> bool:
    node: Any = integers.producer
    if node is None or node.op is not ops.quantize or (scalar_of(node.inputs[1]) or 0) <= 0:
        return False
    return zero == (scalar_of(node.inputs[2]) or 0) and of(node.inputs[0])[0] >= 0


def _size_range(dim: Dim) -> Range:
    """A size that an input has is below 2 ** 31. One that data gives may be anything."""
    low, high = bounds(dim)
    if isinstance(dim, int) or any(name.startswith(ANONYMOUS) for name in dim.symbols):
        return low, high
    return low, min(high, _LARGEST_SIZE) if dim.name else high
