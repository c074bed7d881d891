"""Convolutions of quantized tensors. Their sums are exact, in int32."""

from irimport import Value, ops
from irimport_mappings.onnx.convolution import window_of
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.linear import MaybeValue, check_bytes, described, scalars
from irimport_mappings.onnx.windows import AutoPad, Ints, sliding

rules = new_family()


def _per_channel(x: MaybeValue) -> MaybeValue:
    return x if x is None or x.rank <= 1 else ops.reshape(x, shape=[x.size])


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
    check_bytes(x, w)
    x_zero = x_zero_point and ops.reshape(x_zero_point, shape=())
    return ops.integer_conv(x, w, x_zero, _per_channel(w_zero_point), groups=group, **how)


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
    check_bytes(x, w)
    data, weight = (
        described(x, x_scale, x_zero_point),
        (w, _per_channel(w_scale), _per_channel(w_zero_point)),
    )
    result = scalars(y_scale, y_zero_point, x.dtype)
    return ops.quantized_conv(*data, *weight, *result, b, groups=group, **how)
