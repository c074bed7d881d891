"""Convolutions of floats, of quantized values, and of floats with integer weights."""

import struct
from collections.abc import Sequence

from irimport import (
    Array,
    Dim,
    DType,
    InvalidModelError,
    NodeContext,
    OperandError,
    RuleSet,
    Value,
    dims,
    ops,
)
from irimport_mappings.common.windows import Sliding
from irimport_mappings.tflite import hybrid
from irimport_mappings.tflite.fused import Activation, clamped, code_range
from irimport_mappings.tflite.layers import as_vector, coded_operands, has_wide_sums
from irimport_mappings.tflite.quantized_values import channel_scales
from irimport_mappings.tflite.weights import permuted, widened
from irimport_mappings.tflite.windows import Padding, channels_first, channels_last, sliding

rules = RuleSet("tflite")


def _layer(
    node: NodeContext,
    x: Value,
    weight: Value,
    bias: Value | None,
    how: Sliding,
    activation: Activation,
    *,
    scale_axis: int = 0,
    bias_type: DType | None = None,
    transposed: bool = False,
) -> Value:
    """A convolution of the channels-last `x` with a weight in the core's layout."""
    x, bias = channels_first(x), as_vector(bias)
    groups = 1 if transposed else _groups(x, weight)
    convolve = ops.conv_transpose if transposed else ops.conv
    if x.dtype.is_integer:
        y = (ops.quantized_conv_transpose if transposed else ops.quantized_conv)(
            *coded_operands(node, 2 * transposed, x, weight, scale_axis),
            bias,
            groups=groups,
            rounding="fixed16" if has_wide_sums(x, bias, bias_type) else "fixed32",
            **code_range(node, activation),
            **how,
        )
        return channels_last(y)
    if not hybrid.is_hybrid(x, weight):
        y = convolve(x, widened(weight, x.dtype), bias, groups=groups, **how)
        return channels_last(clamped(y, activation))
    scales = channel_scales(node, 1, scale_axis)[0]
    is_newer = bool(scales.ndim or scale_axis or transposed)
    steps, step = hybrid.steps_and_scales(x, 1, asymmetric=is_newer)
    y = channels_last(convolve(steps, hybrid.weight_steps(weight), groups=groups, **how))
    step = ops.reshape(step, shape=[x.shape[0], *[1] * (x.rank - 1)])
    y = y * ops.constant(scales) * step if is_newer else y * (ops.constant(scales) * step)
    return clamped(y if bias is None else y + bias, activation)


def _groups(x: Value, weight: Value) -> int:
    """An input whose channels are open is taken to have those of the weight."""
    channels, each = x.shape[1], weight.shape[1]
    return channels // each if isinstance(channels, int) and isinstance(each, int) else 1


@rules.lower("CONV_2D")
def conv_2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    node: NodeContext,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    quantized_bias_type: DType | None,
) -> Value:
    strides, dilations = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    how = sliding(x.shape[1:-1], weight.shape[1:-1], padding, strides, dilations)
    weight = permuted(weight, [0, 3, 1, 2])
    return _layer(
        node, x, weight, bias, how, fused_activation_function, bias_type=quantized_bias_type
    )


# The kernel takes the multiplier from the shapes, and some files state a wrong one.
@rules.lower("DEPTHWISE_CONV_2D", ignore="depth_multiplier")
def depthwise_conv_2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    node: NodeContext,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
) -> Value:
    strides, dilations = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    how = sliding(x.shape[1:-1], weight.shape[1:-1], padding, strides, dilations)
    weight = permuted(weight, [3, 0, 1, 2])
    return _layer(node, x, weight, bias, how, fused_activation_function, scale_axis=3)


@rules.lower("CONV_3D")
def conv_3d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    node: NodeContext,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
) -> Value:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    how = sliding(
        x.shape[1:-1], weight.shape[:3], padding, (stride_d, stride_h, stride_w), dilations
    )
    weight = permuted(weight, [4, 3, 0, 1, 2])
    return _layer(node, x, weight, bias, how, fused_activation_function, scale_axis=4)


def _cropping(
    x: Value,
    window: Sequence[Dim],
    output_shape: Value,
    padding: Padding,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Sliding:
    """What a transposed convolution crops: first, what one of its result would pad."""
    sizes = ops.as_dims(output_shape)[1:-1]
    how = sliding(sizes, window, padding, strides, dilations)
    rows = zip(x.shape[1:-1], window, strides, dilations, how["before"], sizes, strict=True)
    how["after"] = [
        (count - 1) * stride + (taps - 1) * gap + 1 - before - size
        for count, taps, stride, gap, before, size in rows
    ]
    return how


@rules.lower("TRANSPOSE_CONV")
def transpose_conv(
    output_shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None = None,
    *,
    node: NodeContext,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    fused_activation_function: Activation,
    quantized_bias_type: DType | None,
) -> Value:
    how = _cropping(x, weight.shape[1:-1], output_shape, padding, (stride_h, stride_w), (1, 1))
    weight, activation = permuted(weight, [3, 0, 1, 2]), fused_activation_function
    return _layer(
        node, x, weight, bias, how, activation, bias_type=quantized_bias_type, transposed=True
    )


@rules.lower("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    output_shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None = None,
    *,
    node: NodeContext,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
) -> Value:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    strides = stride_d, stride_h, stride_w
    how = _cropping(x, weight.shape[:3], output_shape, padding, strides, dilations)
    weight = permuted(weight, [4, 3, 0, 1, 2])
    return _layer(
        node, x, weight, bias, how, fused_activation_function, scale_axis=3, transposed=True
    )


@rules.lower("Convolution2DTransposeBias")
def convolution_2d_transpose_bias(
    x: Value, weight: Value, bias: Value, *, custom_options: Array
) -> Value:
    """MediaPipe's operator. Its options are a C struct of the padding and two strides."""
    padding, across, down = struct.unpack("<3i", custom_options.tobytes()[:12].ljust(12, b"\0"))
    is_same = {1: True, 2: False}.get(padding)
    if is_same is None or min(across, down) < 1 or custom_options[12:].any():
        raise InvalidModelError("its options are not a padding and two strides")
    if x.rank != 4 or weight.rank != 4:
        raise OperandError(f"needs an image and a filter of rank 4, not {x.type} and {weight.type}")
    rows = zip(x.shape[1:3], weight.shape[1:3], (down, across), strict=True)
    totals = [
        dims.maximum(taps - (size - 1) % stride - 1, 0) * is_same for size, taps, stride in rows
    ]
    y = ops.conv_transpose(
        channels_first(x),
        permuted(weight, [3, 0, 1, 2]),
        bias,
        strides=(down, across),
        dilations=(1, 1),
        before=[total // 2 for total in totals],
        after=[total - total // 2 for total in totals],
    )
    return channels_last(y)
