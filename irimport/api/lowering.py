"""The last steps to a target's ops: its patterns, decomposing, and telling what it still lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, SourceNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Graph
from irimport.passes.cleanup.dead_code import dead_nodes
from irimport.passes.definition import Pass, with_graph
from irimport.passes.legalize import legalize
from irimport.passes.pipeline import FUSION, run_passes
from irimport.passes.rewrite.pattern import mentions
from irimport.rules.refusals import Refusals
from irimport.targets import Target


def lowered(
    model: CoreModel, target: Target, defaults: Sequence[Pass], refusals: Refusals
) -> CoreModel:
    """`model` after the target's patterns, and with what it does not take decomposed.

    The nodes that it does not take even so are added to `refusals`.
    """
    undone: dict[tuple[SourceNode, ...], CoreNode] = {}

    def may_stay(node: CoreNode) -> bool:
        """Patterns that are older than a composite know it only as what it decomposes into."""
        op = node.op
        is_old = op.version == 1 and op.later_parameters.isdisjoint(node.params)
        if is_old or target._is_legal(node) or any(mentions(p, op) for p in target.patterns):
            return True
        if node.sources:
            undone.setdefault(node.sources, node)
        return False

    if target.patterns and FUSION in defaults:
        older = Pass("legalize", lambda each: with_graph(each, legalize(each.graph, may_stay)))
        own = Pass.from_patterns(target.name, target.patterns)
        model = run_passes(model, [older, own], defaults)
    graph = legalize(model.graph, target._is_legal)
    if not all(map(target._is_legal, all_nodes(graph))):
        for whole, parts in _refused_parts(model.graph, target._is_legal).items():
            _note(undone.get(whole.sources, whole), parts, target, refusals)
    return with_graph(model, graph)


def _refused_parts(
    graph: CoreGraph, accepts: Callable[[CoreNode], bool]
) -> Mapping[CoreNode, Sequence[CoreNode]]:
    """For each node, what is rejected of it or of its decomposition, if anything is."""
    wholes: dict[CoreNode, CoreNode] = {}

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value]:
        start = len(new.builder.nodes)
        results = new.copy(node)
        for part in all_nodes(Graph((), (), new.builder.nodes[start:])):
            wholes.setdefault(part, node)
        return results

    decomposed = rebuild(graph, visit, accepts=accepts)
    dead = dead_nodes(decomposed)
    refused: dict[CoreNode, list[CoreNode]] = {}
    for part in all_nodes(decomposed):
        if part not in dead and not accepts(part):
            refused.setdefault(wholes.get(part, part), []).append(part)
    return refused


def _note(whole: CoreNode, parts: Sequence[CoreNode], target: Target, refusals: Refusals) -> None:
    """One refusal for each op that is missing. They share a reason, which a message gives once."""
    source = whole.sources[-1] if whole.sources else SourceNode(whole.label, whole.op_type, "", 1)
    reason = f"the target has no {_described(whole, target)}"
    if whole.op.decompose is not None:
        needed = sorted({_described(part, target) for part in parts})
        reason += f", nor {_joined(needed)}, which would do instead"
    for name in dict.fromkeys(part.op.full_name for part in parts):
        refusals.add(source, reason, missing_op=name)


def _described(node: CoreNode, target: Target) -> str:
    """The op, and if the target takes other nodes of it, what may set this one apart."""
    name = node.op.full_name
    if not target.takes(node.op):
        return name
    if gained := sorted(node.op.later_parameters.intersection(node.params)):
        name += f" with {_joined(gained)}"
    dtypes = {str(getattr(v.type, "dtype", v.type)) for v in node.inputs if v is not None}
    return f"{name} on {', '.join(sorted(dtypes))}" if dtypes else name


def _joined(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
