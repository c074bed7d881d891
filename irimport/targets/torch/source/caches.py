"""The inputs and outputs of a model that its layers take and give one by one, such as a cache."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

import attrs

from irimport.core.graph import Value
from irimport.modules import ModuleTree
from irimport.targets.torch.source import syntax

_LEAST_VALUES = 4


@attrs.frozen
class Cache:
    """Consecutive inputs or outputs from `start` on, which are the items of `lists`.

    Attributes:
        take_turns: Whether one item of each list comes at a time, and not one list after another.
    """

    start: int
    lists: Sequence[tuple[Value, ...]]
    take_turns: bool

    @property
    def values(self) -> tuple[Value, ...]:
        """All of them, in the model's order."""
        return tuple(
            itertools.chain(*zip(*self.lists, strict=False) if self.take_turns else self.lists)
        )

    @property
    def end(self) -> int:
        """The position after the last."""
        return self.start + len(self.values)

    def starred(self, lists: Sequence[ast.expr]) -> list[ast.Starred]:
        """The items of a tuple for them, given the code of each list."""
        if self.take_turns:
            return [ast.Starred(syntax.call("sum", syntax.call("zip", *lists, strict=True), ()))]
        return [ast.Starred(each) for each in lists]


def cache_among(ends: Sequence[Value], tree: ModuleTree) -> Cache | None:
    """That among the inputs or the outputs of a model, if its tensors lie together."""
    lists = [each for each in tree.series if set(ends).issuperset(each)]
    count = sum(map(len, lists))
    for take_turns in (False, True) if count >= _LEAST_VALUES else ():
        cache = Cache(ends.index(lists[0][0]), lists, take_turns)
        if tuple(ends[cache.start : cache.start + count]) == cache.values:
            return cache
    return None
