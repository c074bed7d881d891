"""Attributes from Python values."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport.ir.graph import Attribute
from irimport.ir.interfaces import IRGraph
from irimport.ir.kinds import Kind
from irimport.ir.quotes import quoted
from irimport.ir.tensors import IRTensor, SparseTensor, Tensor, decode_text
from irimport.ir.types import Type


def as_tensor(data: Any) -> IRTensor:
    """`data` as a tensor. Raises `ValueError` if no element type fits it."""
    try:
        tensor = data if isinstance(data, IRTensor) else Tensor(data)
        _ = tensor.dtype
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"a {type(data).__name__} is not a tensor: {error}") from error
    return tensor


_KINDS: Sequence[tuple[Any, Kind, Kind, Callable[[Any], Any]]] = [
    (numbers.Integral | np.bool_, Kind.INT, Kind.INTS, int),
    (numbers.Real, Kind.FLOAT, Kind.FLOATS, lambda number: float(np.float32(number))),
    (str | bytes, Kind.STRING, Kind.STRINGS, decode_text),
    (SparseTensor, Kind.SPARSE_TENSOR, Kind.SPARSE_TENSORS, as_tensor),
    (np.ndarray | IRTensor, Kind.TENSOR, Kind.TENSORS, as_tensor),
    (IRGraph, Kind.GRAPH, Kind.GRAPHS, lambda graph: graph),
    (Type, Kind.TYPE, Kind.TYPES, lambda type_: type_),
]
"""Floats are rounded to float32, which is what files hold."""


def attribute_of(name: str, value: Any, kind: Kind | None = None) -> Attribute:
    """An attribute of `kind`, or else of the first that fits. Raises `ValueError` if none does."""
    if kind in (Kind.BOOL, Kind.DTYPE, Kind.TENSOR):
        return Attribute(name, kind, as_tensor(value) if kind is Kind.TENSOR else value)
    if isinstance(value, np.ndarray) and kind not in (None, Kind.TENSORS):
        value = value.tolist()
    is_list = isinstance(value, list | tuple | range)
    items = value if is_list else [value]
    for python_type, single, plural, convert in _KINDS:
        found = plural if is_list else single
        if kind in (None, found) and all(isinstance(item, python_type) for item in items):
            return Attribute(name, found, tuple(map(convert, items)) if is_list else convert(value))
    expected = f"must be {kind}" if kind else "must be of one of the format's kinds"
    raise ValueError(f"attribute {quoted(name)} {expected}, not {value!r}")
