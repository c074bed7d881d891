"""From a converted model to its module tree."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Mapping, Sequence

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes
from irimport.modules.functions import Functions
from irimport.modules.layer_ops import layer_op
from irimport.modules.layers import held_operands, layer_weights, with_layers
from irimport.modules.local_copies import with_local_copies
from irimport.modules.placement import Placement
from irimport.modules.tree import Layer, Module, ModuleTree, Path, is_index, prefixes
from irimport.modules.views import with_plain_views
from irimport.passes.legalization import decomposed

_MAX_GAPS = 16
"""A list has at most this many more empty places than modules."""


def module_tree(
    model: CoreModel,
    *,
    is_layer: Callable[[CoreNode], bool] = lambda node: held_operands(node) is not None,
    reserved: Container[str] = (),
) -> ModuleTree:
    """The modules of a converted model, as its scopes and the keys of its weights tell them.

    Args:
        model: The model, in the ops that the framework takes.
        is_layer: Whether the framework has a layer for a node. It is asked of those that read
            weights as a layer does, of dropout, and of a node that is all of a list's item.
        reserved: The names that the framework's modules cannot give to their parts.
    """
    graph = with_local_copies(with_plain_views(with_layers(model.graph)))
    unread = [value for value in model.unread if isinstance(value, Value)]
    while True:
        placement = Placement(graph, _candidates(graph, is_layer), reserved, unread)
        layers = placement.layers
        spare = {n for n in placement.nodes if n.op.domain == layer_op.domain and n not in layers}
        if not spare:
            break
        graph = decomposed(graph, spare)
    parts = _parts(placement)
    lists = _lists(parts, placement)
    functions = Functions(graph, placement, lists)
    weights = {path: weight for weight, paths in placement.weights.items() for path in paths}
    modules: dict[Path, Module | Layer] = {layer.path: layer for layer in layers.values()}
    existing = {p for path in (*modules, *weights, *functions.forwards) for p in prefixes(path)}

    def module_at(path: Path) -> Module | Layer:
        if path not in modules:
            own = [(*path, name) for name in parts[path] if (*path, name) in existing]
            modules[path] = Module(
                path,
                placement.class_names.get(path, ""),
                {each[-1]: module_at(each) for each in own if each not in weights},
                {each[-1]: weights[each] for each in own if each in weights},
                functions.forwards.get(path),
                path in functions.chains,
            )
        return modules[path]

    module_at(())
    return ModuleTree(graph, modules, lists, dict(placement.weights), functions.series)


def _candidates(
    graph: CoreGraph, is_layer: Callable[[CoreNode], bool]
) -> dict[CoreNode, Mapping[str, Value]]:
    """The nodes that may be layers, with their weights."""
    nodes = all_nodes(graph)
    counts = collections.Counter(node.scope for node in nodes)
    found: dict[CoreNode, Mapping[str, Value]] = {}
    for node in nodes:
        weights = layer_weights(node)
        is_item = bool(node.scope) and is_index(node.scope[-1].name.rpartition(".")[2])
        if is_item and counts[node.scope] == 1 and not any(node.inputs[1:]):
            weights = {}
        if weights is not None and is_layer(node):
            found[node] = weights
    return found


def _parts(placement: Placement) -> Mapping[Path, dict[str, None]]:
    """The names inside each path, in running order."""
    parts: dict[Path, dict[str, None]] = collections.defaultdict(dict)
    homes = (path for paths in placement.weights.values() for path in paths)
    for path in dict.fromkeys([*placement.nodes.values(), *homes]):
        for prefix in prefixes(path):
            parts[prefix[:-1]][prefix[-1]] = None
    return parts


def _lists(
    parts: Mapping[Path, dict[str, None]], placement: Placement
) -> dict[Path, Sequence[int]]:
    """The modules that hold numbered modules and nothing else, with those numbers."""
    holding = {p for paths in placement.weights.values() for w in paths for p in prefixes(w)}
    holding.update(p for layer in placement.layers.values() for p in prefixes(layer.path))
    lists: dict[Path, Sequence[int]] = {}
    for path, names in parts.items():
        indices = sorted(int(name) for name in names if is_index(name))
        is_list = indices and not any((*path, n) in holding for n in names if not is_index(n))
        if is_list and indices[-1] < 2 * len(indices) + _MAX_GAPS:
            lists[path] = indices
    return lists
