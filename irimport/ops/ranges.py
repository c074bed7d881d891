"""The length of a range of floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.core.declaring import composite
from irimport.core.graph import Value
from irimport.core.type_rules import FLOATS, common_dtype, expect
from irimport.ir import Array, DType, TensorType
from irimport.ops.arithmetic import absolute, ceil
from irimport.ops.casts import cast
from irimport.ops.control import require

__all__ = ["count_steps"]

_NOT_FINITE = "the length of a range is not finite"


@composite.since(2)
def count_steps(start: Value, limit: Value, delta: Value) -> TensorType:
    """`ceil((limit - start) / delta)` of float scalars, worked out in float64, as an int64.

    In float32 a quotient such as 0.6 / 0.2 would round down to 3, and lose an element.
    """
    common_dtype(start, limit, delta, among=FLOATS)
    expect(start.rank == limit.rank == delta.rank == 0, "needs scalars")
    return TensorType(DType.INT64, ())


@count_steps.kernel
def _(start: Array, limit: Array, delta: Array) -> Any:
    start, limit, delta = (scalar.astype(np.float64) for scalar in (start, limit, delta))
    steps = np.ceil((limit - start) / delta)
    if not abs(steps) < 2.0**63:
        raise ValueError(_NOT_FINITE)
    return np.array(steps, np.int64)


@count_steps.decomposition
def _(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (cast(scalar, dtype=DType.FLOAT64) for scalar in (start, limit, delta))
    steps = ceil((limit - start) / delta)
    require(absolute(steps) < 2.0**63, _NOT_FINITE)
    return cast(steps, dtype=DType.INT64)
