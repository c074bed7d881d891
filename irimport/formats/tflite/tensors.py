"""What a table `Tensor` says: a type, a quantization, and perhaps data in the mapped file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

import attrs
import numpy as np

from irimport.formats.tflite.dtypes import DTYPE_CODES, DTYPES, RESOURCE
from irimport.formats.tflite.schema import BLOCKWISE
from irimport.formats.tflite.sparsity import read_sparse
from irimport.formats.tflite.tables import Buffer, Table
from irimport.ir import Array, DType, IRTensor, Quantization, Tensor, TensorType
from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.ir.quotes import quoted
from irimport.ir.tensors import PackedTensor, checked_shape, decode_text

T = TypeVar("T")


@attrs.frozen
class TensorInfo:
    """A tensor of a subgraph.

    Attributes:
        type: None for a handle or a variant. A size that `shape_signature` leaves open is None.
        shape: The sizes that the interpreter starts with.
        blocks: For a weight in blocks along its last axis, the index of its scales and their size.
    """

    name: str
    type: TensorType | None
    shape: tuple[int, ...]
    quantization: Quantization | None
    data: IRTensor | None
    is_variable: bool
    is_handle: bool
    blocks: tuple[int, int] | None = None

    def blank(self) -> IRTensor:
        """What a variable of this type starts with: the number 0."""
        if self.type is None:
            raise UnsupportedError(f"variable {quoted(self.name)} does not hold a tensor")
        dtype, quantization = self.type.dtype, self.quantization
        zero = quantization.zero_points[0] if quantization and dtype is DType.INT8 else 0
        element = np.array("" if dtype is DType.STRING else zero, dtype.numpy)
        return Tensor(np.broadcast_to(element, self.shape), self.name)


def item_at(items: Sequence[T], index: int, what: str) -> T:
    """`items[index]`, for an index that the file gives."""
    if not 0 <= index < len(items):
        raise InvalidModelError(
            f"the model is corrupt: {what} index {index} is out of range, as there are {len(items)}"
        )
    return items[index]


def read_tensor(
    table: Table, buffers: Sequence[Table], file: Buffer, given: DType | None = None
) -> TensorInfo:
    """One tensor, of the type that a kernel has `given` it. Only data that is text is touched."""
    name, code = table.text("name"), DTYPE_CODES[given] if given else table.scalar("type")
    if code not in DTYPES:
        raise InvalidModelError(
            f"tensor {quoted(name)} has the unknown element type {code}: "
            "the model is damaged, or needs a newer irimport"
        )
    if table.newer_slots():
        raise UnsupportedError(f"tensor {quoted(name)} is stored outside the file, or in a new way")
    dtype, shape = DTYPES[code], checked_shape(table.items("shape"), name)
    signature = table.items("shape_signature")
    if dtype is None:
        return TensorInfo(name, None, shape, None, None, False, code == RESOURCE)
    is_open = [size < 0 for size in signature] if len(signature) == len(shape) else []
    dims = [None if open_ else size for size, open_ in itertools.zip_longest(shape, is_open)]
    index = table.scalar("buffer")
    stored = stored_bytes(item_at(buffers, index, "buffer"), name, file) if index else None
    data: IRTensor | None = None
    if (sparsity := table.table("sparsity", "SparsityParameters")) is not None:
        stored = file.data[:0] if stored is None else stored
        data = read_sparse(sparsity, stored, dtype, shape, name)
    elif stored is not None and dtype is DType.STRING:
        file.spend(stored.size)
        data = Tensor(_strings(stored, shape, name), name)
    elif stored is not None:
        data = PackedTensor(stored, dtype, shape, name)
    blocks = _blocks(table, name) if dtype.is_integer else None
    is_affine = dtype.is_integer and not blocks
    quantization = _quantization(table, dtype, shape, name) if is_affine else None
    type_ = TensorType(dtype, shape if data else dims)
    is_variable = table.scalar("is_variable")
    return TensorInfo(name, type_, shape, quantization, data, is_variable, False, blocks)


def stored_bytes(buffer: Table, name: str, file: Buffer) -> Array | None:
    """A file above 2 GB keeps its data behind the flatbuffer. An offset of 1 is a placeholder."""
    if (offset := buffer.scalar("offset")) > 1:
        data = file.span(offset, buffer.scalar("size"), f"The data of tensor {quoted(name)}")
    else:
        data = buffer.vector("data", np.uint8)
    return data if data.size else None


def _strings(data: Array, shape: tuple[int, ...], name: str) -> Array:
    """Strings are stored as their number, the offset of each and of the end, and their bytes."""
    count = math.prod(shape)
    header = data[: 4 * (count + 2)]
    offsets = header.view("<i4").tolist() if header.size == 4 * (count + 2) else [-1]
    bounds = [header.size, *offsets[1:], data.size]
    if offsets[0] != count or bounds != sorted(bounds):
        raise InvalidModelError(f"the strings of tensor {quoted(name)} do not fit its data")
    texts = [decode_text(data[a:b].tobytes()) for a, b in itertools.pairwise(offsets[1:])]
    return np.array(texts, object).reshape(shape)


def _blocks(tensor: Table, name: str) -> tuple[int, int] | None:
    table = tensor.table("quantization", "QuantizationParameters")
    if table is None or not (kind := table.scalar("details_type")):
        return None
    details = table.table("details", "BlockwiseQuantization") if kind == BLOCKWISE else None
    if details is None:
        raise UnsupportedError(
            f"tensor {quoted(name)} is quantized in a custom way, or a newer one"
        )
    if details.scalar("zero_points") >= 0 or details.newer_slots():
        raise UnsupportedError(
            f"tensor {quoted(name)} is quantized in blocks that have zero points or several axes"
        )
    return details.scalar("scales"), details.scalar("block_size")


def _quantization(
    tensor: Table, dtype: DType, shape: tuple[int, ...], name: str
) -> Quantization | None:
    table = tensor.table("quantization", "QuantizationParameters")
    if table is None:
        return None
    scales, zero_points = table.items("scale", "<f4"), table.items("zero_point", "<i8")
    if not any(scales):
        return None
    if len(zero_points) <= 1:
        zero_points = (zero_points or [0]) * len(scales)
    # Some converters give a bias the axis of its filter.
    axis = None if len(scales) == 1 else table.scalar("quantized_dimension") * (len(shape) != 1)
    low, high = dtype.finite_range
    if axis is not None and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
        problem = f"{len(scales)} scales do not fit axis {axis} of {list(shape)}"
    elif not all(0 <= scale < math.inf for scale in scales):
        problem = "a scale is negative or not finite"
    elif len(zero_points) != len(scales) or not all(low <= z <= high for z in zero_points):
        problem = f"its zero points do not fit its scales and {dtype}"
    else:
        return Quantization(scales, zero_points, axis)
    raise InvalidModelError(f"the quantization of tensor {quoted(name)} is corrupt: {problem}")
