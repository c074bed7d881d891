"""Splitting the nodes of one module into its own and those of each call of a submodule."""

from __future__ import annotations

import collections
import graphlib
import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import attrs

from irimport.core.graph import CoreNode, Value
from irimport.ir import Role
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
) -> list[Unit]:
    """`nodes` as units in running order, which is their own as far as can be."""
    positions = {node: index for index, node in enumerate(nodes)}
    before = {n: [v.producer for v in reads[n] if v.producer in positions] for n in nodes}
    members: dict[Path | None, list[CoreNode]] = collections.defaultdict(list)
    owners = {node: submodule_of(node) for node in nodes}
    for node, path in owners.items():
        members[path].append(node)
    readers: dict[CoreNode, list[CoreNode]] = collections.defaultdict(list)
    for node in nodes:
        for producer in before[node]:
            readers[producer].append(node)
    units = [Unit([node]) for node in members.pop(None, ())]
    ranks: dict[CoreNode, float] = {}
    for path, own in members.items():
        assert path is not None
        shared = _shared(path, own, before, readers, owners, positions)
        # What has left a module runs before it, and so not between two items of a list.
        ranks |= dict.fromkeys(shared, positions[own[0]] - 0.5)
        units += [Unit([node]) for node in shared]
        units += [Unit(call, path) for call in _calls([n for n in own if n not in shared])]
    while True:
        unit_of = {node: unit for unit in units for node in unit.nodes}
        waits = {u: {unit_of[p] for n in u.nodes for p in before[n]} - {u} for u in units}
        try:
            firsts = {unit: unit.nodes[0] for unit in units}
            keys = {u: (ranks.get(n, positions[n]), positions[n]) for u, n in firsts.items()}
            return _in_order(waits, keys)
        except graphlib.CycleError as error:
            cycle = error.args[1]
        spans = {u: (positions[u.nodes[0]], positions[u.nodes[-1]] + 1) for u in cycle}
        broken = [u for u in units if u in spans and spans[u][1] - spans[u][0] > len(u.nodes)]
        widest = max(broken, key=lambda unit: spans[unit][1] - spans[unit][0])
        units.remove(widest)
        parts = _phases(widest.nodes, nodes[slice(*spans[widest])], before)
        units += [Unit(part, widest.path) for part in parts]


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


def _shared(
    path: Path,
    own: Sequence[CoreNode],
    before: Mapping[CoreNode, Sequence[CoreNode]],
    readers: Mapping[CoreNode, Sequence[CoreNode]],
    owners: Mapping[CoreNode, Path | None],
    positions: Mapping[CoreNode, int],
) -> dict[CoreNode, None]:
    """The nodes that lie in a call only because it is the first to need them, as a mask may."""
    free: dict[CoreNode, list[CoreNode]] = {}
    for node in own:
        inside = [producer for producer in before[node] if owners[producer] == path]
        is_plain = node.op.pure and not (node.subgraphs or _parameters(node))
        if is_plain and all(producer in free for producer in inside):
            free[node] = inside
    trained = [node for node in own if _parameters(node)]
    again = [node for node in trained[1:] if _parameters(node) == _parameters(trained[0])]
    second = positions[again[0]] if again and _repeats(own) > 1 else math.inf
    shared: dict[CoreNode, None] = {}
    for node in reversed(free):
        calls = {(owners[r], positions[r] > second) for r in readers[node] if owners[r]}
        # What a block passes on to the next is its result, as the sum of a skip connection is.
        is_shared = (path, False) in calls and len(calls) > 1 and not is_sum(node)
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
