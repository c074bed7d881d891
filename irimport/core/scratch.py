"""Trying ops out, without adding to any graph."""

from __future__ import annotations

import itertools

from irimport.core.builder import Builder

_FIRST_SYMBOLS = itertools.count(1 << 32, 1 << 32)


def scratch_builder() -> Builder:
    """A builder that may read the values of any graph, since no graph has its symbols."""
    return Builder(first_symbol=next(_FIRST_SYMBOLS))
