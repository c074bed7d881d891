"""Looking through views, to the value whose elements they show."""

from __future__ import annotations

from collections.abc import Container

from irimport.core.graph import Value
from irimport.core.op import AnyOp


def viewed(value: Value, also: Container[AnyOp] = ()) -> Value:
    """What `value` is a view of, or else itself. The ops in `also` count as views."""
    while (node := value.producer) and (node.op.traits.view or node.op in also) and node.inputs[0]:
        value = node.inputs[0]
    return value


def holds_only(value: Value, number: float) -> bool:
    """Whether `value` is made of a stored tensor that holds nothing but `number`."""
    elements = viewed(value).constant
    return elements is not None and bool((elements == number).all())
