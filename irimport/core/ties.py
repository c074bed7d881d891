"""Which of the input axes that share a name the graph's operators tie together.

An exporter lets its user give one name to sizes that differ. So each such axis gets a symbol of
its own, a namesake, and inference reports where two of those meet.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping

from irimport.ir import Dim, Expr, Type, dims
from irimport.ir.polynomial import declared_name, namesake
from irimport.ir.types import map_dims


class Partition:
    """Classes of symbols that stand for one size. The earliest of each is its representative."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._order = {name: index for index, name in enumerate(symbols)}
        self._classes = {name: [name] for name in self._order}

    def __len__(self) -> int:
        """The number of classes."""
        return len({members[0] for members in self._classes.values()})

    def representative(self, name: str) -> str:
        """The symbol that stands for the class of `name`."""
        return self._classes[name][0] if name in self._classes else name

    def merge(self, a: str, b: str) -> None:
        """Make one class of those of `a` and `b`."""
        first, second = sorted((self._classes[a], self._classes[b]), key=self._position)
        if first is not second:
            first += second
            self._classes.update(dict.fromkeys(second, first))

    def dim(self, dim: Expr) -> Dim:
        """`dim` in representatives."""
        pairs = ((name, self.representative(name)) for name in dim.symbols)
        return dims.substitute(dim, {old: dims.symbol(new) for old, new in pairs if old != new})

    def types(self, types: Mapping[str, Type]) -> dict[str, Type]:
        """`types` in representatives."""
        return _with_dims(types, self.dim)

    def _position(self, members: list[str]) -> int:
        return self._order[members[0]]


class Ties:
    """Gives a namesake to each input axis that repeats a symbol, and notes where they meet.

    Attributes:
        types: Those of the inputs, with no symbol twice.
        namesakes: For each symbol of the given types, those that have taken its place.
        required: The sizes that are equal whenever the graph runs without an error.
        likely: Also those that broadcast together, are alike and meet in a subgraph, or are the
            lengths of caches.
    """

    def __init__(self, types: Mapping[str, Type]) -> None:
        self.namesakes: dict[str, list[str]] = collections.defaultdict(list)
        self._origins: dict[str, str] = {}
        taken: set[str] = set()
        _with_dims(types, lambda dim: taken.update(dim.symbols) or dim)  # type: ignore[func-returns-value]
        numbers: collections.Counter[str] = collections.Counter()

        def own(dim: Expr) -> Dim:
            if (name := dim.name) is None or dims.is_anonymous(dim):
                return dim
            new = name
            while name in self.namesakes and new in taken:
                numbers[declared_name(name)] += 1
                new = namesake(name, numbers[declared_name(name)])
            taken.add(new)
            self.namesakes[name].append(new)
            self._origins[new] = name
            return dim if new == name else dims.symbol(new)

        self.types = _with_dims(types, own)
        self.required, self.likely = Partition(self._origins), Partition(self._origins)
        self._seen: set[tuple[Expr, Expr, bool, bool]] = set()
        self._caches: dict[str, Expr] = {}
        self._places = {
            dim.name: (axis, getattr(types[name], "shape", None))
            for name, type_ in self.types.items()
            for axis, dim in enumerate(getattr(type_, "shape", None) or ())
            if isinstance(dim, Expr)
        }

    def is_whole(self, partition: Partition) -> bool:
        """Whether `partition` keeps no namesakes apart."""
        return len(partition) == len(self.namesakes)

    def note(self, a: Expr, b: Expr, *, is_required: bool, in_subgraph: bool) -> None:
        """Two dimensions meet in an op, which may fail unless they are equal."""
        if (a, b, is_required, in_subgraph) in self._seen:
            return
        self._seen.add((a, b, is_required, in_subgraph))
        is_required = is_required and not in_subgraph  # That may never run.
        if is_required and (pair := self._pair_in(self.required.dim(a) - self.required.dim(b))):
            self.required.merge(*pair)
            self.likely.merge(*pair)
        left, right = (
            {self.likely.representative(name) for name in dim.symbols if name in self._origins}
            for dim in (a, b)
        )
        for own, other in (left, right), (right, left):
            for name in sorted(own - other):
                peers = {peer for peer in other if self._origins[peer] == self._origins[name]}
                for peer in peers - own or peers:
                    if not in_subgraph or self._are_alike(name, peer):
                        self.likely.merge(name, peer)

    def note_cache(self, length: Expr, *, in_subgraph: bool) -> None:
        """The caches of a decoder's layers never meet, but all have seen the same tokens."""
        if length.name is not None and length.name in self._origins:
            first = self._caches.setdefault(self._origins[length.name], length)
            self.note(first, length, is_required=False, in_subgraph=in_subgraph)

    def _are_alike(self, a: str, b: str) -> bool:
        """Whether two axes are batches, or the same axis of inputs that are declared alike.

        Only those stay equal where an input is a placeholder, as is a merged decoder's first cache.
        """
        first, second = self._places.get(a), self._places.get(b)
        if first is None or second is None:
            return False
        return first == second or first[0] == second[0] == 0

    def _pair_in(self, difference: Dim) -> tuple[str, str] | None:
        """The namesakes whose being equal is what `difference == 0` says."""
        if not isinstance(difference, Expr) or len(difference.symbols) != 2:
            return None
        a, b = sorted(difference.symbols)
        if a not in self._origins or self._origins[a] != self._origins.get(b):
            return None
        multiple = abs(difference.terms[0][1]) * (dims.symbol(a) - dims.symbol(b))
        return (a, b) if difference in (multiple, -multiple) else None


def _with_dims(types: Mapping[str, Type], change: Callable[[Expr], Dim]) -> dict[str, Type]:
    def changed(dim: Dim | None) -> Dim | None:
        return change(dim) if isinstance(dim, Expr) else dim

    return {name: map_dims(type_, changed) for name, type_ in types.items()}
