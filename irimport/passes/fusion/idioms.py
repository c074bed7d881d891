"""What several fusions share: rounded constants, statistics, and vectors along the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType
from irimport.ir.dtypes import float_info
from irimport.passes.rewrite.expressions import Expression, call, var


def is_close(found: float, exact: float, dtype: DType) -> bool:
    """Whether `found`, made of a few constants of `dtype`, is `exact` but for their rounding."""
    tolerance = 1.5 * float(float_info(dtype).eps) if dtype.bits >= 16 else 0
    return math.isclose(found, exact, rel_tol=tolerance)


def maybe_reshaped(expression: Expression) -> Expression:
    """`expression`, or a reshape of it."""
    return expression | call(ops.reshape, expression, shape=var())


def reduced(op: AnyOp, operand: Expression, keep: Expression | None = None) -> Expression:
    """A reduction over the axes that are captured as `axes`."""
    return call(op, operand, axes=var("axes"), keep=keep or var())


def line_up(x: Value, axes: Sequence[int], *statistics: Value) -> bool:
    """Whether each of `statistics` has the shape of `x`, with 1 for each of `axes`."""
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    return all(statistic.shape == kept for statistic in statistics)


def as_trailing(value: Value, shape: Sequence[Dim]) -> Value | None:
    """`value` in `shape`, if it has that shape, or is a weight that has it after leading 1s."""
    if value.shape == shape:
        return value
    if value.shape != (1,) * (value.rank - len(shape)) + tuple(shape):
        return None
    node = value.producer
    origin = node.inputs[0] if node and node.op is ops.reshape else value
    if origin is None or (origin.initializer is None and origin.shape != shape):
        return None
    return ops.reshape(origin, shape=shape)
