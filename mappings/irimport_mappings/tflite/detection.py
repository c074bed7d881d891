"""Choosing among boxes. Results have a fixed size, are padded with zeros, and come with a count."""

import math

import numpy as np

from irimport import Dim, DType, InvalidModelError, NodeContext, RuleSet, Value, dims, ops
from irimport_mappings.tflite import quantized_values

rules = RuleSet("tflite")


def _just_below(x: Value) -> Value:
    """The float32 before `x`, so that being above this is being at least `x`."""
    return x - ops.maximum(ops.absolute(x) * 2.0**-24, float(np.finfo(np.float32).tiny))


def _column(x: Value, index: int) -> Value:
    return ops.squeeze(ops.narrow(x, -1, index, 1), -1)


def _kept(boxes: Value, scores: Value, limit: Dim, iou: Value, least: Value) -> tuple[Value, Value]:
    """The class and the box of each that is kept, for `scores` [classes, boxes]."""
    batched = ops.unsqueeze(boxes, 0), ops.unsqueeze(scores, 0)
    rows = ops.non_max_suppression(*batched, ops.as_value(limit), iou, least)
    return _column(rows, 1), _column(rows, 2)


def _filled(x: Value, size: Dim) -> Value:
    return ops.pad(x, before=[0] * x.rank, after=[size - x.shape[0], *[0] * (x.rank - 1)])


@rules.lower("NON_MAX_SUPPRESSION_V4")
def non_max_suppression(
    boxes: Value, scores: Value, limit: Value, iou: Value, least: Value
) -> list[Value]:
    size = ops.as_dim(limit)
    _, chosen = _kept(boxes, ops.unsqueeze(scores, 0), size, _just_below(iou), least)
    return [
        _filled(ops.cast(chosen, dtype=DType.INT32), size),
        ops.as_value(chosen.size, DType.INT32),
    ]


@rules.lower("NON_MAX_SUPPRESSION_V5")
def soft_non_max_suppression(
    boxes: Value, scores: Value, limit: Value, iou: Value, least: Value, sigma: Value
) -> list[Value]:
    """Each box that is kept lowers the scores of those that it overlaps, if `sigma` is above 0."""
    corners = ops.narrow(boxes, 1, 0, 2), ops.narrow(boxes, 1, 2, 2)
    low, high = ops.minimum(*corners), ops.maximum(*corners)
    areas, decay = ops.reduce_prod(high - low, axes=[1]), ops.select(sigma > 0, -0.5 / sigma, 0)

    def choose(_: Value, left: Value) -> list[Value]:
        best = ops.argmax(left, axis=0)
        score, own_low, own_high, own_area = (
            ops.gather(v, best, axis=0) for v in (left, low, high, areas)
        )
        sides = ops.relu(ops.minimum(high, own_high) - ops.maximum(low, own_low))
        shared = ops.reduce_prod(sides, axes=[1])
        overlap = ops.select(shared > 0, shared / (areas + own_area - shared), 0)
        left = left * ops.exp(decay * overlap * overlap)
        stays = (overlap < iou) & (left > least) & ~ops.equal(ops.iota(size=left.size), best)
        is_kept = score > least
        found = [ops.select(is_kept, v, 0) for v in (ops.cast(best, dtype=DType.INT32), score)]
        return [ops.select(stays, left, -math.inf), *found, ops.cast(is_kept, dtype=DType.INT32)]

    size = ops.as_dim(limit)
    _, chosen, kept_scores, are_kept = ops.loop(dims.minimum(size, scores.size), [scores], choose)
    return [_filled(chosen, size), _filled(kept_scores, size), ops.reduce_sum(are_kept, axes=[0])]


_NOTES = [
    "_output_quantized",
    "_support_output_type_float_in_quantized_op",
    "_output_types",
    "_output_shapes",
]
"""What the converter was told about the outputs."""


@rules.lower("TFLite_Detection_PostProcess", ignore=_NOTES)
def detection_post_process(
    encodings: Value,
    scores: Value,
    anchors: Value,
    *,
    node: NodeContext,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """Boxes, classes, scores and their count, from SSD's offsets to anchors, for one image."""
    encodings, scores, anchors = (
        quantized_values.real(node, i, v) for i, v in enumerate((encodings, scores, anchors))
    )
    boxes = _decoded(ops.squeeze(encodings, 0), anchors, [y_scale, x_scale], [h_scale, w_scale])
    background = scores.shape[2] - num_classes
    if background not in (0, 1) or min(max_detections, max_classes_per_detection) < 0:
        raise InvalidModelError(f"its options do not fit the scores {scores.type}")
    scores = ops.narrow(ops.squeeze(scores, 0), 1, background, num_classes)
    iou = ops.constant(nms_iou_threshold, DType.FLOAT32)
    least = _just_below(ops.constant(nms_score_threshold, DType.FLOAT32))
    if use_regular_nms:
        by_class = ops.transpose(scores, perm=[1, 0])
        classes, chosen = _kept(boxes, by_class, detections_per_class, iou, least)
        found = ops.gather(
            ops.reshape(scores, shape=[scores.size]), chosen * num_classes + classes, axis=0
        )
        found, order = ops.top_k(found, k=dims.minimum(found.size, max_detections), axis=0)
        classes, chosen = (ops.gather(v, order, axis=0) for v in (classes, chosen))
        results = [ops.gather(boxes, chosen, axis=0), classes, found]
    else:
        _, chosen = _kept(
            boxes, ops.unsqueeze(ops.reduce_max(scores, axes=[1]), 0), max_detections, iou, least
        )
        each = min(max_classes_per_detection, num_classes)
        found, classes = ops.top_k(ops.gather(scores, chosen, axis=0), k=each, axis=1)
        repeated = ops.gather(
            boxes, ops.broadcast(ops.unsqueeze(chosen, 1), shape=found.shape), axis=0
        )
        results = [_in_rows(v, max_classes_per_detection) for v in (repeated, classes, found)]
    size = max_detections * max_classes_per_detection
    padded = [ops.unsqueeze(_filled(ops.cast(v, dtype=DType.FLOAT32), size), 0) for v in results]
    return [*padded, ops.as_value([chosen.size], DType.FLOAT32)]


def _in_rows(x: Value, width: int) -> Value:
    """The first two axes as one, with the second padded to `width`."""
    after = [0, width - x.shape[1], *[0] * (x.rank - 2)]
    return ops.reshape(
        ops.pad(x, before=[0] * x.rank, after=after), shape=[x.shape[0] * width, *x.shape[2:]]
    )


def _decoded(encodings: Value, anchors: Value, moves: list[float], growths: list[float]) -> Value:
    """The corners of each box. Columns after the first four hold keypoints."""
    (move, growth), (centre, size) = (
        (ops.narrow(v, 1, 0, 2), ops.narrow(v, 1, 2, 2)) for v in (encodings, anchors)
    )
    centre = move / ops.constant(moves, DType.FLOAT32) * size + centre
    half = 0.5 * ops.exp(growth / ops.constant(growths, DType.FLOAT32)) * size
    return ops.concat(centre - half, centre + half, axis=1)
