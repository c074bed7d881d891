"""Inferring result types once for each combination of op, operand types and parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from irimport.ir import Type
from irimport.ops.core.graph import Value

if TYPE_CHECKING:
    from irimport.ops.core.op import AnyOp


class Typer:
    """Remembers what inference gave, since a model repeats a few layers many times.

    Equal types that it gives are one object, which makes comparing them cheap.
    """

    def __init__(self) -> None:
        self._results: dict[tuple[Any, ...], tuple[Type, ...]] = {}
        self._types: dict[Type, Type] = {}

    def result_types(
        self, op: AnyOp, operands: Sequence[Value | None], params: Mapping[str, Any]
    ) -> tuple[Type, ...]:
        """The type of each result. `params` are canonical, so each is of its one kind."""
        if not op.is_inference_reusable:
            return self._infer(op, operands, params)
        parts = [op, *params.values()]
        for operand in operands:
            parts.append(operand and operand.type)
        key = tuple(parts)
        if (types := self._results.get(key)) is None:
            types = self._results[key] = self._infer(op, operands, params)
        return types

    def _infer(
        self, op: AnyOp, operands: Sequence[Value | None], params: Mapping[str, Any]
    ) -> tuple[Type, ...]:
        assert op.infer is not None
        inferred = op.infer(*operands, **params)
        types = inferred if op.signature.returns_tuple else (inferred,)
        return tuple(map(self._types.setdefault, types, types))
