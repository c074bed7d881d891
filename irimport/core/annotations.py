"""Reading the signature of an op or a rule from the annotations of a Python function."""

from __future__ import annotations

import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from irimport.core.graph import CoreGraph
from irimport.core.signature import Axes, Axis, Parameter, Signature, unchanged
from irimport.ir import Array, Dim, DType, Expr, IRTensor, Kind, OperandDef, Type
from irimport.ir.errors import RuleError
from irimport.ir.tensors import as_array


def _as_dim(dim: Any) -> Dim:
    return dim if isinstance(dim, Expr) else operator.index(dim)


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda items: tuple(map(convert, items))


@functools.cache
def _members(annotation: Any) -> frozenset[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return frozenset(map(_modern, typing.get_args(annotation) if is_union else [annotation]))


def _modern(annotation: Any) -> Any:
    """`typing.Sequence[int]` as the `Sequence[int]` of `collections.abc`."""
    is_sequence = typing.get_origin(annotation) is Sequence
    return types.GenericAlias(Sequence, typing.get_args(annotation)) if is_sequence else annotation


Annotations: TypeAlias = Mapping[Any, tuple[Kind, Callable[[Any], Any]]]

ANNOTATIONS: Annotations = {
    bool: (Kind.BOOL, bool),
    int: (Kind.INT, operator.index),
    float: (Kind.FLOAT, float),
    str: (Kind.STRING, str),
    DType: (Kind.DTYPE, DType),
    Dim: (Kind.DIM, _as_dim),
    Type: (Kind.TYPE, unchanged),
    Array: (Kind.TENSOR, lambda v: v.numpy() if isinstance(v, IRTensor) else as_array(v)),
    CoreGraph: (Kind.GRAPH, unchanged),
    Sequence[int]: (Kind.INTS, _each(operator.index)),
    Sequence[float]: (Kind.FLOATS, _each(float)),
    Sequence[str]: (Kind.STRINGS, _each(str)),
    Sequence[Dim]: (Kind.DIMS, _each(_as_dim)),
}
"""The kind that each annotation declares, and how a value is brought into canonical form."""


def read_signature(
    function: Callable[..., Any], annotations: Annotations = ANNOTATIONS
) -> Signature:
    """The signature that `function` declares."""
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise RuleError(f"{function.__name__}: an annotation cannot be read: {error}") from error
    operands, parameters = [], {}
    for name, formal in inspect.signature(function).parameters.items():
        if formal.kind is formal.VAR_KEYWORD:
            raise RuleError(f"{function.__name__}: **{name} would swallow attributes; name each")
        if formal.kind is formal.KEYWORD_ONLY:
            parameters[name] = _parameter(function, formal, hints.get(name), annotations)
        else:
            optional = formal.default is None or type(None) in _members(hints.get(name))
            notes = (
                n for each in _members(hints.get(name)) for n in getattr(each, "__metadata__", ())
            )
            dtypes = next((note for note in notes if isinstance(note, frozenset)), None)
            is_variadic = formal.kind is formal.VAR_POSITIONAL
            operands.append(OperandDef(name, optional, is_variadic, dtypes))
    return Signature(tuple(operands), parameters, typing.get_origin(hints.get("return")) is tuple)


def _parameter(
    function: Callable[..., Any], formal: inspect.Parameter, hint: Any, annotations: Annotations
) -> Parameter:
    members = _members(hint) - {type(None)}
    nullable = len(members) < len(_members(hint))
    only = next(iter(members)) if len(members) == 1 else None
    is_axis = only in (Axis, Axes)
    choices = typing.get_args(only) if typing.get_origin(only) is Literal else ()
    if is_axis or choices:
        members = frozenset([str if choices else typing.get_args(only)[0]])
    for annotation, (kind, canonical) in annotations.items():
        if _members(annotation) == members:
            return Parameter(
                formal.name, kind, canonical, formal.default, nullable, choices, is_axis
            )
    raise RuleError(
        f"{function.__name__}: annotate {formal.name} with bool, int, float, str, a Literal, "
        "DType, Dim, Array, or a Sequence of int, float, str or Dim"
    )
