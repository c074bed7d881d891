"""Ops with an operand that is one number, which then stands in the code and needs no buffer."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.folding import dims_of
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.core.views import holds_only, viewed
from irimport.ir import DType, dims
from irimport.passes.rewrite.expressions import scalar_of
from irimport.targets.torch.mixed_precision import is_wide, narrow, widen
from irimport.targets.torch.recorder import Operand, Traced, call
from irimport.targets.torch.source.recorder import SourceRecorder

_LARGEST_HALF = 65504
_COMPARISONS = {ops.equal: operator.eq, ops.less: operator.lt, ops.less_equal: operator.le}
_OPERATORS = {ops.add: operator.add, ops.sub: operator.sub, ops.mul: operator.mul} | _COMPARISONS


def _number(out: SourceRecorder, value: Value | None) -> Any:
    """A constant or a size of one element, as Python has it. None for anything else."""
    if value is None or value.size != 1:
        return None
    if (known := Operand(value).known) is not None:
        is_real = value.dtype.is_float or value.dtype.is_integer
        return (float if value.dtype.is_float else int)(known.item()) if is_real else None
    sizes = dims_of(value) if value.dtype is DType.INT64 else None
    return out.size(sizes.item()) if sizes is not None and out.has(sizes.item()) else None


def _with_numbers(out: SourceRecorder, node: CoreNode, first: int = 0) -> list[Any] | None:
    """The operands, with a number for one from `first` on if another has the result's rank.

    A wide constant with an axis stays a tensor, since it is what makes the result wide.
    """
    operands, (result,) = [value for value in node.inputs if value], node.outputs
    for index in reversed(range(first, len(operands))):
        value, others = operands[index], operands[:index] + operands[index + 1 :]
        is_spare = value.size == 1 and max(other.rank for other in others) == result.rank
        number = _number(out, value) if is_spare and not (value.rank and is_wide(value)) else None
        if number is not None:
            return [number if i == index else out.proxy_of(v) for i, v in enumerate(operands)]
    return None


def _operator(out: SourceRecorder, node: CoreNode, *_: Value) -> Traced:
    operands = _with_numbers(out, node)
    if operands and node.op is ops.add and isinstance(operands[1], float) and operands[1] < 0:
        return operands[0] - -operands[1]
    return operands and call(_OPERATORS[node.op], *operands)


def _div(out: SourceRecorder, node: CoreNode, x: Value, y: Value) -> Traced:
    """CUDA multiplies by the reciprocal of a number, which shows where the quotient is rounded."""
    sizes = dims_of(y) if y.size == 1 else None
    is_safe = node.outputs[0] not in out.context.rounded
    if not x.dtype.is_float:
        is_safe = sizes is not None and dims.at_most(1, sizes.item())
    if not is_safe or not (operands := _with_numbers(out, node, 1)):
        return None
    return call(torch.div, *operands, **{} if x.dtype.is_float else {"rounding_mode": "trunc"})


def _power(out: SourceRecorder, node: CoreNode, x: Value, _: Value) -> Traced:
    """For a root by a number PyTorch takes `sqrt`, which differs at minus infinity."""
    operands = _with_numbers(out, node, 1) if x.dtype.is_float else None
    if not operands or not isinstance(operands[1], float):
        return None
    return call(torch.pow, *operands) if abs(operands[1]) != 0.5 or _is_of_squares(x) else None


def _is_of_squares(value: Value) -> bool:
    node = viewed(value, [ops.reduce_sum, ops.reduce_mean, widen, narrow]).producer
    if node is None or node.op is not ops.power:
        return node is not None and node.op is ops.mul and node.inputs[0] is node.inputs[1]
    return node.inputs[1] is not None and holds_only(node.inputs[1], 2)


def _select(out: SourceRecorder, node: CoreNode, condition: Value, *arms: Value) -> Traced:
    (result,) = node.outputs
    if result.dtype in (DType.FLOAT32, DType.INT64) and condition.rank == result.rank:
        numbers = [_number(out, arm) for arm in arms]
        if all(isinstance(number, int | float) for number in numbers):
            chosen = call(torch.where, out.proxy_of(condition), *numbers)
            is_followed = result.dtype.is_float and out.follows(torch.float32)
            return chosen.to(torch.float32) if is_followed else chosen
    operands = _with_numbers(out, node, 1)
    return operands and call(torch.where, *operands)


def _extreme(out: SourceRecorder, node: CoreNode, x: Value, _: Value) -> Traced:
    if x.dtype.is_float or not (operands := _with_numbers(out, node)):
        return None
    tensors = [each for each in operands if not isinstance(each, int)]
    limit = {"min" if node.op is ops.maximum else "max": n for n in operands if isinstance(n, int)}
    return tensors[0].clamp(**limit) if limit else None


def _is_small(number: Any) -> bool:
    return isinstance(number, float) and abs(number) < _LARGEST_HALF / 2


def _is_bounded(value: Value | None, terms: int = 2) -> bool:
    """Whether it is a small constant, is clipped to such, or is the difference of two of those."""
    if value is None or (node := value.producer) is None:
        return _is_small(scalar_of(value)) and not (value and value.is_weight)
    if node.op is ops.clip:
        return all(_is_bounded(bound, 1) for bound in node.inputs[1:])
    return node.op is ops.sub and terms > 1 and all(_is_bounded(v, 1) for v in node.inputs)


def _clip(out: SourceRecorder, _: CoreNode, x: Value, *bounds: Value | None) -> Traced:
    """A bound that only keeps infinity out is the largest number of whatever type `x` has."""
    source, limits = out.proxy_of(x), []
    low, high = (_number(out, bound) if bound and not bound.rank else None for bound in bounds)
    if _is_small(low) and isinstance(high, float) and high > _LARGEST_HALF and _is_bounded(x):
        return source.clamp(min=low)
    for bound, number in zip(bounds, (low, high), strict=True):
        if isinstance(number, float) and _LARGEST_HALF < abs(number) < math.inf:
            if number not in x.dtype.finite_range:
                return None
            extremes = call(torch.finfo, call(getattr, source, "dtype"))
            number = call(getattr, extremes, "max" if number > 0 else "min")
        if bound and number is None:
            return None
        limits.append(number)
    if all(isinstance(limit, float) for limit in limits) and limits == [0, 6]:
        return functional.relu6(source)
    return source.clamp(*limits[: 1 + bool(bounds[1])]) if any(bounds) else None


def _check(out: SourceRecorder, node: CoreNode, condition: Value) -> list[Traced] | None:
    test = viewed(condition).producer
    if test is None or test.op not in _COMPARISONS:
        return None
    sides = [dims_of(value) for value in test.inputs if value]
    sizes = [side.item() for side in sides if side is not None]
    if len(sizes) < 2 or not all(map(out.has, sizes)):
        return None
    # As a tensor, the condition is no guard that would narrow a dimension of `torch.export`.
    holds = call(torch.scalar_tensor, call(_COMPARISONS[test.op], *map(out.size, sizes)))
    call(torch._assert_async, holds, node.params["message"])
    return []


WITH_NUMBERS: Mapping[AnyOp, Callable[..., Any]] = {
    **dict.fromkeys(_OPERATORS, _operator),
    **dict.fromkeys([ops.maximum, ops.minimum], _extreme),
    ops.div: _div,
    ops.power: _power,
    ops.select: _select,
    ops.clip: _clip,
    ops.check: _check,
}
"""Each takes the recorder, a node and its operands. None leaves the node to its kernel."""
