"""The operators of object detectors: pooling over regions, and thinning out boxes."""

from collections.abc import Sequence
from typing import Literal

from irimport import DType, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Value:
    return ops.roi_align(
        x,
        rois,
        batch_indices,
        sizes=(output_height, output_width),
        scale=spatial_scale,
        samples=max(sampling_ratio, 0),
        mode="average" if mode == "avg" else "max",
        aligned=coordinate_transformation_mode == "half_pixel",
    )


@rules.lower("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Value:
    ops.require_equal(rois.shape[-1], 5, "a region must have 5 numbers")
    images = ops.cast(ops.gather(rois, ops.constant(0), axis=-1), dtype=DType.INT64)
    boxes = ops.narrow(rois, -1, 1, 4)
    return ops.roi_max_pool(x, boxes, images, sizes=pooled_shape, scale=spatial_scale)


@rules.lower("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool,
) -> Value:
    limit = ops.reshape(max_output_boxes_per_class or ops.constant(0), shape=())
    tolerated = ops.reshape(iou_threshold or ops.constant(0, boxes.dtype), shape=())
    least = score_threshold and ops.reshape(score_threshold, shape=())
    ops.require((tolerated >= 0) & (tolerated <= 1), "iou_threshold is not between 0 and 1")
    return ops.non_max_suppression(boxes, scores, limit, tolerated, least, centred=center_point_box)
