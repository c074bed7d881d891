"""Encoding a model of TFLite's operators: one that is exported, or a part of one that was read.

The variables of a part are written as the constants that they start with, so only a first call is
right.
"""

from __future__ import annotations

import collections
import hashlib
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import attrs
import numpy as np

from irimport.formats.tflite.container import write_container
from irimport.formats.tflite.custom_options import encode_custom_options
from irimport.formats.tflite.dtypes import DTYPE_CODES, RESOURCE
from irimport.formats.tflite.graphs import CUSTOM_DOMAIN, INTERMEDIATES
from irimport.formats.tflite.metadata import append_files, named_buffers
from irimport.formats.tflite.operators import BLOCKWISE_INPUTS, builtins, updated_inputs
from irimport.formats.tflite.options import ENUMERATIONS, SUBGRAPH_SUFFIX, option_definitions
from irimport.formats.tflite.reader import SCHEMA_VERSION
from irimport.formats.tflite.schema import BLOCKWISE, numbers
from irimport.ir import (
    Array,
    Dim,
    DType,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRTensor,
    IRValue,
    Kind,
    Metadata,
    Tensor,
    TensorType,
    dims,
)
from irimport.ir.errors import InputError, UnsupportedError
from irimport.ir.order import topological_order
from irimport.ir.quotes import qualified, quoted

SIGNATURE = "serving_default"
_LAST_SHORT_CODE = 127
_MAX_COMPARED = 2**18


@attrs.frozen(eq=False, repr=False)
class WrittenModel(IRModel):
    """What the exporter makes. Its variables have handles: values without a type.

    Attributes:
        sizes: What each symbol is until a user resizes an input. By default it is 1.
        profile: The runtime that it is for.
    """

    graph: IRGraph
    metadata: Metadata
    sizes: Mapping[str, int]
    profile: str
    format: str = "tflite"
    opsets: Mapping[str, int] = attrs.field(factory=dict)
    functions: Sequence[IRFunction] = ()


def write(
    model: IRModel, file: BinaryIO, progress: Callable[[int, int], None] | None = None
) -> None:
    """Write a file that holds `model`. Only one weight is in memory at a time."""
    writer = _Writer(model)
    write_container(file, writer.tables(), list(writer.buffers), progress)
    append_files(file, writer.properties)


def encode(model: IRModel) -> bytes:
    """The bytes of that file."""
    with io.BytesIO() as file:
        write(model, file)
        return file.getvalue()


def _ints(items: Sequence[int]) -> Array:
    return np.array(items, "<i4")


class _Writer:
    """A table is a pair of its type and its fields."""

    def __init__(self, model: IRModel) -> None:
        self._model, self._is_part = model, not isinstance(model, WrittenModel)
        self._sizes = collections.defaultdict(lambda: 1, getattr(model, "sizes", {}))
        self._codes: dict[tuple[str, str, int], int] = {}
        self._subgraphs: list[Any] = []
        self._by_digest: dict[bytes, IRTensor] = {}
        self.buffers: dict[IRTensor, int] = {}
        self.properties = {} if self._is_part else model.metadata.properties

    def tables(self) -> dict[str, Any]:
        """The fields of the table `Model`, but for its buffers."""
        graph = self._model.graph
        main = self._subgraphs[self.subgraph(graph)][1]
        signature: dict[str, Any] = {"signature_key": SIGNATURE}
        for side, values in (("inputs", graph.inputs), ("outputs", graph.outputs)):
            indices = dict(zip((v.name for v in values), main[side].tolist(), strict=True))
            signature[side] = [
                ("TensorMap", {"name": n, "tensor_index": i}) for n, i in indices.items()
            ]
        metadata = [
            ("Metadata", {"name": name, "buffer": self._buffer(Tensor(np.frombuffer(data, "u1")))})
            for name, data in named_buffers(self.properties).items()
        ]
        return {
            "version": SCHEMA_VERSION,
            "description": self._model.metadata.doc or "Written by irimport",
            "operator_codes": [_operator_code(*key) for key in self._codes],
            "subgraphs": self._subgraphs,
            "metadata": metadata,
            "signature_defs": [("SignatureDef", signature)],
        }

    def _buffer(self, tensor: IRTensor) -> int:
        """Small tensors with equal bytes share one. A large one would have to be computed twice."""
        if not tensor.size:
            return 0
        is_small = tensor.dtype is not DType.STRING and tensor.nbytes <= _MAX_COMPARED
        if is_small and tensor not in self.buffers:
            tensor = self._by_digest.setdefault(
                hashlib.sha256(tensor.packed().data).digest(), tensor
            )
        return self.buffers.setdefault(tensor, len(self.buffers) + 1)

    def subgraph(self, graph: IRGraph) -> int:
        """Add a graph, and return its index."""
        position = len(self._subgraphs)
        self._subgraphs.append(None)
        tensors: list[Any] = []
        indices: dict[IRValue | None, int] = {None: -1}

        def index(value: IRValue | None) -> int:
            if value is not None and value not in indices:
                indices[value] = len(tensors)
                tensors.append(self._tensor(value))
            return indices[value]

        def intermediate(text: str) -> int:
            scale, zero_point = text.split(",")
            quantization = _quantization([float(scale)], [int(zero_point)], 0)
            fields = {"type": DTYPE_CODES[DType.INT16], "quantization": quantization}
            tensors.append(("Tensor", {"shape": _ints([0]), **fields}))
            return len(tensors) - 1

        operators, inputs = [], _ints([*map(index, graph.inputs)])
        for node in topological_order(graph):
            if self._is_part and not node.outputs:
                continue  # It names variables, or gives them the contents that they start with.
            reads, writes = [*map(index, node.inputs)], [*map(index, node.outputs)]
            if not node.domain and node.op_type in BLOCKWISE_INPUTS:
                weight, last = BLOCKWISE_INPUTS[node.op_type]
                if reads[last:] and (scales := reads.pop()) != -1:
                    _in_blocks(tensors[reads[weight]][1], scales, tensors[scales][1])
            updated = updated_inputs(node.op_type, len(reads)) if node.op_type in builtins() else ()
            for variable in (tensors[reads[i]][1] for i in updated if i < len(reads)):
                variable.update(is_variable=True, buffer=0)
            if updated:
                writes = writes[: _own_outputs(node)]
            inner = [*map(intermediate, node.metadata.get(INTERMEDIATES, "").split())]
            fields = {
                "inputs": _ints(reads),
                "outputs": _ints(writes),
                "intermediates": _ints(inner),
            }
            operators.append(("Operator", fields | self._operation(node)))
        ends = {"inputs": inputs, "outputs": _ints([*map(index, graph.outputs)])}
        parts = {"name": graph.name, "tensors": tensors, "operators": operators}
        self._subgraphs[position] = "SubGraph", {**parts, **ends}
        return position

    def _starting_size(self, dim: Dim | None) -> int:
        try:
            return (
                1
                if dim is None
                else dim
                if isinstance(dim, int)
                else max(dims.evaluate(dim, self._sizes), 1)
            )
        except (ZeroDivisionError, ValueError):
            return 1

    def _tensor(self, value: IRValue) -> Any:
        type_ = value.initializer.type if value.initializer else value.type
        if type_ is None and not self._is_part:
            return "Tensor", {"name": value.name, "type": RESOURCE, "shape": _ints([])}
        if not isinstance(type_, TensorType) or type_.dtype not in DTYPE_CODES:
            raise UnsupportedError(f"{quoted(value.name)} must be a tensor of a known element type")
        shape = type_.shape or ()
        fields = {
            "name": value.name,
            "type": DTYPE_CODES[type_.dtype],
            "shape": _ints([*map(self._starting_size, shape)]),
            "has_rank": type_.shape is not None,
        }
        if not all(isinstance(dim, int) for dim in shape):
            fields["shape_signature"] = _ints([n if isinstance(n, int) else -1 for n in shape])
        if (q := value.quantization) is not None:
            fields["quantization"] = _quantization(q.scales, q.zero_points, q.axis or 0)
        if value.initializer is not None:
            fields["buffer"] = self._buffer(value.initializer)
        return "Tensor", fields

    def _operation(self, node: IRNode) -> dict[str, Any]:
        """The fields that tell what a node does."""
        op_type, attributes = node.op_type, {n: a.value for n, a in node.attributes.items()}
        if self._is_part and op_type in ("READ_VARIABLE", "ASSIGN_VARIABLE", "DENSIFY"):
            op_type = "CONCATENATION" if op_type != "DENSIFY" else "CAST"  # Each makes a copy.
        key = (node.domain, op_type, node.version or 1)
        fields: dict[str, Any] = {"opcode_index": self._codes.setdefault(key, len(self._codes))}
        if node.domain or op_type not in builtins():
            data = encode_custom_options(node.attributes)
            return fields | {"custom_options": np.frombuffer(data, np.uint8)}
        table = builtins()[op_type][0].options
        formals = option_definitions(table) if table else {}
        if unknown := attributes.keys() - formals.keys():
            raise InputError(f"{op_type} has no option {min(unknown)}")
        if table is None:
            return fields
        options = {}
        for name, value in attributes.items():
            kind = formals[name].kind
            if kind is Kind.GRAPH:
                name, value = name + SUBGRAPH_SUFFIX, self.subgraph(value)
            elif name in ENUMERATIONS:
                value = numbers(ENUMERATIONS[name])[value]
            elif kind in (Kind.INTS, Kind.FLOATS):
                value = np.array(value, "<i4" if kind is Kind.INTS else "<f4")
            options[name] = value.packed() if kind is Kind.TENSOR else value
        union = "" if table in numbers("BuiltinOptions") else "2"
        return fields | {
            f"builtin_options{union}_type": numbers(f"BuiltinOptions{union}")[table],
            f"builtin_options{union}": (table, options),
        }


def _in_blocks(weight: dict[str, Any], index: int, scales: Mapping[str, Any]) -> None:
    """Let the fields of a weight point to its `scales`, which are the tensor `index`."""
    size = math.prod(weight["shape"].tolist()) // math.prod(scales["shape"].tolist())
    details = "BlockwiseQuantization", {"scales": index, "zero_points": -1, "block_size": size}
    fields = {"details_type": BLOCKWISE, "details": details}
    weight["quantization"] = "QuantizationParameters", fields


def _own_outputs(node: IRNode) -> int:
    """How many outputs a recurrent node has in a file, where its variables are not among them."""
    if node.op_type.startswith("BIDIRECTIONAL"):
        merges = node.attributes.get("merge_outputs")
        return 1 if merges and merges.value else 2
    return 4 if node.op_type == "LSTM" and len(node.inputs) == 5 else 1


def _operator_code(domain: str, op_type: str, version: int) -> Any:
    fields: dict[str, Any] = {"version": version}
    if domain or op_type not in builtins():
        fields["custom_code"] = qualified("" if domain == CUSTOM_DOMAIN else domain, op_type)
        op_type = "CUSTOM"
    code = numbers("BuiltinOperator")[op_type]
    codes = {"builtin_code": code, "deprecated_builtin_code": min(code, _LAST_SHORT_CODE)}
    return "OperatorCode", fields | codes


def _quantization(scales: Sequence[float], zero_points: Sequence[int], axis: int) -> Any:
    fields = {"scale": np.array(scales, "<f4"), "zero_point": np.array(zero_points, "<i8")}
    return "QuantizationParameters", {**fields, "quantized_dimension": axis}
