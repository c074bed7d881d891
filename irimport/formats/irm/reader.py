"""Reading an .irm file. The weights are mapped, and each is checked when it is first read."""

from __future__ import annotations

import contextlib
import hashlib
import json
import operator
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CORE, CoreGraph, CoreModel, CoreNode, SourceNode, Value
from irimport.core.op import AnyOp, Op, Tier
from irimport.core.signature import REQUIRED, Parameter, Signature
from irimport.diagnosis import diagnose
from irimport.files import map_file
from irimport.formats.irm import container
from irimport.formats.irm.checksums import CheckedTensor, Checksum
from irimport.formats.irm.migrations import MIGRATIONS
from irimport.ir import (
    Array,
    DType,
    Folding,
    Graph,
    IRTensor,
    Kind,
    Metadata,
    Model,
    OperandDef,
    Provenance,
    Quantization,
    Role,
    Scope,
    State,
    Tensor,
    TensorType,
)
from irimport.ir.errors import FileError, InvalidModelError
from irimport.ir.json_types import decode_dim, decode_type
from irimport.ir.quotes import quoted
from irimport.ir.tensors import checked_shape

_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    InvalidModelError,
)


def read_irm(path: Path) -> CoreModel:
    """The model in an .irm file."""
    with _opened(path) as (document, header, data):
        version = int(header[container.METADATA][container.VERSION_KEY])
        migrations = [MIGRATIONS[each] for each in range(version, container.FORMAT_VERSION)]
        for migration in migrations:
            migration.document(document)
        model = _Decoder(document, _tensors(path, document, header, data)).model()
        for migration in migrations:
            model = migration.model(model)
        return model


def check_weights(path: Path) -> int:
    """Read every tensor of an .irm file against its checksum, and return how many there are."""
    with _opened(path) as (document, header, data):
        tensors = _tensors(path, document, header, data)
        for tensor in tensors:
            if isinstance(tensor, CheckedTensor):  # The others are read already.
                tensor.packed()
        return len(tensors)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, Array]]:
    """The graph document, the header and the data. Whatever fails on them is the file's fault."""
    whole = map_file(path)
    verdict = None if container.is_ours(whole) else diagnose(whole.data)
    if verdict:
        raise FileError(f"{path}: {verdict}")
    try:
        header, data = container.split(whole)
        yield _checked_document(header, path), header, data
    except _DAMAGE as error:
        cause = str(error) if type(error) in (ValueError, InvalidModelError) else "it is malformed"
        raise FileError(
            f"{path}: not an .irm file, or a damaged one: {cause}. Convert the model again"
        ) from error


def _checked_document(header: Mapping[str, Any], path: Path) -> Any:
    metadata = header[container.METADATA]
    version = int(metadata[container.VERSION_KEY])
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    if version > container.FORMAT_VERSION:
        raise FileError(
            f"{path}: written in .irm format version {version}, and this irimport reads up to "
            f"version {container.FORMAT_VERSION}. Upgrade irimport"
        )
    text = metadata[container.GRAPH_KEY]
    if hashlib.sha256(text.encode()).hexdigest() != metadata[container.CHECKSUM_KEY]:
        raise ValueError("the graph does not match its checksum")
    container.check_layout(header)
    return json.loads(text)


def _bytes(entry: Any, data: Array) -> Array:
    start, end = entry["data_offsets"]
    if end > data.size:
        raise ValueError("it is truncated")
    return data[start:end]


def _tensors(path: Path, document: Any, header: Any, data: Array) -> list[IRTensor]:
    recorded = header[container.METADATA][container.CRCS_KEY]
    tensors: list[IRTensor] = []
    for index, (key, dtype, dims) in enumerate(document["tensors"]):
        shape, content = checked_shape(map(operator.index, dims), key), _bytes(header[key], data)
        checksum = Checksum(path, key, recorded[8 * index : 8 * index + 8])
        if DType(dtype) is DType.STRING:
            checksum.verify(content)
            texts = np.array(json.loads(content.tobytes()), object)
            tensors.append(Tensor(texts.reshape(shape), key))
        else:
            tensors.append(CheckedTensor(content, DType(dtype), shape, key, checksum=checksum))
    return tensors


def _text(data: object) -> str:
    if not isinstance(data, str):
        raise ValueError("a name is not a string")
    return data


def _provenance(role: str | None, key: str, verbatim: bool, rare: Any = ()) -> Provenance:
    rare = dict(rare)
    return Provenance(
        None if role is None else Role(role),
        _text(key),
        bool(verbatim),
        aliases=tuple(map(_text, rare.get("aliases", ()))),
        frozen=bool(rare.get("frozen")),
        folding=Folding(rare["folding"]) if "folding" in rare else None,
    )


class _Decoder:
    def __init__(self, document: Any, tensors: list[IRTensor]) -> None:
        self._document = document
        self._tensors = tensors
        self._types = list(map(decode_type, document["types"]))
        self._incomplete_types = {
            t for t in self._types if isinstance(t, TensorType) and None in (t.shape or ())
        }
        self._sources = [
            SourceNode(_text(name), _text(op_type), _text(domain), operator.index(version))
            for name, op_type, domain, version in document["sources"]
        ]
        self._scopes = [
            tuple(Scope(_text(name), _text(class_name)) for name, class_name in scope)
            for scope in document["scopes"]
        ]
        self._values = [
            stored(
                self._tensors[tensor], _text(name), None if weight is None else _provenance(*weight)
            )
            for name, tensor, weight in document["constants"]
        ]

    def model(self) -> CoreModel:
        graph = self._graph(self._document["graph"], list(self._values))
        for index, scales, zero_points, axis in self._document["quantization"]:
            along = None if axis is None else operator.index(axis)
            self._values[index].quantization = Quantization(scales, zero_points, along)
        state = [
            State(_text(before), _text(after), self._tensors[initial])
            for before, after, initial in self._document["state"]
        ]
        unread = [
            stored(self._tensors[tensor], _text(name), _provenance(*weight))
            for name, tensor, weight in self._document.get("unread", ())
        ]
        metadata = Metadata(**self._document["metadata"])
        return Model(CORE, graph, metadata=metadata, state=state, unread=unread)

    def _define(self, name: str, type_: int, binds: Mapping[str, int] | None = None) -> Value:
        value = Value(self._types[type_], _text(name))
        for symbol, position in binds.items() if binds else ():
            if not re.fullmatch(r"\?[0-9]{1,18}", symbol):
                raise ValueError("a value binds a symbol that is not anonymous")
            value.binds += ((symbol, operator.index(position)),)
        if value.type in self._incomplete_types:
            raise ValueError("a tensor has a dimension without a symbol")
        self._values.append(value)
        return value

    def _graph(self, data: Any, constants: list[Value]) -> CoreGraph:
        inputs = [self._define(*entry) for entry in data["inputs"]]
        nodes = [self._node(*entry) for entry in data["nodes"]]
        outputs = [self._values[index] for index in data["outputs"]]
        return Graph(inputs, outputs, nodes, constants, _text(data["name"]))

    def _node(
        self, name: str, inputs: Any, encoded: Any, outputs: Any, sources: Any, scope: int
    ) -> CoreNode:
        operands = [None if index is None else self._values[index] for index in inputs]
        op = ops.core_ops().get(name)
        params: Mapping[str, Any] = {}
        if op is None or op.signature.parameters or encoded != {}:
            op, params = self._op_and_params(name, encoded, len(outputs))
        results = [self._define(*entry) for entry in outputs]
        origins = tuple([self._sources[index] for index in sources])
        return CoreNode(op, operands, params, results, origins, self._scopes[scope])

    def _op_and_params(self, name: str, encoded: Any, results: int) -> tuple[AnyOp, dict[str, Any]]:
        kinds = {key: Kind(kind) for key, (kind, _) in encoded.items()}
        op = _custom_op(name, kinds, results) if "::" in name else ops.core_ops().get(name)
        if op is None:
            raise FileError(
                f"the file uses the core op {quoted(name)}, which needs a newer irimport"
            )
        formals = op.signature.parameters
        for key, kind in kinds.items():
            if key not in formals or formals[key].kind is not kind:
                raise ValueError(f"{name} has no {kind} parameter {quoted(key)}")
        # Values are numbered in the order of the op's parameters, and not of the keys.
        given = {k: self._parameter(kinds[k], encoded[k][1]) for k in formals if k in encoded}
        params = {
            key: p.check(given.get(key, None if p.nullable or p.default is REQUIRED else p.default))
            for key, p in formals.items()
        }
        if op.graph_parameters and not (op.infer and all(map(params.get, op.graph_parameters))):
            raise ValueError("a node has the wrong subgraphs")
        return op, params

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
                return self._tensors[data].numpy().copy()  # Nothing watches a parameter's file.
            case Kind.GRAPH:
                return self._graph(data, [])
        return data


def _custom_op(full_name: str, kinds: Mapping[str, Kind], results: int) -> AnyOp:
    """A stand-in for an op that a target defined, with as much as the file tells about it."""
    domain, _, name = full_name.rpartition("::")
    parameters = {key: Parameter(key, kind) for key, kind in kinds.items()}
    signature = Signature((OperandDef("operands", True, True),), parameters, results != 1)
    return Op(name, Tier.CUSTOM, signature, None, domain=domain, pure=False)
