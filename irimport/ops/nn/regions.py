"""Pooling over regions of images.

Regions are pooled one at a time, since each has a size of its own, and the samples of all at once
would take gigabytes in a common model.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.core.type_rules import FLOATS, Floats, Indices, common_dtype, expect, same_dim
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.control.flow import require, require_equal
from irimport.ops.control.loops import loop
from irimport.ops.math.arithmetic import absolute, ceil, clip, floor, maximum, sign
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.logic import select
from irimport.ops.math.reductions import reduce_max
from irimport.ops.nn.channels import image_shape, image_type, in_either_layout
from irimport.ops.nn.grid_sample import Taps, array_taps, blend, crossed, pixels, taps_around
from irimport.ops.tensor.constants import as_dim, as_value, constant, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import move_axis, narrow, reshape, unsqueeze

__all__ = ["roi_align", "roi_max_pool"]

_NO_SUCH_IMAGE = "a region's batch index is out of range"
_ONE_INDEX_EACH = "each region needs one batch index"
_FOUR_NUMBERS = "a box must have 4 numbers"


def _pooled_type(
    x: Value, boxes: Value, images: Value, sizes: Sequence[int], channels_last: bool
) -> TensorType:
    common_dtype(images, among=INDEX_DTYPES)
    expect((x.rank, boxes.rank, images.rank) == (4, 2, 1), "needs images, boxes and their indices")
    expect(len(sizes) == 2 and min(sizes) > 0, f"cannot pool to {list(sizes)}")
    expect(not dims.differ(boxes.shape[1], 4), _FOUR_NUMBERS)
    same_dim(images.shape[0], boxes.shape[0], "the numbers of batch indices and of boxes")
    shape = boxes.shape[0], image_shape(x, channels_last)[1], *sizes
    return image_type(common_dtype(x, boxes, among=FLOATS), shape, channels_last)


def corners_of(boxes: Value) -> list[Value]:
    """The four slices of `boxes` along their last axis."""
    require_equal(boxes.shape[-1], 4, _FOUR_NUMBERS)
    return [gather(boxes, constant(index), axis=-1) for index in range(4)]


def _int64(x: Value) -> Value:
    return cast(x, dtype=DType.INT64)


def _each_region(
    x: Value, boxes: Value, images: Value, sizes: Sequence[int], pool: Callable[..., Value]
) -> Value:
    """`pool(image, x1, y1, x2, y2)` gives [height, width, channels]; these are stacked as NCHW."""
    count, images = boxes.shape[0], _int64(images)
    require_equal(images.size, count, _ONE_INDEX_EACH)
    require((images >= 0) & (images < x.shape[0]), _NO_SUCH_IMAGE)

    def step(index: Value) -> list[Value]:
        image, box = (gather(rows, index, axis=0) for rows in (images, boxes))
        return [pool(image, *corners_of(box))]

    (pooled,) = loop(count, [], step)
    return move_axis(reshape(pooled, shape=(count, *sizes, x.shape[1])), 3, 1)


def _regions(x: Array, boxes: Array, images: Array) -> Iterator[tuple[Array, Array]]:
    """Each box after its image, which is [height, width, channels]."""
    if boxes.shape != (len(images), 4):
        raise ValueError(_FOUR_NUMBERS if len(boxes) == len(images) else _ONE_INDEX_EACH)
    if ((images < 0) | (images >= len(x))).any():
        raise ValueError(_NO_SUCH_IMAGE)
    moved = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    return ((moved[image], box) for image, box in zip(images, boxes, strict=True))


@composite.having(variants=("channels_last",))
def roi_align(
    x: Floats,
    boxes: Floats,
    images: Indices,
    *,
    sizes: Sequence[int],
    scale: float = 1.0,
    samples: int = 0,
    mode: Literal["average", "max"] = "average",
    aligned: bool = True,
    channels_last: bool = False,
) -> TensorType:
    """For each box (x1, y1, x2, y2) times `scale`, `sizes` bins of the image that `images` names.

    A bin is pooled from `samples` linear samples along each axis; if that is 0, from as many as it
    is pixels long. Mode "max" takes the greatest weighted corner of any sample, as ONNX does.
    If `aligned`, boxes move back by half a pixel. If not, they are at least a pixel long.
    """
    expect(samples >= 0, f"cannot take {samples} samples")
    return _pooled_type(x, boxes, images, sizes, channels_last)


@roi_align.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    boxes: Array,
    images: Array,
    *,
    sizes: Sequence[int],
    scale: float,
    samples: int,
    mode: str,
    aligned: bool,
) -> Any:
    def along(start: Any, end: Any, bins: int, length: int) -> tuple[Array, Array]:
        """The indices and the shares of each bin's taps on one axis."""
        step = (end - start if aligned else np.maximum(end - start, 1)) / bins
        count = samples or math.ceil(step)
        within = (np.arange(max(count, 1), dtype=x.dtype) + 0.5) * step / max(count, 1)
        places = (start + np.arange(bins, dtype=x.dtype) * step)[:, None] + within
        counts = (places >= -1) & (places <= length) & (count > 0)
        taps = array_taps(places.clip(0, length - 1), "linear")
        indices = np.hstack([at.clip(0, length - 1) for at, _ in taps])
        return indices, np.hstack([np.where(counts, share, 0) for _, share in taps])

    (_, channels, height, width), (tall, wide) = x.shape, sizes
    result = np.empty((len(boxes), tall, wide, channels), x.dtype)
    regions = _regions(x, boxes * scale - (0.5 if aligned else 0), images)
    for pooled, (image, (x1, y1, x2, y2)) in zip(result, regions, strict=True):
        (rows, down), (columns, across) = along(y1, y2, tall, height), along(x1, x2, wide, width)
        shares = (down[:, None, :, None] * across[:, None]).reshape(tall, wide, 1, -1)
        corners = image[rows[:, None, :, None], columns[:, None]]
        corners = corners.reshape(tall, wide, shares.shape[3], channels)
        if mode == "max":
            pooled[...] = (corners * shares.swapaxes(2, 3)).max(2)
        else:
            pooled[...] = (shares @ corners)[:, :, 0] / (shares.shape[3] // 4)
    return np.moveaxis(result, 3, 1)


@roi_align.decomposition
@in_either_layout
@widened
def _(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    sizes: Sequence[int],
    scale: float,
    samples: int,
    mode: str,
    aligned: bool,
) -> Value:
    (_, _, height, width), rows = x.shape, pixels(x)

    def along(start: Value, end: Value, bins: int, length: Dim) -> tuple[Taps, Dim]:
        """The taps of each bin on one axis, and how many samples they make."""
        step = (end - start if aligned else maximum(end - start, 1)) / bins
        count = samples or as_dim(_int64(ceil(step)))
        taken = dims.maximum(count, 1)
        firsts = start + cast(iota(size=bins), dtype=x.dtype) * step
        within = (cast(iota(size=taken), dtype=x.dtype) + 0.5) * step / taken
        places = unsqueeze(firsts, 1) + within
        counts = (places >= -1) & (places <= length) & (as_value(count) > 0)
        indices, weights = taps_around(clip(places, 0, length - 1), "linear")
        indices, weights = clip(indices, 0, length - 1), select(unsqueeze(counts, 2), weights, 0)
        return Taps(*(reshape(v, shape=(bins, 2 * taken)) for v in (indices, weights))), taken

    def pool(image: Value, x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
        down, tall = along(y1, y2, sizes[0], height)
        across, wide = along(x1, x2, sizes[1], width)
        down = Taps(unsqueeze(down.indices + image * height, 1), unsqueeze(down.weights, 1))
        taps = crossed(down, across, width)
        if mode == "average":
            return blend(rows, taps) / (tall * wide)
        return reduce_max(gather(rows, taps.indices, axis=0) * unsqueeze(taps.weights, 3), axes=[2])

    return _each_region(x, boxes * scale - (0.5 if aligned else 0), images, sizes, pool)


@composite.having(variants=("channels_last",))
def roi_max_pool(
    x: Floats,
    boxes: Floats,
    images: Indices,
    *,
    sizes: Sequence[int],
    scale: float = 1.0,
    channels_last: bool = False,
) -> TensorType:
    """As `roi_align`, but a bin is the greatest of the pixels that it touches, or 0 if none.

    Corners round to whole pixels, halves away from 0, and belong to the region.
    """
    return _pooled_type(x, boxes, images, sizes, channels_last)


@roi_max_pool.kernel
@in_either_layout
@in_float32
def _(x: Array, boxes: Array, images: Array, *, sizes: Sequence[int], scale: float) -> Any:
    def along(first: Any, last: Any, bins: int, length: int) -> Iterator[tuple[int, slice]]:
        """The bins on one axis that have pixels, and those pixels."""
        edges = np.arange(bins + 1, dtype=x.dtype) * (np.maximum(last - first + 1, 1) / bins)
        starts, ends = (
            (whole + first).clip(0, length) for whole in (np.floor(edges[:-1]), np.ceil(edges[1:]))
        )
        spans = map(slice, map(int, starts), map(int, ends))
        return ((index, span) for index, span in enumerate(spans) if span.start < span.stop)

    result = np.zeros((len(boxes), *sizes, x.shape[1]), x.dtype)
    whole = np.sign(boxes * scale) * np.floor(np.abs(boxes * scale) + 0.5)
    for pooled, (image, (x1, y1, x2, y2)) in zip(result, _regions(x, whole, images), strict=True):
        down, across = along(y1, y2, sizes[0], x.shape[2]), along(x1, x2, sizes[1], x.shape[3])
        for (row, rows), (column, columns) in itertools.product(down, across):
            pooled[row, column] = image[rows, columns].max((0, 1))
    return np.moveaxis(result, 3, 1)


@roi_max_pool.decomposition
@in_either_layout
@widened
def _(x: Value, boxes: Value, images: Value, *, sizes: Sequence[int], scale: float) -> Value:
    (_, _, height, width), rows = x.shape, pixels(x)

    def along(first: Value, last: Value, bins: int, length: Dim) -> tuple[Value, Value]:
        """The pixels of each bin on one axis, the last repeated to fill up; and if it has any."""
        step = maximum(last - first + 1, 1) / bins
        edges = unsqueeze(cast(iota(size=bins + 1), dtype=x.dtype) * step, 1)
        starts = _int64(clip(floor(narrow(edges, 0, 0, bins)) + first, 0, length))
        ends = _int64(clip(ceil(narrow(edges, 0, 1, bins)) + first, 0, length))
        widest = dims.maximum(as_dim(reduce_max(ends - starts, axes=[0, 1])), 1)
        return clip(starts + iota(size=widest), 0, maximum(ends - 1, 0)), starts < ends

    def pool(image: Value, x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
        down, has_rows = along(y1, y2, sizes[0], height)
        across, has_columns = along(x1, x2, sizes[1], width)
        indices = unsqueeze((down + image * height) * width, 2, 3) + across
        greatest = reduce_max(gather(rows, indices, axis=0), axes=[1, 3])
        return select(unsqueeze(has_rows, 2) & has_columns, greatest, 0)

    boxes = boxes * scale
    return _each_region(x, sign(boxes) * floor(absolute(boxes) + 0.5), images, sizes, pool)
