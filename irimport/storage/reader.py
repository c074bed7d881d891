"""Reading an .irm file. The weights are mapped, not read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from irimport import ops
from irimport.files import map_file
from irimport.ir import Array, DType, Graph, IRTensor, Kind, Metadata, Model, OperandDef, Tensor
from irimport.ir.errors import FileError, InvalidModelError
from irimport.ir.tensors import PackedTensor
from irimport.ops.core.builder import stored
from irimport.ops.core.graph import CORE, CoreGraph, CoreModel, CoreNode, Source, Value
from irimport.ops.core.op import AnyOp, Op, Tier
from irimport.ops.core.signature import REQUIRED, Parameter, Signature
from irimport.storage import container
from irimport.storage.literals import decode_dim, decode_type


def read_irm(path: Path) -> CoreModel:
    """The model in an .irm file."""
    try:
        header, data = container.split(map_file(path))
        document = _checked_document(header.get(container.METADATA, {}), path)
        return _Decoder(document, header, data).model()
    except (ValueError, LookupError, TypeError, AttributeError, InvalidModelError) as error:
        raise FileError(
            f"{path}: not an .irm file, or a damaged one ({error}). Convert the model again"
        ) from error


def _checked_document(metadata: Mapping[str, str], path: Path) -> Any:
    if container.VERSION_KEY not in metadata:
        raise FileError(f"{path}: a safetensors file with weights but no graph, so not a model")
    version = int(metadata[container.VERSION_KEY])
    if version > container.FORMAT_VERSION:
        raise FileError(
            f"{path}: written in .irm format version {version}, and this irimport reads up to "
            f"version {container.FORMAT_VERSION}. Upgrade irimport"
        )
    text = metadata[container.GRAPH_KEY]
    if hashlib.sha256(text.encode()).hexdigest() != metadata[container.CHECKSUM_KEY]:
        raise ValueError("the graph does not match its checksum")
    return json.loads(text)


def _tensor(key: str, dtype: DType, shape: list[int], entry: Any, data: Array) -> IRTensor:
    start, end = entry["data_offsets"]
    if not 0 <= start <= end <= data.size:
        raise ValueError("it is truncated")
    if dtype is DType.STRING:
        return Tensor(np.array(json.loads(data[start:end].tobytes()), object).reshape(shape), key)
    return PackedTensor(data[start:end], dtype, tuple(shape), key)


class _Decoder:
    def __init__(self, document: Any, header: Any, data: Array) -> None:
        self._document = document
        self._tensors = [
            _tensor(key, DType(dtype), shape, header[key], data)
            for key, dtype, shape in document["tensors"]
        ]
        self._types = list(map(decode_type, document["types"]))
        self._sources = [Source(*fields) for fields in document["sources"]]
        self._values = [
            stored(self._tensors[tensor], name, is_weight=is_weight)
            for name, tensor, is_weight in document["constants"]
        ]

    def model(self) -> CoreModel:
        graph = self._graph(self._document["graph"], list(self._values))
        return Model(CORE, graph, metadata=Metadata(**self._document["metadata"]))

    def _define(self, name: str, type_: int, binds: Mapping[str, int] | None = None) -> Value:
        value = Value(self._types[type_], name)
        value.binds = tuple(binds.items()) if binds else ()
        self._values.append(value)
        return value

    def _graph(self, data: Any, constants: list[Value]) -> CoreGraph:
        inputs = [self._define(*entry) for entry in data["inputs"]]
        nodes = [self._node(*entry) for entry in data["nodes"]]
        outputs = [self._values[index] for index in data["outputs"]]
        return Graph(inputs, outputs, nodes, constants, data["name"])

    def _node(self, name: str, inputs: Any, encoded: Any, outputs: Any, sources: Any) -> CoreNode:
        operands = [None if index is None else self._values[index] for index in inputs]
        kinds = {key: Kind(kind) for key, (kind, _) in encoded.items()}
        given = {key: self._parameter(kinds[key], data) for key, (_, data) in encoded.items()}
        op = _custom_op(name, kinds, len(outputs)) if "::" in name else ops.core_ops()[name]
        if unknown := given.keys() - op.signature.parameters.keys():
            raise ValueError(f"{name} has no parameter {min(unknown)}")
        params = {
            key: p.check(given.get(key, None if p.nullable or p.default is REQUIRED else p.default))
            for key, p in op.signature.parameters.items()
        }
        results = [self._define(*entry) for entry in outputs]
        return CoreNode(op, operands, params, results, tuple(self._sources[i] for i in sources))

    def _parameter(self, kind: Kind, data: Any) -> Any:
        match kind:
            case Kind.FLOAT:
                return float(data)
            case Kind.FLOATS:
                return tuple(map(float, data))
            case Kind.DIM:
                return decode_dim(data)
            case Kind.DIMS:
                return tuple(map(decode_dim, data))
            case Kind.INTS | Kind.STRINGS:
                return tuple(data)
            case Kind.DTYPE:
                return DType(data)
            case Kind.TYPE:
                return self._types[data]
            case Kind.TENSOR:
                return self._tensors[data].numpy()
            case Kind.GRAPH:
                return self._graph(data, [])
        return data


def _custom_op(full_name: str, kinds: Mapping[str, Kind], results: int) -> AnyOp:
    """A stand-in for an op that a target defined, with as much as the file tells about it."""
    domain, _, name = full_name.rpartition("::")
    parameters = {key: Parameter(key, kind) for key, kind in kinds.items()}
    signature = Signature((OperandDef("operands", True, True),), parameters, results != 1)
    return Op(name, Tier.CUSTOM, signature, None, domain=domain, pure=False)
