"""The length of a range of floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, common_dtype, expect
from irimport.ir import Array, DType, TensorType
from irimport.ops.control.flow import require
from irimport.ops.math.arithmetic import absolute, ceil
from irimport.ops.math.casts import cast
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype

__all__ = ["count_steps"]

_NOT_FINITE = "the length of a range is not finite"


@composite.having(variants=("dtype",))
def count_steps(
    start: Floats, limit: Floats, delta: Floats, *, dtype: DType = DType.INT64
) -> TensorType:
    """`ceil((limit - start) / delta)` of float scalars, worked out in float64.

    In float32 a quotient such as 0.6 / 0.2 would round down to 3, and lose an element.
    """
    common_dtype(start, limit, delta)
    expect(start.rank == limit.rank == delta.rank == 0, "needs scalars")
    return TensorType(index_dtype(dtype), ())


@count_steps.kernel
@in_index_dtype
def _(start: Array, limit: Array, delta: Array) -> Any:
    start, limit, delta = (scalar.astype(np.float64) for scalar in (start, limit, delta))
    steps = np.ceil((limit - start) / delta)
    if not abs(steps) < 2.0**63:
        raise ValueError(_NOT_FINITE)
    return np.array(steps, np.int64)


@count_steps.decomposition
@in_index_dtype
def _(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (cast(scalar, dtype=DType.FLOAT64) for scalar in (start, limit, delta))
    steps = ceil((limit - start) / delta)
    require(absolute(steps) < 2.0**63, _NOT_FINITE)
    return cast(steps, dtype=DType.INT64)
