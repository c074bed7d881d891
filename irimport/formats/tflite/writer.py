"""Encoding a model of TFLite's operators, such as a part of one, as a file's bytes.

Variables are written as the constants that they start with, so only a first call is right.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from irimport.formats.tflite.custom_options import encode_custom_options
from irimport.formats.tflite.dtypes import DTYPE_CODES
from irimport.formats.tflite.graphs import CUSTOM_DOMAIN, INTERMEDIATES
from irimport.formats.tflite.operators import builtins, updated_inputs
from irimport.formats.tflite.options import ENUMERATIONS, SUBGRAPH_SUFFIX, option_definitions
from irimport.formats.tflite.reader import IDENTIFIER, SCHEMA_VERSION
from irimport.formats.tflite.schema import layout, number_types, numbers
from irimport.ir import Array, DType, IRGraph, IRModel, IRNode, IRTensor, IRValue, Kind, TensorType
from irimport.ir.errors import InputError, LimitError, UnsupportedError
from irimport.ir.order import topological_order
from irimport.ir.quotes import qualified, quoted
from irimport.ir.tensors import encode_text

_ALIGNMENT = 16
_LAST_SHORT_CODE = 127


def encode(model: IRModel) -> bytes:
    """The bytes of a file that holds `model`."""
    writer = _Writer()
    try:
        writer.subgraph(model.graph)
        return writer.finish()
    except flatbuffers.builder.BuilderSizeError as error:
        raise LimitError("a TensorFlow Lite model above 2 GB cannot be written") from error


def _ints(items: Sequence[int]) -> Array:
    return np.array(items, "<i4")


class _Writer:
    """A table is a pair of its type and its fields, until `finish` lays them all out."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._codes: dict[tuple[str, str, int], int] = {}
        self._buffers: list[Any] = [("Buffer", {})]
        self._subgraphs: list[Any] = []

    def finish(self) -> bytes:
        """The file."""
        fields = {
            "version": SCHEMA_VERSION,
            "operator_codes": [_operator_code(*key) for key in self._codes],
            "subgraphs": self._subgraphs,
            "buffers": self._buffers,
        }
        self._builder.Finish(self._place(("Model", fields)), IDENTIFIER)
        return bytes(self._builder.Output())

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

        operators = []
        for node in topological_order(graph):
            if not node.outputs:
                continue  # It names variables, or gives them the contents that they start with.
            reads, writes = [*map(index, node.inputs)], [*map(index, node.outputs)]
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
        ends = {"inputs": graph.inputs, "outputs": graph.outputs}
        listed = {side: _ints([*map(index, values)]) for side, values in ends.items()}
        self._subgraphs[position] = (
            "SubGraph",
            {"tensors": tensors, "operators": operators, **listed},
        )
        return position

    def _tensor(self, value: IRValue) -> Any:
        type_ = value.initializer.type if value.initializer else value.type
        if not isinstance(type_, TensorType):
            raise UnsupportedError(f"{quoted(value.name)} must be a tensor of a known element type")
        signature = [dim if isinstance(dim, int) else -1 for dim in type_.shape or ()]
        fields = {
            "name": value.name,
            "type": DTYPE_CODES[type_.dtype],
            "shape": _ints([*map(abs, signature)]),
            "shape_signature": _ints(signature),
        }
        if (q := value.quantization) is not None:
            fields["quantization"] = _quantization(q.scales, q.zero_points, q.axis or 0)
        if value.initializer is not None and value.initializer.size:
            fields["buffer"] = len(self._buffers)
            self._buffers.append(("Buffer", {"data": _stored(value.initializer)}))
        return "Tensor", fields

    def _operation(self, node: IRNode) -> dict[str, Any]:
        """The fields that tell what a node does."""
        op_type, attributes = node.op_type, {n: a.value for n, a in node.attributes.items()}
        if op_type in ("READ_VARIABLE", "ASSIGN_VARIABLE", "DENSIFY"):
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

    def _place(self, item: Any) -> Any:
        """Write a table, a vector or a string, and return its offset. A scalar is its own."""
        builder = self._builder
        if isinstance(item, str):
            return builder.CreateString(encode_text(item))
        if isinstance(item, np.ndarray):
            builder.Prep(_ALIGNMENT, item.nbytes)
            return builder.CreateNumpyVector(item)
        if isinstance(item, list):
            offsets = [*map(self._place, item)]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        return self._table(*item) if isinstance(item, tuple) else item

    def _table(self, name: str, fields: Mapping[str, Any]) -> int:
        builder, formals = self._builder, layout(name)
        placed = {formals.fields[key]: self._place(item) for key, item in fields.items()}
        builder.StartObject(formals.slots)
        for field, item in placed.items():
            if field.flags is number_types.UOffsetTFlags:
                builder.PrependUOffsetTRelativeSlot(field.slot, item, 0)
            else:
                builder.PrependSlot(field.flags, field.slot, item, field.default)
        offset: int = builder.EndObject()
        return offset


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


def _stored(tensor: IRTensor) -> Array:
    if tensor.dtype is not DType.STRING:
        return tensor.packed()
    texts = [encode_text(text) for text in tensor.numpy().flat]
    offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
    return np.frombuffer(_ints([len(texts), *offsets]).tobytes() + b"".join(texts), np.uint8)
