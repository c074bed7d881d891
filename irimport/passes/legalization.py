"""Legalization: rewriting a graph until a target or an exporter takes each of its nodes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Protocol

from irimport import ops
from irimport.core.builder import Lowering
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import rebuild
from irimport.ir import DType
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.definition import Pass, with_graph
from irimport.passes.pipeline import CLEANUP, FUSION, run_passes, simplify
from irimport.passes.rewrite.pattern import Pattern
from irimport.passes.weights.constants import constants_in, store

_MAX_STEPS = 32
"""No decomposition is that deep. It ends the turns of a pattern that undoes one."""

_MAX_GROWTH = 65_536
"""How much larger than the weights behind it a result may be, if it is stored for want of an op."""


class Legality(Protocol):
    """What the legalizer asks of a `Target`."""

    name: str
    patterns: Sequence[Pattern]

    def accepts(self, node: CoreNode) -> bool:
        """Whether `node` may stay."""

    def lowering(self, node: CoreNode) -> Callable[..., Any] | None:
        """What to use for `node` in place of its op's decomposition."""

    def finish(self, model: CoreModel) -> CoreModel:
        """The last step, once nothing more can be lowered."""


def legalize(model: CoreModel, target: Legality, defaults: Sequence[Pass]) -> CoreModel:
    """`model` with each node accepted, or else with no way left to lower it.

    The target's patterns are tried, what it does not accept is lowered by one step, and so on until
    nothing changes. `defaults` are the default passes that are not skipped.
    """
    return target.finish(_lowered_in_full(model, target, defaults))


def _lowered_in_full(model: CoreModel, target: Legality, defaults: Sequence[Pass]) -> CoreModel:
    cleanup = [each for each in defaults if each in CLEANUP]
    patterns, seen = Pass.from_patterns(target.name, target.patterns), list[object]()
    while target.patterns and FUSION in defaults and len(seen) < _MAX_STEPS:
        model = run_passes(model, [patterns], cleanup)
        census = collections.Counter(node.op for node in all_nodes(model.graph))
        stepped = model.graph if census in seen else _lowered(model.graph, target, is_deep=False)
        if stepped is model.graph:
            break
        seen.append(census)
        model = simplify(with_graph(model, stepped), cleanup)
    lowered = _lowered(model.graph, target, is_deep=True)
    if lowered is model.graph:
        return model
    # Cleaning up merges nodes, and a target may have a limit that the merged one exceeds.
    tidy = _lowered(simplify(with_graph(model, lowered), cleanup).graph, target, is_deep=True)
    return with_graph(model, min(tidy, lowered, key=lambda graph: len(refused(graph, target))))


def refused(graph: CoreGraph, target: Legality) -> list[CoreNode]:
    """The nodes that `target` does not accept."""
    return [node for node in all_nodes(graph) if not target.accepts(node)]


def store_refused(model: CoreModel, target: Legality) -> CoreModel:
    """`model` with a stored tensor for each result that follows from weights, but is refused."""
    if not (left := refused(model.graph, target)):
        return model
    return with_graph(model, stored(model.graph, left))


def stored(
    graph: CoreGraph, nodes: Iterable[CoreNode], spared: Container[CoreNode | None] = ()
) -> CoreGraph:
    """`graph` with the results of those `nodes` stored that follow from weights, less `spared`."""
    constants = constants_in(graph, all_nodes(graph), _MAX_GROWTH, spared)
    chosen = {v: constants[v] for node in nodes for v in node.outputs if v in constants}
    return remove_dead_code(store(graph, chosen)) if chosen else graph


def lowering_for(target: Legality) -> Lowering:
    """What makes a builder lower each node that `target` does not accept, as far as it goes."""

    def lower(node: CoreNode) -> Sequence[Value] | None:
        function = _function_for(node, target)
        return None if function is None else _call(function, node)

    return lower


def _function_for(node: CoreNode, target: Legality) -> Callable[..., Any] | None:
    if target.accepts(node):
        return None
    op = node.op
    if "dtype" in op.traits.variants and node.params["dtype"] is not DType.INT64:
        return target.lowering(node) or _by_way_of_int64(node)
    return target.lowering(node) or op.decompose


def _by_way_of_int64(node: CoreNode) -> Callable[..., Any]:
    def emit(*operands: Value, dtype: DType, **params: Any) -> Any:
        results = node.op(*operands, **params)
        if node.op.signature.returns_tuple:
            return *results[:-1], ops.cast(results[-1], dtype=dtype)
        return ops.cast(results, dtype=dtype)

    return emit


def _call(function: Callable[..., Any], node: CoreNode) -> Sequence[Value]:
    parts = function(*node.inputs, **node.params)
    return parts if node.op.signature.returns_tuple else (parts,)


def _lowered(graph: CoreGraph, target: Legality, *, is_deep: bool) -> CoreGraph:
    if not any(_function_for(node, target) for node in all_nodes(graph)):
        return graph
    lower, is_inside = lowering_for(target), False

    def lower_once(node: CoreNode) -> Sequence[Value] | None:
        nonlocal is_inside
        if is_inside:
            return None
        is_inside = True
        try:
            return lower(node)
        finally:
            is_inside = False

    return remove_dead_code(rebuild(graph, lower=lower if is_deep else lower_once))


def decomposed(graph: CoreGraph, nodes: Container[CoreNode]) -> CoreGraph:
    """`graph` with each of `nodes` decomposed by one step."""

    def visit(node: Any, new: Any) -> Any:
        return node.op.decompose(*new.operands(node), **new.params(node)) if node in nodes else None

    return remove_dead_code(rebuild(graph, visit))
