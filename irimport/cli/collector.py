"""Pausing Python's garbage collector while a command builds a graph.

Only the command line does this: a library cannot know what else its process is doing.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A growing graph is all alive, and searching it for garbage again and again is wasted."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
