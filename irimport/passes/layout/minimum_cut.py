"""Choosing the set of items that gains the most, as a minimum cut."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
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
    supplies: dict[Hashable, float] = {(_SOURCE, i): amount for i, (amount, _) in enumerate(gains)}
    while True:
        distances = _distances(network, [_SINK], backward=True)
        if not (sources := [each for each, left in supplies.items() if left and each in distances]):
            break
        _drain(network, supplies, sources, distances)
    if largest:
        return [item for item in items if item not in distances]
    stranded = _distances(network, [each for each, left in supplies.items() if left])
    return [item for item in items if item in stranded]


def _distances(
    network: _Network, firsts: Sequence[Hashable], *, backward: bool = False
) -> dict[Hashable, int]:
    """Over how many edges with room each vertex is reached from `firsts`, or else reaches them."""
    distances, queue = dict.fromkeys(firsts, 0), list(firsts)
    for near in queue:
        for far, room in network[near].items():
            if far not in distances and (network[far][near] if backward else room):
                distances[far] = distances[near] + 1
                queue.append(far)
    return distances


def _drain(
    network: _Network,
    supplies: dict[Hashable, float],
    sources: Sequence[Hashable],
    distances: Mapping[Hashable, int],
) -> None:
    """Send what the shortest paths to the sink can take, as in a phase of Dinic's algorithm.

    An edge that is full or leads nowhere is never tried again, however many paths pass its vertex.
    """
    untried = {
        start: [end for end in network[start] if distances.get(end) == distance - 1]
        for start, distance in distances.items()
    }
    for source in sources:
        path = [source]
        while path and supplies[source]:
            last = path[-1]
            ends = untried[last]
            if last == _SINK:
                edges = list(itertools.pairwise(path))
                flow = min(supplies[source], *(network[start][end] for start, end in edges))
                for start, end in edges:
                    network[start][end] -= flow
                    network[end][start] += flow
                supplies[source] -= flow
                path = [source]
            elif not ends:
                path.pop()
            elif network[last][ends[-1]] and (untried[ends[-1]] or ends[-1] == _SINK):
                path.append(ends[-1])
            else:
                ends.pop()
