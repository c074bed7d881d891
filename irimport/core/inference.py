"""Inferring result types once for each combination of op, operand types and parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Expr, TensorType, Type
from irimport.ir.errors import OperandError


class Typer:
    """Remembers what inference gave, since a model repeats a few layers many times.

    Equal dimensions may have different bounds, some of which hold only inside one branch. So
    types and symbolic dimensions count as the same here only if they are one object.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Type, ...]] = {}
        self._types: dict[Hashable, Type] = {}
        self._kept_alive: list[object] = []  # An `id` is unique only while its object lives.

    def result_types(
        self, op: AnyOp, operands: Sequence[Value | None], params: Mapping[str, Any]
    ) -> tuple[Type, ...]:
        """The type of each result. `params` are canonical, so each is of its one kind."""
        if not op.is_inference_reusable:
            return self._infer(op, operands, params)
        parts: list[Any] = [op, *params.values()] if params else [op]
        if op.dim_parameters:
            parts[1:] = map(_identified, params.values())
        for operand in operands:
            parts.append(operand and id(operand.type))
        key = tuple(parts)
        if (types := self._results.get(key)) is None:
            types = self._results[key] = self._infer(op, operands, params)
            self._kept_alive += [params, *[operand.type for operand in operands if operand]]
        return types

    def _infer(
        self, op: AnyOp, operands: Sequence[Value | None], params: Mapping[str, Any]
    ) -> tuple[Type, ...]:
        assert op.infer is not None
        check_dtypes(op, operands)
        inferred = op.infer(*operands, **params)
        if op.signature.returns_tuple:
            return tuple(map(self._shared, inferred))
        return (self._shared(inferred),)

    def _shared(self, type_: Type) -> Type:
        """The first type that had the very same dimensions."""
        if type(type_) is not TensorType or type_.shape is None:
            return type_
        return self._types.setdefault((type_.dtype, _identified(type_.shape)), type_)


def _identified(held: Any) -> Hashable:
    """A parameter or a shape, with the identity of each symbolic dimension in its place."""
    if type(held) is not tuple:
        return (id(held),) if type(held) is Expr else held
    if Expr not in map(type, held):
        return held
    return tuple([(id(dim),) if type(dim) is Expr else dim for dim in held])


def check_dtypes(op: AnyOp, operands: Sequence[Value | None]) -> None:
    """Raise `OperandError` if an operand has a type that `op` does not declare for it."""
    formals = op.signature.operands
    for index, operand in enumerate(operands):
        allowed = formals[min(index, len(formals) - 1)].dtypes
        if operand is not None and allowed is not None and operand.dtype not in allowed:
            raise OperandError(f"does not apply to {operand.dtype}")
