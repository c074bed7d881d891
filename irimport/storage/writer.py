"""Writing a core model as an .irm file."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import attrs
import numpy as np

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, SourceNode, Value
from irimport.files import replacing
from irimport.ir import Array, DType, IRTensor, Kind, Scope, Tensor, Type
from irimport.ir.errors import FileError
from irimport.ir.quoting import printable
from irimport.storage import container
from irimport.storage.literals import encode_dim, encode_float, encode_type

T = TypeVar("T", bound=Hashable)

_CHUNK_BYTES = 1 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")


def write_irm(
    model: CoreModel, path: Path, progress: Callable[[int, int], None] | None = None
) -> None:
    """Write `model`. `progress` is told how many bytes of weights are done, out of how many."""
    encoder = _Encoder()
    document = container.to_json(encoder.model(model))
    layout = _layout(encoder.tensors)
    total = sum(entry["data_offsets"][1] - entry["data_offsets"][0] for entry in layout.values())

    # The tensors' checksums have a fixed width, so they are filled in once they are known.
    metadata = {
        container.VERSION_KEY: str(container.FORMAT_VERSION),
        container.CRCS_KEY: "0" * 8 * len(layout),
        container.GRAPH_KEY: document,
        container.CHECKSUM_KEY: hashlib.sha256(document.encode()).hexdigest(),
    }
    provisional = container.header_bytes({container.METADATA: metadata, **layout})
    key_text = f'"{container.CRCS_KEY}":"'.encode()
    if len(provisional) > container.MAX_HEADER_BYTES:
        raise FileError(f"{path}: the graph is too large for the header of a safetensors file")
    with replacing(path) as file, ThreadPoolExecutor(1) as pool:
        file.write(provisional)
        checksums = {}
        for key in layout:
            data = _stored_bytes(encoder.tensors[key])
            # Summing takes about as long as writing, so a large tensor has both done at once.
            summing = pool.submit(zlib.crc32, data.data) if data.size > _CHUNK_BYTES else None
            for start in range(0, data.size, _CHUNK_BYTES):
                file.write(data.data[start : start + _CHUNK_BYTES])
                if progress:
                    progress(file.tell() - len(provisional), total)
            checksums[key] = summing.result() if summing else zlib.crc32(data.data)
        file.seek(provisional.index(key_text) + len(key_text))
        file.write("".join(f"{checksums[key]:08x}" for key in encoder.tensors).encode())


def _stored_bytes(tensor: IRTensor) -> Array:
    if tensor.dtype is not DType.STRING:
        return tensor.packed()
    texts = container.to_json(tensor.numpy().reshape(-1).tolist())
    return np.frombuffer(texts.encode(), np.uint8)


def _layout(tensors: Mapping[str, IRTensor]) -> dict[str, Any]:
    """The header's entries. Wider elements come first, so that every tensor lies aligned."""
    entries, offset = {}, 0
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].dtype.bits):
        native = container.NATIVE_DTYPES.get(dtype := tensor.dtype)
        size = _stored_bytes(tensor).size if dtype is DType.STRING else tensor.nbytes
        entries[key] = {
            "dtype": native or "U8",
            "shape": list(tensor.shape) if native else [size],
            "data_offsets": [offset, offset + size],
        }
        offset += size
    return entries


class _Table(dict[T, int]):
    """Numbers each distinct item, so that it is written once."""

    def __missing__(self, item: T) -> int:
        number = self[item] = len(self)
        return number


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, IRTensor] = {}
        self._types: _Table[Type] = _Table()
        self._sources: _Table[SourceNode] = _Table()
        self._scopes: _Table[tuple[Scope, ...]] = _Table()
        self._values: dict[Value, int] = {}

    def model(self, model: CoreModel) -> dict[str, Any]:
        constants = [self._constant(value) for value in model.graph.initializers]
        graph = self._graph(model.graph)
        state = [[s.before, s.after, self._tensor(s.initial, s.before)] for s in model.state]
        return {
            "metadata": attrs.asdict(model.metadata),
            "tensors": [[key, t.dtype.value, list(t.shape)] for key, t in self.tensors.items()],
            "types": list(map(encode_type, self._types)),
            "sources": list(self._sources),
            "scopes": [[attrs.astuple(level) for level in scope] for scope in self._scopes],
            "quantization": [
                [self._values[value], list(map(encode_float, q.scales)), q.zero_points, q.axis]
                for value in dict.fromkeys([*model.graph.inputs, *model.graph.outputs])
                if (q := value.quantization)
            ],
            "state": state,
            "constants": constants,
            "graph": graph,
        }

    def _tensor(self, tensor: IRTensor, name: str) -> int:
        key = printable(name) if _SURROGATE.search(name) else name
        while key in self.tensors or key == container.METADATA:
            key += f".{len(self.tensors)}"
        self.tensors[key] = tensor
        return len(self.tensors) - 1

    def _constant(self, value: Value) -> list[Any]:
        assert value.initializer is not None
        self._values[value] = len(self._values)
        return [value.name, self._tensor(value.initializer, value.name), value.is_weight]

    def _define(self, value: Value) -> list[Any]:
        self._values[value] = len(self._values)
        entry: list[Any] = [value.name, self._types[value.type]]
        return [*entry, dict(value.binds)] if value.binds else entry

    def _graph(self, graph: CoreGraph) -> dict[str, Any]:
        return {
            "name": graph.name,
            "inputs": [self._define(value) for value in graph.inputs],
            "nodes": [self._node(node) for node in graph.nodes],
            "outputs": [self._values[value] for value in graph.outputs],
        }

    def _node(self, node: CoreNode) -> list[Any]:
        return [
            node.op.full_name,
            [value and self._values[value] for value in node.inputs],
            self._parameters(node) if node.params else {},
            list(map(self._define, node.outputs)),
            list(map(self._sources.__getitem__, node.sources)),
            self._scopes[node.scope],
        ]

    def _parameters(self, node: CoreNode) -> dict[str, Any]:
        formals = node.op.signature.parameters
        return {
            name: [str(kind := formals[name].kind), self._parameter(kind, value)]
            for name, value in node.params.items()
            if value is not None
        }

    def _parameter(self, kind: Kind, value: Any) -> Any:
        match kind:
            case Kind.FLOAT:
                return encode_float(value)
            case Kind.FLOATS:
                return list(map(encode_float, value))
            case Kind.DIM:
                return encode_dim(value)
            case Kind.DIMS:
                return list(map(encode_dim, value))
            case Kind.DTYPE:
                return value.value
            case Kind.TYPE:
                return self._types[value]
            case Kind.TENSOR:
                return self._tensor(Tensor(value), "parameter")
            case Kind.GRAPH:
                return self._graph(value)
        return value
