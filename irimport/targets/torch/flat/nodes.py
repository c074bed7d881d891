"""An fx graph as plain data, for copying and pickling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from torch import fx

from irimport.targets.torch.source.definitions import Definitions, public_name
from irimport.targets.torch.source.namespace import defined_by, is_generated

ORIGIN = "irimport_origin"
"""The key in an fx node's `meta` of the text that says which source node it came from."""

PlainNode: TypeAlias = tuple[str, Any, Any, str, str]
"""A node's op, target, arguments, name and origin. An argument that is a node is `{name}`."""


def plain_nodes(graph: fx.Graph) -> list[PlainNode]:
    """The nodes of `graph`."""

    def plain(held: Any) -> Any:
        if isinstance(held, dict):
            return {key: plain(item) for key, item in held.items()}
        if isinstance(held, slice):
            return slice(*plain((held.start, held.stop, held.step)))
        if isinstance(held, list | tuple):
            return (list if isinstance(held, list) else tuple)(map(plain, held))
        return {held.name} if isinstance(held, fx.Node) else held

    return [
        (
            node.op,
            node.target,
            plain((node.args, node.kwargs)),
            node.name,
            node.meta.get(ORIGIN, ""),
        )
        for node in graph.nodes
    ]


def saved(nodes: Sequence[PlainNode]) -> list[PlainNode]:
    """`nodes` with the source code of each function of ours, which a later release may not have."""

    def target_of(function: Any) -> Any:
        module = getattr(function, "__module__", None) or ""
        if public_name(function) or not (module.startswith("irimport.") or is_generated(module)):
            return function
        name = (definitions := Definitions()).name_of(function)
        return function if definitions.foreign else {"text": definitions.module(), "name": name}

    targets = {t: target_of(t) for t in {node[1] for node in nodes} if not isinstance(t, str)}
    return [(op, targets.get(target, target), *rest) for op, target, *rest in nodes]  # type: ignore[misc]


def graph_of(nodes: Sequence[PlainNode]) -> fx.Graph:
    """The graph of what `plain_nodes` or `saved` gave."""
    graph = fx.Graph()
    made: dict[str, fx.Node] = {}
    for op, target, arguments, name, origin in nodes:
        if isinstance(target, dict):
            target = defined_by(target["text"], {})[target["name"]]
        args, kwargs = fx.node.map_aggregate(
            arguments, lambda each: made[min(each)] if isinstance(each, set) else each
        )
        made[name] = graph.create_node(op, target, args, kwargs, name)
        made[name].meta[ORIGIN] = origin
    return graph
