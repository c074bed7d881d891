"""Operators that repeat a tensor, or move blocks of it between axes."""

from collections.abc import Sequence
from typing import Literal

from irimport import Dim, DType, OperandError, Value, ops
from irimport_mappings.common.axes import spread
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return _tiled(x, ops.as_dims(ops.reshape(repeats, shape=[x.rank])))


@rules.lower("Tile", until=5)
def tile_one_axis(x: Value, tiles: Value, axis: Value) -> Value:
    """The count and the axis have the type of the data."""
    tiles, axis = (ops.reshape(ops.cast(v, dtype=DType.INT64), shape=[1]) for v in (tiles, axis))
    return _tiled(x, spread(axis, x.rank, ops.as_dims(tiles), 1))


def _tiled(x: Value, repeats: Sequence[Dim]) -> Value:
    pairs = list(zip(repeats, x.shape, strict=True))
    axes = [axis for count, size in pairs for axis in ((1, count), (size, size)) if axis != (1, 1)]
    once = ops.reshape(x, shape=[before for before, _ in axes])
    repeated = ops.broadcast(once, shape=[after for _, after in axes])
    return ops.reshape(repeated, shape=[count * size for count, size in pairs])


def _image_shape(x: Value, blocksize: int) -> tuple[Dim, ...]:
    if x.rank != 4 or blocksize < 1:
        raise OperandError(f"needs rank 4 and a positive block size, not {x.type} and {blocksize}")
    return x.shape


@rules.lower("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    n, depth, h, w = _image_shape(x, blocksize)
    b, c = blocksize, depth // blocksize**2
    if mode == "DCR":
        blocks = ops.transpose(ops.reshape(x, shape=[n, b, b, c, h, w]), perm=[0, 3, 4, 1, 5, 2])
    else:
        blocks = ops.transpose(ops.reshape(x, shape=[n, c, b, b, h, w]), perm=[0, 1, 4, 2, 5, 3])
    return ops.reshape(blocks, shape=[n, c, h * b, w * b])


@rules.lower("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    n, c, height, width = _image_shape(x, blocksize)
    b, h, w = blocksize, height // blocksize, width // blocksize
    perm = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = ops.transpose(ops.reshape(x, shape=[n, c, h, b, w, b]), perm=perm)
    return ops.reshape(blocks, shape=[n, c * b * b, h, w])
