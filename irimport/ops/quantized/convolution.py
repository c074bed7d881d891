"""Convolutions of integers. Their sums are exact; `requantization` says what the operands are."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.op import AnyOp, Op
from irimport.core.type_rules import Floats, Integers
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import round_even
from irimport.ops.math.casts import cast
from irimport.ops.nn.convolution import conv, conv_transpose
from irimport.ops.quantized.products import (
    EXACT_IN_FLOAT32,
    check_bias,
    reach_of_array,
    with_bias,
    with_bias_array,
)
from irimport.ops.quantized.requantization import (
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
from irimport.ops.tensor.movement import reshape

__all__ = ["integer_conv", "quantized_conv", "quantized_conv_transpose"]


def windowed_shape(op: AnyOp, *operands: Value, **how: Any) -> Sequence[Dim]:
    """The shape that `op` gives for floats of the shapes of `operands`."""
    assert op.infer is not None
    floats = [Value(TensorType(DType.FLOAT32, operand.shape)) for operand in operands]
    shape: Sequence[Dim] = op.infer(*floats, **how).shape
    return shape


@composite.having(
    weights=("weight",), variants=("channels_last",), buffers=("x_zero", "weight_zero")
)
def integer_conv(
    x: Integers,
    weight: Integers,
    x_zero: Integers | None = None,
    weight_zero: Integers | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """The exact `conv` of `x - x_zero` and `weight - weight_zero`, typed as by `integer_matmul`.

    So the padding is `x_zero`, a scalar. `weight_zero` is a scalar, or a vector [out].
    """
    how = {"strides": strides, "dilations": dilations, "before": before, "after": after}
    shape = windowed_shape(conv, x, weight, groups=groups, channels_last=channels_last, **how)
    check_scalars(x_zero)
    check_codes(x, None, x_zero)
    check_codes(weight, None, weight_zero, weight.shape[0])
    return TensorType(sum_dtype(x, weight), shape)


def _depth(x: Array | Value, weight: Array | Value, how: Mapping[str, Any]) -> Any:
    """How many products a sum has at most."""
    channels = x.shape[-1 if how["channels_last"] else 1]
    return channels // how["groups"] * dims.product(weight.shape[2:])


def _along_channels(x: Array, trailing: int) -> Array:
    return x.reshape(x.shape + (1,) * trailing)


def _sums_array(
    convolve: Callable[..., Array],
    x: Array,
    weight: Array,
    x_zero: Array | None,
    weight_zero: Array | None,
    how: dict[str, Any],
) -> Array:
    """`convolve` in a type that holds each partial sum; one that BLAS has."""
    dtype = np.int32 if x.itemsize == weight.itemsize == 1 else np.int64
    bound = _depth(x, weight, how) * reach_of_array(x, x_zero) * reach_of_array(weight, weight_zero)
    exact = np.float32 if bound <= EXACT_IN_FLOAT32 else np.float64 if bound <= 2**53 else np.int64
    x = centred_array(x, x_zero, exact)
    total = convolve(x, centred_array(weight, weight_zero, exact), None, **how)
    return total.astype(dtype if bound < 2**31 else np.int64).astype(dtype, copy=False)


@integer_conv.kernel
def _conv_sums_array(
    x: Array,
    weight: Array,
    x_zero: Array | None,
    weight_zero: Array | None,
    *,
    channels_last: bool = False,
    convolve: Any = conv.compute,
    **how: Any,
) -> Array:
    """A target may pass its own kernel of `conv` as `convolve`, to the layers too."""
    how["channels_last"] = channels_last
    zero = None if weight_zero is None else _along_channels(weight_zero, weight.ndim - 1)
    return _sums_array(convolve, x, weight, x_zero, zero, how)


@integer_conv.decomposition
def _(*operands: Any, **how: Any) -> Value:
    x, weight, x_zero, weight_zero = operands
    dtype = sum_dtype(x, weight)
    zero = weight_zero and along_channels(weight_zero, weight.rank - 1)
    return conv(centred(x, x_zero, dtype), centred(weight, zero, dtype), **how)


def _layer(name: str, like: AnyOp, doc: str) -> Op[..., Value]:
    def infer(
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
        strides: Sequence[int],
        dilations: Sequence[int],
        before: Sequence[Dim],
        after: Sequence[Dim],
        groups: int = 1,
        channels_last: bool = False,
        rounding: Rounding = "even",
        low: int | None = None,
        high: int | None = None,
    ) -> TensorType:
        how = {"strides": strides, "dilations": dilations, "before": before, "after": after}
        shape = windowed_shape(like, x, weight, groups=groups, channels_last=channels_last, **how)
        channels = shape[-1 if channels_last else 1]
        check_scalars(x_scale, x_zero, y_scale, y_zero)
        check_codes(x, x_scale, x_zero)
        check_codes(weight, weight_scale, weight_zero, channels)
        check_bias(bias, channels)
        return TensorType(result_dtype(y_scale, y_zero, low, high), shape)

    infer.__name__, infer.__doc__ = name, doc
    grids = tuple(f"{x}_{part}" for x in ("x", "weight", "y") for part in ("scale", "zero"))
    traits = {"weights": ("weight", "bias"), "buffers": grids, "variants": ("channels_last",)}
    return composite.having(**traits)(infer)


quantized_conv = _layer(
    "quantized_conv",
    conv,
    """`integer_conv` plus the integer `bias` [out], requantized from `x_scale * weight_scale`.

    The weight is [out, in / groups, *window], and its scale a scalar or a vector [out].
    """,
)
quantized_conv_transpose = _layer(
    "quantized_conv_transpose",
    conv_transpose,
    "As `quantized_conv`, for `conv_transpose` and its weight [in, out / groups, *window].",
)


def _layer_kernel(sums: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(
        *operands: Any,
        rounding: Rounding,
        low: int | None,
        high: int | None,
        channels_last: bool = False,
        **how: Any,
    ) -> Array:
        how["channels_last"] = channels_last
        x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias = operands
        total = sums(x, weight, x_zero, weight_zero, **how)
        trailing = 0 if how["channels_last"] else x.ndim - 2
        total = with_bias_array(total, bias, _depth(x, weight, how), trailing)
        scale = combined_array(operator.mul, x_scale, weight_scale, rounding)
        scale = _along_channels(scale, trailing)
        return requantize_array(
            total, scale, None, y_scale, y_zero, rounding=rounding, low=low, high=high
        )

    return kernel


def _layer_decomposition(sums: Callable[..., Value]) -> Callable[..., Value]:
    def decomposition(
        *operands: Any, rounding: Rounding, low: int | None, high: int | None, **how: Any
    ) -> Value:
        x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias = operands
        total = sums(x, weight, x_zero, weight_zero, **how)
        trailing = 0 if how["channels_last"] else x.rank - 2
        total = with_bias(total, bias, _depth(x, weight, how), trailing)
        scale = combined(operator.mul, x_scale, weight_scale, rounding, trailing)
        return requantize(
            total, scale, None, y_scale, y_zero, rounding=rounding, low=low, high=high
        )

    return decomposition


def _transposed_sums_array(
    x: Array,
    weight: Array,
    x_zero: Array,
    weight_zero: Array,
    *,
    convolve: Any = conv_transpose.compute,
    **how: Any,
) -> Array:
    members = len(weight) // how["groups"]
    if weight_zero.size > 1:
        rows = np.repeat(weight_zero.reshape(how["groups"], weight.shape[1]), members, 0)
        weight_zero = _along_channels(rows, weight.ndim - 2)
    return _sums_array(convolve, x, weight, x_zero, weight_zero, how)


def _transposed_sums(
    x: Value, weight: Value, x_zero: Value, weight_zero: Value, **how: Any
) -> Value:
    """`conv_transpose` takes floats only. The sums are whole, but not by every algorithm."""
    groups, out = how["groups"], weight.shape[1]
    grouped = reshape(weight, shape=(groups, weight.shape[0] // groups, *weight.shape[1:]))
    if weight_zero.size != 1:
        weight_zero = along_channels(reshape(weight_zero, shape=(groups, 1, out)), x.rank - 2)
    reals = reshape(centred(grouped, weight_zero, DType.FLOAT64), shape=weight.shape)
    total = conv_transpose(centred(x, x_zero, DType.FLOAT64), reals, **how)
    return cast(cast(round_even(total), dtype=DType.INT64), dtype=sum_dtype(x, weight))


quantized_conv.kernel(_layer_kernel(_conv_sums_array))
quantized_conv.decomposition(_layer_decomposition(integer_conv))
quantized_conv_transpose.kernel(_layer_kernel(_transposed_sums_array))
quantized_conv_transpose.decomposition(_layer_decomposition(_transposed_sums))
