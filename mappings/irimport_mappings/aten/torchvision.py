"""The operators of torchvision's detectors. They are custom ones, with no schema here."""

from irimport import DType, RuleSet, Value, ops

rules = RuleSet("pt2")


@rules.lower("torchvision::nms")
def nms(boxes: Value, scores: Value, *, iou_threshold: float) -> Value:
    limit, threshold = ops.as_value(scores.shape[0]), ops.constant(iou_threshold, boxes.dtype)
    kept = ops.non_max_suppression(
        ops.unsqueeze(boxes, 0), ops.unsqueeze(scores, 0, 1), limit, threshold
    )
    return ops.gather(kept, ops.constant(2), axis=1)


def _boxes_and_images(rois: Value) -> tuple[Value, Value]:
    return ops.narrow(rois, 1, 1, 4), ops.cast(
        ops.gather(rois, ops.constant(0), axis=1), dtype=DType.INT64
    )


@rules.lower("torchvision::roi_align")
def roi_align(
    x: Value,
    rois: Value,
    *,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    sizes, samples = (pooled_height, pooled_width), max(sampling_ratio, 0)
    regions = _boxes_and_images(rois)
    return ops.roi_align(
        x, *regions, sizes=sizes, scale=spatial_scale, samples=samples, aligned=aligned
    )


@rules.lower("torchvision::roi_pool")
def roi_pool(
    x: Value, rois: Value, *, spatial_scale: float, pooled_height: int, pooled_width: int
) -> Value:
    sizes = (pooled_height, pooled_width)
    return ops.roi_max_pool(x, *_boxes_and_images(rois), sizes=sizes, scale=spatial_scale)
