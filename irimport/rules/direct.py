"""Keeping a direct rule, which maps onto a target's own op, from what only prepares the model.

Nothing folds through such an op. One that took a `Gather` of a shape would turn a size into a
tensor, and then no reshape is static and no fusion matches.
"""

from __future__ import annotations

from collections.abc import Callable

from irimport.core.constancy import follows_from_sizes, follows_from_weights
from irimport.core.folding import is_small
from irimport.core.graph import Value
from irimport.core.scratch import scratch_builder
from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.rules.hooks import Values


def is_preparation(emit: Callable[[], Values]) -> bool:
    """Whether the node that `emit` imports is only constants or size arithmetic. None is added."""
    try:
        with scratch_builder().active():
            results = [value for value in emit() if value is not None]
    except (UnsupportedError, InvalidModelError):
        return False
    return bool(results) and all(map(_is_prepared, results))


def _is_prepared(value: Value) -> bool:
    """A tensor whose shape is open, such as the positions of a sequence, is work for the target."""
    return follows_from_weights(value) or (is_small(value.type) and follows_from_sizes(value))
