"""Working out small results as they are emitted: constants, and shapes made of dimensions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport.core.graph import Value, symbols_in
from irimport.core.op import CORE_OPS, AnyOp
from irimport.core.overflow import may_wrap, wraps_soon
from irimport.ir import Array, Dim, DType, Expr, TensorType, Type
from irimport.ir.errors import OperandError

MAX_FOLDED_ELEMENTS = 1024
"""Folding neither reads nor makes a larger tensor, so it never copies or grows a weight."""

MAX_FOLDED_TEXT = 1024
"""Nor does it read a longer string, since a chain of nodes could double one at each step."""

MAX_COMPLEXITY = 32
"""A dimension with more factors than this is given a symbol of its own."""

INDEX_DTYPES = (DType.INT64, DType.INT32)


def is_small(type_: Type) -> bool:
    """Whether a value of `type_` is small enough to be folded."""
    if not isinstance(type_, TensorType) or type_.shape is None:
        return False
    size = 1
    for dim in type_.shape:
        if not isinstance(dim, int):
            return False
        size *= max(dim, 1)
    return size <= MAX_FOLDED_ELEMENTS


def fold_constants(
    op: AnyOp, operands: Sequence[Value | None], params: Mapping[str, Any], types: Sequence[Type]
) -> list[Array] | None:
    """The results, if they are small and everything that they depend on is known."""
    for operand in operands:
        if operand is not None and operand.known is None:
            return None
    if op.compute is None or not op.pure or symbols_in(op, params) or not all(map(is_small, types)):
        return None
    arrays = [None if operand is None else operand.known for operand in operands]
    texts = (text for a in arrays if a is not None and a.dtype == object for text in a.flat)
    if any(len(text) > MAX_FOLDED_TEXT for text in texts):
        return None
    try:
        with np.errstate(all="ignore"):
            results = op.compute(*arrays, **params)
            pairs = zip(results if op.signature.returns_tuple else [results], types, strict=True)
            return [np.asarray(array, type_.dtype.numpy) for array, type_ in pairs]  # type: ignore[union-attr]
    except (ValueError, IndexError, ArithmeticError) as error:
        raise OperandError(str(error)) from error


def dims_of(value: Value, *, exact: bool = True) -> Array | None:
    """The elements of an index tensor as an object array of dimensions, if they are known.

    Unless `exact`, an element may be what its dimension wraps around to.
    """
    if value.known is not None and value.dtype in INDEX_DTYPES:
        return value.known.astype(object)
    content = value.symbolic
    if exact and content is not None and any(may_wrap(dim, value.dtype) for dim in content.flat):
        return None
    return content


def on_dims(compute: Callable[..., Any], *values: Value, exact: bool = True) -> Array | None:
    """`compute` applied to arrays of dimensions, if `values` are such and one is symbolic."""
    for value in values:
        if value.symbolic is not None:
            break
    else:
        return None
    arrays = [dims_of(value, exact=exact) for value in values]
    if any(array is None for array in arrays):
        return None
    try:
        result: Array = np.asarray(compute(*arrays), object)
    except IndexError as error:
        raise OperandError(str(error)) from error
    return None if any(item is None for item in result.flat) else result


def fold_dims(
    compute: Callable[..., Any], *values: Value, dtype: DType | None = None, exact: bool = False
) -> Value | None:
    """The value that `on_dims` gives, unless it is too large or too intricate to be a shape.

    `exact` is for a computation that does not commute with wrapping around.
    """
    result = on_dims(compute, *values, exact=exact)
    if result is None or result.size > MAX_FOLDED_ELEMENTS:
        return None
    dtype = dtype or values[0].dtype
    if not all(is_plain(dim, dtype) for dim in result.flat):
        return None
    folded: Value = CORE_OPS["from_dims"](
        values=tuple(result.flat), shape=result.shape, dtype=dtype
    )
    return folded


def is_plain(dim: Dim, dtype: DType) -> bool:
    """Whether `dim` is simple and small enough to be a size in a tensor of `dtype`."""
    if isinstance(dim, Expr) and dim.complexity > MAX_COMPLEXITY:
        return False
    return not wraps_soon(dim, dtype)
