"""Thinning out boxes that overlap."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, Indices, common_dtype, expect, same_dim
from irimport.ir import Array, DType, TensorType, dims
from irimport.ops.control.flow import repeat
from irimport.ops.math.arithmetic import maximum, minimum, rem
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.logic import equal, select
from irimport.ops.math.reductions import reduce_max, reduce_min, reduce_sum
from irimport.ops.nn.regions import corners_of
from irimport.ops.tensor.constants import as_dim, constant, full, iota
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import narrow, reshape, stack, unsqueeze
from irimport.ops.tensor.search import argsort, nonzero

__all__ = ["non_max_suppression"]

# The next two serve the kernel and the decomposition alike; `xp` is either NumPy or `_OPS`.
_OPS = SimpleNamespace(maximum=maximum, minimum=minimum)


def _bounds(xp: Any, numbers: Any, centred: bool) -> list[Any]:
    """The low and the high end of boxes on one axis, the same on the other, and their areas."""
    a, b, c, d = numbers
    if centred:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2, c * d]
    ends = [xp.minimum(a, c), xp.maximum(a, c), xp.minimum(b, d), xp.maximum(b, d)]
    return [*ends, (ends[1] - ends[0]) * (ends[3] - ends[2])]


def _overlap(xp: Any, a: Sequence[Any] | Array, b: Sequence[Any] | Array) -> Any:
    """The intersection over the union, of boxes as `_bounds` gives them. NaN if both are empty."""
    height, width = (
        xp.maximum(xp.minimum(a[low + 1], b[low + 1]) - xp.maximum(a[low], b[low]), 0)
        for low in (0, 2)
    )
    shared = height * width
    return shared / (a[4] + b[4] - shared)


@composite.having(variants=("dtype",))
def non_max_suppression(
    boxes: Floats,
    scores: Floats,
    limit: Indices,
    iou_threshold: Floats,
    score_threshold: Floats | None = None,
    *,
    centred: bool = False,
    dtype: DType = DType.INT64,
) -> TensorType:
    """The rows (image, class, box) of the boxes that are kept, each class's best first.

    `boxes` [batch, count, 4] are two opposite corners, or if `centred` a centre and two sizes.
    `scores` are [batch, classes, count]. Each class keeps up to `limit` boxes whose score is above
    `score_threshold`, and whose intersection over union with no better one that it keeps is above
    `iou_threshold`. Those three are scalars.
    """
    common_dtype(boxes, scores, iou_threshold, score_threshold)
    expect(boxes.rank == scores.rank == 3, "the boxes and the scores must have rank 3")
    scalars = filter(None, (limit, iou_threshold, score_threshold))
    expect(all(x.rank == 0 for x in scalars), "the limit and the thresholds must be scalars")
    same_dim(boxes.shape[0], scores.shape[0], "the batches of the boxes and the scores")
    same_dim(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
    same_dim(boxes.shape[2], 4, "the numbers in a box")
    return TensorType(index_dtype(dtype), [None, 3])


@non_max_suppression.kernel
@in_index_dtype
@in_float32
def _(
    boxes: Array,
    scores: Array,
    limit: Array,
    iou_threshold: Array,
    score_threshold: Array | None,
    *,
    centred: bool,
) -> Array:
    batch, _, count = scores.shape
    if boxes.shape != (batch, count, 4):
        raise ValueError(f"boxes {list(boxes.shape)} do not fit scores {list(scores.shape)}")
    bounds = np.stack(_bounds(np, np.moveaxis(boxes, 2, 0), centred), 1)
    passing = np.ones(scores.shape, bool) if score_threshold is None else scores > score_threshold
    rows = []
    for image, kind in np.argwhere(passing.any(2)):
        left = np.flatnonzero(passing[image, kind])
        left = left[np.argsort(-scores[image, kind, left], kind="stable")]
        candidates = bounds[image].take(left, axis=1)
        for _ in range(min(int(limit), len(left))):
            rows.append((image, kind, left[0]))
            stays = ~(_overlap(np, candidates[:, 0], candidates) > iou_threshold)
            stays[0] = False
            left, candidates = left[stays], candidates.compress(stays, axis=1)
            if not len(left):
                break
    return np.array(rows, np.int64).reshape(len(rows), 3)


@non_max_suppression.decomposition
@in_index_dtype
@widened
def _(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value | None,
    *,
    centred: bool,
) -> Value:
    """All images and classes go in step: each round keeps the best box that is left in each."""
    batch, classes, count = scores.shape
    lists = batch * classes
    scores = reshape(scores, shape=(lists, count))
    passing, length = full([lists], count, DType.INT64), count
    if score_threshold is not None:
        passing = reduce_sum(cast(scores > score_threshold, dtype=DType.INT64), axes=[1])
        length = dims.maximum(as_dim(reduce_max(passing, axes=[0])), 0)
    order = narrow(argsort(-scores, axis=1), 1, 0, length)
    numbers, per_image = unsqueeze(iota(size=lists), 1), dims.maximum(classes, 1)
    ranked = order + numbers / per_image * count
    bounds = _bounds(_OPS, corners_of(reshape(boxes, shape=(batch * count, 4))), centred)
    candidates = [gather(bound, ranked, axis=0) for bound in bounds]
    ranks, slots = iota(size=length), reshape(ranked, shape=[lists * length])

    def goes_on(passes: Value, left: Value) -> Value:
        return (passes < cast(limit, dtype=DType.INT64)) & reduce_max(left, axes=[0, 1])

    def step(passes: Value, left: Value, kept: Value) -> list[Value]:
        first = reduce_min(select(left, ranks, length - 1), axes=[1], keep=True)
        winner = gather(slots, numbers * length + first, axis=0)
        overlap = _overlap(_OPS, [gather(bound, winner, axis=0) for bound in bounds], candidates)
        chosen = equal(ranks, first) & left
        left = left & ~(chosen | (overlap > iou_threshold))
        return [goes_on(passes + 1, left), passes + 1, left, kept | chosen]

    zero, left = constant(0), ranks < unsqueeze(passing, 1)
    nothing = full(left.shape, False, DType.BOOL)
    _, _, kept = repeat(goes_on(zero, left), [zero, left, nothing], step)
    found = nonzero(reshape(kept, shape=[lists * length]))
    lists_found = found / dims.maximum(length, 1)
    box = gather(reshape(order, shape=[lists * length]), found, axis=0)
    return stack([lists_found / per_image, rem(lists_found, per_image), box], 1)
