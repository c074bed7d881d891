"""Where each node, layer and weight lies in the tree, by what scopes and keys tell."""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.roles import operand_names
from irimport.ir import Role, Scope
from irimport.ir.names import Names, identifier, snake_case
from irimport.ir.scopes import MAX_SCOPE_DEPTH
from irimport.modules.tree import Layer, Path, is_index, prefixes

_KIND = re.compile(r"_?(weights?|bias|kernel|gamma|beta)$")
_CALL_NUMBER = re.compile(r"_\d+$")
_COUNTER = "num_batches_tracked"
_STEMS = {"channel_prelu": "prelu", "block_quantized_linear": "block_linear"}


def common(paths: Iterable[Path]) -> Path:
    """The innermost module that holds all of `paths`."""
    return tuple(os.path.commonprefix(list(paths)))  # noqa: RUF071


class Placement:
    """Gives the nodes of a graph their paths. `held` has the weights of those that may be layers.

    The `unread` tensors of the checkpoint get their keys too.

    Attributes:
        nodes: The module whose code each node is part of, or the layer that it is.
        layers: The layer that a node calls. One that cannot lie where its keys say is left out.
        weights: The paths of each weight.
        class_names: What the file calls the class at a path.
    """

    def __init__(
        self,
        graph: CoreGraph,
        held: Mapping[CoreNode, Mapping[str, Value]],
        reserved: Container[str],
        unread: Sequence[Value] = (),
    ) -> None:
        self.class_names: dict[Path, str] = {}
        self.layers: dict[CoreNode, Layer] = {}
        self.weights: dict[Value, list[Path]] = collections.defaultdict(list)
        self._graph, self._reserved = graph, reserved
        self._stored = [value for value in (*graph.initializers, *unread) if value.in_checkpoint]
        self._word = functools.cache(self._attribute)
        self._prefixed: dict[str, Path] = {}
        self._names: dict[Path, Names] = collections.defaultdict(lambda: Names(reserved))
        self.nodes = self._scopes(all_nodes(graph))
        self._place_layers(held)
        self._layer_paths = {layer.path for layer in self.layers.values()}
        for node, path in self.nodes.items():
            self.nodes[node] = (
                self.layers[node].path if node in self.layers else self._outside(path)
            )
        _fill_gaps(graph, self.nodes, self.layers)
        _return_sums(self.nodes)
        for node in reversed(self.nodes):
            inner = (self.nodes[each] for subgraph in node.subgraphs for each in subgraph.nodes)
            self.nodes[node] = common([self.nodes[node], *inner])
        self._place_weights()

    def _attribute(self, text: str) -> str:
        """What a module may call a part of it: an identifier, or an index."""
        word = text if is_index(text) else identifier(text, "n")
        return f"{word}_" if word in self._reserved else word

    def _key(self, weight: Value) -> Path:
        return self._dotted(weight.provenance.key)

    def _dotted(self, key: str) -> Path:
        """A tool that puts "a_" before all names makes a scope "a_/fc" of a key "a_fc.bias"."""
        *owner, leaf = key.split(".")
        first, *rest = map(self._word, [*owner[:MAX_SCOPE_DEPTH], leaf])
        return (*self._prefixed.get(first, (first,)), *rest) if leaf else ()

    def _scopes(self, nodes: Sequence[CoreNode]) -> dict[CoreNode, Path]:
        """An exporter may number the later calls of a module: `fc_1` is then `fc` again."""
        weights: dict[tuple[str, ...], set[Value]] = collections.defaultdict(set)
        for node in nodes:
            own = [value for value in node.inputs if value is not None and value.in_checkpoint]
            for prefix in prefixes(tuple(level.name for level in node.scope)):
                weights[prefix].update(own)

        @functools.cache
        def path_of(scope: tuple[Scope, ...]) -> Path:
            if not scope:
                return ()
            *outer, name = names = tuple(level.name for level in scope)
            first = (*outer, _CALL_NUMBER.sub("", name))
            name = first[-1] if first in weights and weights[names] <= weights[first] else name
            path = (*path_of(scope[:-1]), *map(self._word, name.split(".")))[:MAX_SCOPE_DEPTH]
            if scope[-1].class_name:
                self.class_names.setdefault(path, scope[-1].class_name.rpartition(".")[2])
            return path

        paths = {node: path_of(node.scope) for node in nodes}
        starts = {path[:2] for path in paths.values()}
        roots = {start[0] for start in starts if start}
        self._prefixed = {"".join(s): s for s in starts if "".join(s) not in roots}
        return self._completed(paths)

    def _completed(self, paths: Mapping[CoreNode, Path]) -> dict[CoreNode, Path]:
        """A scope leaves out the modules that were not called, which a weight's key has."""
        readers: dict[Value, set[Path]] = collections.defaultdict(set)
        for node, path in paths.items():
            for value in node.inputs:
                if value is not None and value.in_checkpoint:
                    readers[value].add(path)
        pairs = [(*own, self._key(w)[:-1]) for w, own in readers.items() if len(own) == 1]
        whole: dict[Path, Path] = {}
        for scope, owner in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
            while scope and owner and scope[-1] == owner[-1]:
                whole.setdefault(scope, owner)
                scope, owner = scope[:-1], owner[:-1]

        @functools.cache
        def completed(path: Path) -> Path:
            known = next((prefix for prefix in reversed(prefixes(path)) if prefix in whole), ())
            return whole.get(known, ()) + path[len(known) :]

        self.class_names = {completed(path): name for path, name in self.class_names.items()}
        return {node: completed(path) for node, path in paths.items()}

    def _place_layers(self, held: Mapping[CoreNode, Mapping[str, Value]]) -> None:
        calls: dict[object, list[CoreNode]] = collections.defaultdict(list)
        others = {path for node, path in self.nodes.items() if node not in held}
        for node, weights in held.items():
            # A dropout that is a module of its own may be called several times.
            path = self.nodes[node]
            is_module = node.op is ops.dropout and path and path not in others
            same = node.op, repr(node.params), path, *weights.values()
            calls[same if weights or is_module else node].append(node)
        uses = collections.Counter(w for first, *_ in calls.values() for w in held[first].values())
        wishes = {}
        for first, *_ in calls.values():
            # The key of a tied weight tells of one of its layers only.
            scope, weights = self.nodes[first], held[first]
            own = [w for w in weights.values() if uses[w] == 1 or not scope]
            if self._has_outer_bias(scope, weights):
                own, uses[weights["bias"]] = [], uses[weights["bias"]] + 1
            named = [self._key(weight)[:-1] for weight in own]
            wishes[first] = scope if scope in named else next(filter(None, named), scope)
        loose = (self._key(weight) for weight in self._stored if not uses[weight])
        owners = [key[:-1] for key in loose if key[-1:] != (_COUNTER,)]
        claims = collections.Counter(
            p for path in (*wishes.values(), *owners) for p in prefixes(path)
        )
        parents = {prefix for path in self.nodes.values() for prefix in prefixes(path[:-1])}
        for path in (*claims, *parents, *filter(None, others)):
            self._names[path[:-1]].claim(path[-1])
        for nodes in calls.values():
            path, weights = wishes[nodes[0]], held[nodes[0]]
            is_own = claims[path] == 1 and path not in parents and (weights or path not in others)
            keys = [
                self._key(w) for w in weights.values() if w.provenance.verbatim and uses[w] == 1
            ]
            if any(not is_own or key[:-1] != path for key in keys):
                continue
            if not is_own:
                path = self._fresh(path, _stem(nodes[0], weights))
            self.layers |= dict.fromkeys(nodes, Layer(path, nodes[0], weights))
            for name, weight in weights.items():
                self.weights[weight].append((*path, name))

    def _has_outer_bias(self, scope: Path, weights: Mapping[str, Value]) -> bool:
        """Whether a layer shares its bias with the module around it, as BERT's head does."""
        if "bias" not in weights or not weights["bias"].provenance.verbatim:
            return False
        owner = self._key(weights["bias"])[:-1]
        others = (self._key(weight)[:-1] for name, weight in weights.items() if name != "bias")
        return scope[:-1] == owner and owner not in others

    def _place_weights(self) -> None:
        """One that an exporter has named lies where it is read, under the name of its operand."""
        readers: dict[object, list[Path]] = collections.defaultdict(list)
        for node, path in self.nodes.items():
            for value in filter(None, node.dependencies):
                readers[value].append(self._outside(path))
        counting = {layer.path for layer in self.layers.values() if "running_mean" in layer.weights}
        weights = self._stored
        owners = (self._key(weight)[:-1] for weight in weights)
        taken = {p for path in (*self.nodes.values(), *owners) for p in prefixes(path)}
        taken.update(path for paths in self.weights.values() for path in paths)
        names, hints = collections.defaultdict(set), operand_names(self._graph)
        for path in taken:
            names[path[:-1]].add(path[-1])
        self._names = collections.defaultdict(lambda: Names(self._reserved))
        for owner, words in names.items():
            for word in words:
                self._names[owner].claim(word)
        for weight in sorted(weights, key=lambda weight: not weight.provenance.verbatim):
            key = self._key(weight)
            if key[-1:] == (_COUNTER,) and key[:-1] in counting:
                self.weights[weight].append(key)
                continue
            if weight in self.weights:
                is_lost = weight.provenance.verbatim and key not in taken
                if not is_lost or self._outside(key) != key:
                    continue
            fallback = "weight" if weight.role is Role.PARAMETER else "table"
            home = common(readers[weight])
            while home and names[home] and all(map(is_index, names[home])):
                home = home[:-1]  # A list holds nothing but its items.
            path = key or (*home, hints.get(weight, fallback))
            # The checkpoint's own key would let it be loaded in place of what it was made from.
            leaf = f"folded_{path[-1]}" if weight.provenance.folding else path[-1]
            self.weights[weight].append(self._fresh(self._outside(path[:-1]), leaf))
        taken.update(path for paths in self.weights.values() for path in paths)
        for weight in weights:
            aliases = dict.fromkeys(map(self._dotted, weight.provenance.aliases))
            self.weights[weight] += [p for p in aliases if p not in taken and self._outside(p) == p]

    def _fresh(self, owner: Path, word: str) -> Path:
        return (*owner, self._names[owner].fresh(identifier(self._word(word), "n")))

    def _outside(self, path: Path) -> Path:
        """`path`, or the module that holds the layer that it lies in."""
        return next((p[:-1] for p in prefixes(path) if p in self._layer_paths), path)


def _stem(node: CoreNode, weights: Mapping[str, Value]) -> str:
    """What the name of a weight calls its layer, as "fc1_weight" does; or else its kind."""
    for weight in weights.values():
        leaf = weight.provenance.key.rpartition(".")[2]
        if (stem := _KIND.sub("", leaf)) not in ("", leaf):
            return stem
    kind = node.params.get("kind", node.op.name)
    return snake_case(
        "rnn" if "kind" in node.params and kind in ("tanh", "relu") else _STEMS.get(kind, kind)
    )


def _fill_gaps(graph: CoreGraph, paths: dict[CoreNode, Path], layers: Container[CoreNode]) -> None:
    """Where only keys tell of modules, a node that lies between two of one module joins it."""

    def nearest(nodes: Iterable[CoreNode], before: str, after: str) -> dict[CoreNode, Path]:
        reached: dict[Value, list[Path]] = collections.defaultdict(list)
        found = {}
        for node in nodes:
            near = [path for value in getattr(node, before) for path in reached[value]]
            if paths[node] or near:
                found[node] = paths[node] or common(near)
                for value in getattr(node, after):
                    reached[value].append(found[node])
        return found

    for node in graph.nodes:
        for subgraph in node.subgraphs:
            _fill_gaps(subgraph, paths, layers)
    plain = [n for n in graph.nodes if n not in layers]
    if any(paths[n] and not any(v and v.in_checkpoint for v in n.inputs) for n in plain):
        return
    above = nearest(graph.nodes, "dependencies", "outputs")
    below = nearest(reversed(graph.nodes), "outputs", "dependencies")
    for node in plain:
        if node in above and node in below and not paths[node]:
            between = common([above[node], below[node]])
            paths[node] = between[:-1] if between == above[node] == below[node] else between


def is_sum(node: CoreNode) -> bool:
    """Whether `node` adds two computed values, as at the end of a skip connection."""
    return node.op is ops.add and all(value and not value.initializer for value in node.inputs)


def _return_sums(paths: dict[CoreNode, Path]) -> None:
    """An optimizer fuses a block's last sum into the next block's norm. It is put back."""
    for node in filter(is_sum, paths):
        terms = [paths.get(value.producer, ()) for value in node.inputs if value]  # type: ignore[arg-type]
        depth = len(common([paths[node], *terms]))
        before, own = common(terms)[: depth + 1], paths[node][: depth + 1]
        if len(before) == len(own) > depth and is_index(before[-1]) and is_index(own[-1]):
            paths[node] = before
