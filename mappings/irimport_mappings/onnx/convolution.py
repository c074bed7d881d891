"""Convolutions, and adding windows up."""

from collections.abc import Sequence
from typing import Literal

from irimport import Dim, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.windows import AutoPad, Ints, explicit, per_axis, sliding, spans

rules = new_family()


def window_of(x: Value, w: Value, kernel_shape: Ints) -> Sequence[Dim]:
    """The spatial sizes of a weight, which `kernel_shape` may only repeat."""
    if w.rank != x.rank:
        raise OperandError(f"the weight {w.type} does not suit {x.type}")
    if kernel_shape:
        stated = per_axis("kernel_shape", kernel_shape, w.rank - 2, 1)
        for have, want in zip(w.shape[2:], stated, strict=True):
            ops.require_equal(have, want, "the weight must have the sizes of kernel_shape")
    return w.shape[2:]


@rules.lower("Conv")
def conv(
    x: Value,
    w: Value,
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
    return ops.conv(x, w, b, groups=group, **how)


@rules.lower("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad,
    dilations: Ints = None,
    group: int,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window, sizes = window_of(x, w, kernel_shape), x.shape[2:]
    how = explicit(window, None if output_shape else pads, strides, dilations)
    extra = per_axis("output_padding", output_padding, len(sizes), 0)
    if auto_pad not in ("NOTSET", "") and not output_shape and any(pads or ()):
        raise InvalidModelError(f"has both pads and auto_pad {auto_pad}")
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Sequence[Dim] = [n * s for n, s in zip(sizes, how["strides"], strict=True)]
        if output_shape:  # Old exporters put the batch and the channels first.
            spatial = output_shape[2:] if len(output_shape) == x.rank else output_shape
            wanted = per_axis("output_shape", spatial, len(sizes), 0)
        rows = zip(sizes, how["strides"], spans(window, how), extra, wanted, strict=True)
        totals = [(n - 1) * s + span + more - want for n, s, span, more, want in rows]
        # Version 1 prints this formula with the sides swapped, against its own text on `auto_pad`
        # and against the runtimes. A result that is too short is extended at its end.
        odd = int(auto_pad != "SAME_UPPER")
        how["before"] = [(dims.maximum(total, 0) + odd) // 2 for total in totals]
        how["after"] = [total - low for total, low in zip(totals, how["before"], strict=True)]
    how["after"] = [high - more for high, more in zip(how["after"], extra, strict=True)]
    return ops.conv_transpose(x, w, b, groups=group, **how)


@rules.lower("CausalConvWithState")
@ops.widened
def causal_conv_with_state(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: Literal["none", "silu", "swish"],
    dilation: int = 1,
) -> list[Value]:
    if x.rank != 3 or weight.rank != 3:
        raise OperandError(f"needs two operands of rank 3, not {x.type} and {weight.type}")
    batch, channels, length = x.shape
    ops.require_equal(weight.shape[0], channels, "the weight must have a row for each channel")
    history = (weight.shape[2] - 1) * dilation
    if past_state is None:
        past_state = ops.full((batch, channels, history), 0, x.dtype)
    ops.require_equal(past_state.shape[-1], history, "the state must be as long as the history")
    samples = ops.concat(past_state, x, axis=2)
    how = explicit(weight.shape[2:], None, None, [dilation])
    groups = channels if isinstance(channels, int) else weight.shape[0]
    if isinstance(groups, int) and groups > 0:
        y = ops.reshape(ops.conv(samples, weight, bias, groups=groups, **how), shape=x.shape)
    else:  # A `conv` has a fixed number of groups.
        taps = ops.unfold(samples, window=weight.shape[2:], **how)
        y = ops.reshape(weight @ taps, shape=x.shape)
        y = y if bias is None else y + ops.reshape(bias, shape=(channels, 1))
    return [y if activation == "none" else ops.silu(y), ops.narrow(samples, 2, length, history)]


@rules.lower("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image, block = ops.as_dims(image_shape), ops.as_dims(block_shape)
    if x.rank != 3 or len(image) != len(block) or any(dims.at_most(n, 0) for n in block):
        raise OperandError(f"{x.type} does not hold blocks {list(block)} of an image {list(image)}")
    how, taps = explicit(block, pads, strides, dilations), dims.product(block)
    before, after = how["before"], how["after"]
    whole = ops.fold(
        ops.reshape(x, shape=(x.shape[0], x.shape[1] // taps, taps, x.shape[2])),
        sizes=[sum(sizes) for sizes in zip(before, image, after, strict=True)],
        window=block,
        strides=how["strides"],
        dilations=how["dilations"],
    )
    axes = range(2, whole.rank)
    return ops.strided_slice(whole, axes=axes, starts=before, sizes=image, steps=[1] * len(axes))
