"""Importing a source graph into core ops, node by node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport import ops
from irimport.ir import (
    Attribute,
    DType,
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    Kind,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    topological_order,
)
from irimport.ir.errors import (
    InvalidModelError,
    IRImportError,
    OperandError,
    RuleError,
    UnsupportedError,
)
from irimport.ir.quoting import quoted
from irimport.ir.types import join, map_dims
from irimport.ops.core.builder import Builder
from irimport.ops.core.graph import CoreGraph, NotStaticError, Source, Value
from irimport.rules.branches import recover_ranks
from irimport.rules.context import NodeContext, Subgraph
from irimport.rules.hooks import run_hooks
from irimport.rules.lookup import Lookup, Missing, Way
from irimport.rules.plan import Attributes, Plan
from irimport.rules.refusals import Refusals
from irimport.rules.regions import nodes_between, value_named
from irimport.rules.survey import survey

Progress: TypeAlias = Callable[[int, int], None]
"""Told now and then how many nodes are done, and how many there are."""

Values: TypeAlias = Sequence[Value | None]

_REFUSED = Value(TensorType(DType.BOOL))
"""Stands for the outputs of a node that cannot be imported, and for all that depends on them."""


class _DependsOnRefusedError(Exception):
    """Leaves a rule whose subgraph holds a node that cannot be imported."""


@attrs.frozen
class _Frame:
    """The main graph, or one call of a function, with the subgraphs inside it."""

    opsets: Mapping[str, int]
    attributes: dict[str, IRAttribute] = attrs.field(factory=dict)
    values: dict[IRValue | None, Value | None] = attrs.field(factory=lambda: {None: None})
    graph: IRGraph | None = None
    recomputing: frozenset[IRValue] = frozenset()


def import_graph(
    model: IRModel,
    lookup: Lookup,
    refusals: Refusals,
    *,
    input_types: Mapping[str, Type] | None = None,
    progress: Progress | None = None,
) -> CoreGraph:
    """The model's graph in core ops. If `refusals` gains any, it is only the part that could be."""
    total = survey(model, lookup, refusals)
    graph, frame = model.graph, _Frame(model.opsets)
    with Builder().active() as builder:
        inputs = []
        for formal in graph.inputs:
            if formal.initializer is None:
                type_ = (input_types or {}).get(formal.name) or _input_type(formal)
                inputs.append(builder.new_value(type_, formal.name))
                frame.values[formal] = inputs[-1]
        results = _Importer(builder, lookup, refusals, total, progress).graph(graph, frame)
        pairs = zip(graph.outputs, results, strict=True)
        outputs = [(formal.name, v) for formal, v in pairs if v is not None and v is not _REFUSED]
        return recover_ranks(builder.finish(inputs, outputs, graph.name))


def infer_types(
    model: IRModel, lookup: Lookup, fallback: Callable[[IRValue], Type | None]
) -> dict[IRValue, Type]:
    """The type of each result of a source node, as importing finds it.

    After a node of the main graph that cannot be imported, it goes on from what `fallback` says.
    """
    refusals, frame = Refusals(), _Frame(model.opsets)
    total = survey(model, lookup, refusals)
    with Builder().active() as builder:
        recorder = _TypeRecorder(builder, lookup, refusals, total, None)
        recorder.fallback, recorder.outermost, recorder.types = fallback, {*model.graph.nodes}, {}
        for formal in model.graph.inputs:
            known = formal.type is not None
            frame.values[formal] = builder.new_value(_input_type(formal)) if known else _REFUSED
        recorder.graph(model.graph, frame)
    return {value: type_ for value, type_ in recorder.types.items() if type_ is not None}


def _input_type(formal: IRValue) -> Type:
    type_ = formal.type
    if type_ is None:
        raise InvalidModelError(f"input {quoted(formal.name)} has no declared element type")
    if isinstance(type_.element if isinstance(type_, OptionalType) else type_, SequenceType):
        # A named dimension of a sequence's items may have another size in each of them.
        return map_dims(type_, lambda dim: dim if isinstance(dim, int) else None)
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, SparseTensorType) else type_


class _Importer:
    def __init__(
        self,
        builder: Builder,
        lookup: Lookup,
        refusals: Refusals,
        total: int,
        progress: Progress | None,
    ) -> None:
        self._builder = builder
        self._lookup = lookup
        self._refusals = refusals
        self._progress = progress
        self._total = total
        builder.allow_for(total)
        self._done = 0

    def graph(self, graph: IRGraph, frame: _Frame, arguments: Values = ()) -> list[Value | None]:
        """Emit the nodes of `graph`, and return its outputs."""
        frame = attrs.evolve(frame, graph=graph)
        values, sources = frame.values, self._builder.sources
        for stored in graph.initializers:
            assert stored.initializer is not None
            values[stored] = ops.weight(stored.initializer, stored.name)
        values.update(zip(graph.inputs, arguments, strict=False))
        for node in topological_order(graph):
            self._node(node, frame)
            self._done += 1
            if self._progress and self._done % 256 == 0:
                self._progress(min(self._done, self._total), self._total)
        self._builder.sources = sources
        return [values[output] for output in graph.outputs]

    def _node(self, node: IRNode, frame: _Frame) -> None:
        values = frame.values
        way, opset = self._lookup.find(node, frame.opsets)
        source = Source(node.label, node.op_type, node.domain, opset)
        self._builder.sources = (source,)
        inputs: Values = [values[value] for value in node.inputs]
        try:
            if (hooks := self._lookup.hooks) and _REFUSED not in inputs:
                inputs = run_hooks(hooks, "before", node, inputs)
            results = self._results(node, way, opset, inputs, frame)
            if hooks:
                results = run_hooks(hooks, "after", node, results[: len(node.outputs)])
            for index, output in enumerate(node.outputs):
                if output is not None:
                    result = values[output] = _result_at(results, index)
                    if not result.name and result is not _REFUSED:
                        result.name = output.name
            return
        except UnsupportedError as error:
            self._refusals.add(source, str(error), node)
        except _DependsOnRefusedError:
            pass
        except (InvalidModelError, RuleError) as error:
            raise type(error)(f"{source}: {error}") from error
        values.update((output, _REFUSED) for output in node.outputs if output is not None)

    def _results(self, node: IRNode, way: Way, opset: int, inputs: Values, frame: _Frame) -> Values:
        if type(way) is Missing:
            self._refusals.add(self._builder.sources[0], way.reason, node)
            raise _DependsOnRefusedError
        attributes = self._attributes(node, frame) if node.attributes else node.attributes
        if type(way) is Plan:
            way.check_node(inputs, attributes)
        if _REFUSED in inputs:
            raise _DependsOnRefusedError
        if isinstance(way, Plan):
            version = way.definition.version if way.definition else opset
            context = NodeContext(node, version, functools.partial(self._recompute, frame))
            return _apply(way, context, inputs, attributes)
        assert not isinstance(way, Missing)
        if not isinstance(way, IRFunction):
            types = [None if value is None else value.type for value in inputs]
            plain = {k: node.attributes[k] if a.graphs else a for k, a in attributes.items()}
            body = way.body(plain, types, [output is not None for output in node.outputs])
            if body is None:
                raise UnsupportedError("no rule, and the schema has no function for this node")
            way = body
        return self._call(way, inputs, attributes, frame)

    def _call(
        self, function: IRFunction, inputs: Values, attributes: Attributes, caller: _Frame
    ) -> Values:
        if unknown := attributes.keys() - function.attributes.keys():
            raise InvalidModelError(f"has the unknown attribute {quoted(min(unknown))}")
        omitted = len(function.body.inputs) - len(inputs)
        if omitted < 0:
            raise InvalidModelError(f"has {len(inputs)} inputs, which is too many")
        frame = _Frame({**caller.opsets, **function.opsets})
        defaults = {name: self._closed(a, frame) for name, a in function.attributes.items() if a}
        frame.attributes.update(defaults | dict(attributes))
        results = self.graph(function.body, frame, [*inputs, *[None] * omitted])
        if _REFUSED in results:
            raise _DependsOnRefusedError
        return results

    def _recompute(self, frame: _Frame, name: str, given: Mapping[str, Value]) -> Value:
        assert frame.graph is not None
        result, sources = value_named(frame.graph, name), self._builder.sources
        if result in frame.recomputing:
            raise InvalidModelError(f"{quoted(name)} depends on a node that refers to it")
        fixed = {value_named(frame.graph, key): value for key, value in given.items()}
        values = dict(frame.values)
        inner = attrs.evolve(frame, values=values, recomputing=frame.recomputing | {result})
        for node in nodes_between(frame.graph, fixed, result):
            values.update(fixed.items())  # An earlier node may have overwritten one.
            self._node(node, inner)
        self._builder.sources = sources
        if (value := fixed.get(result, values.get(result))) is _REFUSED:
            raise _DependsOnRefusedError
        return _result_at([value], 0)

    def _attributes(self, node: IRNode, frame: _Frame) -> Attributes:
        """The node's attributes, with references resolved. One to nothing is left out."""
        resolved = {}
        for name, attribute in node.attributes.items():
            if attribute.reference is None:
                resolved[name] = self._closed(attribute, frame)
            elif (referred := frame.attributes.get(attribute.reference)) is not None:
                resolved[name] = referred
        return resolved

    def _closed(self, attribute: IRAttribute, frame: _Frame) -> IRAttribute:
        """`attribute`, with each graph in it tied to the values that it can see."""
        if not attribute.graphs:
            return attribute

        def close(graph: IRGraph) -> Subgraph:
            def emit(arguments: Sequence[Value]) -> tuple[Value, ...]:
                results = self.graph(graph, frame, arguments)
                if _REFUSED in results:
                    raise _DependsOnRefusedError
                return tuple(_result_at(results, index) for index in range(len(results)))

            return Subgraph(graph, emit)

        closed = tuple(map(close, attribute.graphs))
        single = attribute.kind is Kind.GRAPH
        return Attribute(attribute.name, attribute.kind, closed[0] if single else closed)


class _TypeRecorder(_Importer):
    fallback: Callable[[IRValue], Type | None]
    outermost: set[IRNode]
    types: dict[IRValue, Type | None]

    def _node(self, node: IRNode, frame: _Frame) -> None:
        outputs = [output for output in node.outputs if output is not None]
        try:
            super()._node(node, frame)
        except (InvalidModelError, RuleError):
            if node not in self.outermost:
                raise
            frame.values.update(dict.fromkeys(outputs, _REFUSED))
        for output in outputs:
            value = frame.values[output]
            if value is not None and value is not _REFUSED:
                # The body of a loop or a function is imported more than once.
                earlier = self.types.get(output, value.type)
                self.types[output] = earlier and join(earlier, value.type)
            elif node in self.outermost and (type_ := self.fallback(output)) is not None:
                frame.values[output] = self._builder.new_value(type_)


def _result_at(results: Values, index: int) -> Value:
    result = results[index] if index < len(results) else None
    if result is None:
        raise UnsupportedError(f"nothing provides its output {index}")
    if type(result) is not Value:
        raise RuleError(f"the rule returns a {type(result).__name__}, not a Value")
    return result


def _apply(plan: Plan, context: NodeContext, inputs: Values, attributes: Attributes) -> Values:
    """Call a rule; if it needs a rank or a length that is unknown, once for each possibility."""
    rule = plan.rule
    try:
        operands, params = plan.arguments(inputs, attributes)
        if rule.context:
            params[rule.context] = context
        results: Any = rule.to(*operands, **params)
        return results if isinstance(results, list | tuple) else (results,)
    except NotStaticError as error:
        vague = _vague_input(inputs, error.value)
        if vague is None:
            raise
    except (IRImportError, _DependsOnRefusedError):
        raise
    except (ValueError, IndexError, ArithmeticError) as error:
        types = ", ".join(str(value.type) for value in inputs if value is not None)
        raise OperandError(f"does not apply to ({types}): {error}") from error
    except Exception as error:
        raise RuleError(f"{rule} failed: {type(error).__name__}: {error}") from error

    wanted = [index for index in range(context.output_count) if context.wants(index)]

    def retry(precise: Value) -> list[Value]:
        results = _apply(plan, context, [precise if v is vague else v for v in inputs], attributes)
        return [_result_at(results, index) for index in wanted]

    specialize = ops.for_each_length if vague.has_rank else ops.for_each_rank
    by_index = dict(zip(wanted, specialize(vague, retry), strict=True))
    return [by_index.get(index) for index in range(context.output_count)]


def _vague_input(inputs: Values, culprit: Value) -> Value | None:
    """The input whose unknown rank or length most likely made that of `culprit` unknown."""
    tensors = [v for v in inputs if v is not None and isinstance(v.type, TensorType)]
    if culprit.has_rank:
        same = (v for v in tensors if v.has_rank and v.rank == 1 and v.size == culprit.size)
        return next(same, None)
    return culprit if culprit in tensors else next((v for v in tensors if not v.has_rank), None)
