"""The options of builtin operators, as attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from irimport.formats.tflite.schema import Field, layout, members, number_types, numbers
from irimport.formats.tflite.tables import Table
from irimport.ir import Attribute, AttributeDef, Kind, Tensor
from irimport.ir.errors import UnsupportedError

SUBGRAPH_SUFFIX = "_index"
"""An option `body_subgraph_index` is the attribute `body_subgraph`, which holds that graph."""

ENUMERATIONS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "combiner": "CombinerType",
    "mode": "MirrorPadMode",
    "type": "LSHProjectionType",
    "reduce_function": "ReduceWindowFunction",
}
"""The options that are the name of a member of an enumeration."""

_NOT_INTS = {
    "boundaries": Kind.FLOATS,
    "container": Kind.STRING,
    "shared_name": Kind.STRING,
    "name": Kind.STRING,
    "call_target_name": Kind.STRING,
    "backend_config": Kind.STRING,
    "composite_attributes": Kind.TENSOR,
    "custom_attributes": Kind.TENSOR,
}
"""The options behind an offset that are anything but a vector of ints."""

_NEWER_FIELDS = {("FullyConnectedOptions", 5): "quant_spec"}
"""By table and slot, the options that LiteRT 2.4 has and the `tflite` package may lack."""


@attrs.frozen
class _NewerAttribute(Attribute):
    """An option, or a member of an enumeration, that the schema lacks."""

    @property
    def is_newer(self) -> bool:
        return True


def _kind(name: str, field: Field) -> Kind:
    if name in ENUMERATIONS:
        return Kind.STRING
    if name.endswith(f"subgraph{SUBGRAPH_SUFFIX}"):
        return Kind.GRAPH
    if field.flags is number_types.UOffsetTFlags:
        return _NOT_INTS.get(name, Kind.INTS)
    return {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT}[field.flags.py_type]


@functools.cache
def option_definitions(table: str) -> Mapping[str, AttributeDef]:
    """The attributes that a table of options stands for."""
    definitions = []
    for name, field in layout(table).fields.items():
        kind = _kind(name, field)
        if name in ENUMERATIONS:
            names = members(ENUMERATIONS[name])
            definitions.append(AttributeDef(name, kind, False, names[0], tuple(names.values())))
        elif kind is Kind.GRAPH:
            definitions.append(AttributeDef(name.removesuffix(SUBGRAPH_SUFFIX), kind))
        else:
            is_scalar = field.flags is not number_types.UOffsetTFlags
            default = field.flags.py_type(field.default) if is_scalar else None
            definitions.append(AttributeDef(name, kind, default=default))
    return {definition.name: definition for definition in definitions}


def find_options(operator: Table) -> Table | None:
    """The table of options of an operator, in whichever of the two unions it is."""
    for field, union in [
        ("builtin_options", "BuiltinOptions"),
        ("builtin_options2", "BuiltinOptions2"),
    ]:
        if code := operator.scalar(f"{field}_type"):
            if code not in members(union):
                raise UnsupportedError(
                    f"its options are of type {code}, from a newer schema. Upgrade irimport"
                )
            return operator.table(field, members(union)[code])
    return None


def read_options(options: Table, *, defaults: bool) -> tuple[dict[str, Attribute], dict[str, int]]:
    """The attributes that are stored, or with `defaults` all; and the index of each subgraph.

    A field that the schema lacks is an attribute too, so that nothing can overlook it.
    """
    readers: dict[Kind, Callable[[str], Any]] = {
        Kind.INTS: lambda name: tuple(options.items(name)),
        Kind.FLOATS: lambda name: tuple(options.items(name, "<f4")),
        Kind.TENSOR: lambda name: Tensor(options.vector(name, np.uint8)),
        Kind.STRING: lambda name: (
            _member(options, name) if name in ENUMERATIONS else options.text(name)
        ),
    }
    attributes, subgraphs = {}, {}
    for name, formal in option_definitions(options.name).items():
        if formal.kind is Kind.GRAPH:
            subgraphs[name] = options.scalar(name + SUBGRAPH_SUFFIX)
        elif options.has(name) or (defaults and formal.default is not None):
            value = readers.get(formal.kind, options.scalar)(name)
            is_known = name not in ENUMERATIONS or value in numbers(ENUMERATIONS[name])
            attributes[name] = (Attribute if is_known else _NewerAttribute)(
                name, formal.kind, value
            )
    for slot in options.newer_slots():
        name = _NEWER_FIELDS.get((options.name, slot), f"field_{slot}")
        attributes[name] = _NewerAttribute(name, Kind.BOOL, True)
    return attributes, subgraphs


def _member(options: Table, name: str) -> str:
    number = options.scalar(name)
    return members(ENUMERATIONS[name]).get(number, str(number))
