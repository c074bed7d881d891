"""What the `when=` conditions of kernels share."""

from __future__ import annotations

from collections.abc import Callable

from irimport.core.graph import CoreNode, Value


def given(condition: Callable[..., bool]) -> Callable[[CoreNode], bool]:
    """A condition on a node, from one that takes its operands and parameters as an op does."""
    return lambda node: condition(*node.inputs, **node.params)


def first(node: CoreNode) -> Value:
    """The first operand."""
    value = node.inputs[0]
    assert value is not None
    return value


def on_integers(node: CoreNode) -> bool:
    """Whether the first operand holds integers."""
    return first(node).dtype.is_integer


def is_filled(node: CoreNode) -> bool:
    """Whether no operand or result is known to be empty, which many of PyTorch's layers refuse."""
    return all(value is None or 0 not in value.shape for value in (*node.inputs, *node.outputs))
