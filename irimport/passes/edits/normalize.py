"""The pass `normalize`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, Value
from irimport.core.state import as_called
from irimport.ir import DType, TensorType
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.passes.definition import Pass
from irimport.passes.ends import End, with_ends
from irimport.passes.layout.images import channel_axes
from irimport.passes.layout.sites import rank_of


def normalize(
    model: CoreModel,
    *,
    mean: Sequence[float] = (0,),
    std: Sequence[float] = (1,),
    scale: float | None = None,
    uint8: bool = True,
    input: str | None = None,
    axis: int | None = None,
) -> CoreModel:
    """Make the model compute `(pixels / scale - mean) / std` of an input itself.

    `scale` is 255 for an input of `uint8`, and otherwise 1. `axis` is that of the channels.
    """
    x = _image(model, input)
    means, stds = (np.asarray(each, np.float64).reshape(-1) for each in (mean, std))
    if scale is None and uint8 and np.abs([*means, *stds]).max(initial=0) > 1:
        raise InputError(
            "normalize: a mean or a std above 1 may count in pixels from 0 to 255. "
            "Add scale=1 if they do, and scale=255 if the pixels are first divided by that"
        )
    scale = (255 if uint8 else 1) if scale is None else scale
    if not (np.isfinite([*means, *stds, scale]).all() and stds.all() and scale):
        raise InputError("normalize: the numbers must be finite, and neither std nor scale 0")
    shape, count = [1] * x.rank, max(len(means), len(stds))
    if {len(means), len(stds)} - {1, count} or not count:
        raise InputError(f"normalize: there are {len(means)} means and {len(stds)} deviations")
    if count > 1:
        shape[_channel_axis(model, x, count, axis)] = -1

    def normalized(pixels: Value) -> Value:
        wide = x.dtype.widened
        factor, shift = (
            ops.constant(v.reshape(shape), wide) for v in (1 / (scale * stds), -means / stds)
        )
        return ops.cast(ops.cast(pixels, dtype=wide) * factor + shift, dtype=x.dtype)

    return with_ends(
        model, {x: End(normalized, TensorType(DType.UINT8 if uint8 else x.dtype, x.shape))}, {}
    )


def _image(model: CoreModel, name: str | None) -> Value:
    floats = [x for x in as_called(model).inputs if rank_of(x) and x.dtype.is_float]
    found = [x for x in floats if x.name == name] if name else floats
    if len(found) > 1:
        found = [x for x in found if x.rank == 4]
    if len(found) != 1:
        names = listed(x.name for x in floats) or "none"
        raise InputError(
            f"normalize: name a float input of known rank, as input=NAME. There are {names}"
        )
    return found[0]


def _channel_axis(model: CoreModel, x: Value, count: int, given: int | None) -> int:
    told = channel_axes(model.graph).get(x) if given is None else given
    axes = range(x.rank > 1, x.rank) if told is None else [told]
    fitting = [a for a in axes if -x.rank <= a < x.rank and x.shape[a] == count]
    if len(fitting) != 1:
        raise InputError(
            f"normalize: input {quoted(x.name)} is {x.type}, and there are numbers for {count} "
            "channels. Tell their axis, as axis=1"
        )
    return fitting[0]


NORMALIZE = Pass("normalize", normalize)
