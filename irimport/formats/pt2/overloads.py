"""Choosing the overload that takes a call's arguments as they are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from irimport.formats.pt2.program import Call, Variable
from irimport.formats.pt2.schemas import Formal, Schema, overloads, schema_of
from irimport.ir import DType, TensorType

_IN_PLACE = re.compile(r"(aten::_?\w*[^\W_])_|(aten::__)i(and|or|xor|lshift|rshift)__")
_OUT_OVERLOAD = re.compile(r"aten::\w+\.(\w*out\w*|\w*values\w*|dim_max|dim_min)")


def _is_number(argument: Any) -> bool:
    if isinstance(argument, Variable):
        return argument.is_number
    return isinstance(argument, int | float | complex)


def _suits(formal: Formal, argument: Any) -> bool:
    if argument is None:
        return not formal.is_required
    if formal.type == "Tensor":
        return isinstance(argument, Variable) and not argument.is_number
    if formal.type.endswith("[]"):
        return isinstance(argument, list) or (formal.type != "Tensor[]" and _is_number(argument))
    if formal.type in ("int", "SymInt") and isinstance(argument, float):
        return False
    return (
        _is_number(argument) if isinstance(argument, Variable) else not isinstance(argument, list)
    )


def _takes(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    given = (name for name, argument in arguments.items() if argument is not None)
    return schema.formals.keys() >= set(given) and all(
        _suits(formal, arguments.get(name)) for name, formal in schema.formals.items()
    )


def resolved(base: str, arguments: Mapping[str, Any], preferred: str = "") -> Schema | None:
    """The overload of `base` that takes `arguments`; of several, the one called `preferred`."""
    found = [schema for schema in overloads(base) if _takes(schema, arguments)]
    return min(found, key=lambda each: each.name.partition(".")[2] != preferred, default=None)


def functional_form(call: Call) -> tuple[Call, list[Variable]] | None:
    """For an in-place or `out=` call: one that returns what it writes, and where it writes that."""
    base, _, overload = call.operator.partition(".")
    arguments = dict(call.arguments)
    if match := _IN_PLACE.fullmatch(base):
        base = match[1] or f"{match[2]}{match[3]}__"
        targets = list(arguments.values())[:1]
    elif schema_of(call.operator) is None and _OUT_OVERLOAD.fullmatch(call.operator):
        names = list(arguments)[len(arguments) - len(call.results) :]
        targets = [arguments.pop(name) for name in names]
    else:
        return None
    if not targets or not all(isinstance(target, Variable) for target in targets):
        return None
    for name in (base, f"{base}_functional", f"{base}_like"):
        if "self" in arguments and any("input" in each.formals for each in overloads(name)):
            arguments = {"input": arguments.pop("self"), **arguments}  # As `dropout` calls it.
        schema = resolved(name, arguments, overload)
        if schema := schema or schema_of(f"{name}.{overload}".rstrip(".")):
            return attrs.evolve(call, operator=schema.operator, arguments=arguments), targets
    return None


def with_tensor_operands(call: Call) -> Iterator[Call]:
    """`call`, so that no number stands for a tensor: `add.Tensor(x, 1)` is `add.Scalar(x, 1)`.

    A rule then knows from the overload what takes part in type promotion as a mere number.
    """
    schema, arguments = schema_of(call.operator), dict(call.arguments)
    formals = schema.formals.values() if schema else ()
    numbers = [f.name for f in formals if f.type == "Tensor" and _is_number(arguments.get(f.name))]
    if not numbers or call.operator.startswith("higher_order::"):
        yield call
    elif other := resolved(call.operator.partition(".")[0], arguments, "Scalar"):
        yield attrs.evolve(call, operator=other.operator)
    else:
        peer = next((each.dtype for each in call.variables() if not each.is_number), None)
        for name in numbers:
            dtype = _dtype_beside(arguments[name], peer)
            like = Variable("number", TensorType(dtype, ()))
            yield (made := call.helper("aten::scalar_tensor", like, s=arguments[name], dtype=dtype))
            arguments[name] = made.result
        yield attrs.evolve(call, arguments=arguments)


def _dtype_beside(number: Any, peer: DType | None) -> DType:
    """A number takes the type of the tensor beside it, unless it is of a higher category."""
    declared = number.dtype if isinstance(number, Variable) else None
    if isinstance(number, float) or declared is DType.FLOAT64:
        return DType.FLOAT32 if peer is None or peer.is_integer or peer is DType.BOOL else peer
    if isinstance(number, bool) or declared is DType.BOOL:
        return peer or DType.BOOL
    if isinstance(number, complex):
        return DType.COMPLEX64
    return DType.INT64 if peer is None or peer is DType.BOOL else peer
