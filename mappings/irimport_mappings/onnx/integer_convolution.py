"""Convolutions of quantized tensors. Their sums are exact, in int32."""

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx.convolution import window_of
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.windows import AutoPad, Ints, sliding

rules = new_family()


def _per_channel(x: Value, trailing: int) -> Value:
    """A scalar, or a vector along an axis that has `trailing` others after it."""
    return ops.reshape(x, shape=() if x.size == 1 else (x.size, *[1] * trailing))


def _scalar(x: Value) -> Value:
    return ops.reshape(x, shape=())


def _centred(x: Value, zero_point: Value | None) -> Value:
    """`x` less its zero point, so that padding with zeros pads with the zero point."""
    if not (x.dtype.is_integer and x.dtype.bits <= 8):
        raise OperandError(f"needs 8-bit integers, not {x.dtype}")
    wide = ops.cast(x, dtype=DType.INT32)
    if zero_point is None:
        return wide
    offset = ops.cast(_per_channel(zero_point, x.rank - 1), dtype=DType.INT32)
    return ops.reshape(wide - offset, shape=x.shape)


@rules.lower("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: AutoPad,
    dilations: Ints = None,
    group: int,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    how = sliding(x.shape[2:], window_of(x, w, kernel_shape), auto_pad, pads, strides, dilations)
    x = _centred(x, x_zero_point and _scalar(x_zero_point))
    return ops.conv(x, _centred(w, w_zero_point), groups=group, **how)


@rules.lower("QLinearConv")
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad,
    dilations: Ints = None,
    group: int,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    how = sliding(x.shape[2:], window_of(x, w, kernel_shape), auto_pad, pads, strides, dilations)
    x, w = _centred(x, _scalar(x_zero_point)), _centred(w, w_zero_point)
    total = ops.conv(x, w, b, groups=group, **how)
    factor = _scalar(x_scale) * _per_channel(w_scale, x.rank - 2) / _scalar(y_scale)
    steps = ops.reshape(ops.cast(total, dtype=factor.dtype) * factor, shape=total.shape)
    one = ops.constant(1, factor.dtype)
    return ops.quantize(steps, one, _scalar(y_zero_point), dtype=y_zero_point.dtype)
