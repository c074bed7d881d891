"""The layers of vision models, other than those that slide a window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, runs_as, writes
from irimport.formats.onnx.export.writers.movement import reshaped
from irimport.ir import DType, TensorType


def _on_images(node: CoreNode, _: int) -> bool:
    return bool(operand(node).rank == 4)


@writes(ops.depth_to_space, when=runs_as("DepthToSpace", _on_images))
def _(out: Writer, x: Term, *, block: int, order: str) -> Term:
    return out.op(
        "DepthToSpace", x, blocksize=block, mode="DCR" if order == "block_major" else "CRD"
    )


def _is_block_major(node: CoreNode, opset: int) -> bool:
    return _on_images(node, opset) and node.params["order"] == "block_major"


@writes(ops.space_to_depth, when=runs_as("SpaceToDepth", _is_block_major))
def _(out: Writer, x: Term, *, block: int, **_: str) -> Term:
    return out.op("SpaceToDepth", x, blocksize=block)


def _has_fixed_channels(node: CoreNode, _: int) -> bool:
    x = operand(node)
    return x.rank > 2 and isinstance(x.shape[1], int) and x.dtype is not DType.FLOAT64


def _affine(out: Writer, x: Term, scale: Term | None, bias: Term | None) -> tuple[Term, Term]:
    ones = np.ones(x.shape[1:2])  # type: ignore[type-var]
    return scale or out.constant(ones, x.dtype), bias or out.constant(0 * ones, x.dtype)


@writes(ops.instance_norm, when=_has_fixed_channels)
def _(out: Writer, x: Term, scale: Term | None, bias: Term | None, *, epsilon: float) -> Term:
    return out.op("InstanceNormalization", x, *_affine(out, x, scale, bias), epsilon=epsilon)


def _is_scaled_by_channel(node: CoreNode, opset: int) -> bool:
    vectors = filter(None, node.inputs[1:])
    fits = all(vector.shape == operand(node).shape[1:2] for vector in vectors)
    return fits and _has_fixed_channels(node, opset)


@writes(ops.group_norm, since=21, when=_is_scaled_by_channel)
def _(out: Writer, x: Term, *affine: Term | None, groups: int, epsilon: float) -> Term:
    vectors = _affine(out, x, *affine)
    return out.op("GroupNormalization", x, *vectors, num_groups=groups, epsilon=epsilon)


def _has_centred_window(node: CoreNode, opset: int) -> bool:
    return _on_images(node, opset) and node.params["size"] % 2 == 1


@writes(ops.local_response_norm, when=runs_as("LRN", _has_centred_window))
def _(out: Writer, x: Term, **params: float) -> Term:
    return out.op("LRN", x, **params)


def _has_grid_sample(node: CoreNode, opset: int) -> bool:
    x = operand(node)
    is_volume = x.rank == 5 and opset >= 20 and node.params["mode"] != "cubic"
    return (x.rank == 4 or is_volume) and x.dtype is operand(node, 1).dtype


@writes(ops.grid_sample, since=16, when=runs_as("GridSample", _has_grid_sample))
def _(out: Writer, x: Term, grid: Term, *, mode: str, padding: str, align_corners: bool) -> Term:
    mode = mode if out.opset >= 20 or mode == "nearest" else f"bi{mode}"
    return out.op(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners
    )


@writes(ops.roi_align, when=lambda n, o: _on_images(n, o) and (o >= 16 or not n.params["aligned"]))
def _(
    out: Writer,
    x: Term,
    boxes: Term,
    images: Term,
    *,
    sizes: Sequence[int],
    scale: float,
    samples: int,
    mode: str,
    aligned: bool,
) -> Term:
    attributes: dict[str, Any] = {"output_height": sizes[0], "output_width": sizes[1]}
    if out.opset >= 16:
        attributes["coordinate_transformation_mode"] = (
            "half_pixel" if aligned else "output_half_pixel"
        )
    attributes |= {"spatial_scale": scale, "sampling_ratio": samples}
    operands = x, out.cast(boxes, x.dtype), out.cast(images, DType.INT64)
    return out.op("RoiAlign", *operands, mode="avg" if mode == "average" else "max", **attributes)


@writes(
    ops.roi_max_pool, when=lambda n, _: operand(n).dtype is operand(n, 1).dtype is DType.FLOAT32
)
def _(
    out: Writer, x: Term, boxes: Term, images: Term, *, sizes: Sequence[int], scale: float
) -> Term:
    count = boxes.shape[0]
    column = reshaped(out, out.cast(images, x.dtype), (count, 1))
    regions = out.emit("Concat", TensorType(x.dtype, (count, 5)), column, boxes, axis=1)
    return out.op("MaxRoiPool", x, regions, pooled_shape=sizes, spatial_scale=scale)


@writes(ops.non_max_suppression, when=lambda node, _: operand(node).dtype is DType.FLOAT32)
def _(out: Writer, *operands: Term | None, centred: bool) -> Term:
    return out.op("NonMaxSuppression", *operands, center_point_box=centred)
