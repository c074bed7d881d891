"""ONNX's operator schemas as `IROpDef`s."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import attrs
import onnx
from onnx import defs, helper

from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.encoder import attribute_proto
from irimport.formats.onnx.graph import KINDS, Namespace, OnnxAttribute
from irimport.formats.onnx.model import read_function
from irimport.formats.onnx.tensors import TensorReader
from irimport.ir import (
    Attribute,
    AttributeDef,
    IRAttribute,
    IRFunction,
    IROpDef,
    OperandDef,
    SequenceType,
    TensorType,
    Type,
)

# Opset 1 let a node say which inputs a runtime may overwrite.
_ADVISORY = frozenset({"consumed_inputs"})
_Option = defs.OpSchema.FormalParameterOption


class OnnxOpDef(IROpDef):
    """A view of an `OpSchema`."""

    domain: str = ""
    name: str = ""
    version: int = 0

    def __init__(self, schema: defs.OpSchema) -> None:
        self.schema = schema
        self.domain, self.name, self.version = schema.domain, schema.name, schema.since_version

    @functools.cached_property
    def inputs(self) -> Sequence[OperandDef]:
        """The inputs."""
        return _operands(self.schema.inputs)

    @functools.cached_property
    def outputs(self) -> Sequence[OperandDef]:
        """The outputs."""
        return _operands(self.schema.outputs)

    @functools.cached_property
    def attributes(self) -> Mapping[str, AttributeDef]:
        """The attributes, with their defaults."""
        return {name: _attribute(a) for name, a in sorted(self.schema.attributes.items())}

    @property
    def doc(self) -> str:
        """The specification."""
        return self.schema.doc or ""

    @property
    def has_body(self) -> bool:
        """Whether the schema has a function body."""
        return bool(self.schema.has_function or self.schema.has_context_dependent_function)  # type: ignore[attr-defined]

    def body(
        self,
        attributes: Mapping[str, IRAttribute],
        inputs: Sequence[Type | None],
        outputs: Sequence[bool],
    ) -> IRFunction | None:
        """The schema's function body, for one node."""
        schema = self.schema
        if schema.has_function:  # type: ignore[attr-defined]
            data = schema.get_function_with_opset_version(min(schema.function_opset_versions))  # type: ignore[attr-defined]
        elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
            node = helper.make_node(
                self.name,
                [f"input{i}" if type_ else "" for i, type_ in enumerate(inputs)],
                [f"output{i}" if wanted else "" for i, wanted in enumerate(outputs)],
                domain=self.domain,
            )
            node.attribute.extend(attribute_proto(*item) for item in attributes.items())
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                min(schema.context_dependent_function_opset_versions),  # type: ignore[attr-defined]
                node.SerializeToString(),
                [_type_proto(type_).SerializeToString() for type_ in inputs],
            )
        else:
            return None
        if not data:
            return None
        defaults = {
            name: None if a.default is None else Attribute(name, a.kind, a.default)
            for name, a in self.attributes.items()
        }
        proto = onnx.FunctionProto.FromString(data)
        # A body lists all of the schema's outputs, but computes only those that the node wants.
        computed = {name for node in proto.node for name in node.output}
        stand_in = next(name for name in proto.output if name in computed)
        for index, name in enumerate(proto.output):
            if name not in computed:
                if index < len(outputs) and outputs[index]:
                    return None
                proto.output[index] = stand_in
        return attrs.evolve(read_function(proto, TensorReader()), attributes=defaults)


def _operands(formals: Iterable[defs.OpSchema.FormalParameter]) -> Sequence[OperandDef]:
    return tuple(
        OperandDef(f.name, f.option == _Option.Optional, f.option == _Option.Variadic)
        for f in formals
    )


def _attribute(formal: defs.OpSchema.Attribute) -> AttributeDef:
    proto = formal.default_value
    default = OnnxAttribute(proto, Namespace(TensorReader())).value if proto.type else None
    kind = KINDS[int(formal.type)]  # type: ignore[call-overload]
    return AttributeDef(formal.name, kind, formal.required, default, (), formal.name in _ADVISORY)


def _type_proto(type_: Type | None) -> onnx.TypeProto:
    if isinstance(type_, SequenceType):
        return helper.make_sequence_type_proto(_type_proto(type_.element))
    if not isinstance(type_, TensorType):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in type_.shape or ()]
    code = DTYPE_CODES[type_.dtype]
    return helper.make_tensor_type_proto(code, None if type_.shape is None else shape)


@functools.cache
def by_operator() -> Mapping[tuple[str, str], Sequence[OnnxOpDef]]:
    """Every schema by domain and op type, oldest version first."""
    operators: dict[tuple[str, str], list[OnnxOpDef]] = {}
    definitions = map(OnnxOpDef, defs.get_all_schemas_with_history())
    for definition in sorted(definitions, key=lambda d: (d.domain, d.name, d.version)):
        operators.setdefault((definition.domain, definition.name), []).append(definition)
    return operators


@functools.cache
def newest_opsets() -> Mapping[str, int]:
    """The newest version of each domain that has schemas."""
    return {domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()}
