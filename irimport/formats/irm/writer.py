"""Writing a core model as an .irm file."""

from __future__ import annotations

import collections
import hashlib
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias, cast

import attrs
import numpy as np

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, SourceNode, Value
from irimport.files import replacing
from irimport.formats.irm import container
from irimport.ir import Array, DType, IRTensor, Kind, Scope, Tensor, Type
from irimport.ir.errors import FileError
from irimport.ir.json_types import encode_dim, encode_float, encode_type
from irimport.ir.names import Names
from irimport.ir.packing import packed_size
from irimport.ir.quotes import printable

_Stored: TypeAlias = tuple[IRTensor, DType, tuple[int, ...]]
"""A tensor with its dtype and shape, which each may take time to ask for."""

_STRING = DType.STRING
_NO_PARAMETERS: dict[str, Any] = {}
_NAMES = {member: str(member) for member in (*DType, *Kind)}

_CHUNK_BYTES = 1 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")


def write_irm(
    model: CoreModel, path: Path, progress: Callable[[int, int], None] | None = None
) -> None:
    """Write `model`. `progress` is told how many bytes of weights are done, out of how many."""
    encoder = _Encoder()
    document = container.to_json(encoder.model(model))
    layout, total = _layout(encoder.tensors, encoder.keys)

    # The tensors' checksums have a fixed width, so they are filled in once they are known.
    metadata = {
        container.VERSION_KEY: str(container.FORMAT_VERSION),
        container.CRCS_KEY: "0" * 8 * len(encoder.tensors),
        container.GRAPH_KEY: document,
        container.CHECKSUM_KEY: hashlib.sha256(document.encode()).hexdigest(),
    }
    provisional = container.header_bytes({container.METADATA: metadata, **layout})
    key_text = f'"{container.CRCS_KEY}":"'.encode()
    if len(provisional) > container.MAX_HEADER_BYTES:
        raise FileError(f"{path}: the graph is too large for the header of a safetensors file")
    with replacing(path) as file, ThreadPoolExecutor(1) as pool:
        file.write(provisional)
        checksums, done = {}, 0
        for key, entry in layout.items():
            if key not in encoder.tensors:
                done += file.write(bytes(*entry["shape"]))
                continue
            data = _stored_bytes(encoder.tensors[key]).data
            # Summing takes about as long as writing, so a large tensor has both done at once.
            summing = pool.submit(zlib.crc32, data) if len(data) > _CHUNK_BYTES else None
            for start in range(0, len(data), _CHUNK_BYTES):
                done += file.write(data[start : start + _CHUNK_BYTES])
                if progress:
                    progress(done, total)
            checksums[key] = summing.result() if summing else zlib.crc32(data)
        file.seek(provisional.index(key_text) + len(key_text))
        file.write("".join(f"{checksums[key]:08x}" for key in encoder.tensors).encode())


def _stored_bytes(stored: _Stored) -> Array:
    tensor, dtype, _ = stored
    if dtype is not _STRING:
        return tensor.packed()
    texts = container.to_json(tensor.numpy().reshape(-1).tolist())
    return np.frombuffer(texts.encode(), np.uint8)


def _layout(tensors: Mapping[str, _Stored], keys: Names) -> tuple[dict[str, Any], int]:
    """The header's entries, and the size of all data. Gaps are filled, as safetensors asks."""
    entries: dict[str, Any] = {}
    offset = 0
    for key, stored in tensors.items():
        if gap := -offset % container.ALIGNMENT:
            filler = {"dtype": "U8", "shape": (gap,), "data_offsets": (offset, offset + gap)}
            entries[keys.numbered("irimport.padding")] = filler
            offset += gap
        _, dtype, shape = stored
        native = container.NATIVE_DTYPES.get(dtype)
        size = _stored_bytes(stored).size if dtype is _STRING else packed_size(dtype, shape)
        entries[key] = {
            "dtype": native or "U8",
            "shape": shape if native else (size,),
            "data_offsets": (offset, offset + size),
        }
        offset += size
    return entries, offset


def _table() -> dict[Any, int]:
    """Numbers each distinct item as it is looked up, so that it is written once."""
    return collections.defaultdict(itertools.count().__next__)


class _Encoder:
    """Gives what JSON holds. Its many rows are tuples, which the garbage collector passes over."""

    def __init__(self) -> None:
        self.tensors: dict[str, _Stored] = {}
        self.keys = Names([container.METADATA], separator=".")
        self._types: dict[Type, int] = _table()
        self._sources: dict[SourceNode, int] = _table()
        self._scopes: dict[tuple[Scope, ...], int] = _table()
        self._values: dict[Value, int] = {}
        self._encoders: Mapping[Kind, Callable[[Any], Any]] = {
            Kind.FLOAT: encode_float,
            Kind.FLOATS: lambda numbers: tuple(map(encode_float, numbers)),
            Kind.DIM: encode_dim,
            Kind.DIMS: lambda dims: tuple(map(encode_dim, dims)),
            Kind.DTYPE: str,
            Kind.TYPE: self._types.__getitem__,
            Kind.TENSOR: lambda array: self._tensor(Tensor(array), "parameter"),
            Kind.GRAPH: self._graph,
        }

    def model(self, model: CoreModel) -> dict[str, Any]:
        constants = [self._constant(value) for value in model.graph.initializers]
        graph = self._graph(model.graph)
        state = [[s.before, s.after, self._tensor(s.initial, s.before)] for s in model.state]
        unread = [self._constant(cast(Value, value)) for value in model.unread]
        return {
            "metadata": attrs.asdict(model.metadata),
            "tensors": [(key, _NAMES[d], shape) for key, (_, d, shape) in self.tensors.items()],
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
            **({"unread": unread} if unread else {}),
        }

    def _tensor(self, tensor: IRTensor, name: str) -> int:
        key = self.keys.fresh(printable(name) if _SURROGATE.search(name) else name)
        self.tensors[key] = tensor, tensor.dtype, tuple(tensor.shape)
        return len(self.tensors) - 1

    def _constant(self, value: Value) -> tuple[Any, ...]:
        assert value.initializer is not None
        self._values[value] = len(self._values)
        told = value.provenance
        rare = {"aliases": told.aliases, "frozen": told.frozen, "folding": str(told.folding or "")}
        rare = {name: fact for name, fact in rare.items() if fact}
        weight = (str(value.role), told.key, told.verbatim, rare)[: 3 + bool(rare)]
        tensor = self._tensor(value.initializer, value.name)
        return value.name, tensor, weight if value.is_weight else None

    def _define(self, values: Iterable[Value]) -> tuple[Any, ...]:
        entries = []
        for value in values:
            self._values[value] = len(self._values)
            entry = value.name, self._types[value.type]
            entries.append((*entry, dict(value.binds)) if value.binds else entry)
        return tuple(entries)

    def _graph(self, graph: CoreGraph) -> dict[str, Any]:
        return {
            "name": graph.name,
            "inputs": self._define(graph.inputs),
            "nodes": [self._node(node) for node in graph.nodes],
            "outputs": [self._values[value] for value in graph.outputs],
        }

    def _node(self, node: CoreNode) -> tuple[Any, ...]:
        inputs = []
        for value in node.inputs:
            inputs.append(value and self._values[value])
        return (
            node.op.full_name,
            tuple(inputs),
            self._parameters(node) if node.params else _NO_PARAMETERS,
            self._define(node.outputs),
            tuple(map(self._sources.__getitem__, node.sources)),
            self._scopes[node.scope],
        )

    def _parameters(self, node: CoreNode) -> dict[str, Any]:
        formals, entries = node.op.signature.parameters, {}
        for name, value in node.params.items():
            if value is not None:
                encode = self._encoders.get(kind := formals[name].kind)
                entries[name] = _NAMES[kind], encode(value) if encode else value
        return entries
