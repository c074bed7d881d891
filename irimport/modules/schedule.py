"""Splitting the nodes of one module into its own and those of each call of a submodule."""

from __future__ import annotations

import collections
import graphlib
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from typing import Any

import attrs

from irimport.core.graph import CoreNode, Value
from irimport.ir import DType, Role
from irimport.modules.placement import is_sum
from irimport.modules.tree import Path, is_index


@attrs.frozen(eq=False)
class Unit:
    """What runs as a whole: one call of the submodule at `path`, or a node of the module's own."""

    nodes: Sequence[CoreNode]
    path: Path | None = None


def schedule(
    nodes: Sequence[CoreNode],
    submodule_of: Callable[[CoreNode], Path | None],
    reads: Mapping[CoreNode, Sequence[Value]],
    layers: Container[CoreNode],
) -> list[Unit]:
    """`nodes` as units in running order, which is their own as far as can be."""
    flow = _Flow(nodes, reads)
    members: dict[Path | None, list[CoreNode]] = collections.defaultdict(list)
    owners = {node: submodule_of(node) for node in nodes}
    for node, path in owners.items():
        members[path].append(node)
    units = [Unit([node]) for node in members.pop(None, ())]
    calls = {path: own for path, own in members.items() if path is not None}
    ranks: dict[CoreNode, float] = dict(flow.positions)
    for path, shared in _leaving(calls, flow, owners).items():
        own = calls[path]
        # What has left a module runs before it, and so not between two items of a list.
        ranks |= dict.fromkeys(shared, flow.positions[own[0]] - 0.5)
        units += [Unit([node]) for node in shared]
        units += [Unit(call, path) for call in _calls([n for n in own if n not in shared])]
    for node in nodes:  # A view follows its operand at once, so that both can be one expression.
        if node.op.traits.view and [[node]] == [flow.readers[p] for p in flow.before[node]]:
            ranks[node] = ranks[node] if owners[node] else ranks[flow.before[node][0]]
    while True:
        unit_of = {node: unit for unit in units for node in unit.nodes}
        waits = {u: {unit_of[p] for n in u.nodes for p in flow.before[n]} - {u} for u in units}
        try:
            keys = {u: (ranks[u.nodes[0]], flow.positions[u.nodes[0]]) for u in units}
            return _in_order(waits, keys)
        except graphlib.CycleError as error:
            cycle = set(error.args[1])
        spans = {unit: flow.span(unit.nodes) for unit in units if unit in cycle}
        broken = (unit for unit, span in spans.items() if len(span) > len(unit.nodes))
        widest = max(broken, key=lambda unit: len(spans[unit]))
        strays = flow.between(widest.nodes)
        is_stray = all(not (unit_of[n].path or n in layers or _parameters(n)) for n in strays)
        if not (strays and is_stray and _repeats(widest.nodes) == 1):
            parts = _phases(widest.nodes, spans[widest], flow.before)
        elif early := _early(widest.nodes, strays, flow):
            parts = [[node for node in widest.nodes if node not in early]]
            units += [Unit([node]) for node in early]
        else:  # An optimizer gives no scope to the nodes that it makes. They join the call.
            parts = [sorted([*widest.nodes, *strays], key=flow.positions.__getitem__)]
            units = [unit for unit in units if unit.nodes[0] not in strays]
        units.remove(widest)
        units += [Unit(part, widest.path) for part in parts]


class _Flow:
    """Which of `nodes` read which."""

    def __init__(self, nodes: Sequence[CoreNode], reads: Mapping[CoreNode, Sequence[Value]]):
        self._nodes = nodes
        self.positions = {node: index for index, node in enumerate(nodes)}
        self.before = {
            n: [v.producer for v in reads[n] if v.producer in self.positions] for n in nodes
        }
        self.readers: dict[CoreNode, list[CoreNode]] = collections.defaultdict(list)
        for node in nodes:
            for producer in self.before[node]:
                self.readers[producer].append(node)

    def span(self, own: Sequence[CoreNode]) -> Sequence[CoreNode]:
        """All nodes from the first of `own` to the last."""
        return self._nodes[self.positions[own[0]] : self.positions[own[-1]] + 1]

    def between(self, own: Sequence[CoreNode]) -> set[CoreNode]:
        """The other nodes through which data leaves `own` and comes back."""
        after, before, span = set(own), set(own), self.span(own)
        after.update(node for node in span if not after.isdisjoint(self.before[node]))
        before.update(node for node in span[::-1] if not before.isdisjoint(self.readers[node]))
        return (after & before).difference(own)


def _early(own: Sequence[CoreNode], strays: set[CoreNode], flow: _Flow) -> list[CoreNode]:
    """What `strays` need of `own`, if other modules read them too and no weight is among that."""
    inside, needed = {*own, *strays}, set(strays)
    needed.update(n for n in flow.span(own)[::-1] if not needed.isdisjoint(flow.readers[n]))
    early = [node for node in own if node in needed]
    is_shared = not all(inside.issuperset(flow.readers[node]) for node in strays)
    is_plain = all(node.op.pure and not (node.subgraphs or _parameters(node)) for node in early)
    return early if is_shared and is_plain else []


def _in_order(
    waits: Mapping[Unit, set[Unit]], keys: Mapping[Unit, tuple[float, int]]
) -> list[Unit]:
    by_key = {key: unit for unit, key in keys.items()}
    sorter = graphlib.TopologicalSorter(
        {u: sorted(w, key=keys.__getitem__) for u, w in waits.items()}
    )
    sorter.prepare()
    ready: list[tuple[float, int]] = []
    order = []
    while sorter.is_active():
        for unit in sorter.get_ready():
            heapq.heappush(ready, keys[unit])
        order.append(by_key[heapq.heappop(ready)])
        sorter.done(order[-1])
    return order


def _parameters(node: CoreNode) -> list[Value]:
    return [value for value in node.inputs if value and value.role is Role.PARAMETER]


def _leaving(
    calls: Mapping[Path, Sequence[CoreNode]], flow: _Flow, owners: Mapping[CoreNode, Path | None]
) -> dict[Path, Collection[CoreNode]]:
    """The shared nodes of each module. What leaves one item of a list leaves the others too."""
    shared = {path: _shared(path, own, flow, owners, ()) for path, own in calls.items()}
    kinds: dict[Path, set[Hashable]] = collections.defaultdict(set)
    for path, nodes in shared.items():
        kinds[path[:-1]].update(map(_kind, nodes) if is_index(path[-1]) else ())
    return {
        path: _shared(path, own, flow, owners, kinds[path[:-1]])
        if is_index(path[-1]) and kinds[path[:-1]]
        else shared[path]
        for path, own in calls.items()
    }


def _kind(node: CoreNode) -> Hashable:
    """What the like nodes of a list's items have in common. Their masks may differ in shape."""
    types: tuple[Any, ...] = tuple(value and value.type for value in (*node.inputs, *node.outputs))
    if getattr(types[0] if types else None, "dtype", None) is DType.BOOL:
        types = tuple(getattr(each, "dtype", None) for each in types)
    return node.op, repr(node.params), types, node.scope[-1:] if len(node.scope) > 1 else ()


def _shared(
    path: Path,
    own: Sequence[CoreNode],
    flow: _Flow,
    owners: Mapping[CoreNode, Path | None],
    kinds: Collection[Hashable],
) -> dict[CoreNode, None]:
    """The nodes that lie in a call only because it is the first to need them, as a mask may."""
    positions = flow.positions
    free: dict[CoreNode, list[CoreNode]] = {}
    for node in own:
        inside = [producer for producer in flow.before[node] if owners[producer] == path]
        is_plain = node.op.pure and not (node.subgraphs or _parameters(node))
        if is_plain and all(producer in free for producer in inside):
            free[node] = inside
    trained = [node for node in own if _parameters(node)]
    again = [node for node in trained[1:] if _parameters(node) == _parameters(trained[0])]
    second = positions[again[0]] if again and _repeats(own) > 1 else math.inf
    shared: dict[CoreNode, None] = {}
    for node in reversed(free):
        calls = {(owners[r], positions[r] > second) for r in flow.readers[node] if owners[r]}
        # What a block passes on to the next is its result, as the sum of a skip connection is.
        is_shared = (path, False) in calls and len(calls) > 1
        is_shared = is_shared and not (is_sum(node) and any(free[node]))
        is_shared = is_shared or (bool(kinds) and _kind(node) in kinds)
        if node in shared or is_shared or (not node.outputs and is_index(path[-1])):
            shared |= dict.fromkeys([node, *free[node]])
    return shared


def _repeats(nodes: Sequence[CoreNode]) -> int:
    """How often the module may have been called, since it reads each parameter that often."""
    counts = collections.Counter(value for node in nodes for value in _parameters(node))
    return math.gcd(*counts.values())


def _calls(nodes: Sequence[CoreNode]) -> list[Sequence[CoreNode]]:
    """`nodes` cut into equal runs, if they repeat; otherwise whole."""
    length, rest = divmod(len(nodes), _repeats(nodes) or 1)
    runs = [nodes[start : start + length] for start in range(0, len(nodes), length or 1)]
    outlines = {tuple((node.op, *_parameters(node)) for node in run) for run in runs}
    return [nodes] if rest or len(outlines) > 1 else runs


def _phases(
    own: Sequence[CoreNode], span: Sequence[CoreNode], before: Mapping[CoreNode, Sequence[CoreNode]]
) -> list[list[CoreNode]]:
    """`own` cut wherever data leaves it and comes back, or else where other nodes lie between."""
    inside, phases = set(own), dict[CoreNode, int]()
    for node in span:
        leaves = node not in inside
        earlier = [phases[p] + (leaves and p in inside) for p in before[node] if p in phases]
        if earlier or not leaves:
            phases[node] = max(earlier, default=0)
    parts = collections.defaultdict(list)
    for node in own:
        parts[phases[node]].append(node)
    if len(parts) > 1:
        return list(parts.values())
    return [list(run) for is_own, run in itertools.groupby(span, inside.__contains__) if is_own]
