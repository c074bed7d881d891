"""How each core op is written: as ONNX nodes, or first as other core ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import attrs

from irimport.core.graph import CoreNode
from irimport.core.op import AnyOp
from irimport.formats.onnx.export.carriers import has_kernel

F = TypeVar("F", bound=Callable[..., Any])

Condition: TypeAlias = Callable[[CoreNode, int], bool]
"""Tells whether a function is for a node, at an opset."""


@attrs.frozen
class Entry:
    """A function for the nodes of `op` that meet `when`, from opset `since` on."""

    op: AnyOp
    function: Callable[..., Any]
    since: int
    when: Condition | None


WRITERS: list[Entry] = []
LOWERINGS: list[Entry] = []


def _entering(
    table: list[Entry], op: AnyOp, since: int, when: Condition | None
) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.append(Entry(op, function, since, when))
        return function

    return enter


def writes(op: AnyOp, *, since: int = 0, when: Condition | None = None) -> Callable[[F], F]:
    """Enter a function that takes the `Writer`, terms and parameters, and emits ONNX nodes."""
    return _entering(WRITERS, op, since, when)


def lowers(op: AnyOp, *, when: Condition | None = None) -> Callable[[F], F]:
    """Enter a function like a decomposition, for the nodes that no writer takes.

    It stands in for a primitive that the opset lacks, or gives a composite in the very form that
    runtimes fuse again.
    """
    return _entering(LOWERINGS, op, 0, when)


def operand(node: CoreNode, index: int = 0) -> Any:
    """An operand of `node`, for a condition to look at."""
    return node.inputs[index]


def runs_as(op_type: str, when: Condition | None = None) -> Condition:
    """The condition that onnxruntime has `op_type` for the first operand's type, and `when`."""
    return lambda node, opset: (
        has_kernel(op_type, operand(node).dtype) and (when is None or when(node, opset))
    )
