"""Pausing Python's garbage collector while a graph is built."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A growing graph is all alive, and searching it for garbage again and again is wasted.

    Only the caller that finds the collector running stops and restarts it, so pauses may nest,
    and may overlap in several threads.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
