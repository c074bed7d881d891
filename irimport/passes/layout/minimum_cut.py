"""Choosing the set of items that gains the most, as a minimum cut."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T", bound=Hashable)

_Network: TypeAlias = dict[Hashable, dict[Hashable, float]]
"""How much more can flow along each edge."""

_SOURCE, _SINK = "source", "sink"


def best_choice(
    items: Collection[T],
    gains: Sequence[tuple[int, Iterable[T]]],
    losses: Sequence[tuple[int, Iterable[T]]],
    *,
    largest: bool,
) -> list[T]:
    """The `largest` or else the smallest of the best choices.

    A gain is had if all of its items are chosen, and a loss if any of its items is.
    """
    network: _Network = collections.defaultdict(dict)

    def connect(start: Hashable, end: Hashable, capacity: float) -> None:
        network[start][end], network[end][start] = capacity, 0

    for index, (amount, members) in enumerate(losses):
        connect((_SINK, index), _SINK, amount)
        for item in members:
            connect(item, (_SINK, index), math.inf)
    for index, (_, members) in enumerate(gains):
        for item in members:
            connect((_SOURCE, index), item, math.inf)
    stranded: set[Hashable] = set()
    for index, (amount, _) in enumerate(gains):
        left: float = amount
        while left and (path := _path_to_sink(network, (_SOURCE, index), stranded)):
            flow = min(left, *(network[start][end] for start, end in path))
            for start, end in path:
                network[start][end] -= flow
                network[end][start] += flow
            left -= flow
    if not largest:
        return [item for item in items if item in stranded]
    draining = _reaching_sink(network)
    return [item for item in items if item not in draining]


def _path_to_sink(
    network: _Network, first: Hashable, stranded: set[Hashable]
) -> list[tuple[Hashable, Hashable]]:
    """The edges of a shortest path. If there is none, all that was seen is `stranded` for good."""
    previous: dict[Hashable, Hashable] = {first: None}
    queue = [first]
    for start in queue:
        for end, room in network[start].items():
            if room and end not in previous and end not in stranded:
                previous[end] = start
                queue.append(end)
        if _SINK in previous:
            stops: list[Hashable] = [_SINK]
            while stops[-1] != first:
                stops.append(previous[stops[-1]])
            return list(itertools.pairwise(reversed(stops)))
    stranded.update(queue)
    return []


def _reaching_sink(network: _Network) -> set[Hashable]:
    queue: list[Hashable] = [_SINK]
    found = set(queue)
    for end in queue:
        for start in network[end]:
            if start not in found and network[start][end]:
                found.add(start)
                queue.append(start)
    return found
