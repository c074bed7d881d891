"""ONNX's tensors, read when their data is asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from irimport.diagnosis import diagnose
from irimport.files import map_file
from irimport.formats.onnx.dtypes import dtype_from_code
from irimport.formats.onnx.external import locate
from irimport.ir import Array, DType, IRTensor, SparseTensor, Tensor
from irimport.ir.errors import FileError, InvalidModelError
from irimport.ir.mapped import check_unchanged
from irimport.ir.packing import packed_size
from irimport.ir.quotes import quoted
from irimport.ir.tensors import PackedTensor, checked_shape, decode_text

_EXTERNAL = onnx.TensorProto.EXTERNAL


class TensorReader:
    """Makes the tensors of one model, and finds the bytes that lie outside their protos.

    `cut` holds the data that was cut out of the file before it was parsed, by the mark that
    stands in its place as `raw_data`. A tensor with such a mark is called detached.
    """

    def __init__(self, path: Path | None = None, cut: Mapping[bytes, Array] | None = None) -> None:
        self._model_path = path and path.absolute()
        self._cut = cut or {}
        self._files: dict[str, Array] = {}
        self._real_files: dict[Path, Array] = {}
        self._tried: set[str] = set()

    def dense(self, proto: onnx.TensorProto) -> IRTensor:
        """The tensor that `proto` describes."""
        self.map_early(proto)
        return OnnxTensor(proto, self)

    def map_early(self, proto: onnx.TensorProto) -> None:
        """Map the file of an external tensor. A fault waits until the data is wanted.

        So a later change of the file is noticed, and no command takes it for a file to replace.
        """
        if proto.data_location != _EXTERNAL:
            return
        location = _entries(proto).get("location", "")
        if location not in self._tried:
            self._tried.add(location)
            with contextlib.suppress(FileError):
                self._mapped(location)

    def _mapped(self, location: str) -> Array:
        if self._model_path is None:
            raise FileError(f"the model has external data in {quoted(location)}: load it by path")
        if location not in self._files:
            path = locate(self._model_path, location)
            if path not in self._real_files:  # One file has any number of paths.
                self._real_files[path] = map_file(path)
            self._files[location] = self._real_files[path]
        check_unchanged(self._files[location])
        return self._files[location]

    def sparse(self, proto: onnx.SparseTensorProto) -> SparseTensor:
        """The sparse tensor that `proto` describes."""
        values = self.dense(proto.values)
        return SparseTensor(
            values, self.dense(proto.indices), checked_shape(proto.dims, values.name)
        )

    def detached(self, proto: onnx.TensorProto) -> Array | None:
        """The bytes of a detached tensor, in the mapped file; None for any other tensor."""
        return self._cut.get(proto.raw_data) if self._cut else None

    def reattach(self, proto: onnx.TensorProto) -> None:
        """Make `proto`, or a copy of one of the model's, what it is in the file."""
        if (data := self.detached(proto)) is not None:
            check_unchanged(data)
            proto.raw_data = data.tobytes()

    def external_bytes(self, proto: onnx.TensorProto, size: int | None = None) -> Array:
        """The bytes of a tensor that is stored in another file: `size`, if it gives no length."""
        entries = _entries(proto)
        location, name = entries.get("location", ""), quoted(decode_text(proto.name))
        data = self._mapped(location)
        numbers = [entries[key] for key in ("offset", "length") if key in entries]
        if not all(number.isdecimal() and len(number) < 20 for number in numbers):
            raise InvalidModelError(f"tensor {name} has a wrong offset or length for its data")
        start = int(entries.get("offset", 0))
        end = start + int(
            entries.get("length", max(data.size - start, 0) if size is None else size)
        )
        if end > data.size:
            short = f"it has {data.size:,} bytes, and tensor {name} ends at {end:,}. Fetch it again"
            raise FileError(
                f"{self._model_path}: external data {quoted(location)} is too short: "
                f"{diagnose(data.data) or short}"
            )
        return data[start:end]


def _entries(proto: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: decode_text(entry.value) for entry in proto.external_data}


class OnnxTensor(IRTensor):
    """A view of a `TensorProto`."""

    __slots__ = ("_bytes", "dtype", "name", "proto", "reader", "shape")
    name: str
    dtype: DType
    shape: tuple[int, ...]

    def __init__(self, proto: onnx.TensorProto, reader: TensorReader) -> None:
        self.proto = proto
        self.reader = reader
        self.name = decode_text(proto.name)
        self.dtype = dtype_from_code(proto.data_type)
        self.shape = checked_shape(proto.dims[:], self.name)
        self._bytes: PackedTensor | None = None

    def numpy(self) -> Array:
        """The data."""
        return (self._as_bytes() or self._from_typed_field()).numpy()

    def packed(self) -> Array:
        """The bytes of the data."""
        return (self._as_bytes() or self._from_typed_field()).packed()

    def check(self) -> None:
        """Raise unless the data is there, and is as long as the shape says."""
        if (stored := self._as_bytes()) is None:
            self._check_typed_field()
        else:
            stored.check()

    def _as_bytes(self) -> PackedTensor | None:
        """The tensor, unless it is stored in a typed field."""
        if self._bytes is None and self.dtype is not DType.STRING:
            proto = self.proto
            if proto.data_location == _EXTERNAL:
                data = self.reader.external_bytes(proto, self.nbytes)
            elif (cut := self.reader.detached(proto)) is not None:
                data = cut
            elif raw := proto.raw_data:
                data = np.frombuffer(raw, np.uint8)
            else:
                return None
            self._bytes = PackedTensor(data, self.dtype, self.shape, self.name)
        return self._bytes

    def _check_typed_field(self) -> None:
        if self.proto.HasField("segment"):
            raise InvalidModelError(f"tensor {quoted(self.name)} is only a segment of its data")
        found = len(getattr(self.proto, helper.tensor_dtype_to_field(self.proto.data_type)))
        needed = self.size * (2 if self.dtype.numpy.kind == "c" else 1)
        if self.dtype.bits in (2, 4):  # Each entry holds one packed byte.
            needed = packed_size(self.dtype, self.shape)
        if found != needed:
            raise InvalidModelError(
                f"the data of tensor {quoted(self.name)} is too "
                f"{'short' if found < needed else 'long'}: {self.type} takes {needed} entries, "
                f"and it has {found}. Export the model again"
            )

    def _from_typed_field(self) -> IRTensor:
        self._check_typed_field()
        proto = self.proto
        if self.dtype is DType.STRING:
            return Tensor(np.array(list(proto.string_data), object).reshape(self.shape))
        if proto.HasField("raw_data"):  # It is empty, but `numpy_helper` would prefer it.
            proto = onnx.TensorProto.FromString(proto.SerializeToString())
            proto.ClearField("raw_data")
        try:
            return Tensor(numpy_helper.to_array(proto))
        except ValueError as error:
            raise InvalidModelError(f"tensor {quoted(self.name)} is damaged: {error}") from error


def tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Every `TensorProto` under `message`, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, held in message.ListFields():
            if field.message_type is not None:
                for child in [held] if isinstance(held, Message) else held:
                    yield from tensors_in(child)
