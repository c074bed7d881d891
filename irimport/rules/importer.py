"""Importing a source graph into core ops, node by node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport import ops
from irimport.core.builder import Builder, stored
from irimport.core.graph import CoreGraph, SourceNode, Value
from irimport.core.rebuild import finish_as
from irimport.ir import (
    Attribute,
    Graph,
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IROpDef,
    IRTensor,
    IRValue,
    Kind,
    OptionalType,
    Scope,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    topological_order,
)
from irimport.ir.errors import (
    InvalidModelError,
    RuleError,
    UnsupportedError,
)
from irimport.ir.names import Names
from irimport.ir.quotes import quoted
from irimport.ir.types import map_dims
from irimport.rules.application import apply_rule, result_at
from irimport.rules.context import NodeContext, Subgraph
from irimport.rules.direct import is_preparation
from irimport.rules.hooks import Values, run_hooks
from irimport.rules.keeper import Keeper, Site
from irimport.rules.lookup import Handler, Lookup, Missing
from irimport.rules.plan import Attributes, Plan
from irimport.rules.refusals import REFUSED, DependsOnRefusedError, Refusals
from irimport.rules.regions import nodes_between, value_named
from irimport.rules.rule import Rule
from irimport.rules.survey import survey

Progress: TypeAlias = Callable[[int, int], None]
"""Told now and then how many nodes are done, and how many there are."""

_source_node = functools.partial(tuple.__new__, SourceNode)  # Half the time of its constructor.


@attrs.frozen
class Frame:
    """The main graph, or one call of a function, with the subgraphs inside it.

    Attributes:
        call: The scope of the call, inside which its nodes have their own.
        scope: That of the nodes that tell none.
        state: The initializers that stand for state, and have become inputs.
    """

    opsets: Mapping[str, int]
    attributes: dict[str, IRAttribute] = attrs.field(factory=dict)
    values: dict[IRValue | None, Value | None] = attrs.field(factory=lambda: {None: None})
    graph: IRGraph | None = None
    recomputing: frozenset[IRValue] = frozenset()
    call: tuple[Scope, ...] = ()
    scope: tuple[Scope, ...] = ()
    state: set[IRValue] = attrs.field(factory=set)


def import_graph(
    model: IRModel,
    lookup: Lookup,
    refusals: Refusals,
    *,
    builder: Builder | None = None,
    input_types: Mapping[str, Type] | None = None,
    values: Mapping[str, IRTensor] | None = None,
    progress: Progress | None = None,
    keeper: Keeper | None = None,
) -> CoreGraph:
    """The model's graph in core ops. If `refusals` gains any, it is only the part that could be."""
    graph, frame = model.graph, Frame(model.opsets)
    builder = builder or Builder()
    with builder.active():
        importer = Importer(model, builder, lookup, refusals, progress, keeper)
        inputs = []
        for formal in graph.inputs:
            if values and formal.name in values:
                frame.values[formal] = stored(values[formal.name], formal.name)
            elif formal.initializer is None:
                type_ = (input_types or {}).get(formal.name) or input_type(formal)
                inputs.append(builder.new_value(type_, formal.name))
                inputs[-1].quantization = formal.quantization
                frame.values[formal] = inputs[-1]
        for each in model.state:
            formal = graph.value(each.before)
            frame.state.add(formal)
            inputs.append(builder.new_value(each.initial.type, formal.name))
            inputs[-1].quantization = formal.quantization
            frame.values[formal] = inputs[-1]
        kept = [graph.value(each.after) for each in model.state]
        results = [*importer.graph(graph, frame), *(frame.values[value] for value in kept)]
        ends: Graph[IRNode, IRValue] = Graph((), [*graph.outputs, *kept], (), name=graph.name)
        return finish_as(ends, builder, inputs, [None if v is REFUSED else v for v in results])


def input_type(formal: IRValue) -> Type:
    """The type that an input of the main graph has in the core graph."""
    type_ = formal.type
    if type_ is None:
        raise InvalidModelError(f"input {quoted(formal.name)} has no declared element type")
    if isinstance(type_.element if isinstance(type_, OptionalType) else type_, SequenceType):
        # A named dimension of a sequence's items may have another size in each of them.
        return map_dims(type_, lambda dim: dim if isinstance(dim, int) else None)
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, SparseTensorType) else type_


class Importer:
    """Emits the graphs of `model` into `builder`. Making one surveys the model."""

    def __init__(
        self,
        model: IRModel,
        builder: Builder,
        lookup: Lookup,
        refusals: Refusals,
        progress: Progress | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        self.builder = builder
        self._keeper = keeper
        self._provenance = lookup.format.provenance(model)
        self._copies = {} if keeper else lookup.format.copies(model)
        self._copied: dict[int, Value] = {}
        self._lookup = lookup
        self._refusals = refusals
        self._progress = progress
        # With a keeper, an operator without a rule is refused only if it cannot be kept.
        self._total = survey(model, lookup, Refusals() if keeper else refusals)
        builder.allow_for(self._total)
        self._done = 0
        self._calls: dict[tuple[IRNode, tuple[Scope, ...]], Scope] = {}
        self._call_names: dict[tuple[Scope, ...], Names] = {}

    def graph(self, graph: IRGraph, frame: Frame, arguments: Values = ()) -> list[Value | None]:
        """Emit the nodes of `graph`, and return its outputs."""
        is_subgraph, frame = frame.graph is not None, attrs.evolve(frame, graph=graph)
        values, origin = frame.values, (self.builder.sources, self.builder.scope)
        for held in graph.initializers:
            assert held.initializer is not None
            if held not in frame.state:
                values[held] = ops.weight(held.initializer, held.name, self._provenance(held))
        values.update(zip(graph.inputs, arguments, strict=False))
        for node in topological_order(graph):
            self.node(node, frame)
            self._done += 1
            if self._progress and self._done % 256 == 0:
                self._progress(min(self._done, self._total), self._total)
        self.builder.sources, self.builder.scope = origin
        try:
            results = [values[output] for output in graph.outputs]
        except KeyError as error:
            raise _undefined("the graph returns", error.args[0]) from None
        if self._keeper is not None and is_subgraph:
            self._keeper.check_subgraph(results)
        return results

    def node(self, node: IRNode, frame: Frame) -> None:
        """Emit `node`, and enter its outputs in `frame`."""
        values, builder = frame.values, self.builder
        handler, opset = self._lookup.find(node, frame.opsets)
        source = _source_node((node.name or node.label, node.op_type, node.domain, opset))
        builder.sources = (source,)
        builder.scope = (*frame.call, *own) if (own := node.scope) else frame.scope
        try:
            operands = []  # On so few items, a comprehension is slower than a loop.
            for value in node.inputs:
                operands.append(values[value])
            inputs: Values = tuple(operands)
        except KeyError as error:
            raise _undefined(f"{source} reads", error.args[0]) from None
        if self._copies and node in self._copies:
            inputs = self._with_copies(node, inputs)
        try:
            if (hooks := self._lookup.hooks) and not _any_refused(inputs):
                inputs = run_hooks(hooks, "before", node, inputs)
            if self._keeper is None:
                results = self._results(node, handler, opset, inputs, frame)
            else:
                results = self._keeper.results(self._site(node, handler, opset, inputs, frame))
            if hooks:
                results = run_hooks(hooks, "after", node, results[: len(node.outputs)])
            for index, output in enumerate(node.outputs):
                if output is not None:
                    result = values[output] = result_at(results, index)
                    if not result.name and result is not REFUSED:
                        result.name = output.name
                    if not inputs and result.is_weight:
                        result.provenance = self._provenance(output)
            return
        except UnsupportedError as error:
            self._refusals.add(source, str(error), node)
        except DependsOnRefusedError:
            pass
        except (InvalidModelError, RuleError) as error:
            raise type(error)(f"{source}: {error}") from error
        values.update(dict.fromkeys(filter(None, node.outputs), REFUSED))

    def _with_copies(self, node: IRNode, inputs: Values) -> Values:
        """`inputs`, with a weight of its own for each that the exporter has merged with another."""
        operands = list(inputs)
        for index, provenance in self._copies[node].items():
            if (merged := operands[index]) is not None and merged.is_weight:
                if id(provenance) not in self._copied:
                    assert merged.initializer is not None
                    name = provenance.key if provenance.verbatim else merged.name
                    self._copied[id(provenance)] = ops.weight(merged.initializer, name, provenance)
                operands[index] = self._copied[id(provenance)]
        return tuple(operands)

    def _site(
        self, node: IRNode, handler: Handler, opset: int, inputs: Values, frame: Frame
    ) -> Site:
        return Site(
            node,
            handler,
            opset,
            inputs,
            frame.graph,
            self._attributes(node, frame),
            emit=lambda operands: self._results(node, handler, opset, operands, frame),
            value_of=lambda value: frame.values.get(value, REFUSED),
            handler_of=lambda inner: self._lookup.find(inner, frame.opsets),
        )

    def _results(
        self, node: IRNode, handler: Handler, opset: int, inputs: Values, frame: Frame
    ) -> Values:
        if type(handler) is Plan:
            emit = self._by_rule if handler.otherwise is None else self._by_rule_or_next
            return emit(node, handler, opset, inputs, frame)
        assert not isinstance(handler, Plan)
        attributes = node.attributes and self._attributes(node, frame)
        if isinstance(handler, Missing):
            self._refusals.add(self.builder.sources[0], handler.reason, node)
        if isinstance(handler, Missing) or _any_refused(inputs):
            raise DependsOnRefusedError
        scope = self.builder.scope
        if isinstance(handler, IRFunction):
            scope = (*scope, self._scope_of_call(node, scope))
        else:
            handler = _schema_body(handler, node, inputs, attributes)
        return self._call(handler, inputs, attributes, frame, scope)

    def _by_rule(
        self, node: IRNode, plan: Plan, opset: int, inputs: Values, frame: Frame
    ) -> Values:
        attributes = node.attributes and self._attributes(node, frame)
        plan.check_node(inputs, attributes)
        if _any_refused(inputs):
            raise DependsOnRefusedError
        context = None
        if plan.rule.context:
            version = plan.definition.version if plan.definition else opset
            context = NodeContext(node, version, functools.partial(self._recompute, frame))
        return apply_rule(plan, node, inputs, attributes, context)

    def _by_rule_or_next(
        self, node: IRNode, plan: Plan, opset: int, inputs: Values, frame: Frame
    ) -> Values:
        """If the rule does not apply, what it has emitted is dropped, and the next has its turn."""
        following, version = plan.otherwise, opset
        if isinstance(following, Rule):
            following, version = self._lookup.find_other(following, frame.opsets)
        fall_through = functools.partial(self._results, node, following, version, inputs, frame)
        if plan.is_direct and not (node.subgraphs or _any_refused(inputs)):
            ordinary = following
            while isinstance(ordinary, Plan) and ordinary.is_direct:
                ordinary = ordinary.otherwise
            emit = functools.partial(self._by_rule, node, ordinary, version, inputs, frame)
            if isinstance(ordinary, Plan) and is_preparation(emit):
                return self._results(node, ordinary, version, inputs, frame)
        start = len(self.builder.nodes)
        try:
            results = self._by_rule(node, plan, opset, inputs, frame)
            for index, output in enumerate(node.outputs):
                if output is not None:
                    result_at(results, index)
        except (UnsupportedError, InvalidModelError) as error:
            del self.builder.nodes[start:]
            try:
                return fall_through()
            except UnsupportedError as later:
                raise UnsupportedError(f"{error}; {later}") from later
        return results

    def _scope_of_call(self, node: IRNode, outer: tuple[Scope, ...]) -> Scope:
        """A scope that no other call has, named after the node or else after its function."""
        if (node, outer) not in self._calls:
            name = node.name.rpartition("/")[2] or node.op_type
            fresh = self._call_names.setdefault(outer, Names()).fresh(name)
            self._calls[node, outer] = Scope(fresh, node.op_type)
        return self._calls[node, outer]

    def _call(
        self,
        function: IRFunction,
        inputs: Values,
        attributes: Attributes,
        caller: Frame,
        scope: tuple[Scope, ...],
    ) -> Values:
        if unknown := attributes.keys() - function.attributes.keys():
            raise InvalidModelError(f"has the unknown attribute {quoted(min(unknown))}")
        omitted = len(function.body.inputs) - len(inputs)
        if omitted < 0:
            raise InvalidModelError(f"has {len(inputs)} inputs, which is too many")
        frame = Frame({**caller.opsets, **function.opsets}, call=scope, scope=scope)
        defaults = {name: self._closed(a, frame) for name, a in function.attributes.items() if a}
        frame.attributes.update(defaults | dict(attributes))
        results = self.graph(function.body, frame, [*inputs, *[None] * omitted])
        if _any_refused(results):
            raise DependsOnRefusedError
        return results

    def _recompute(self, frame: Frame, name: str, given: Mapping[str, Value]) -> Value:
        assert frame.graph is not None
        result, origin = value_named(frame.graph, name), (self.builder.sources, self.builder.scope)
        if result in frame.recomputing:
            raise InvalidModelError(f"{quoted(name)} depends on a node that refers to it")
        fixed = {value_named(frame.graph, key): value for key, value in given.items()}
        values = dict(frame.values)
        inner = attrs.evolve(frame, values=values, recomputing=frame.recomputing | {result})
        for node in nodes_between(frame.graph, fixed, result):
            values.update(fixed.items())  # An earlier node may have overwritten one.
            self.node(node, inner)
        self.builder.sources, self.builder.scope = origin
        if (value := fixed.get(result, values.get(result))) is REFUSED:
            raise DependsOnRefusedError
        return result_at([value], 0)

    def _attributes(self, node: IRNode, frame: Frame) -> Attributes:
        """The node's attributes, with references resolved. One to nothing is left out."""
        resolved = {}
        for name, attribute in node.attributes.items():
            if attribute.reference is None:
                resolved[name] = self._closed(attribute, frame) if attribute.graphs else attribute
            elif (referred := frame.attributes.get(attribute.reference)) is not None:
                resolved[name] = referred
        return resolved

    def _closed(self, attribute: IRAttribute, frame: Frame) -> IRAttribute:
        """`attribute`, with each graph in it tied to the values that it can see."""
        if not attribute.graphs:
            return attribute

        def close(graph: IRGraph) -> Subgraph:
            def emit(arguments: Sequence[Value]) -> tuple[Value, ...]:
                results = self.graph(
                    graph, attrs.evolve(frame, scope=self.builder.scope), arguments
                )
                if _any_refused(results):
                    raise DependsOnRefusedError
                return tuple(result_at(results, index) for index in range(len(results)))

            return Subgraph(graph, emit)

        closed = tuple(map(close, attribute.graphs))
        single = attribute.kind is Kind.GRAPH
        return Attribute(attribute.name, attribute.kind, closed[0] if single else closed)


def _undefined(reader: str, value: IRValue) -> InvalidModelError:
    return InvalidModelError(
        f"{reader} the undefined value {quoted(value.name)}: "
        "no input, initializer or node of the graph provides it"
    )


def _any_refused(values: Values) -> bool:
    for value in values:  # noqa: SIM110 (`any` and `in` are both slower)
        if value is REFUSED:
            return True
    return False


def _schema_body(
    definition: IROpDef, node: IRNode, inputs: Values, attributes: Attributes
) -> IRFunction:
    types = [None if value is None else value.type for value in inputs]
    plain = {name: node.attributes[name] if a.graphs else a for name, a in attributes.items()}
    body = definition.body(plain, types, [output is not None for output in node.outputs])
    if body is None:
        raise UnsupportedError("no rule, and the schema has no function for this node")
    return body
