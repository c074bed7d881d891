"""Emitting a graph anew, with each site in the layout that was chosen for it."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_values
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import TensorType
from irimport.ops.control.flow import repeat_or_skip
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.layout.perms import Perm, composed, inverse, last_channels, unmoved
from irimport.passes.layout.plan import Planner
from irimport.passes.layout.sites import Site, moved_params, passages_of, rank_of, site_of
from irimport.passes.weights.computed import folded
from irimport.passes.weights.views import at_weights, is_reshape, permuted


def rearranged(graph: CoreGraph, *, channels_last: bool) -> CoreGraph:
    """`graph` with as few transposes as are found, lying as far from its layers as they can.

    With `channels_last`, every op that has that parameter gets it, and a weight that is needed in
    another layout is stored so. Without it, such ops and all weights stay as they are.
    """
    nodes = all_nodes(graph)
    layers = [node for node in nodes if _is_layer(node)]
    turned = {n for n in layers if channels_last and not n.params.get("channels_last")}
    if not (layers if channels_last else any(node.op is ops.transpose for node in nodes)):
        return graph
    mover = _Mover(graph, nodes, turned, stores=channels_last)
    return remove_dead_code(rebuild(graph, mover.visit)) if mover.has_work(nodes) else graph


def _is_layer(node: CoreNode) -> bool:
    if "channels_last" not in node.op.signature.parameters or node.op.infer is None:
        return False
    return all((rank_of(value) or 0) > 2 for value in (node.inputs[0], node.outputs[0]))


def _weight_like(graph: CoreGraph, nodes: Sequence[CoreNode]) -> set[Value]:
    """The stored values, and those that are made of such and have no more elements."""
    found = set(graph.initializers)
    for node in nodes:
        operands = [value for value in node.inputs if value is not None]
        if not operands or not found.issuperset(operands) or node.subgraphs or not node.op.pure:
            continue
        room = sum(value.size for value in operands)
        for value in node.outputs:
            size = None if rank_of(value) is None else value.size
            if isinstance(size, int) and size <= room:  # type: ignore[operator]
                found.add(value)
    return found


class _Mover:
    """Each old value becomes one of its own layout, most often a transpose that nothing reads."""

    def __init__(
        self, graph: CoreGraph, nodes: Sequence[CoreNode], turned: set[CoreNode], *, stores: bool
    ) -> None:
        self._turned, self._stores = turned, stores
        self._free = _weight_like(graph, nodes)
        self._sites: dict[CoreNode, Sequence[Site | None]] = {}
        bodies = (node.subgraphs[0] for node in nodes if node.op is ops.while_)
        planner = Planner(self._free, {value for body in bodies for value in all_values(body)})
        _fix(planner, [*graph.inputs, *graph.outputs])
        for node in nodes:
            if node in turned or (node.op is not ops.transpose and not self._is_free(node)):
                self._describe(node, planner)
        self._layouts = planner.plan()
        self._views: dict[tuple[int, Value, Perm], tuple[Value, object]] = {}
        self._origins: dict[Value, tuple[Value, Perm]] = {}
        self._weights: dict[tuple[Value, Perm], Value] = {}

    def _is_free(self, node: CoreNode) -> bool:
        return bool(node.outputs) and self._free.issuperset(node.outputs)

    def _describe(self, node: CoreNode, planner: Planner) -> None:
        values = collections.Counter([*node.inputs, *node.outputs])
        for subgraph in node.subgraphs:
            values.update([*subgraph.inputs, *subgraph.outputs])
        if _is_layer(node):
            layout = last_channels if node in self._turned else unmoved
            for value in filter(None, (node.inputs[0], node.outputs[0])):
                planner.fix(value, layout(value.rank), is_anchor=True)
                values[value] -= 1
        else:
            self._sites[node] = passages_of(node) if node.subgraphs else [site_of(node)]
            for site in filter(None, self._sites[node]):
                planner.add(site)
                values.subtract(port.value for port in (*site.operands, *site.results) if port)
        _fix(planner, +values)

    def has_work(self, nodes: Sequence[CoreNode]) -> bool:
        """Whether the new graph would differ."""
        transposes = {n for n in nodes if n.op is ops.transpose and not self._is_free(n)}
        operands = ((node.inputs[0], node.params["perm"]) for node in transposes)
        return bool(self._turned or self._layouts) or any(
            x and (x.producer in transposes or is_reshape(x.shape, perm)) for x, perm in operands
        )

    def visit(self, node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        """The results of `node`, if it changes."""
        if node.op is ops.transpose and not self._is_free(node):
            return self._view(new, new.operands(node)[0], node.params["perm"])
        if node in self._turned:
            return self._with_channels_last(node, new)
        sites = self._sites.get(node, ())
        layouts = [self._layouts.get(site) if site else None for site in sites]
        if not any(layouts):
            return None
        if node.subgraphs:
            return self._passed(node, layouts, new)
        return self._moved(node, sites[0], new) if sites[0] else None

    def _with_channels_last(self, node: CoreNode, new: Rebuilder) -> Sequence[Value]:
        x, params = node.inputs[0], new.params(node) | {"channels_last": True}
        assert x is not None
        operands = [self._operand(new, x, last_channels(x.rank)), *new.operands(node)[1:]]
        first, *rest = new.builder.apply(node.op, operands, params)
        return [self._view(new, first, inverse(last_channels(first.rank))), *rest]

    def _moved(self, node: CoreNode, site: Site, new: Rebuilder) -> Sequence[Value]:
        perm, params = self._layouts[site], new.params(node)
        layouts = [port.layout(perm) for port in site.results]
        operands = list(new.operands(node))
        for index, port in enumerate(site.operands):
            if port is not None:
                layout = port.layout(perm) if site.reshapes else perm
                operands[index] = self._operand(new, port.value, layout)
        if site.reshapes:
            params["shape"] = [params["shape"][axis] for axis in layouts[0]]
        if site.operands[0] is not None:  # Axes are those of the first operand.
            params = moved_params(node, params, perm)
        results = new.builder.apply(node.op, operands, params)
        return [self._view(new, *pair) for pair in zip(results, map(inverse, layouts), strict=True)]

    def _passed(
        self, node: CoreNode, layouts: Sequence[Perm | None], new: Rebuilder
    ) -> Sequence[Value]:
        """An `if` whose results, or a `while` whose state, have other layouts."""

        def moved(olds: Sequence[Value]) -> list[Value]:
            pairs = zip(olds, layouts, strict=False)
            values = [self._operand(new, old, each) if each else new[old] for old, each in pairs]
            return values + [new[old] for old in olds[len(layouts) :]]

        def restored(values: Sequence[Value]) -> list[Value]:
            pairs = zip(values, layouts, strict=False)
            first = [self._view(new, v, inverse(each)) if each else v for v, each in pairs]
            return [*first, *values[len(layouts) :]]

        def branch(graph: CoreGraph) -> list[Value]:
            new.inline(graph, ())
            return moved(graph.outputs)

        def body(*state: Value) -> list[Value]:
            (graph,) = node.subgraphs
            return [new.inline(graph, restored(state))[0], *moved(graph.outputs[1:])]

        condition = new.operands(node)[0]
        if node.op is ops.if_:
            branches = (functools.partial(branch, graph) for graph in node.subgraphs)
            return restored(ops.cond(condition, *branches))
        pieces = [new.type_of(old) for old in node.outputs[len(layouts) :]]
        start = moved([value for value in node.inputs[1:] if value])
        return restored(repeat_or_skip(condition, start, body, pieces))

    def _operand(self, new: Rebuilder, old: Value, layout: Perm) -> Value:
        """What `old` has become, in `layout`. That may be of a rank to which it broadcasts."""
        x = new[old]
        if not x.rank:
            return x
        if old in self._free:
            return at_weights(x, lambda each: self._weight(each, layout))
        missing = len(layout) - x.rank
        x = self._view(new, x, tuple(axis - missing for axis in layout if axis >= missing))
        sizes = iter(x.shape)
        shape = [next(sizes) if axis >= missing else 1 for axis in layout]
        return x if tuple(shape) == (1,) * missing + x.shape else ops.reshape(x, shape=shape)

    def _weight(self, x: Value, layout: Perm) -> Value:
        if not self._stores or x.initializer is None or (x.known is not None and not x.is_weight):
            return permuted(x, layout)
        whole = (1,) * (len(layout) - x.rank) + x.initializer.shape
        shape = tuple(whole[axis] for axis in layout)
        if shape == whole and is_reshape(whole, layout):
            return x
        if (x, layout) not in self._weights:
            self._weights[x, layout] = folded(
                x, lambda array: array.reshape(whole).transpose(layout), TensorType(x.dtype, shape)
            )
        return self._weights[x, layout]

    def _view(self, new: Rebuilder, x: Value, perm: Perm) -> Value:
        """The transpose of the new value `x`, made once in each graph, and never of a transpose."""
        origin, first = self._origins.get(x) or (x, unmoved(x.rank))
        perm, nodes = composed(first, perm), new.builder.nodes
        key = (id(nodes), origin, perm)
        if key not in self._views:
            view = permuted(origin, perm)
            self._views[key] = view, nodes  # An `id` is unique only while its object lives.
            if view is not origin:
                self._origins[view] = origin, perm
        return self._views[key][0]


def _fix(planner: Planner, values: Iterable[Value | None]) -> None:
    for value in values:
        if value is not None and (rank_of(value) or 0) > 1:
            planner.fix(value, unmoved(value.rank))
