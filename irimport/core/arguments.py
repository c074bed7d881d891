"""Bringing the arguments of a call of an op into canonical form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.core.signature import REQUIRED, Signature, normalize_axes, normalize_axis
from irimport.ir import DType

Lift: TypeAlias = Callable[[Any, DType], Value]
"""Makes a tensor of a number or a dimension."""


def bind_operands(
    signature: Signature, given: Sequence[Any], params: dict[str, Any], lift: Lift
) -> Sequence[Any]:
    """One value, or None, for each operand. Those given by keyword are taken out of `params`."""
    formals = signature.operands
    if len(given) != len(formals):
        if len(given) > len(formals) and not signature.is_variadic:
            raise TypeError(f"takes {len(formals)} operands, not {len(given)}")
        rest = [params.pop(f.name, None) for f in formals[len(given) :] if not f.variadic]
        given = (*given, *rest)
    for operand in given:
        if type(operand) is not Value:
            return _with_numbers_lifted(signature, given, lift)
    return given


def _with_numbers_lifted(signature: Signature, given: Sequence[Any], lift: Lift) -> Sequence[Any]:
    operands = []
    for index, operand in enumerate(given):
        formal = signature.operands[min(index, len(signature.operands) - 1)]
        if operand is None and not formal.optional:
            raise TypeError(f"operand {formal.name} is missing")
        if operand is not None and not isinstance(operand, Value):
            operand = lift(operand, _peer_dtype(signature, given))
        operands.append(operand)
    return tuple(operands)


def _peer_dtype(signature: Signature, given: Sequence[Any]) -> DType:
    peers = given[1:] if signature.operands[0].name == "condition" else given
    for peer in peers:
        if isinstance(peer, Value):
            return peer.dtype
    raise TypeError("a number needs a Value beside it to take its dtype from: use ops.constant")


def bind_params(op: AnyOp, operands: Sequence[Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Every parameter, in order, with defaults filled in and axes from the start."""
    parameters = op.signature.parameters
    if not given and not parameters:
        return given
    for name in given:
        if name not in parameters:
            raise TypeError(f"has no parameter {name}")
    params = {}
    for name, parameter in parameters.items():
        value = given.get(name, parameter.default)
        if value is REQUIRED:
            raise TypeError(f"parameter {name} is missing")
        value = parameter.check(value)
        if parameter.is_axis and value is not None:
            normalize: Any = normalize_axes if type(value) is tuple else normalize_axis
            value = normalize(value, operands[0].rank)
        params[name] = value
    return params
