"""The pass `roles`, with which a user tells what a file cannot: what trains, and what is tied."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes, operands_named
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.views import viewed
from irimport.ir import Provenance, Role
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted, suggestion
from irimport.modules.layer_ops import layer_op
from irimport.modules.layers import held_operands
from irimport.modules.rearrangements import as_weight, sources_of
from irimport.modules.recovery import module_tree
from irimport.modules.tree import Layer, ModuleTree
from irimport.modules.weights import are_equal, replaced
from irimport.passes.definition import Pass, with_graph
from irimport.passes.legalization import decomposed

_TIES = ("tied", "untied")
_SETTINGS = ("parameter", "frozen", "buffer", "constant", *_TIES)


def roles(model: CoreModel, /, **settings: str) -> CoreModel:
    """Set the role or the tie of the weights whose keys, or names in the file, match each glob.

    Ties are set first. Of two globs that match a weight, the later one holds.
    """
    for glob, setting in settings.items():
        if setting not in _SETTINGS:
            raise InputError(
                f"{quoted(glob)} cannot be made {quoted(str(setting))}: "
                f"choose one of {', '.join(_SETTINGS)}"
            )
    for glob, setting in settings.items():
        if setting in _TIES:
            tree = module_tree(model)
            matched = _matches(glob, _by_key(tree))
            graph = _tied(tree, matched) if setting == "tied" else _untied(tree, matched)
            layers = {node for node in all_nodes(graph) if node.op.domain == layer_op.domain}
            model = with_graph(model, decomposed(graph, layers))
    settings = {glob: setting for glob, setting in settings.items() if setting not in _TIES}
    return with_graph(model, _with_roles(model, settings)) if settings else model


def _by_key(tree: ModuleTree) -> dict[str, Value]:
    return {".".join(path): weight for weight, paths in tree.paths.items() for path in paths}


def _matches(glob: str, weights: Mapping[str, Value]) -> dict[str, Value]:
    found = {k: w for k, w in weights.items() if k == glob or fnmatch.fnmatchcase(k, glob)}
    if not found:
        hint = suggestion(glob, weights) or f"; there are {listed(weights)}"
        raise InputError(f"no weight matches {quoted(glob)}{hint}")
    return found


def _with_roles(model: CoreModel, settings: Mapping[str, str]) -> CoreGraph:
    tree, graph = module_tree(model), model.graph
    own = {value for value in graph.initializers if value.is_weight}
    weights = {value.name: value for value in graph.initializers if value in own} | _by_key(tree)
    layers = [each for each in tree.modules.values() if isinstance(each, Layer)]
    held = {weight for layer in layers for weight in layer.weights.values()}
    statistics = {
        viewed(value, [ops.cast])
        for node in all_nodes(graph)
        for value in operands_named(node, node.op.traits.statistics)
    }
    told: dict[Value, Provenance] = {}
    for glob, setting in settings.items():
        for weight in _matches(glob, weights).values():
            # A layer's own weight cannot be a buffer, but it can be as fixed as one.
            is_frozen = setting == "frozen" or (setting == "buffer" and weight in held)
            for source in sources_of(weight, own):
                can_train = source.dtype.is_float and source not in statistics
                if setting == "constant" or (can_train and not is_frozen):
                    role = Role(setting)
                    told[source] = attrs.evolve(source.provenance, role=role, frozen=False)
                elif source.role is Role.PARAMETER:
                    told[source] = attrs.evolve(source.provenance, frozen=is_frozen)
    new = {old: stored(old.initializer, old.name, each) for old, each in told.items()}  # type: ignore[arg-type]
    return replaced(graph, new)


def _tied(tree: ModuleTree, matched: Mapping[str, Value]) -> CoreGraph:
    (key, first), *others = matched.items()
    if different := [other for other, weight in others if not are_equal(first, weight)]:
        raise InputError(f"{quoted(key)} cannot be tied to {listed(different)}: the tensors differ")
    keys = [other for other, weight in _by_key(tree).items() if weight in matched.values()]
    told = attrs.evolve(first.provenance, key=keys[0], verbatim=True, aliases=tuple(keys[1:]))
    return replaced(tree.graph, dict.fromkeys(matched.values(), as_weight(first, first.name, told)))


def _untied(tree: ModuleTree, matched: Mapping[str, Value]) -> CoreGraph:
    """Each layer among the matched gets a copy. The other layers go on sharing one."""
    own: dict[CoreNode, dict[Value, Value]] = collections.defaultdict(dict)
    for weight in dict.fromkeys(matched.values()):
        layers = {".".join(path): tree.modules.get(path[:-1]) for path in tree.paths[weight]}
        keys = [key for key, layer in layers.items() if isinstance(layer, Layer)]
        groups = [[key] for key in keys if key in matched]
        groups += filter(None, [[key for key in keys if key not in matched]])
        for group in groups if groups[1:] else ():
            told = attrs.evolve(weight.provenance, key=group[0], verbatim=True, aliases=())
            copy = as_weight(weight, group[0], told)
            for key in group:
                for node in _calls(tree.graph, layers[key]):
                    own[node][weight] = copy
    if not own:
        raise InputError(f"no layer shares its weight with another among {listed(matched)}")

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node not in own:
            return None
        return new.copy(node, [v and own[node].get(v, new[v]) for v in node.inputs])

    return rebuild(tree.graph, visit)


def _calls(graph: CoreGraph, layer: Any) -> list[CoreNode]:
    first = layer.node
    alike = (node for node in all_nodes(graph) if (node.op, node.scope) == (first.op, first.scope))
    return [node for node in alike if held_operands(node) == layer.weights]


ROLES = Pass("roles", roles, needs="globs, as in roles:backbone.*=frozen")
