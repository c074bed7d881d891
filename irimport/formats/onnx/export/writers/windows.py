"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.export.carriers import has_kernel
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.movement import expanded, padded
from irimport.ir import Dim, DType, dims


def are_fixed(*sizes: Dim) -> bool:
    """Whether `sizes` can be an attribute that takes no negative number."""
    return all(isinstance(size, int) and size >= 0 for size in sizes)


def padding(
    sizes: Sequence[Dim], window: Sequence[Dim], how: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The attribute that says how a window is padded, if one does."""
    before, after = how["before"], how["after"]
    if are_fixed(*before, *after):
        return {"pads": (*before, *after)}
    # Where a stride exceeds its window, onnxruntime takes the negative total as a crop.
    if max(how["dilations"]) > 1 or not all(map(dims.at_most, how["strides"], window)):
        return None
    totals = [
        (dims.ceil_div(size, stride) - 1) * stride + span - size
        for size, span, stride in zip(sizes, window, how["strides"], strict=True)
    ]
    for odd, name in enumerate(("SAME_UPPER", "SAME_LOWER")):
        lows = [(total + odd) // 2 for total in totals]
        if [*before, *after] == [*lows, *(t - low for t, low in zip(totals, lows, strict=True))]:
            return {"auto_pad": name}
    return None


def sliding(
    out: Writer,
    x: Term,
    fill: Term | None,
    window: Sequence[Dim],
    how: Mapping[str, Any],
    stated: dict[str, Any] | None,
) -> tuple[Term, dict[str, Any]]:
    """The operand and the attributes. Padding that cannot be `stated` is a node of its own."""
    if stated is None:
        x = padded(out, x, fill, before=(0, 0, *how["before"]), after=(0, 0, *how["after"]))
    return x, {
        "kernel_shape": window if are_fixed(*window) else None,
        "strides": how["strides"],
        "dilations": how["dilations"] if max(how["dilations"]) > 1 else None,
        **(stated or {}),
    }


def _on_floats(node: CoreNode, _: int) -> bool:
    x = operand(node)
    return bool(x.dtype.is_float and x.rank > 2)


def _fits_no_window(node: CoreNode, _: int) -> bool:
    """ONNX's inference rounds toward zero, and may count one window where there is none."""
    return 0 in node.outputs[0].shape[2:]


def _empty(out: Writer, *_: Term | None, **__: Any) -> Term:
    return expanded(out, out.constant(0, out.result.dtype), out.result.shape)


def _adds_zeros(node: CoreNode | None) -> bool:
    """Whether `node` pads an image as a convolution can by itself."""
    if node is None or node.op is not ops.pad or node.params["mode"] != "constant":
        return False
    before, after, fill = node.params["before"], node.params["after"], operand(node, 1)
    is_zero = fill is None or (fill.known is not None and not fill.known.any())
    return is_zero and are_fixed(*before, *after) and not any((*before[:2], *after[:2]))


def _has_conv(node: CoreNode, opset: int) -> bool:
    return _on_floats(node, opset) and has_kernel("Conv", operand(node).dtype)


@writes(ops.conv, when=_has_conv)
def _(out: Writer, x: Term, weight: Term, bias: Term | None, *, groups: int, **how: Any) -> Term:
    window, data = weight.shape[2:], operand(out.node)
    if _adds_zeros(pad := data.producer) and are_fixed(*how["before"], *how["after"]):
        x = out[operand(pad)]
        for side in ("before", "after"):
            how[side] = [a + b for a, b in zip(how[side], pad.params[side][2:], strict=True)]
    stated = padding(data.shape[2:], window, how)
    x, attributes = sliding(out, x, None, window, how, stated)
    return out.op("Conv", x, weight, bias, group=groups, **attributes)


def _crops_natively(node: CoreNode, opset: int) -> bool:
    params = node.params
    room = [
        after + stride - 1 for after, stride in zip(params["after"], params["strides"], strict=True)
    ]
    runs = _on_floats(node, opset) and has_kernel("ConvTranspose", operand(node).dtype)
    return runs and are_fixed(*params["before"], *room)


@writes(ops.conv_transpose, when=_crops_natively)
def _(out: Writer, x: Term, weight: Term, bias: Term | None, *, groups: int, **how: Any) -> Term:
    stated = {"pads": (*how["before"], *(max(after, 0) for after in how["after"]))}
    if min(how["after"]) < 0:
        stated["output_padding"] = tuple(max(-after, 0) for after in how["after"])
    x, attributes = sliding(out, x, None, weight.shape[2:], how, stated)
    return out.op("ConvTranspose", x, weight, bias, group=groups, **attributes)


def _pool_padding(node: CoreNode) -> dict[str, Any] | None:
    """Runtimes take only padding that is smaller than the window."""
    window = node.params["window"]
    stated = padding(operand(node).shape[2:], window, node.params)
    pairs = zip((stated or {}).get("pads", ()), window * 2, strict=False)
    return None if any(amount >= size for amount, size in pairs) else stated


def _has_max_pool(node: CoreNode, _: int) -> bool:
    x = operand(node)
    return bool(2 < x.rank <= 5 and (x.dtype.is_float or x.dtype in (DType.INT8, DType.UINT8)))


@writes(ops.max_pool, when=_has_max_pool)
def _(out: Writer, x: Term, *, window: Sequence[int], **how: Any) -> Term:
    least = out.constant(-math.inf if x.dtype.is_float else x.dtype.finite_range[0], x.dtype)
    x, attributes = sliding(out, x, least, window, how, _pool_padding(out.node))
    return out.op("MaxPool", x, **attributes)


def _has_average_pool(node: CoreNode, opset: int) -> bool:
    params = node.params
    x = operand(node)
    if not _on_floats(node, opset) or x.rank > 5 or not has_kernel("AveragePool", x.dtype):
        return False
    is_paddable = params["count_padding"] or _pool_padding(node) is not None
    return is_paddable and (opset >= 19 or max(params["dilations"]) == 1)


@writes(ops.average_pool, when=_has_average_pool)
def _(out: Writer, x: Term, *, window: Sequence[int], count_padding: bool, **how: Any) -> Term:
    x, attributes = sliding(out, x, None, window, how, _pool_padding(out.node))
    return out.op("AveragePool", x, count_include_pad=count_padding, **attributes)


for _op in (ops.conv, ops.max_pool, ops.average_pool):
    writes(_op, when=_fits_no_window)(_empty)


_NEAREST = {
    "floor": "floor",
    "ceil": "ceil",
    "half_down": "round_prefer_floor",
    "half_up": "round_prefer_ceil",
}


def _has_resize(node: CoreNode, _: int) -> bool:
    """Runtimes blend only along an image's axes, and Resize takes scales or sizes but not both."""
    x, params = operand(node), node.params
    axes, scales = set(params["axes"]), params["scales"]
    if params["mode"] not in _NEAREST:
        is_linear = params["mode"] == "linear"
        spatial = set(range(2, x.rank)) if x.rank == 4 or (is_linear and x.rank == 5) else set()
        spatial = set(range(x.rank)) if x.rank == 2 or (is_linear and x.rank == 3) else spatial
        if not x.dtype.is_float or not axes <= spatial:
            return False
    return has_kernel("Resize", x.dtype) and (scales is None or _scales_give_sizes(node))


def _scales_give_sizes(node: CoreNode) -> bool:
    params = node.params
    for axis, size, scale in zip(params["axes"], params["sizes"], params["scales"], strict=True):
        numerator, denominator = float(scale).as_integer_ratio()
        if size != operand(node).shape[axis] * numerator // denominator or denominator > 2**12:
            return False
    return True


@writes(ops.resize, when=_has_resize)
def _(
    out: Writer,
    x: Term,
    *,
    axes: Sequence[int],
    mode: str,
    coordinates: str,
    scales: Sequence[float] | None,
    cubic_a: float,
    **_: Any,
) -> Term:
    inputs: tuple[Term | None, ...]
    if scales is None:
        inputs = None, out.sizes.vector(out.result.shape)
    else:
        by_axis = dict(zip(axes, scales, strict=True))
        inputs = (out.constant([by_axis.get(axis, 1) for axis in range(x.rank)], DType.FLOAT32),)
    return out.op(
        "Resize",
        x,
        None,
        *inputs,
        mode="nearest" if mode in _NEAREST else mode,
        nearest_mode=_NEAREST.get(mode),
        coordinate_transformation_mode=coordinates,
        cubic_coeff_a=cubic_a,
    )
