"""Permutations of axes. A value is in the layout `perm` when its transpose by that is held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

Perm: TypeAlias = tuple[int, ...]


def unmoved(rank: int) -> Perm:
    """The layout that a value has in the graph as it is."""
    return tuple(range(rank))


def last_channels(rank: int) -> Perm:
    """The layout [batch, *spatial, channels] of a value [batch, channels, *spatial]."""
    return (0, *range(2, rank), 1)


def composed(first: Sequence[int], second: Sequence[int]) -> Perm:
    """The one transpose that does what two do."""
    return tuple([first[axis] for axis in second])


def inverse(perm: Sequence[int]) -> Perm:
    """The transpose that undoes `perm`. It also gives the place of each axis in that layout."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
