"""Sparse weights. Each axis, and each axis of a block, is stored dense or as compressed rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from irimport.formats.tflite.schema import members
from irimport.formats.tflite.tables import Table
from irimport.ir import Array, DType, IRTensor
from irimport.ir.errors import InvalidModelError, LimitError
from irimport.ir.mapped import check_unchanged
from irimport.ir.packing import unpack
from irimport.ir.quotes import quoted

_MAX_GROWTH, _ALWAYS_ALLOWED = 256, 2**22
"""A dense tensor has at most so many elements for each stored byte, or else at most so many."""

_INDEX_TYPES = {"Int32Vector": "<i4", "Uint16Vector": "<u2", "Uint8Vector": "u1"}


@attrs.frozen(eq=False)
class _Level:
    """One axis in the order of storage. Without `rows` (segments and indices) it is dense."""

    size: int
    stride: int
    rows: tuple[Array, Array] | None


@attrs.frozen(eq=False)
class CompressedTensor(IRTensor):
    """A sparse tensor, which is made dense when it is read."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    _data: Array
    _levels: Sequence[_Level]

    def numpy(self) -> Array:
        """The dense tensor."""
        positions = self._positions()
        dense = np.zeros(self.size, self.dtype.numpy)
        dense[positions] = unpack(self._data, self.dtype, positions.shape)
        return dense.reshape(self.shape)

    def check(self) -> None:
        """Raise unless the indices fit the shape and the values."""
        check_unchanged(self._data)
        count = 1
        for level in self._levels:
            if level.rows is None:
                count *= level.size
            else:
                segments, indices = level.rows
                is_sound = (
                    segments.size == count + 1
                    and (segments[0], segments[-1]) == (0, indices.size)
                    and bool(np.all(segments[1:] >= segments[:-1]))
                    and bool(np.all((indices >= 0) & (indices < level.size)))
                )
                _expect(is_sound, self.name, "an index or a segment is out of range")
                count = indices.size
            _expect(count <= self.size, self.name, "it has more indices than elements")
        fits = (count * self.dtype.bits + 7) // 8 == self._data.size
        _expect(fits, self.name, f"it has {count} indices for {self._data.size} bytes of values")

    def _positions(self) -> Array:
        self.check()
        positions = np.zeros(1, np.int64)
        for level in self._levels:
            if level.rows is None:
                positions = (positions[:, None] + np.arange(level.size) * level.stride).reshape(-1)
            else:
                segments, indices = (each.astype(np.int64) for each in level.rows)
                positions = np.repeat(positions, np.diff(segments)) + indices * level.stride
        return positions


def read_sparse(
    sparsity: Table, data: Array, dtype: DType, shape: tuple[int, ...], name: str
) -> CompressedTensor:
    """The tensor whose stored values are `data`."""
    if math.prod(shape) > max(_MAX_GROWTH * data.size, _ALWAYS_ALLOWED):
        raise LimitError(
            f"sparse tensor {quoted(name)} has more than {_MAX_GROWTH} elements for each byte"
        )
    order, blocked = sparsity.items("traversal_order"), sparsity.items("block_map")
    metadata = sparsity.tables("dim_metadata", "DimensionMetadata")
    axes = list(range(len(shape) + len(blocked)))
    is_sound = sorted(order) == axes and len(metadata) == len(axes) and dtype.bits > 0
    is_sound &= len(set(blocked).intersection(range(len(shape)))) == len(blocked)
    _expect(is_sound, name, "its order of axes does not fit its shape")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        block = metadata[order.index(inner)].scalar("dense_size")
        _expect(block > 0 and sizes[axis] % block == 0, name, "its blocks do not fit its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    levels = [
        _Level(sizes[axis], strides[axis], _rows(stored, name))
        for axis, stored in zip(order, metadata, strict=True)
    ]
    return CompressedTensor(name, dtype, shape, data, levels)


def _rows(metadata: Table, name: str) -> tuple[Array, Array] | None:
    def vector(field: str) -> Array:
        type_ = members("SparseIndexVector").get(metadata.scalar(f"{field}_type"), "")
        table = metadata.table(field, type_) if type_ in _INDEX_TYPES else None
        _expect(table is not None, name, f"it lacks its {field}")
        assert table is not None
        return table.vector("values", _INDEX_TYPES[type_])

    is_dense = members("DimensionType").get(metadata.scalar("format")) == "DENSE"
    return None if is_dense else (vector("array_segments"), vector("array_indices"))


def _expect(holds: bool, name: str, problem: str) -> None:
    if not holds:
        raise InvalidModelError(f"sparse tensor {quoted(name)} is corrupt: {problem}")
