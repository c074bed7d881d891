"""The table that converts the kind of an attribute to the kind of a parameter."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from irimport.ir import IRTensor, Kind, SourceFormat, Tensor

Conversions: TypeAlias = Mapping[tuple[Kind, Kind], Callable[[Any], Any]]
"""From (the kind that is there, the kind that is wanted) to a function. A constant input is a
TENSOR, and so is an operand that is wanted."""


def _elements(convert: Callable[[Any], Any]) -> Callable[[IRTensor], tuple[Any, ...]]:
    return lambda tensor: tuple(map(convert, tensor.numpy().reshape(-1).tolist()))


def _only_element(convert: Callable[[Any], Any]) -> Callable[[IRTensor], Any]:
    return lambda tensor: convert(tensor.numpy().item())


def _tensor_of(dtype: type) -> Callable[[Any], IRTensor]:
    return lambda data: Tensor(np.array(data, dtype))


_COMMON: Conversions = MappingProxyType(
    {
        (Kind.INT, Kind.BOOL): bool,
        (Kind.INT, Kind.FLOAT): float,
        (Kind.INT, Kind.DIM): int,
        (Kind.INT, Kind.INTS): lambda number: (number,),
        (Kind.INTS, Kind.DIMS): tuple,
        (Kind.INTS, Kind.FLOATS): lambda numbers: tuple(map(float, numbers)),
        (Kind.INT, Kind.TENSOR): _tensor_of(np.int64),
        (Kind.INTS, Kind.TENSOR): _tensor_of(np.int64),
        (Kind.FLOAT, Kind.TENSOR): _tensor_of(np.float32),
        (Kind.FLOATS, Kind.TENSOR): _tensor_of(np.float32),
        (Kind.STRING, Kind.TENSOR): _tensor_of(object),
        (Kind.STRINGS, Kind.TENSOR): _tensor_of(object),
        (Kind.SPARSE_TENSOR, Kind.TENSOR): lambda tensor: tensor,
        (Kind.TENSOR, Kind.BOOL): _only_element(bool),
        (Kind.TENSOR, Kind.INT): _only_element(operator.index),
        (Kind.TENSOR, Kind.DIM): _only_element(operator.index),
        (Kind.TENSOR, Kind.FLOAT): _only_element(float),
        (Kind.TENSOR, Kind.STRING): _only_element(str),
        (Kind.TENSOR, Kind.INTS): _elements(operator.index),
        (Kind.TENSOR, Kind.DIMS): _elements(operator.index),
        (Kind.TENSOR, Kind.FLOATS): _elements(float),
        (Kind.TENSOR, Kind.STRINGS): _elements(str),
    }
)


def standard_conversions(format: SourceFormat) -> Conversions:
    """The conversions that every rule set of `format` starts with."""
    return {**_COMMON, (Kind.INT, Kind.DTYPE): format.dtype_from_code}
