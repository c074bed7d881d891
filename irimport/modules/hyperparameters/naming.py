"""Choosing the symbols that become arguments of a model, by what its layers do with them."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import attrs

from irimport import ops
from irimport.core.graph import Value, all_nodes
from irimport.core.op import AnyOp
from irimport.ir import Dim, Expr, dims
from irimport.ir.polynomial import from_terms, terms_of
from irimport.modules.hyperparameters.shapes import Shapes
from irimport.modules.layer_ops import embedding
from irimport.modules.recurrent import recurrent
from irimport.modules.tree import Layer, ModuleTree, Path, is_index

ROLES = {
    "vocab_size": "vocab_sizes",
    "embed_dim": "embed_dims",
    "dim": "dims",
    "channels": "widths",
    "num_heads": "head_counts",
    "kv_heads": "kv_head_counts",
    "mlp_dim": "mlp_dims",
    "depth": "depths",
    "num_classes": "class_counts",
    "out_channels": "out_widths",
    "out_dim": "out_dims",
}
"""What an argument is called if it is one number, and if it is several. They come in this order."""

_MAX_NUMBERS = 8
"""More sizes of one role stay numbers where their layers are made."""

_NO_WORDS = re.compile("pos|wpe|type|bias|bucket|class|label", re.IGNORECASE)
"""In the name of an embedding, these tell that it is no vocabulary."""

_PRODUCTS = (ops.linear, ops.block_quantized_linear)
_CONVOLUTIONS = (ops.conv, ops.conv_transpose)
_IMAGE_NORMS = (ops.batch_norm, ops.group_norm, ops.instance_norm)


@attrs.frozen
class Hyperparameter:
    """An argument of a model: one number, or a tuple of them for its stages."""

    role: str
    symbols: Sequence[Dim]

    @property
    def name(self) -> str:
        """What the constructor calls it."""
        return ROLES[self.role] if self.symbols[1:] else self.role


class Hyperparameters:
    """Those of a tree. An op of a target in `kin` has shapes like the core op that it maps to."""

    def __init__(self, tree: ModuleTree, kin: Mapping[AnyOp, AnyOp]) -> None:
        self._tree, self._shapes = tree, Shapes(tree, kin)
        self._layers = [each for each in tree[()].walk() if isinstance(each, Layer)]  # type: ignore[union-attr]
        self._roles: dict[Dim, str] = {}
        self._depths: dict[Path, Dim] = {}
        self._quotients: dict[Dim, tuple[Dim, Dim]] = {}
        self._final: Callable[[Dim], Dim] = self._expressed
        heads = self._name_heads()
        self._name_ends()
        self._name_widths(heads)
        counts = collections.Counter(self._roles.values())
        self._roles = {d: role for d, role in self._roles.items() if counts[role] <= _MAX_NUMBERS}
        self._final = functools.cache(self._expressed)  # No equation is added from here on.

    def shape(self, value: Value) -> list[Dim]:
        """That of `value`, with a symbol for each fixed size. `named` takes out the spare ones."""
        return list(map(self._final, self._shapes[value]))

    def named(self, dim: Dim, also: Container[Dim] = ()) -> Dim:
        """`dim` with its number for each symbol that is neither an argument nor in `also`."""
        symbols = ((name, dims.symbol(name)) for name in self._shapes.symbols(dim))
        spare = [name for name, each in symbols if each not in self._roles and each not in also]
        return dims.substitute(dim, {name: self._shapes.numbers[name] for name in spare})

    def number(self, dim: Dim) -> Dim:
        """`dim` as the file has it."""
        return self._shapes.number(dim)

    def role(self, dim: object) -> str | None:
        """What `dim` is to the model, if it is one symbol of an argument."""
        return self._roles.get(dim) if isinstance(dim, Expr) else None

    def depth(self, path: Path) -> Dim:
        """An argument for the length of the list at `path`. Like lists of one length share it."""
        lengths = {p: indices[-1] + 1 for p, indices in self._tree.lists.items()}
        kind = without_indices(path)
        is_alike = {n for p, n in lengths.items() if without_indices(p) == kind} == {lengths[path]}
        if (key := kind if is_alike else path) not in self._depths:
            self._depths[key] = self._shapes.symbol(lengths[path])
            self._roles[self._depths[key]] = "depth"
        return self._depths[key]

    def arguments(self) -> list[Hyperparameter]:
        """All of them."""
        found = (tuple(d for d, own in self._roles.items() if own == role) for role in ROLES)
        return [Hyperparameter(*pair) for pair in zip(ROLES, found, strict=True) if pair[1]]

    def _name(self, sizes: Iterable[Dim], role: str) -> None:
        """Sizes of one role and one number are one argument, unless one of them is pinned."""
        shapes, alike = self._shapes, collections.defaultdict(list)
        for dim in map(self._expressed, sizes):
            if isinstance(dim, Expr) and dim.name in shapes.numbers and dim not in self._roles:
                alike[shapes.number(dim)].append(dim)
        for first, *others in alike.values():
            for other in others:
                shapes.equate(first, other)
            if shapes.is_free(symbol := shapes.resolved(first)):
                self._roles[symbol] = role

    def _name_heads(self) -> list[tuple[Dim, Dim]]:
        """Returns the count and the size of the heads of each attention."""
        shapes, queries, keys = self._shapes, [], list[Dim]()
        products = {layer.node.outputs[0] for layer in self._layers if layer.node.op in _PRODUCTS}
        for node in all_nodes(self._tree.graph):
            x, y = (*node.inputs, None, None)[:2]
            if node.op is ops.attention and x and y and x.rank == 4:
                queries.append(shapes[x])
                keys += shapes[y][1:2] if node.params["grouped"] else []
            elif node.op is ops.transpose and node.params["perm"] == (0, 2, 1, 3):
                source = x and x.producer and x.producer.op is ops.reshape and x.producer.inputs[0]
                queries += [shapes[node.outputs[0]]] if source in products else []
        counts = [shapes.resolved(query[1]) for query in queries]
        # Where groups of heads are written out, the count of the keys is a factor of the other.
        multiples = (d for d in counts if len(terms_of(d)) == 1 and not shapes.is_free(d))
        factors = {name for dim in multiples for name in shapes.symbols(dim)}
        keys += (dim for dim in counts if factors.issuperset(shapes.symbols(dim)))
        self._name(keys, "kv_heads")
        self._name((query[1] for query in queries), "num_heads")
        return [(query[1], query[3]) for query in queries]

    def _ends(self, layer: Layer) -> list[Dim]:
        """The widths that a layer takes and gives."""
        node = layer.node
        axis = 1 if node.op in (*_CONVOLUTIONS, *_IMAGE_NORMS) else -1
        ends = [self._shapes[v] for v in (node.inputs[0], node.outputs[0]) if v and layer.weights]
        if node.op is recurrent:
            ends[1] = self._shapes[node.outputs[1]]
        return [self._expressed(shape[axis]) for shape in ends[node.op is embedding :] if shape]

    def _name_ends(self) -> None:
        shapes, graph = self._shapes, self._tree.graph
        tables = [each for each in self._layers if each.node.op is embedding]
        words = [each for each in tables if not _NO_WORDS.search(".".join(each.path[-2:]))]
        weights = sorted((each.weights["weight"] for each in words), key=lambda w: w.shape)
        self._name((shapes[weight][0] for weight in weights[-1:]), "vocab_size")
        makers = [(each, self._ends(each)) for each in self._layers if each.weights]
        taken = {ends[0] for _, ends in makers if ends[1:] and ends[0] != ends[1]}
        heads = [
            (value, layer, ends[1])
            for value in graph.outputs
            for layer, ends in makers
            if layer.node.op in (*_PRODUCTS, *_CONVOLUTIONS) and ends[1] not in taken
            if ends[1] in self.shape(value)
        ]
        if not heads:
            return
        (value, layer, dim), vocabulary = heads[0], [*self._roles][-1:]
        is_words = [self._roles[each] for each in vocabulary] == ["vocab_size"]
        if is_words and shapes.is_free(dim) and shapes.number(vocabulary[0]) == shapes.number(dim):
            del self._roles[vocabulary[0]]
            self._name([*vocabulary, dim], "vocab_size")
        is_image = layer.node.op in _CONVOLUTIONS and value.rank > 2
        is_one = [head[0] for head in heads].count(value) == 1 or "logit" in value.name
        self._name([dim], "out_channels" if is_image else "num_classes" if is_one else "out_dim")
        shapes.pin(*(other for _, _, other in heads if shapes.resolved(other) not in self._roles))

    def _name_widths(self, heads: Sequence[tuple[Dim, Dim]]) -> None:
        shapes = self._shapes
        for count in dict.fromkeys(shapes.resolved(count) for count, _ in heads):
            self._name((size for own, size in heads if shapes.resolved(own) == count), "head_dim")
            for size in [dim for dim, role in self._roles.items() if role == "head_dim"]:
                del self._roles[size]
                if isinstance(count, Expr) and count.name:  # It follows from the width.
                    self._quotients[size] = shapes.symbol(shapes.number(count * size)), count  # type: ignore[arg-type]
        self._name_expansions()
        users: dict[Dim, list[AnyOp]] = collections.defaultdict(list)
        uses = [(dim, layer.node.op) for layer in self._layers for dim in self._ends(layer)]
        fixed = collections.Counter(shapes.number(d) for d, _ in uses if not self._may_vary(d))
        held = {weight for layer in self._layers for weight in layer.weights.values()}
        for weight in (each for each in self._tree.paths if each not in held and each.rank > 1):
            uses += [(dim, ops.linear) for dim in self.shape(weight)]
        for dim, op in uses:
            if isinstance(dim, Expr) and len(dim.terms) == 1:
                users[dim // dim.terms[0][1]].append(op)
        inputs = {dim for value in self._tree.graph.inputs for dim in self.shape(value)}
        numbers = collections.defaultdict(list)
        for dim, own in users.items():
            if (
                dim not in self._roles
                and shapes.is_free(dim)
                and len(own) > (2 if dim in inputs else 0)
            ):
                numbers[shapes.number(dim)].append(dim)
        for number, sizes in numbers.items():
            kinds = collections.Counter(op for dim in sizes for op in users[dim])
            # An argument for a few of the layers of one width would mislead.
            if fixed[number] >= min(3, kinds.total() / 2):
                continue
            is_inner = all(len(users[dim]) <= 3 for dim in sizes) and kinds.keys() <= {*_PRODUCTS}
            images = sum(kinds[op] for op in _CONVOLUTIONS) * 2 > sum(kinds[op] for op in _PRODUCTS)
            role = "mlp_dim" if is_inner else "channels" if images else "dim"
            if len(sizes) == 1 and kinds[embedding] and kinds.total() < 8 and len(numbers) > 1:
                role = "embed_dim"
            self._name(sizes if kinds.total() > 1 else (), role)

    def _may_vary(self, dim: Dim) -> bool:
        return any(self._shapes.is_free(dims.symbol(name)) for name in self._shapes.symbols(dim))

    def _name_expansions(self) -> None:
        """Where stages have several widths, that of an MLP is often one multiple of them."""
        shapes = self._shapes
        products = (layer for layer in self._layers if layer.node.op in _PRODUCTS)
        ends = dict.fromkeys(tuple(self._ends(layer)) for layer in products)
        pairs = [(a, b) for a, b in ends if a != b and (b, a) in ends and shapes.is_free(b)]
        numbers = {(shapes.number(a), shapes.number(b)) for a, b in pairs}
        ratios = [divmod(b, a) for a, b in numbers if b > a]  # type: ignore[operator]
        if ratios[1:] and len(set(ratios)) == 1 and not (ratio := ratios[0])[1]:
            for a, b in pairs:
                if shapes.number(b) == ratio[0] * shapes.number(a) and b not in self._roles:
                    shapes.equate(b, ratio[0] * a)

    def _expressed(self, dim: Dim) -> Dim:
        """`dim` resolved, with a width in place of the product of a count and a size of heads."""
        dim = self._shapes.resolved(dim)
        for size, (width, count) in self._quotients.items():
            assert isinstance(size, Expr) and isinstance(count, Expr)
            if isinstance(dim, Expr) and size.name in dim.symbols:
                whole = (term for term in terms_of(dim) if {size.atom, count.atom} <= {*term[0]})
                part = from_terms(whole)
                width = self._shapes.resolved(width)
                rest = dims.substitute(dim - part, {str(size.name): width // count})
                dim = dims.substitute(part, {str(size.name): width, str(count.name): 1}) + rest
        return dim


def without_indices(path: Path) -> Path:
    """What the paths of a list's items, and of the same part of each, have in common."""
    return tuple("*" if is_index(word) else word for word in path)
