"""The keys that the first release of the tree gave to weights. This never changes."""

from __future__ import annotations

import collections
import functools
import keyword
import os
import re
from collections.abc import Iterable, Mapping, Sequence

import attrs
from torch import nn

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.roles import operand_names
from irimport.ir import Role, Scope
from irimport.modules.tree import Path, is_index, prefixes
from irimport.targets.torch.checkpoints.released_layers import (
    released_graph,
    released_layers,
    released_weights,
)

_TAKEN = frozenset([*dir(nn.Module), "training", "expect"])
_MAX_DEPTH = 32
_CLASSES = {
    **dict.fromkeys(["tanh", "relu"], "rnn"),
    "channel_prelu": "prelu",
    "block_quantized_linear": "block_linear",
    "dropout_training": "dropout",
}


@attrs.frozen
class ReleasedKeys:
    """The `state_dict` of a tree.

    Attributes:
        weights: The weight of each key.
        layers: The weights of each node that was a layer, by name.
        named: The key that a weight of the converted graph had outside layers, if it had a name.
        unnamed: The keys of the weights outside layers that had no name, in running order. They
            depended on the calls around them, so a saved one may differ.
    """

    weights: Mapping[str, Value]
    layers: Mapping[CoreNode, Mapping[str, Value]]
    named: Mapping[Value, str]
    unnamed: Sequence[str]


def released_keys(converted: CoreGraph) -> ReleasedKeys:
    """Those of a graph that is converted for PyTorch."""
    graph = released_graph(converted)
    layers = released_layers(graph)
    places = _Places(all_nodes(graph), layers)
    weights = {
        ".".join((*places.paths[node], name)): weight
        for node, held in layers.items()
        for name, weight in held.items()
    }
    hints, unnamed = operand_names(graph), []
    for weight, readers in places.loose.items():
        path = places.named(weight.provenance.key)
        is_unnamed = not path
        if is_unnamed:
            leaf = hints.get(weight, "weight" if weight.role is Role.PARAMETER else "table")
            path = (*os.path.commonprefix([places.paths[node] for node in readers]), leaf)  # noqa: RUF071
        key = ".".join(places.free(places.outside_layers(path[:-1]), path[-1]))
        weights[key] = weight
        unnamed += [key] * is_unnamed
    paths = {value: places.named(value.name) for value in released_weights(converted).values()}
    named = {value: ".".join(path) for value, path in paths.items() if path}
    return ReleasedKeys(weights, layers, named, unnamed)


@functools.lru_cache(maxsize=4096)
def _attribute(text: str) -> str:
    word = re.sub(r"[^A-Za-z0-9_]+", "_", text[:200]).lstrip("_") or "unnamed"
    if word[0].isdigit() and not is_index(word):
        return f"n{word}"
    return f"{word}_" if keyword.iskeyword(word) or word in _TAKEN else word


@functools.lru_cache(maxsize=4096)
def _scope_path(scope: tuple[Scope, ...]) -> Path:
    words = [word for level in scope for word in level.name.split(".")]
    return tuple(map(_attribute, words[:_MAX_DEPTH]))


def _all_prefixes(paths: Iterable[Path]) -> list[Path]:
    return [prefix for path in paths for prefix in prefixes(path)]


class _Places:
    """`paths` has the module of each node, and `loose` the readers of weights outside layers."""

    def __init__(
        self, nodes: Sequence[CoreNode], layers: Mapping[CoreNode, Mapping[str, Value]]
    ) -> None:
        self.paths = {node: _scope_path(tuple(node.scope)) for node in nodes}
        self._layers, self._layer_paths = layers, set[Path]()
        self._counts = collections.Counter[tuple[Path, str]]()
        starts = {path[:2] for path in self.paths.values() if path}
        roots = {start[0] for start in starts}
        self._prefixed = {"".join(s): s for s in starts if "".join(s) not in roots}
        held = {weight for weights in layers.values() for weight in weights.values()}
        self.loose: dict[Value, list[CoreNode]] = {}
        for node in nodes:
            for value in (*node.inputs, *(v for inner in node.subgraphs for v in inner.outputs)):
                if value and value.is_weight and value.provenance.key and value not in held:
                    self.loose.setdefault(value, []).append(node)
        self._complete_scopes()
        self._place_layers()

    def dotted(self, name: str) -> Path:
        """The path that the name of a weight is, if it is one."""
        *owner, leaf = name.split(".")
        if not (owner and leaf.isidentifier()) or re.search("[/:]", name):
            return ()
        first, *rest = map(_attribute, [*owner[:_MAX_DEPTH], leaf])
        return (*self._prefixed.get(first, (first,)), *rest)

    def named(self, name: str) -> Path:
        """Where a weight outside layers lay by its name, if that told."""
        is_word = name.isidentifier() and not re.fullmatch(r"val_\d+", name)
        return (name,) if is_word else self.dotted(name)

    def _names(self, node: CoreNode) -> list[str]:
        return [
            weight.provenance.key for weight in self._layers[node].values() if weight.provenance.key
        ]

    def _uses(self) -> collections.Counter[str]:
        held = {(self.paths[node], name) for node in self._layers for name in self._names(node)}
        return collections.Counter(name for _, name in held)

    def _complete_scopes(self) -> None:
        uses, whole = self._uses(), dict[Path, Path]()
        pairs = [
            (self.paths[node], self.dotted(name)[:-1])
            for node in self._layers
            for name in self._names(node)
            if uses[name] == 1
        ]
        for scope, owner in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
            shared = len(os.path.commonprefix([scope[::-1], owner[::-1]]))  # noqa: RUF071
            for cut in range(shared):
                whole.setdefault(scope[: len(scope) - cut], owner[: len(owner) - cut])
        for node, path in self.paths.items():
            known = max(filter(whole.__contains__, prefixes(path)), key=len, default=())
            self.paths[node] = whole.get(known, ()) + path[len(known) :]

    def _place_layers(self) -> None:
        uses, wishes, again = self._uses(), dict[CoreNode, Path](), dict[CoreNode, CoreNode]()
        alike: dict[object, CoreNode] = {}
        for node, held in self._layers.items():
            path = self.paths[node]
            has_own = not held or "running_mean" in held  # Each call had its own statistics.
            first = alike.setdefault(
                node if has_own else (node.op, repr(node.params), *held.values()), node
            )
            if first is not node and _is_same_module(self.paths[first], path):
                again[node] = first
                continue
            names = (name for name in self._names(node) if uses[name] == 1 or not path)
            named = [owner for name in names if (owner := self.dotted(name)[:-1])]
            operators = {source.op_type.removesuffix("NBits") for source in node.sources}
            is_scope = path in named or any(o == (*path, op) for o in named[:1] for op in operators)
            wishes[node] = path if is_scope or not named else named[0]
        owners = [self.dotted(weight.provenance.key)[:-1] for weight in self.loose]
        claims = collections.Counter(_all_prefixes([*wishes.values(), *owners]))
        parents = set(_all_prefixes(path[:-1] for path in self.paths.values()))
        others = {path for node, path in self.paths.items() if node not in self._layers}
        self._taken = {*claims, *parents, *others}
        for node, path in wishes.items():
            if claims[path] != 1 or path in parents or (path in others and not self._layers[node]):
                path = self.free(path, self._stem(node))
            self.paths[node] = path
            self._layer_paths.add(path)
        self.paths |= {node: self.paths[first] for node, first in again.items()}

    def _stem(self, node: CoreNode) -> str:
        for name in self._names(node):
            leaf = name.rpartition(".")[2]
            stem = re.sub(r"_?(weights?|bias|kernel|gamma|beta)$", "", leaf)
            if leaf.isidentifier() and stem not in ("", leaf):
                return stem
        kind: str = node.params.get("kind", node.op.name)
        return _CLASSES.get(kind, kind)

    def free(self, owner: Path, word: str) -> Path:
        """A new path in `owner`: `word`, or else it with a number."""
        name = word = f"n{word}" if is_index(word := _attribute(word)) else word
        while (*owner, name) in self._taken:
            self._counts[owner, word] += 1
            name = f"{word}_{self._counts[owner, word]}"
        self._taken.add((*owner, name))
        return (*owner, name)

    def outside_layers(self, path: Sequence[str]) -> Path:
        """`path`, or the module that holds the layer that it lies in."""
        inside = filter(self._layer_paths.__contains__, prefixes(tuple(path)))
        return next(inside, (*path, ""))[:-1]


def _is_same_module(first: Path, second: Path) -> bool:
    return first in (second, (*second[:-1], *(re.sub(r"_\d+$", "", word) for word in second[-1:])))
