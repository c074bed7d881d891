"""Telling the values that are settled before a model sees any data."""

from __future__ import annotations

from irimport.core.graph import Value

_MAX_VALUES = 64
"""No weight is prepared by more nodes, and this ends the search behind an activation."""


def follows_from_weights(value: Value) -> bool:
    """Whether `value` is stored, or is computed from stored values alone."""
    return _is_settled(value, with_sizes=False)


def follows_from_sizes(value: Value) -> bool:
    """Whether `value` is computed from stored values and dimensions alone."""
    return _is_settled(value, with_sizes=True)


def _is_settled(value: Value, *, with_sizes: bool) -> bool:
    pending, seen = [value], {value}
    while pending and len(seen) < _MAX_VALUES:
        value = pending.pop()
        if value.initializer is not None or value.known is not None:
            continue
        if with_sizes and value.symbolic is not None:
            continue
        node = value.producer
        if node is None or node.op.compute is None or not node.op.pure:
            return False
        if node.symbols and not with_sizes:
            return False
        operands = [each for each in reversed(node.inputs) if each and each not in seen]
        seen.update(operands)
        pending += operands
    return not pending
