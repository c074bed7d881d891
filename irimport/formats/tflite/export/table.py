"""How each core op is written for each profile: as operators, or first as other core ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from irimport.core.graph import CoreNode
from irimport.core.op import AnyOp
from irimport.formats.tflite.export.kernels import KERNELS, Profile
from irimport.formats.tflite.export.ranks import with_fewer_axes
from irimport.targets.target import Target

F = TypeVar("F", bound=Callable[..., Any])

Condition: TypeAlias = Callable[[Any], bool]
"""Tells whether a function is for a node."""


class _FileTarget(Target):
    """Its kernels write operators. It takes no node that could do with fewer axes."""

    def accepts(self, node: CoreNode) -> bool:
        return self.kernel(node) is not None and with_fewer_axes(node) is None

    def lowering(self, node: CoreNode) -> Callable[..., Any] | None:
        return (self.kernel(node) and with_fewer_axes(node)) or super().lowering(node)


TARGETS: Mapping[Profile, Target] = {"litert": _FileTarget("tflite"), "micro": _FileTarget("micro")}


def writes(op: AnyOp, *, when: Condition | None = None, needs: str = "") -> Callable[[F], F]:
    """Enter a function that takes the `Writer`, terms and parameters, and emits operators.

    A profile whose runtime lacks the builtin that it `needs` lowers the op instead.
    """

    def enter(function: F) -> F:
        for profile, target in TARGETS.items():
            if not needs or KERNELS[needs].dtypes[profile]:
                target.implement(op, function, when=when)
        return function

    return enter


def lowers(op: AnyOp, *, when: Condition | None = None) -> Callable[[F], F]:
    """Enter a function like a decomposition, for the nodes that no writer takes."""

    def enter(function: F) -> F:
        for target in TARGETS.values():
            target.lower(op, when=when)(function)
        return function

    return enter


def is_float(node: Any) -> bool:
    """The condition that the last operand holds floats."""
    return bool(node.inputs[-1].dtype.is_float)
