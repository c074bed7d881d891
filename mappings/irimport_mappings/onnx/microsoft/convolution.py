"""Convolutions that continue from a state, and windows over images whose channels come last."""

from collections.abc import Sequence
from typing import Literal

from irimport import DType, InvalidModelError, NodeContext, UnsupportedError, Value, dims, ops
from irimport_mappings.onnx import convolution, integer_convolution, pooling
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.products import fused_conv
from irimport_mappings.onnx.microsoft.refusals import refuse
from irimport_mappings.onnx.windows import AutoPad, Ints

rules = new_family()


def _first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)


def _last(x: Value) -> Value:
    return ops.move_axis(x, 1, -1)


@rules.lower("com.microsoft::CausalConvWithState")
def causal_conv_with_state(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    ndim: int = 1,
    dilation: int = 1,
    channels_last: bool = False,
    state_window: int = 0,
    state_update_capacity: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
) -> list[Value]:
    if ndim != 1:
        raise UnsupportedError(f"ndim is {ndim}, and only 1 is supported")
    refuse(
        state_update_capacity=state_update_capacity,
        state_channels_last=state_channels_last not in (-1, channels_last),
        state_length=state_length,
        input_channel_offset=input_channel_offset,
        input_channels=input_channels,
    )
    if not 0 <= state_window <= 8:
        raise InvalidModelError(f"state_window is {state_window}, but must be from 0 to 8")
    channels = x.shape[2:]

    def inner(v: Value) -> Value:
        if not channels_last:
            return v
        return _first(ops.reshape(v, shape=(*v.shape[:2], dims.product(v.shape[2:]))))

    def outer(v: Value) -> Value:
        if not channels_last:
            return v
        return ops.reshape(_last(v), shape=(v.shape[0], v.shape[2], *channels))

    if state_window and past_state:
        ops.require_equal(past_state.shape[0], state_window, "the state must fill its window")
        past_state = ops.gather(past_state, ops.constant(-1), axis=0)
    x, past = inner(x), past_state and inner(past_state)
    y, state = convolution.causal_conv_with_state(
        x, weight, bias, past, activation=activation, dilation=dilation
    )
    if not state_window:
        return [outer(y), outer(state)]
    # Slot j holds the state after `length - window + j + 1` positions, or zeros if that is none.
    length, history = x.shape[2], state.shape[2]
    samples = ops.concat(past or ops.full(state.shape, 0, x.dtype), x, axis=2)
    slots = []
    for taken in (length - back for back in reversed(range(state_window))):
        slot = outer(ops.narrow(samples, 2, dims.maximum(taken, 0), history))
        slots.append(ops.select(ops.as_value(taken, DType.INT64) > 0, slot, 0))
    return [outer(y), ops.stack(slots, 0)]


@rules.lower("com.microsoft::NhwcConv")
def nhwc_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """The weight has its channels last too, whatever the schema says."""
    return nhwc_fused_conv(
        x,
        _first(w),
        b,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@rules.lower("com.microsoft::NhwcFusedConv")
def nhwc_fused_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    y = fused_conv(
        _first(x),
        w,
        b,
        z and _first(z),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
        activation=activation,
        activation_params=activation_params,
    )
    return _last(y)


@rules.lower("com.microsoft::QLinearConv")
def quantized_conv(
    x: Value,
    *others: Value | None,
    auto_pad: AutoPad = "NOTSET",
    channels_last: bool = False,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """The `others` are those of ONNX's QLinearConv."""
    if len(others) not in (7, 8) or not all(others[:7]):
        raise InvalidModelError("takes 8 inputs and an optional bias")
    y = integer_convolution.quantized_conv(
        _first(x) if channels_last else x,
        *others,  # type: ignore[arg-type]
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _last(y) if channels_last else y


@rules.lower("com.microsoft::NhwcMaxPool")
def nhwc_max_pool(
    x: Value,
    *,
    node: NodeContext,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = None,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    y, *_ = pooling.max_pool(
        _first(x),
        node=node,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _last(y)
