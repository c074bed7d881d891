"""Telling what a target lacks, in terms of the nodes that the model has."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Graph
from irimport.passes.cleanup.dead_code import dead_nodes
from irimport.passes.legalization import lowering_for, refused
from irimport.rules.refusals import Refusals
from irimport.targets.target import Target


def note_refusals(before: CoreGraph, after: CoreGraph, target: Target, refusals: Refusals) -> None:
    """Add to `refusals` what `target` does not accept once a graph is legalized, and advice."""
    left = refused(after, target)
    if not left:
        return
    lacking = {(source, node.op) for node in left for source in node.sources or [None]}
    explained: set[object] = set()
    lineages: dict[CoreNode, tuple[CoreNode, ...]] = {}
    remedies = []
    for whole, parts in _refused_parts(before, target, lineages).items():
        keys = {part: {(source, part.op) for source in whole.sources or [None]} for part in parts}
        if unmatched := [part for part in parts if not lacking.isdisjoint(keys[part])]:
            chains = [lineages.get(part, (part,)) for part in unmatched]
            between = dict.fromkeys(each for chain in chains for each in chain[1:-1])
            _note(whole, unmatched, target, refusals, between)
            explained.update(*keys.values())
            first, *others = ([each.op.full_name for each in chain] for chain in chains)
            remedies.append([op for op in dict.fromkeys(first) if all(op in o for o in others)])
    for node in left:  # A pattern has made it.
        if explained.isdisjoint((source, node.op) for source in node.sources or [None]):
            _note(node, [node], target, refusals)
            remedies.append([node.op.full_name])
    advice = [_best_remedy(remedies)]
    if any(node.op is ops.from_dims for node in left):
        advice.append("from_dims is needed only while sizes are open: --dim pins them")
    refusals.advice = ". ".join(filter(None, advice))


def _best_remedy(remedies: Sequence[Sequence[str]]) -> str:
    """`remedies` has, for each refused node, the ops of which any one would let it through.

    Of two that unlock as many, the one that is decomposed into the other comes first.
    """
    counts = collections.Counter(op for each in remedies for op in each)
    if len(remedies) < 2 or not counts:
        return ""
    (best, count), *others = counts.most_common(3)
    nodes = f"{count} of {len(remedies)} nodes"
    following = f"; then {_joined(f'{op} ({n})' for op, n in others)}" if others else ""
    return f"The op that would unlock the most is {best}: {nodes}{following}"


def _refused_parts(
    graph: CoreGraph, target: Target, lineages: dict[CoreNode, tuple[CoreNode, ...]]
) -> Mapping[CoreNode, Sequence[CoreNode]]:
    """For each node, what is rejected of it or of its decomposition, if anything is.

    `lineages` gets, for each part, the nodes that it was decomposed from and then itself.
    """
    wholes: dict[CoreNode, CoreNode] = {}
    lower, above = lowering_for(target), list[CoreNode]()

    def lower_and_note(node: CoreNode) -> Sequence[Value] | None:
        above.append(node)
        lineages[node] = tuple(above)
        try:
            return lower(node)
        finally:
            above.pop()

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value]:
        start = len(new.builder.nodes)
        results = new.copy(node)
        for part in all_nodes(Graph((), (), new.builder.nodes[start:])):
            wholes.setdefault(part, node)
        return results

    decomposed = rebuild(graph, visit, lower=lower_and_note)
    dead = dead_nodes(decomposed)
    found: dict[CoreNode, list[CoreNode]] = {}
    for part in refused(decomposed, target):
        if part not in dead:
            found.setdefault(wholes.get(part, part), []).append(part)
    return found


def _note(
    whole: CoreNode,
    parts: Sequence[CoreNode],
    target: Target,
    refusals: Refusals,
    between: Iterable[CoreNode] = (),
) -> None:
    """One refusal for each op that is missing. They share a reason, which a message gives once."""
    source = whole.sources[-1] if whole.sources else SourceNode(whole.label, whole.op_type, "", 1)
    reason = f"the target has no {_described(whole, target)}"
    if whole.op.decompose is not None:
        needed = sorted({_described(part, target) for part in parts})
        reason += f", nor {_joined(needed)}, which would do instead"
    if near := dict.fromkeys(text for each in between for text in target.objections(each)):
        reason += f". On the way there, {'; '.join(near)}"
    for name in dict.fromkeys(part.op.full_name for part in parts):
        refusals.add(source, reason, missing_op=name)


def _described(node: CoreNode, target: Target) -> str:
    """The op, and if the target takes other nodes of it, what may set this one apart."""
    name = node.op.full_name
    if objections := target.objections(node):
        return f"such {name} ({'; '.join(objections)})"
    if not target.takes(node.op):
        return name
    formals = node.op.signature.parameters
    if variants := [n for n in node.op.traits.variants if node.params[n] != formals[n].default]:
        name += f" with {_joined(sorted(variants))}"
    dtypes = {str(getattr(v.type, "dtype", v.type)) for v in node.inputs if v is not None}
    return f"{name} on {', '.join(sorted(dtypes))}" if dtypes else name


def _joined(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
