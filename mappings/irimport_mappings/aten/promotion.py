"""PyTorch's type promotion.

Types fall into categories: bool, integer, float, complex. Tensors with axes decide first, then
those of rank 0, then plain numbers. Each later group counts only if its category is higher.
"""

import functools
from typing import Any, TypeAlias

import attrs
import numpy as np

from irimport import DType, UnsupportedError, Value, ops
from irimport_mappings.common.complex_numbers import complex_of, parts_of


@attrs.frozen
class Number:
    """A Python number, constant or computed: a bool, an int64, a float64 or a complex128 scalar."""

    value: Value

    @property
    def literal(self) -> Any:
        """The number itself, or None if it is computed."""
        return None if self.value.known is None else self.value.known.item()


Operand: TypeAlias = Value | Number

_DEFAULTS = {DType.FLOAT64: DType.FLOAT32, DType.COMPLEX128: DType.COMPLEX64}


def is_complex(dtype: DType) -> bool:
    """Whether `dtype` is one of the two complex types."""
    return dtype in (DType.COMPLEX64, DType.COMPLEX128)


def _category(dtype: DType) -> int:
    return 3 if is_complex(dtype) else 2 if dtype.is_float else int(dtype.is_integer)


def promote_types(a: DType, b: DType) -> DType:
    """`torch.promote_types`."""
    low, high = sorted((a, b), key=lambda dtype: (_category(dtype), dtype.bits))
    if low is DType.FLOAT64 and high is DType.COMPLEX64:
        return DType.COMPLEX128
    if low is high or _category(low) < _category(high):
        return high
    if high.is_integer:
        return DType.from_numpy(np.promote_types(low.numpy, high.numpy))
    return DType.FLOAT32 if low.bits == high.bits else high


def result_type(*operands: Operand) -> DType:
    """`torch.result_type`."""
    groups: list[list[DType]] = [[], [], []]
    for each in operands:
        if isinstance(each, Number):
            groups[2].append(_DEFAULTS.get(each.value.dtype, each.value.dtype))
        else:
            groups[0 if each.rank else 1].append(each.dtype)
    result, *lower = (functools.reduce(promote_types, group) for group in groups if group)
    for dtype in lower:
        if _category(dtype) > _category(result):
            result = DType.COMPLEX128 if result is DType.FLOAT64 else dtype
    return result


def float_type(dtype: DType) -> DType:
    """The type of what a function such as `sin` gives."""
    return dtype if _category(dtype) > 1 else DType.FLOAT32


def converted(operand: Operand, dtype: DType | None) -> Value:
    """`operand` as a tensor of `dtype`, if one is given."""
    x = operand.value if isinstance(operand, Number) else operand
    if dtype is None or x.dtype is dtype:
        return x
    if not (is_complex(dtype) or is_complex(x.dtype)) or x.known is not None:
        return ops.cast(x, dtype=dtype)
    if dtype is DType.COMPLEX128:
        raise UnsupportedError("complex128 is not supported. Use complex64")
    if dtype is DType.COMPLEX64:
        return complex_of(ops.cast(x, dtype=DType.FLOAT32), ops.full(x.shape, 0, DType.FLOAT32))
    real, imaginary = (ops.cast(part, dtype=dtype) for part in parts_of(x))
    return real | imaginary if dtype is DType.BOOL else real


def promoted(*operands: Operand) -> list[Value]:
    """`operands` in their common type."""
    dtype = result_type(*operands)
    return [converted(each, dtype) for each in operands]


def floats(*operands: Operand) -> list[Value]:
    """`operands` in their common type, or in float32 if that is a bool or an integer."""
    dtype = float_type(result_type(*operands))
    return [converted(each, dtype) for each in operands]


def countable(x: Value) -> Value:
    """`x` with bools as 0 and 1, for the ops that take only numbers."""
    return ops.cast(x, dtype=DType.INT32) if x.dtype is DType.BOOL else x


def truth(x: Value) -> Value:
    """Whether each element is not zero."""
    return converted(x, DType.BOOL)


def is_literal(operand: Operand | None, number: float) -> bool:
    """Whether `operand` is that constant number."""
    return isinstance(operand, Number) and operand.literal == number
