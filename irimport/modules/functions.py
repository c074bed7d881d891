"""Making a function of the nodes that lie in one module, and a call of it in their place."""

from __future__ import annotations

import collections
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import attrs

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_values
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.ir.types import map_dims
from irimport.modules.loops import Roller, is_comparable
from irimport.modules.placement import Placement
from irimport.modules.schedule import Unit, schedule
from irimport.modules.series import series_in
from irimport.modules.signatures import grouped, main_first, passed_sizes, without_spare
from irimport.modules.tree import (
    Argument,
    Call,
    Control,
    Function,
    Path,
    Step,
    is_index,
    prefixes,
    values_in,
)

_LEAST_NODES = 4
"""A module without weights and with fewer nodes reads better as part of its parent."""


@attrs.frozen
class _Form:
    """The nodes of a call, apart from which values and symbols they have.

    Attributes:
        key: Equal for calls that one function can serve.
        values: What the nodes read and give, in the order of first mention.
        symbols: Likewise.
    """

    key: Hashable
    values: Sequence[Value]
    symbols: Sequence[Expr]


class Functions:
    """Finds the function of each module of a graph.

    Of the calls of one module, those that differ from the one with the most nodes are left to the
    module around it.

    Attributes:
        forwards: The function at each path that has one.
        chains: The lists among those.
        series: The inputs and outputs of the model that functions pass on as lists.
    """

    def __init__(
        self, graph: CoreGraph, placement: Placement, lists: Mapping[Path, Sequence[int]]
    ) -> None:
        self.forwards: dict[Path, Function] = {}
        self._placement = placement
        self._roller = Roller(lists, self.forwards)
        self.chains = self._roller.chains
        self.series = series_in(graph, placement.nodes, lists)
        self._results = set(graph.outputs)
        self._bodies: dict[Path, Sequence[CoreNode]] = {}
        self._binders = {name: v for v in all_values(graph) for name, _ in v.binds}
        self._reads = {node: self._read_by(node) for node in all_nodes(graph)}
        counts = collections.Counter(p for path in placement.nodes.values() for p in prefixes(path))
        holding = {p for paths in placement.weights.values() for w in paths for p in prefixes(w)}
        layers = {layer.path for layer in placement.layers.values()}
        holding.update(prefix for path in layers for prefix in prefixes(path))
        self._callable = {
            path
            for path, count in counts.items()
            if path not in lists and path not in layers
            if path in holding or count >= _LEAST_NODES or is_index(path[-1])
        }
        steps = self._steps((), graph.nodes, graph.outputs)
        sizes = passed_sizes(graph.inputs, steps)
        self.forwards[()] = Function(graph.inputs, steps, graph.outputs, sizes)

    def _read_by(self, node: CoreNode) -> list[Value]:
        """Its dependencies, and the values that give the sizes that only data tells."""
        nodes = [node, *(each for graph in node.subgraphs for each in all_nodes(graph))]
        symbols = {name for each in nodes for name in each.symbols}
        for value in node.outputs if node.subgraphs else ():
            symbols.update(*(dim.symbols for dim in _symbolic_dims(value)))
        at_hand = {dim.name for value in node.inputs if value for dim in _symbolic_dims(value)}
        own = {*node.outputs, *(value for graph in node.subgraphs for value in all_values(graph))}
        binders = (self._binders.get(name) for name in sorted(symbols - at_hand))
        return [*node.dependencies, *(v for v in binders if v and v not in own)]  # type: ignore[list-item]

    def _steps(self, path: Path, nodes: Sequence[CoreNode], wanted: Iterable[Value]) -> list[Step]:
        """The code of the module at `path` for `nodes`, whose `wanted` results are read later."""
        wanted = set(wanted)
        return self._roller.roll(self._unrolled(path, path, nodes, wanted), wanted)

    def _unrolled(
        self, path: Path, scope: Path, nodes: Sequence[CoreNode], wanted: Collection[Value]
    ) -> list[Step]:
        """`nodes` lie in the module at `scope`, which is that at `path` or one inside it."""

        def submodule_of(node: CoreNode) -> Path | None:
            place = self._placement.nodes[node]
            inner = prefixes(place)[len(scope) :] if place[: len(scope)] == scope else ()
            return next((prefix for prefix in inner if prefix in self._callable), None)

        units = schedule(nodes, submodule_of, self._reads, self._placement.layers)
        leaving = set(wanted)
        calls: dict[Path, list[Unit]] = collections.defaultdict(list)
        for unit in units:
            leaving.update(self._free(unit.nodes))
            if unit.path is not None:
                calls[unit.path].append(unit)
        leaving.update(_results_of_siblings(units, leaving))
        for callee, own in calls.items():
            if callee not in self.forwards:
                self._define(callee, own, leaving)
        steps: list[Step] = []
        for unit in units:
            if unit.path is None:
                steps.append(self._own_step(path, unit.nodes[0]))
            elif (call := self._call(unit.path, unit.nodes, leaving)) is not None:
                steps.append(call)
            else:
                steps += self._unrolled(path, unit.path, unit.nodes, leaving)
        return steps

    def _own_step(self, path: Path, node: CoreNode) -> Step:
        if (layer := self._placement.layers.get(node)) is not None:
            held = layer.weights.values()
            inputs = values_in(node.inputs[:1]) + [
                v for v in values_in(node.inputs[1:]) if v not in held
            ]
            return Call(layer.path, inputs, node.outputs)
        blocks = [
            Function(graph.inputs, self._steps(path, graph.nodes, graph.outputs), graph.outputs)
            for graph in node.subgraphs
        ]
        return Control(node, blocks) if blocks else node

    def _free(self, nodes: Sequence[CoreNode]) -> list[Value]:
        """What `nodes` read and do not give, in the order of first use."""
        given = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys(value for node in nodes for value in self._reads[node])
        return [value for value in read if value not in given]

    def _define(self, path: Path, calls: Sequence[Unit], leaving: Collection[Value]) -> None:
        nodes = self._bodies[path] = max((unit.nodes for unit in calls), key=len)
        wanted = {value for node in nodes for value in node.outputs if value in leaving}
        form = self._form(nodes) if len(calls) > 1 else None
        for other in (self._form(unit.nodes) for unit in calls if form):
            if form and other.key == form.key:
                pairs = zip(form.values, other.values, strict=True)
                wanted.update(own for own, theirs in pairs if theirs in leaving)
        outputs = [value for node in nodes for value in node.outputs if value in wanted]
        inner = [value for value in outputs if value not in self._results] or outputs
        if inner and [value.type for value in inner].count(inner[-1].type) == 1:
            inner = inner[-1:]  # The main result is made last.
        outputs = list(dict.fromkeys([*inner, *outputs]))
        steps = self._steps(path, nodes, outputs)
        inputs = [value for value in self._free(nodes) if not self._is_at_hand(value, path)]
        read = {value for node in nodes for value in node.dependencies}
        inputs = main_first(without_spare(inputs, read, steps), steps, outputs)
        taken, given = grouped(inputs, outputs, steps, self.series)
        self.forwards[path] = Function(taken, steps, given, passed_sizes(inputs, steps))

    def _is_at_hand(self, value: Value, path: Path) -> bool:
        if not value.in_checkpoint:
            return value.initializer is not None
        return any(home[: len(path)] == path for home in self._placement.weights[value])

    def _call(
        self, path: Path, nodes: Sequence[CoreNode], leaving: Collection[Value]
    ) -> Call | None:
        """The call that does the work of `nodes`, if the module's function does."""
        function = self.forwards[path]
        if nodes is self._bodies[path]:
            return Call(path, function.inputs, function.outputs, function.sizes)
        first, form = self._form(self._bodies[path]), self._form(nodes)
        if form.key != first.key:
            return None
        values = dict(zip(first.values, form.values, strict=True))
        symbols = {str(a.name): b for a, b in zip(first.symbols, form.symbols, strict=True)}

        def mapped(arguments: Sequence[Argument]) -> list[Argument]:
            get = values.__getitem__
            return [get(a) if isinstance(a, Value) else tuple(map(get, a)) for a in arguments]

        outputs = mapped(function.outputs)
        given = set(values_in(outputs))
        if any(v in leaving and v not in given for node in nodes for v in node.outputs):
            return None
        sizes = [dims.substitute(dim, symbols) for dim in function.sizes]
        return Call(path, mapped(function.inputs), outputs, sizes)

    def _form(self, nodes: Sequence[CoreNode]) -> _Form:
        numbers: dict[Value, int] = {}
        symbols: dict[str, Dim] = {}

        def dim_key(dim: Dim | None) -> Dim | None:
            if not isinstance(dim, Expr):
                return dim
            for name in sorted(dim.symbols - symbols.keys()):
                symbols[name] = dims.symbol(f"s{len(symbols)}", signed=True)
            return dims.substitute(dim, symbols)

        def value_key(value: Value | None) -> Hashable:
            if value is None:
                return None
            number = numbers.setdefault(value, len(numbers))
            if value.initializer is None:
                return number, map_dims(value.type, dim_key)
            is_plain = value.known is not None and not value.in_checkpoint
            return (number, value.type, value.known.tobytes()) if is_plain else value  # type: ignore[union-attr]

        def node_key(node: CoreNode) -> Hashable:
            params = dict(node.params)
            for name in node.op.dim_parameters:
                held = params[name]
                params[name] = [*map(dim_key, held)] if isinstance(held, tuple) else dim_key(held)
            values = tuple(map(value_key, (*node.inputs, *self._reads[node], *node.outputs)))
            if not is_comparable(node):
                return node
            return node.op, self._placement.nodes[node], values, repr(params)

        key = tuple(map(node_key, nodes))
        return _Form(key, list(numbers), [dims.symbol(name) for name in symbols])


def _results_of_siblings(units: Sequence[Unit], leaving: Collection[Value]) -> list[Value]:
    """Like items of a list return the same, even if only the first one's is read."""
    siblings = collections.defaultdict(list)
    for unit in units:
        if unit.path and is_index(unit.path[-1]):
            outline = tuple((node.op, len(node.outputs)) for node in unit.nodes)
            siblings[unit.path[:-1], outline].append([v for n in unit.nodes for v in n.outputs])
    columns = (column for rows in siblings.values() for column in zip(*rows, strict=True))
    return [value for each in columns if any(v in leaving for v in each) for value in each]


def _symbolic_dims(value: Value) -> list[Expr]:
    shape = value.type.shape if isinstance(value.type, TensorType) else None
    return [dim for dim in shape or () if isinstance(dim, Expr)]
