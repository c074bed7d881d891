"""The operands and typed parameters of an op or a rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import attrs

from irimport.ir import Kind, OperandDef
from irimport.ir.errors import OperandError

Axis: TypeAlias = Annotated[int, "axis"]
"""An axis of the first operand. It may be given from the end; a node holds it from the start."""

Axes: TypeAlias = Annotated[Sequence[int], "axis"]
"""Distinct axes of the first operand, each like an `Axis`."""

REQUIRED: Any = inspect.Parameter.empty


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the start. Raises `OperandError` if a tensor of `rank` lacks it."""
    if not -rank <= axis < rank:
        raise OperandError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """`axes` counted from the start, in the given order. They must be distinct."""
    result = tuple(axes)
    for axis in axes:
        if not 0 <= axis < rank:
            result = tuple([normalize_axis(axis, rank) for axis in axes])
            break
    if len(set(result)) != len(result):
        raise OperandError(f"axes {list(axes)} name one axis twice")
    return result


def unchanged(value: Any) -> Any:
    """The conversion of a value that needs none."""
    return value


@attrs.frozen
class Parameter:
    """A keyword parameter. Where `nullable`, None means that it is absent."""

    name: str
    kind: Kind
    canonical: Callable[[Any], Any] = unchanged
    default: Any = REQUIRED
    nullable: bool = False
    choices: tuple[str, ...] = ()
    is_axis: bool = False

    def check(self, value: Any) -> Any:
        """`value` in canonical form."""
        if value is None and self.nullable:
            return None
        if self.choices and value not in self.choices:
            raise ValueError(f"{self.name} is {value!r}, not one of {', '.join(self.choices)}")
        return self.canonical(value)


@attrs.frozen
class Signature:
    """Positional parameters are operands; keyword-only ones are typed by their annotations."""

    operands: tuple[OperandDef, ...]
    parameters: Mapping[str, Parameter]
    returns_tuple: bool = False

    @property
    def is_variadic(self) -> bool:
        """Whether the last operand stands for any number."""
        return bool(self.operands) and self.operands[-1].variadic
