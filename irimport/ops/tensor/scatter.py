"""Writing elements at positions that are computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from irimport.core.declaration import composite, primitive
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.core.type_rules import (
    ANY,
    NUMBERS,
    ORDERED,
    Indices,
    Numbers,
    common_dtype,
    expect,
    same_dim,
)
from irimport.ir import Array, DType, TensorType
from irimport.ops.math.arithmetic import maximum, minimum, mul
from irimport.ops.math.cumulative import running
from irimport.ops.math.logic import equal, select
from irimport.ops.tensor.constants import as_value, full, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import concat, narrow
from irimport.ops.tensor.search import argsort

__all__ = ["scatter", "scatter_add", "scatter_reduce"]


def _scattered(x: Value, indices: Value, updates: Value, among: frozenset[DType]) -> TensorType:
    common_dtype(indices, among=INDEX_DTYPES)
    common_dtype(x, updates, among=among)
    expect(indices.rank == 1 and updates.rank == x.rank > 0, "needs one row for each index")
    for have, want in zip(updates.shape, (indices.shape[0], *x.shape[1:]), strict=True):
        same_dim(have, want)
    return x.tensor_type


@primitive
def scatter(x: Value, indices: Indices, updates: Value) -> TensorType:
    """`x` with row `indices[i]` replaced by `updates[i]`.

    Indices are as in `gather`. Where one is repeated, any one of its updates may win.
    """
    return _scattered(x, indices, updates, ANY)


@scatter.kernel
def _(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    result[indices] = updates
    return result


@primitive
def scatter_add(x: Numbers, indices: Indices, updates: Numbers) -> TensorType:
    """`x` with `updates[i]` added to row `indices[i]`. Indices, as in `gather`, may repeat."""
    return _scattered(x, indices, updates, NUMBERS)


@scatter_add.kernel
def _(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    np.add.at(result, indices, updates)
    return result


@composite
def scatter_reduce(
    x: Value, indices: Indices, updates: Value, *, reduction: Literal["mul", "maximum", "minimum"]
) -> TensorType:
    """As `scatter_add`, but combining rows with the op that `reduction` names."""
    return _scattered(x, indices, updates, NUMBERS if reduction == "mul" else ORDERED)


@scatter_reduce.kernel
def _(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    result = x.copy()
    combine = {"mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}[reduction]
    combine.at(result, indices, updates)
    return result


@scatter_reduce.decomposition
def _(x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    combine = {"mul": mul, "maximum": maximum, "minimum": minimum}[reduction]
    return combined_rows(x, indices, updates, combine)


def combined_rows(
    x: Value, indices: Value, updates: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    """Sorted by row, the updates form runs, and the last running total of each run is written."""
    spare = x.shape[0]  # All other totals go to an extra row.
    rows = gather(iota(size=spare), indices, axis=0)
    order = argsort(rows, axis=0)
    rows = gather(rows, order, axis=0)
    totals = running(gather(updates, order, axis=0), combine, axis=0, runs=rows)
    following = narrow(concat(rows, as_value([-1]), axis=0), 0, 1, rows.shape[0])
    written = scatter(
        concat(x, full([1, *x.shape[1:]], 0, x.dtype), axis=0),
        select(equal(rows, following), spare, rows),
        combine(gather(x, rows, axis=0), totals),
    )
    return narrow(written, 0, 0, spare)
