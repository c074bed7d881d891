"""Dimensions, types and floats as JSON, and back."""

from __future__ import annotations

import math
import operator
from typing import Any

from irimport.ir import (
    Dim,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    dims,
)
from irimport.ir.polynomial import Atom


def encode_float(number: float) -> float | str:
    """JSON has no infinities and no NaN, so those are the strings "inf", "-inf" and "nan"."""
    return number if math.isfinite(number) else str(number)


def encode_dim(dim: Dim | None) -> Any:
    """An int, null, a symbol's name, or `[function, *arguments]`."""
    if dim is None or isinstance(dim, int):
        return dim
    terms = []
    for monomial, coefficient in dim.terms:
        factors = [coefficient] * (coefficient != 1 or not monomial)
        terms.append(_applied("*", [*factors, *map(_encode_atom, monomial)]))
    return _applied("+", terms)


def _applied(function: str, arguments: list[Any]) -> Any:
    return arguments[0] if len(arguments) == 1 else [function, *arguments]


def _encode_atom(atom: Atom) -> Any:
    if atom.arguments:
        return [atom.name, *map(encode_dim, atom.arguments)]
    return ["signed", atom.name] if atom.low < 0 else atom.name


def decode_dim(data: Any) -> Dim:
    """The dimension that `encode_dim` wrote, which is not null."""
    match data:
        case str():
            return dims.symbol(data)
        case ["signed", str(name)]:
            return dims.symbol(name, signed=True)
        case ["+", *terms]:
            return sum(map(decode_dim, terms))
        case ["*", *factors]:
            return dims.product(map(decode_dim, factors))
        case [function, *arguments]:
            return dims.FUNCTIONS[function](*map(decode_dim, arguments))
    return operator.index(data)


def encode_type(type_: Type) -> list[Any]:
    """A list whose first item says what kind of type it is."""
    match type_:
        case TensorType(dtype, shape) | SparseTensorType(dtype, shape):
            kind = "tensor" if isinstance(type_, TensorType) else "sparse"
            return [kind, dtype.value, None if shape is None else list(map(encode_dim, shape))]
        case SequenceType(element):
            return ["sequence", encode_type(element)]
        case OptionalType(element):
            return ["optional", encode_type(element)]
        case MapType(key, element):
            return ["map", key.value, encode_type(element)]


def decode_type(data: Any) -> Type:
    """The type that `encode_type` wrote."""
    match data:
        case ["tensor" | "sparse" as kind, dtype, shape]:
            make = TensorType if kind == "tensor" else SparseTensorType
            return make(DType(dtype), shape and [d if d is None else decode_dim(d) for d in shape])
        case ["sequence", element]:
            return SequenceType(decode_type(element))
        case ["optional", element]:
            return OptionalType(decode_type(element))
        case ["map", key, element]:
            return MapType(DType(key), decode_type(element))
    raise ValueError("a type is malformed")
