"""Matrix products of integers, with exact sums. `requantization` says what the operands are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, Integers, common_dtype, expect, expect_broadcasts_to
from irimport.ir import Array, Dim, DType, TensorType
from irimport.ops.control.flow import require_equal
from irimport.ops.math.arithmetic import add
from irimport.ops.math.casts import cast
from irimport.ops.math.products import matmul, matmul_kernel
from irimport.ops.quantized.requantization import (
    CODES,
    Rounding,
    along_channels,
    centred,
    centred_array,
    check_codes,
    check_scalars,
    combined,
    combined_array,
    requantize,
    requantize_array,
    result_dtype,
    sum_dtype,
)
from irimport.ops.tensor.movement import move_axis, narrow

__all__ = ["integer_matmul", "quantized_matmul", "scaled_matmul"]

EXACT_IN_FLOAT32 = 2**24
_SHORTEST_RUN, _MAX_RUNS = 128, 64


def _reach(dtype: DType, is_centred: bool) -> int:
    """The greatest magnitude of an integer less its zero point, which is 0 if it `is_centred`."""
    low, high = map(int, dtype.finite_range)
    return max(-low, high) if is_centred else high - low


def reach_of_array(x: Array, zero: Array | None) -> int:
    """The greatest magnitude that quantized values of the type of `x` can have, less `zero`."""
    low, high = map(int, DType.from_numpy(x.dtype).finite_range)
    zeros = np.zeros(1, np.int64) if zero is None or not zero.size else zero.astype(np.int64)
    return max(int(zeros.max()) - low, high - int(zeros.min()))


def check_bias(bias: Value | None, channels: Dim) -> None:
    """Raise `OperandError` unless `bias` can be added to the sums of so many channels."""
    if bias is not None:
        common_dtype(bias, among=(DType.INT32, DType.INT64))
        expect(bias.rank == 1, "the bias must be a vector")
        expect_broadcasts_to(bias, [channels], "the bias")


def _fits_int32(bias: Array | None, depth: Dim) -> bool:
    """Whether `bias` can be added to any sum of `depth` products of bytes.

    onnxruntime's quantizer gives a channel whose weights have died a bias just below 2 ** 31.
    """
    if bias is None or not isinstance(depth, int):
        return False
    return max(int(bias.max(initial=0)), -int(bias.min(initial=0))) + depth * 255**2 < 2**31


def with_bias(total: Value, bias: Value | None, depth: Dim, trailing: int = 0) -> Value:
    """Sums of `depth` products plus their bias, which never wraps them around."""
    if bias is None:
        return total
    dtype = total.dtype if _fits_int32(bias.constant, depth) else DType.INT64
    return cast(total, dtype=dtype) + along_channels(cast(bias, dtype=dtype), trailing)


def with_bias_array(total: Array, bias: Array | None, depth: int, trailing: int = 0) -> Any:
    """The NumPy counterpart of `with_bias`."""
    if bias is None:
        return total
    dtype = total.dtype if _fits_int32(bias, depth) else np.int64
    return total + bias.astype(dtype).reshape(-1, *[1] * trailing)


def _product_shape(a: Value, b: Value, transposed: bool = False) -> Sequence[Dim]:
    expect(a.rank > 0 and b.rank > int(transposed), f"cannot multiply {a.type} by {b.type}")
    shape = (*b.shape[:-2], b.shape[-1], b.shape[-2]) if transposed else b.shape
    assert matmul.infer is not None
    product: Sequence[Dim] = matmul.infer(a, Value(TensorType(a.dtype, shape))).shape
    return product


@composite.having(buffers=("a_zero", "b_zero"))
def integer_matmul(
    a: Integers, b: Integers, a_zero: Integers | None = None, b_zero: Integers | None = None
) -> TensorType:
    """The exact `(a - a_zero) @ (b - b_zero)` as int32, or int64 for integers wider than a byte.

    Each zero point broadcasts to its own operand.
    """
    for x, zero in ((a, a_zero), (b, b_zero)):
        common_dtype(x, zero, among=CODES)
        expect_broadcasts_to(zero, x.shape, "zero point")
    return TensorType(sum_dtype(a, b), _product_shape(a, b))


@integer_matmul.kernel
def _product_array(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Any:
    dtype = np.int32 if a.itemsize == b.itemsize == 1 else np.int64
    length, bound = a.shape[-1], reach_of_array(a, a_zero) * reach_of_array(b, b_zero)
    if length != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if (runs := _runs(length, bound)) is None:
        exact = np.float64 if bound * length <= 2**53 else np.int64
        product = matmul_kernel(centred_array(a, a_zero, exact), centred_array(b, b_zero, exact))
        return product.astype(np.int64).astype(dtype)
    a, b = centred_array(a, a_zero, np.float32), centred_array(b, b_zero, np.float32)
    cuts = [slice(start, start + size) for start, size in runs]
    parts = (matmul_kernel(a[..., cut], b[..., cut, :] if b.ndim > 1 else b[cut]) for cut in cuts)
    return functools.reduce(np.add, (part.astype(dtype) for part in parts))


def _unless_zero(zero: Value | None) -> Value | None:
    """A symmetric weight has no zero points among the weights, and allows longer runs."""
    return None if zero is None or (zero.constant is not None and not zero.constant.any()) else zero


@integer_matmul.simplification
def _(a: Value, b: Value, *zeros: Value | None) -> Value | None:
    kept = tuple(map(_unless_zero, zeros))
    return None if kept == zeros else integer_matmul(a, b, *kept)


def _runs(length: Dim, bound: int) -> list[tuple[int, int]] | None:
    run = EXACT_IN_FLOAT32 // bound
    if run < _SHORTEST_RUN or not isinstance(length, int) or length > run * _MAX_RUNS:
        return None
    return [(start, min(run, length - start)) for start in range(0, length or 1, run)]


def float32_runs(
    a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> list[tuple[int, int]] | None:
    """The starts and lengths of runs along the inner axis; None if there would be too many.

    They are so short that no partial sum can leave the whole numbers that float32 holds, in
    whatever order it is formed.
    """
    length = b.shape[max(b.rank - 2, 0)]
    bound = _reach(a.dtype, a_zero is None) * _reach(b.dtype, b_zero is None)
    return _runs(length if isinstance(length, int) else a.shape[-1], bound)


@integer_matmul.decomposition
def _(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """By way of floats, since few frameworks multiply integer matrices fast."""
    dtype, inner = sum_dtype(a, b), max(b.rank - 2, 0)
    if (runs := float32_runs(a, b, a_zero, b_zero)) is None:
        exact = DType.FLOAT64 if min(a.dtype.bits, b.dtype.bits) <= 8 else DType.INT64
        product = centred(a, a_zero, exact) @ centred(b, b_zero, exact)
        return cast(cast(product, dtype=DType.INT64), dtype=dtype)
    require_equal(a.shape[-1], b.shape[inner], "the inner dimensions differ")
    a, b = centred(a, a_zero, DType.FLOAT32), centred(b, b_zero, DType.FLOAT32)
    parts = [narrow(a, -1, *run) @ narrow(b, inner, *run) for run in runs]
    return functools.reduce(add, [cast(part, dtype=dtype) for part in parts])


def _columns(weight: Value, transposed: bool = False) -> Dim:
    return weight.shape[-2 if transposed else -1] if weight.rank > 1 else 1


def _check_factors(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value | None,
    columns: Dim,
) -> None:
    check_scalars(x_scale, x_zero, *([] if weight.rank > 1 else [weight_scale, weight_zero]))
    check_codes(x, x_scale, x_zero)
    check_codes(weight, weight_scale, weight_zero, columns)


@composite.having(
    weights=("weight", "bias"),
    buffers=("x_scale", "x_zero", "weight_scale", "weight_zero", "y_scale", "y_zero"),
)
def quantized_matmul(
    x: Integers,
    x_scale: Floats,
    x_zero: Integers,
    weight: Integers,
    weight_scale: Floats,
    weight_zero: Integers,
    y_scale: Floats,
    y_zero: Integers,
    bias: Value | None = None,
    *,
    transposed: bool = False,
    rounding: Rounding = "even",
    low: int | None = None,
    high: int | None = None,
) -> TensorType:
    """`integer_matmul` plus the integer `bias`, requantized from `x_scale * weight_scale`.

    The weight's last axes are [in, out], or [out, in] if `transposed`. Its scale and its zero point
    are scalars, or vectors [out].
    """
    shape, columns = _product_shape(x, weight, transposed), _columns(weight, transposed)
    _check_factors(x, x_scale, x_zero, weight, weight_scale, weight_zero, columns)
    check_scalars(y_scale, y_zero, *([] if weight.rank > 1 else [bias]))
    check_bias(bias, columns)
    return TensorType(result_dtype(y_scale, y_zero, low, high), shape)


@quantized_matmul.kernel
def _(*operands: Any, transposed: bool, **ending: Any) -> Array:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias = operands
    total = _product_array(x, weight.mT if transposed else weight, x_zero, weight_zero)
    scale = combined_array(operator.mul, x_scale, weight_scale, ending["rounding"])
    total = with_bias_array(total, bias, x.shape[-1])
    return requantize_array(total, scale, None, y_scale, y_zero, **ending)


@quantized_matmul.decomposition
def _(*operands: Any, transposed: bool, **ending: Any) -> Value:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias = operands
    weight = move_axis(weight, -1, -2) if transposed else weight
    total = with_bias(integer_matmul(x, weight, x_zero, weight_zero), bias, x.shape[-1])
    scale = combined(operator.mul, x_scale, weight_scale, ending["rounding"])
    return requantize(total, scale, None, y_scale, y_zero, **ending)


@composite.having(
    weights=("weight", "bias"), buffers=("x_scale", "x_zero", "weight_scale", "weight_zero")
)
def scaled_matmul(
    x: Integers,
    x_scale: Floats,
    x_zero: Integers | None,
    weight: Integers,
    weight_scale: Floats,
    weight_zero: Integers | None = None,
    bias: Floats | None = None,
) -> TensorType:
    """`integer_matmul` as floats, times `x_scale * weight_scale`, plus the float `bias` [out].

    It is the layer of a dynamically quantized model. The weight's scale and its zero point are
    scalars, or vectors [out]. It is computed in float32, and has the type of the scales.
    """
    shape, columns = _product_shape(x, weight), _columns(weight)
    _check_factors(x, x_scale, x_zero, weight, weight_scale, weight_zero, columns)
    if bias is not None:
        expect(bias.rank == 1 and weight.rank > 1, "the bias must be a vector, beside a matrix")
        expect_broadcasts_to(bias, [columns], "the bias")
    return TensorType(common_dtype(x_scale, weight_scale, bias), shape)


@scaled_matmul.simplification
def _(*operands: Any) -> Value | None:
    kept: list[Any] = [
        _unless_zero(v) if index in (2, 5) else v for index, v in enumerate(operands)
    ]
    return None if tuple(kept) == operands else scaled_matmul(*kept)


@scaled_matmul.kernel
def _(*operands: Any) -> Any:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, bias = operands
    scale = combined_array(operator.mul, x_scale, weight_scale, "even")
    result = _product_array(x, weight, x_zero, weight_zero).astype(scale.dtype)
    result *= scale
    if bias is not None:
        result += bias.astype(scale.dtype, copy=False)
    return result


@scaled_matmul.decomposition
def _(*operands: Any) -> Value:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, bias = operands
    scale = combined(operator.mul, x_scale, weight_scale, "even")
    result = cast(integer_matmul(x, weight, x_zero, weight_zero), dtype=scale.dtype) * scale
    if bias is not None:
        result = result + cast(bias, dtype=scale.dtype)
    return cast(result, dtype=x_scale.dtype)
