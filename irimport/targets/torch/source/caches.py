"""The inputs and outputs of a model that its layers take and give one by one, such as a cache."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Sequence

import attrs

from irimport.core.graph import Value
from irimport.modules import Call, Function, Repeat
from irimport.modules.signatures import results_of
from irimport.modules.tree import Argument
from irimport.targets.torch.source import syntax

_LEAST_VALUES = 4


@attrs.frozen
class Cache:
    """Consecutive inputs or outputs from `start` on, in which the items of `lists` take turns."""

    start: int
    lists: Sequence[tuple[Value, ...]]

    @property
    def values(self) -> list[Value]:
        """All of them, in the model's order."""
        return list(itertools.chain(*zip(*self.lists, strict=True)))

    @property
    def end(self) -> int:
        """The position after the last."""
        return self.start + len(self.values)


def taken_cache(function: Function) -> Cache | None:
    """That among the inputs of the model's function."""
    steps = (step for step in function.steps if isinstance(step, Call | Repeat))
    lists = (step.inputs if isinstance(step, Call) else step.items for step in steps)
    return _cache_in(function.inputs, itertools.chain(*lists))


def given_cache(function: Function) -> Cache | None:
    """That among its outputs."""
    return _cache_in(function.outputs, itertools.chain(*map(results_of, function.steps)))


def _cache_in(ends: Sequence[Argument], arguments: Iterable[Argument]) -> Cache | None:
    lists = {each for each in arguments if isinstance(each, tuple) and set(ends).issuperset(each)}
    if len(set(map(len, lists))) != 1:
        return None
    ordered = sorted(lists, key=lambda each: ends.index(each[0]))
    cache = Cache(ends.index(ordered[0][0]), ordered)
    fits = list(ends[cache.start : cache.end]) == cache.values
    return cache if fits and len(cache.values) >= _LEAST_VALUES else None


def in_turns(lists: Sequence[ast.expr]) -> ast.Starred:
    """The items of `lists` as items of a tuple, one of each at a time."""
    if not lists[1:]:
        return ast.Starred(lists[0])
    return ast.Starred(syntax.call("sum", syntax.call("zip", *lists, strict=True), ()))
