"""ONNX's tensors, read when their data is asked for."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from irimport.files import map_file
from irimport.ir import Array, DType, IRTensor, SparseTensor, Tensor
from irimport.ir.codes import dtype_from_code
from irimport.ir.errors import FileError, InvalidModelError
from irimport.ir.quoting import quoted
from irimport.ir.tensors import PackedTensor, decode_text


class TensorReader:
    """Makes the tensors of one model, and finds the bytes that lie outside their protos."""

    def __init__(self, model_path: Path | None = None) -> None:
        self._model_path = model_path
        self._files: dict[str, Array] = {}

    def dense(self, proto: onnx.TensorProto) -> IRTensor:
        """The tensor that `proto` describes."""
        return OnnxTensor(proto, self)

    def sparse(self, proto: onnx.SparseTensorProto) -> SparseTensor:
        """The sparse tensor that `proto` describes."""
        return SparseTensor(self.dense(proto.values), self.dense(proto.indices), tuple(proto.dims))

    def external_bytes(self, proto: onnx.TensorProto) -> Array:
        """The bytes of a tensor that is stored in another file."""
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = map_file(self._locate(location))
        data = self._files[location][int(entries.get("offset", 0)) :]
        return data[: int(entries["length"])] if "length" in entries else data

    def _locate(self, location: str) -> Path:
        if self._model_path is None:
            raise FileError(f"the model has external data in {quoted(location)}: load it by path")
        folder = self._model_path.parent.resolve()
        path = (folder / location).resolve()
        if not path.is_relative_to(folder):
            raise FileError(f"external data {quoted(location)} lies outside the model's folder")
        return path


class OnnxTensor(IRTensor):
    """A view of a `TensorProto`."""

    __slots__ = ("_decoded", "_reader", "dtype", "name", "proto", "shape")
    name: str
    dtype: DType
    shape: tuple[int, ...]

    def __init__(self, proto: onnx.TensorProto, reader: TensorReader) -> None:
        self.proto = proto
        self.name = decode_text(proto.name)
        self.dtype = dtype_from_code(proto.data_type)
        self.shape = tuple(proto.dims)
        if any(dim < 0 for dim in self.shape):
            raise InvalidModelError(f"tensor {quoted(self.name)} has a negative dimension")
        self._reader = reader
        self._decoded: IRTensor | None = None

    def numpy(self) -> Array:
        """The data."""
        return self._decode().numpy()

    def packed(self) -> Array:
        """The bytes of the data."""
        return self._decode().packed()

    def _decode(self) -> IRTensor:
        if self._decoded is None:
            proto = self.proto
            if proto.data_location == onnx.TensorProto.EXTERNAL:
                self._decoded = self._from_bytes(self._reader.external_bytes(proto))
            elif proto.HasField("raw_data") and self.dtype is not DType.STRING:
                self._decoded = self._from_bytes(np.frombuffer(proto.raw_data, np.uint8))
            else:
                self._decoded = self._from_typed_field()
        return self._decoded

    def _from_bytes(self, data: Array) -> IRTensor:
        return PackedTensor(data, self.dtype, self.shape, self.name)

    def _from_typed_field(self) -> IRTensor:
        try:
            if self.dtype is DType.STRING:
                return Tensor(np.array(list(self.proto.string_data), object).reshape(self.shape))
            return Tensor(numpy_helper.to_array(self.proto))
        except ValueError as error:
            raise InvalidModelError(
                f"the data of tensor {quoted(self.name)} does not fit {self.type}: {error}"
            ) from error
