"""Calls as the nodes of a graph, and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.formats.pt2.program import Body, Call, Stored, Variable
from irimport.formats.pt2.schemas import LENGTHS, Formal, Scalar, Schema, schema_of
from irimport.ir import (
    Attribute,
    DType,
    Expr,
    Graph,
    GraphValue,
    IRAttribute,
    IRValue,
    Kind,
    Node,
    Tensor,
    TensorType,
)
from irimport.ir.names import Names
from irimport.ir.quotes import quoted

_SINGLE: Mapping[Kind, tuple[Any, Callable[[Any], Any]]] = {
    Kind.BOOL: (int, bool),
    Kind.INT: (int, int),
    Kind.FLOAT: (int | float, float),
    Kind.STRING: (str, str),
    Kind.DTYPE: (DType, DType),
    Kind.DIM: (int | Expr, lambda dim: dim),
    Kind.TENSOR: (int | float | complex, lambda number: Scalar(np.array(number))),
}
_ITEMS = {Kind.INTS: Kind.INT, Kind.FLOATS: Kind.FLOAT, Kind.STRINGS: Kind.STRING}


class _UnfitError(Exception):
    """An argument is none that its operator is imported with."""


def graph_of(
    body: Body, stored: Mapping[Variable, Stored], output_names: Sequence[str] = (), name: str = ""
) -> Graph[Node, GraphValue]:
    """The graph of a body that writes nothing in place. Its inputs and tensors keep their names."""
    return _Builder().graph(body, stored, output_names, name)


class _Builder:
    def __init__(self, outer: _Builder | None = None) -> None:
        self._names: Names = outer._names if outer else Names()
        self._node_names: Names = outer._node_names if outer else Names()
        self._values: dict[Variable, GraphValue] = {}
        self._wanted: dict[Variable, str] = {}
        self._nodes: list[Node] = []
        self._initializers: list[GraphValue] = []

    def graph(
        self, body: Body, stored: Mapping[Variable, Stored], output_names: Sequence[str], name: str
    ) -> Graph[Node, GraphValue]:
        for variable, held in stored.items():
            self._initializers.append(value := self._define(variable))
            value.initializer = held.tensor
        inputs = [self._define(each) for each in body.inputs]
        calls, outputs = list(body.calls), list(body.outputs)
        for index, wanted in enumerate(output_names):
            if outputs[index] in self._values or outputs[index] in self._wanted:
                same = attrs.evolve(outputs[index])
                calls.append(Call("aten::alias", {"self": outputs[index]}, [same], wanted))
                outputs[index] = same
            self._wanted[outputs[index]] = self._names.fresh(wanted)
        read = {each for call in calls for each in call.variables()}.union(outputs)
        for call in calls:  # A rule then knows which further results it need not compute.
            others = (each if each in read else None for each in call.results[1:])
            self._add(attrs.evolve(call, results=[*call.results[:1], *others]))
        results = [self._values[each] for each in outputs]
        return Graph(inputs, results, self._nodes, self._initializers, name)

    def _define(self, variable: Variable) -> GraphValue:
        name = self._wanted.get(variable) or self._names.fresh(variable.name or "value")
        value = self._values[variable] = GraphValue(name, variable.type)
        return value

    def _add(self, call: Call) -> None:
        schema = schema_of(call.operator)
        notes: dict[str, str] = {}
        try:
            inputs, attributes = (
                self._declared(call, schema) if schema else self._custom(call, notes)
            )
        except _UnfitError as error:
            return self._add(call.refused(f"{call.operator} {error}"))
        while inputs and inputs[-1] is None and not (schema and schema.lists):
            inputs.pop()
        domain, _, op_type = call.operator.partition("::")
        outputs = [self._define(each) if each else None for each in call.results]
        name = self._node_names.fresh(call.name or op_type)
        node = Node(
            op_type,
            inputs,
            outputs,
            attributes,
            domain,
            name,
            version=1,
            scope=call.scope,
            metadata=notes,
        )
        return self._nodes.append(node)

    def _declared(
        self, call: Call, schema: Schema
    ) -> tuple[list[IRValue | None], dict[str, Attribute]]:
        slots: dict[str, IRValue | None] = {f.name: None for f in schema.inputs if not f.variadic}
        lists: dict[str, list[IRValue | None]] = {name: [] for name in schema.lists}
        attributes = {}
        for name, argument in call.arguments.items():
            if argument is None:
                continue
            if (formal := schema.formals.get(name)) is None:
                raise _UnfitError(f"has the unknown argument {quoted(name)}. Upgrade irimport")
            if name in lists and isinstance(argument, list):
                lists[name] = [None if each is None else self._operand(each) for each in argument]
            elif name in slots and (formal.type == "Tensor" or _is_computed(argument)):
                slots[name] = self._operand(argument, call)
            elif name in schema.attributes:
                attributes[name] = self._attribute(name, _settled(formal, argument), formal.kind)
            else:
                raise _UnfitError(f"takes a list of tensors as {name}")
        if len(lists) > 1:
            attributes[LENGTHS] = Attribute(LENGTHS, Kind.INTS, tuple(map(len, lists.values())))
        return [*slots.values(), *itertools.chain(*lists.values())], attributes

    def _custom(
        self, call: Call, notes: dict[str, str]
    ) -> tuple[list[IRValue | None], dict[str, Attribute]]:
        """Tensors and computed numbers are inputs, in order, and literals are attributes.

        `notes` gets the length of each list of tensors.
        """
        inputs: list[IRValue | None] = []
        attributes = {}
        for name, argument in call.arguments.items():
            items = argument if isinstance(argument, list) else [argument]
            if any(isinstance(each, Variable) and not each.is_number for each in items):
                inputs += [None if each is None else self._operand(each) for each in items]
                notes |= {f"length of {name}": str(len(items))} if items is argument else {}
            elif argument is None or _is_computed(argument):
                inputs.append(None if argument is None else self._operand(argument, call))
            else:
                attributes[name] = self._attribute(name, argument, _kind_of(argument))
        return inputs, attributes

    def _operand(self, argument: Any, call: Call | None = None) -> GraphValue:
        if isinstance(argument, list) and call is not None:
            like = Variable("sizes", TensorType(DType.INT64, [len(argument)]))
            self._add(made := call.helper("python::list", like, items=argument))
            return self._values[made.result]
        if isinstance(argument, int | float):
            tensor = Tensor(np.array(argument))
            name = self._names.fresh(f"{argument}")
            self._initializers.append(GraphValue(name, tensor.type, tensor))
            return self._initializers[-1]
        if not isinstance(argument, Variable) or argument not in self._values:
            raise _UnfitError("reads an object that is no tensor")
        return self._values[argument]

    def _attribute(self, name: str, argument: Any, kind: Kind) -> Attribute:
        if kind is Kind.GRAPH and isinstance(argument, Body):
            return Attribute(name, kind, _Builder(self).graph(argument, {}, (), name))
        is_list = kind in _ITEMS
        items = argument if is_list and isinstance(argument, list) else [argument]
        type_, convert = _SINGLE.get(_ITEMS.get(kind, kind), ((), None))
        if _is_computed(argument):
            raise _UnfitError(f"needs a constant as {name}. Export it with that size fixed")
        if convert is None or not all(isinstance(each, type_) for each in items):
            raise _UnfitError(f"cannot be imported with such an argument as its {quoted(name)}")
        return Attribute(name, kind, tuple(map(convert, items)) if is_list else convert(argument))


def _is_computed(argument: Any) -> bool:
    items = argument if isinstance(argument, list) else [argument]
    return any(isinstance(each, Variable) for each in items)


def _settled(formal: Formal, argument: Any) -> Any:
    """Export fixes a size that is passed where it must be constant, and still passes its node."""
    if isinstance(argument, list):
        return [_settled(formal, each) for each in argument]
    is_fixed = isinstance(argument, Variable) and isinstance(argument.number, int)
    return argument.number if is_fixed else argument


def _kind_of(argument: Any) -> Kind:
    if isinstance(argument, list):
        kinds = set(map(_kind_of, argument))
        plurals = {Kind.FLOAT: Kind.FLOATS, Kind.STRING: Kind.STRINGS}
        return next((plural for kind, plural in plurals.items() if kind in kinds), Kind.INTS)
    kinds_by_type = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, str: Kind.STRING}
    others = {DType: Kind.DTYPE, Body: Kind.GRAPH}
    return (kinds_by_type | others).get(type(argument), Kind.TENSOR)


def literal_of(attribute: IRAttribute) -> Any:
    """The argument that an attribute stands for."""
    if attribute.kind is Kind.TENSOR:
        return attribute.value.numpy().item()
    return list(attribute.value) if attribute.kind in _ITEMS else attribute.value


def arguments_of(
    schema: Schema, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a node by name, from what stands for its inputs and its attributes."""
    names = [each.name for each in schema.inputs if not each.variadic]
    arguments = {
        name: value for name, value in zip(names, inputs, strict=False) if value is not None
    }
    rest = iter(inputs[len(names) :])
    lengths = attributes.get(LENGTHS, [len(inputs)])
    for name, length in zip(schema.lists, lengths, strict=False):
        arguments[name] = list(itertools.islice(rest, length))
    arguments |= attributes
    return {name: arguments[name] for name in schema.formals if name in arguments}
