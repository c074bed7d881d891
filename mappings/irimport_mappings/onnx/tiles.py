"""Operators that repeat a tensor, or move blocks of it between axes."""

from collections.abc import Mapping
from typing import Literal

from irimport import DType, Value, ops
from irimport_mappings.common.axes import spread
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return ops.tile(
        x, axes=range(x.rank), repeats=ops.as_dims(ops.reshape(repeats, shape=[x.rank]))
    )


@rules.lower("Tile", until=5)
def tile_one_axis(x: Value, tiles: Value, axis: Value) -> Value:
    """The count and the axis have the type of the data."""
    tiles, axis = (ops.reshape(ops.cast(v, dtype=DType.INT64), shape=[1]) for v in (tiles, axis))
    return ops.tile(x, axes=range(x.rank), repeats=spread(axis, x.rank, ops.as_dims(tiles), 1))


_ORDERS: Mapping[str, Literal["block_major", "channel_major"]] = {
    "DCR": "block_major",
    "CRD": "channel_major",
}


@rules.lower("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return ops.depth_to_space(x, block=blocksize, order=_ORDERS[mode])


@rules.lower("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return ops.space_to_depth(x, block=blocksize, order=_ORDERS[mode])
