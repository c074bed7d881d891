"""The operators of object detectors: pooling over regions, and thinning out boxes.

Regions are pooled one at a time, since each has a size of its own, and the samples of all at once
would take gigabytes in a common model.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from irimport import Dim, DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.sampling import Taps, blend, crossed, pixels, taps_around

rules = new_family()


def _columns(x: Value, count: int) -> list[Value]:
    """The slices of `x` along its last axis."""
    ops.require_equal(x.shape[-1], count, f"a box must have {count} numbers")
    return [ops.gather(x, ops.constant(index), axis=-1) for index in range(count)]


def _int64(x: Value) -> Value:
    return ops.cast(x, dtype=DType.INT64)


def _each_region(
    x: Value, images: Value, boxes: Value, sizes: Sequence[int], pool: Callable[..., Value]
) -> Value:
    """`pool(image, x1, y1, x2, y2)` gives [height, width, channels]; these are stacked as NCHW."""
    if len(sizes) != 2 or min(sizes) < 1:
        raise InvalidModelError(f"cannot pool to {list(sizes)}")
    count, _ = boxes.shape
    ops.require_equal(images.size, count, "each region needs one batch index")
    ops.require((images >= 0) & (images < x.shape[0]), "a region's batch index is out of range")

    def step(index: Value) -> list[Value]:
        image, box = (ops.gather(rows, index, axis=0) for rows in (images, boxes))
        return [pool(image, *_columns(box, 4))]

    (pooled,) = ops.loop(count, [], step)
    return ops.move_axis(ops.reshape(pooled, shape=(count, *sizes, x.shape[1])), 3, 1)


@rules.lower("RoiAlign")
@ops.widened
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
    """Mode "max" takes the greatest weighted corner of any sample, as ONNX's test data has it."""
    _, _, height, width = x.shape
    rows, is_shifted = pixels(x), coordinate_transformation_mode == "half_pixel"

    def along(start: Value, end: Value, bins: int, length: Dim) -> tuple[Taps, Dim]:
        """The taps of each bin on one axis, and how many samples they make."""
        step = (end - start if is_shifted else ops.maximum(end - start, 1)) / bins
        count = sampling_ratio if sampling_ratio > 0 else ops.as_dim(_int64(ops.ceil(step)))
        samples = dims.maximum(count, 1)
        firsts = start + ops.cast(ops.iota(size=bins), dtype=x.dtype) * step
        within = (ops.cast(ops.iota(size=samples), dtype=x.dtype) + 0.5) * step / samples
        places = ops.unsqueeze(firsts, 1) + within
        counts = (places >= -1) & (places <= length) & (ops.as_value(count) > 0)
        indices, weights = taps_around(ops.clip(places, 0, length - 1), "linear")
        indices = ops.clip(indices, 0, length - 1)
        weights = ops.select(ops.unsqueeze(counts, 2), weights, 0)
        return Taps(
            *(ops.reshape(v, shape=(bins, 2 * samples)) for v in (indices, weights))
        ), samples

    def pool(image: Value, x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
        down, tall = along(y1, y2, output_height, height)
        across, wide = along(x1, x2, output_width, width)
        down = Taps(ops.unsqueeze(down.indices + image * height, 1), ops.unsqueeze(down.weights, 1))
        taps = crossed(down, across, width)
        if mode == "avg":
            return blend(rows, taps) / (tall * wide)
        corners = ops.gather(rows, taps.indices, axis=0) * ops.unsqueeze(taps.weights, 3)
        return ops.reduce_max(corners, axes=[2])

    boxes = rois * spatial_scale - (0.5 if is_shifted else 0)
    return _each_region(x, _int64(batch_indices), boxes, (output_height, output_width), pool)


@rules.lower("MaxRoiPool")
@ops.widened
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Value:
    """Corners round to whole pixels, halves away from 0, and belong to the region."""
    _, _, height, width = x.shape
    rows = pixels(x)

    def along(first: Value, last: Value, bins: int, length: Dim) -> tuple[Value, Value]:
        """The pixels of each bin on one axis, the last repeated to fill up; and if it has any."""
        step = ops.maximum(last - first + 1, 1) / bins
        edges = ops.cast(ops.iota(size=bins + 1), dtype=x.dtype) * step
        edges = ops.unsqueeze(edges, 1)
        starts = _int64(ops.clip(ops.floor(ops.narrow(edges, 0, 0, bins)) + first, 0, length))
        ends = _int64(ops.clip(ops.ceil(ops.narrow(edges, 0, 1, bins)) + first, 0, length))
        widest = dims.maximum(ops.as_dim(ops.reduce_max(ends - starts, axes=[0, 1])), 1)
        return ops.clip(starts + ops.iota(size=widest), 0, ops.maximum(ends - 1, 0)), starts < ends

    def pool(image: Value, x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
        down, has_rows = along(y1, y2, pooled_shape[0], height)
        across, has_columns = along(x1, x2, pooled_shape[1], width)
        indices = ops.unsqueeze((down + image * height) * width, 2, 3) + across
        greatest = ops.reduce_max(ops.gather(rows, indices, axis=0), axes=[1, 3])
        return ops.select(ops.unsqueeze(has_rows, 2) & has_columns, greatest, 0)

    images, *corners = _columns(rois, 5)
    boxes = ops.stack(corners, 1) * spatial_scale
    boxes = ops.sign(boxes) * ops.floor(ops.absolute(boxes) + 0.5)
    return _each_region(x, _int64(images), boxes, pooled_shape, pool)


def _bounds(boxes: Value, centred: bool) -> list[Value]:
    """The low and the high end of boxes on one axis, the same on the other, and their areas."""
    a, b, c, d = _columns(boxes, 4)
    if centred:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2, c * d]
    ends = [ops.minimum(a, c), ops.maximum(a, c), ops.minimum(b, d), ops.maximum(b, d)]
    return [*ends, (ends[1] - ends[0]) * (ends[3] - ends[2])]


def _overlap(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """The intersection over the union, of boxes as `_bounds` gives them. NaN if both are empty."""
    height, width = (
        ops.maximum(ops.minimum(a[low + 1], b[low + 1]) - ops.maximum(a[low], b[low]), 0)
        for low in (0, 2)
    )
    shared = height * width
    return shared / (a[4] + b[4] - shared)


def _count(mask: Value, axis: int) -> Value:
    return ops.reduce_sum(_int64(mask), axes=[axis])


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
    """All images and classes go in step: each pass keeps the best box that is left in each."""
    batch, classes, count = scores.shape
    ops.require_equal(boxes.shape[0], batch, "the boxes and the scores differ in their batch")
    ops.require_equal(boxes.shape[1], count, "each box needs a score")
    limit = ops.reshape(max_output_boxes_per_class or ops.constant(0), shape=())
    tolerated = ops.reshape(iou_threshold or ops.constant(0, boxes.dtype), shape=())
    ops.require((tolerated >= 0) & (tolerated <= 1), "iou_threshold is not between 0 and 1")

    lists = batch * classes
    scores = ops.reshape(scores, shape=(lists, count))
    passing, length = ops.full([lists], count, DType.INT64), count
    if score_threshold is not None:
        passing = _count(scores > ops.reshape(score_threshold, shape=()), 1)
        length = dims.maximum(ops.as_dim(ops.reduce_max(passing, axes=[0])), 0)
    order = ops.narrow(ops.argsort(-scores, axis=1), 1, 0, length)
    numbers = ops.unsqueeze(ops.iota(size=lists), 1)
    ranked = order + numbers / dims.maximum(classes, 1) * count
    bounds = _bounds(ops.reshape(boxes, shape=(batch * count, 4)), center_point_box)
    candidates = [ops.gather(bound, ranked, axis=0) for bound in bounds]
    ranks, slots = ops.iota(size=length), ops.reshape(ranked, shape=[lists * length])

    def goes_on(passes: Value, left: Value) -> Value:
        return (passes < limit) & ops.reduce_max(left, axes=[0, 1])

    def step(passes: Value, left: Value, kept: Value) -> list[Value]:
        first = ops.reduce_min(ops.select(left, ranks, length - 1), axes=[1], keep=True)
        winner = ops.gather(slots, numbers * length + first, axis=0)
        overlap = _overlap([ops.gather(bound, winner, axis=0) for bound in bounds], candidates)
        chosen = ops.equal(ranks, first) & left
        left = left & ~(chosen | (overlap > tolerated))
        return [goes_on(passes + 1, left), passes + 1, left, kept | chosen]

    zero, left = ops.constant(0), ranks < ops.unsqueeze(passing, 1)
    nothing = ops.full(left.shape, False, DType.BOOL)
    _, _, kept = ops.repeat(goes_on(zero, left), [zero, left, nothing], step)
    kept = ops.reshape(kept, shape=[lists * length])
    found = ops.narrow(ops.argsort(~kept, axis=0), 0, 0, ops.as_dim(_count(kept, 0)))
    lists_found, per_image = found / dims.maximum(length, 1), dims.maximum(classes, 1)
    box = ops.gather(ops.reshape(order, shape=[lists * length]), found, axis=0)
    return ops.stack([lists_found / per_image, ops.rem(lists_found, per_image), box], 1)
