"""Finding what a target takes of a model, by converting pieces of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from irimport.api.convert import convert
from irimport.core.graph import CoreGraph, CoreNode
from irimport.ir import IRModel, IRNode, topological_order
from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.passes.legalization import legalize
from irimport.passes.pipeline import default_passes, find_passes, run_passes
from irimport.rules import RuleSet
from irimport.surgery.extraction import Cutter
from irimport.surgery.partition import Unit, inputs_of
from irimport.surgery.queries import boundary, is_stored
from irimport.targets import Target

_MAX_UNIT = 64
"""A unit has at most so many nodes, since each is converted on its own."""

_MAX_SHARED = 2
"""How far back a unit may reach through nodes whose results others need as they are."""


class Trial:
    """A target takes a unit that converts all alone, as it then does wherever the cuts fall."""

    def __init__(self, cutter: Cutter, target: Target, rules: Sequence[RuleSet]) -> None:
        self._cutter, self._target, self._rules = cutter, target, rules
        self._nodes = topological_order(cutter.model.graph)
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self.refused = functools.cache(self._refused)

    def takes_whole(self) -> bool:
        """Whether the model converts as it is."""
        return self._converts(lambda: self._cutter.model, self._target)

    def _refused(self, unit: Unit) -> IRNode | None:
        return None if self._converts(lambda: self._alone(unit), self._target) else unit[-1]

    def _alone(self, unit: Unit) -> IRModel:
        return self._cutter.submodel(unit, inputs_of(unit), [v for v in unit[-1].outputs if v])

    def _converts(self, model: Callable[[], IRModel], target: Target | None) -> bool:
        try:
            convert(model(), target, rules=self._rules if target else self._all_rules)
        except (UnsupportedError, InvalidModelError):
            return False
        return True

    @property
    def _all_rules(self) -> list[RuleSet]:
        return [*self._rules, *filter(None, [self._target.rules])]

    def units(self, is_taken: Callable[[IRNode], bool]) -> dict[IRNode, Unit]:
        """The units that the target takes, and that hold a node which is not taken by itself.

        Lowering the whole model shows what fusion, passes and patterns make one op of. That is
        only a guide, since it may depend on nodes far away: each unit is then tried alone.
        """
        if all(map(is_taken, self._working)) or (graph := self._lowered()) is None:
            return {}
        makers = self._makers(graph)
        made: dict[IRNode, list[CoreNode]] = {}
        for part, maker in makers.items():
            made.setdefault(maker, []).append(part)
        values, found = self._cutter.model.graph.values, {}
        unknown = {values[value.name].producer for value in graph.inputs if value.name in values}
        for last, parts in made.items():
            if all(map(self._target.accepts, parts)):
                producers = (value.producer for part in parts for value in part.dependencies)
                read = unknown.union(makers[each] for each in producers if each in makers)
                candidates = (
                    u for u in self._behind(last, made, read) if not all(map(is_taken, u))
                )
                if unit := next((each for each in candidates if not self.refused(each)), None):
                    found[last] = unit
        return found

    @functools.cached_property
    def _working(self) -> list[IRNode]:
        """The nodes that are more than a stored value."""
        return [n for n in self._nodes if not any(v and is_stored(v) for v in n.outputs)]

    def _lowered(self) -> CoreGraph | None:
        """The whole model in the target's ops and those that it lacks, less unknown operators."""
        defaults = default_passes()
        for model in self._importable():
            try:
                converted = convert(model(), rules=self._all_rules)
                converted = run_passes(converted, find_passes(self._target.passes, {}), defaults)
            except (UnsupportedError, InvalidModelError):
                continue
            return legalize(converted, self._target, defaults).graph
        return None

    def _importable(self) -> Iterator[Callable[[], IRModel]]:
        yield lambda: self._cutter.model
        nodes = [
            n for n in self._working if self._converts(functools.partial(self._alone, (n,)), None)
        ]
        ends = boundary(self._cutter.model.graph, nodes, self._cutter.reads).outputs
        yield lambda: self._cutter.submodel(nodes, inputs_of(nodes), ends)

    def _makers(self, graph: CoreGraph) -> dict[CoreNode, IRNode]:
        """For each lowered node, the last of the model's nodes that went into it."""
        values = self._cutter.model.graph.values
        labelled = {node.label: node for node in self._working}
        makers: dict[CoreNode, IRNode] = {}
        for part in graph.nodes:
            named = [values[v.name].producer for v in part.outputs if v.name in values]
            sources = (labelled.get(source.name) for source in part.sources)
            if nodes := [*filter(None, named)] or [*filter(None, sources)]:
                makers[part] = max(nodes, key=self._places.__getitem__)
        return makers

    def _behind(
        self, last: IRNode, made: Mapping[IRNode, Sequence[CoreNode]], read: set[IRNode | None]
    ) -> Iterator[Unit]:
        """Ever larger units that end in `last`, none of which holds what its ops `read`.

        The first has the nodes that left no op of their own. The next have those too that did,
        for other readers, such as a `dequantize` that only one of two has taken in.
        """
        unit, queue = {last}, [last]
        for _ in range(1 + _MAX_SHARED):
            shared: dict[IRNode, None] = {}
            for node in queue:
                for earlier in (v.producer for v in node.dependencies if not is_stored(v)):
                    if earlier is None or earlier in unit or earlier in read:
                        continue
                    if earlier not in made:
                        unit.add(earlier)
                        queue.append(earlier)
                    elif all(part.op.pure for part in made[earlier]):
                        shared[earlier] = None
                if len(unit) > _MAX_UNIT:
                    return
            yield tuple(sorted(unit, key=self._places.__getitem__))
            if not shared:
                return
            unit.update(shared)
            queue = list(shared)
