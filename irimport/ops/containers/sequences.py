"""Sequences: at run time Python lists, which are never changed in place.

Where the items are known while importing, the ops here leave no node. All kernels but those of
`sequence_length` and `sequence_concat` work on the tensors of any framework as they are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport.core.builder import current_builder
from irimport.core.declaration import extension
from irimport.core.graph import Value
from irimport.core.signature import Axis, normalize_axis
from irimport.core.type_rules import expect, replaced
from irimport.ir import Array, Dim, DType, SequenceType, TensorType, Type, dims
from irimport.ir.errors import OperandError
from irimport.ir.types import join
from irimport.ops.control.flow import identity, is_empty, require, require_equal
from irimport.ops.control.loops import loop
from irimport.ops.tensor.constants import as_dim, as_value, constant
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import concat, move_axis, narrow
from irimport.ops.tensor.movement import stack as stacked

__all__ = [
    "chunks",
    "map_sequence",
    "sequence",
    "sequence_at",
    "sequence_concat",
    "sequence_erase",
    "sequence_insert",
    "sequence_length",
]

MAX_LISTED_ITEMS = 256
"""Each step of a chain of insertions lists all the items anew, but only up to this many."""


def _known_items(x: Value) -> Sequence[Any] | None:
    """The values in `x`, if it is a sequence that is made of known ones."""
    return x.producer.inputs if x.producer and x.producer.op is sequence else None


def _element(x: Value) -> Type:
    if not isinstance(x.type, SequenceType):
        raise OperandError(f"expected a sequence, not {x.type}")
    return x.type.element


def _tensor_element(x: Value) -> TensorType:
    element = _element(x)
    if not isinstance(element, TensorType):
        raise OperandError(f"expected a sequence of tensors, not {x.type}")
    return element


def _common(a: Type, b: Type) -> Type:
    joined = join(a, b)
    if joined is None:
        raise OperandError(f"a sequence cannot hold both {a} and {b}")
    return joined


def _index(position: int, length: int, *, may_be_end: bool = False) -> int:
    if not -length <= position < length + may_be_end:
        raise ValueError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@extension
def sequence(*items: Value, dtype: DType) -> SequenceType:
    """The sequence of `items`, which are tensors of `dtype` and of any shapes."""
    expect(all(item.dtype is dtype for item in items), f"every item must be of {dtype}")
    types = [item.type for item in items] or [TensorType(dtype)]
    return SequenceType(functools.reduce(_common, types))


@sequence.kernel
def _(*items: Any, dtype: DType) -> list[Any]:
    return list(items)


@extension
def chunks(x: Value, *, axis: Axis, size: Dim = 1, keep: bool = True) -> SequenceType:
    """`x` cut along `axis` into pieces of `size`, of which the last may be smaller.

    Without `keep` the size is 1, and the pieces lack that axis.
    """
    expect(not dims.at_most(size, 0), "the size must be positive")
    expect(keep or size == 1, "only an axis of size 1 can be dropped")
    is_even = isinstance(size, int) and x.shape[axis] % size == 0
    sizes = [size if is_even else None] if keep else []
    return SequenceType(TensorType(x.dtype, replaced(x.shape, axis, *sizes)))


@chunks.kernel
def _(x: Array, *, axis: int, size: int, keep: bool) -> list[Array]:
    if size <= 0:
        raise ValueError("the size must be positive")
    starts = range(0, x.shape[axis], size)
    cuts = [slice(start, start + size) if keep else start for start in starts]
    return [x[(*[slice(None)] * axis, cut, ...)] for cut in cuts]


def _chunked(x: Value) -> tuple[Any, int, Dim, bool] | None:
    """The operand and parameters of the `chunks` node that `x` comes from, if it does."""
    if x.producer is None or x.producer.op is not chunks:
        return None
    params = x.producer.params
    return x.producer.inputs[0], params["axis"], params["size"], params["keep"]


@extension.having(variants=("dtype",))
def sequence_length(x: Value, *, dtype: DType = DType.INT64) -> TensorType:
    """The number of items, as a scalar."""
    _element(x)
    return TensorType(index_dtype(dtype), ())


sequence_length.kernel(in_index_dtype(len))


@sequence_length.simplification
@in_index_dtype
def _(x: Value) -> Value | None:
    if (items := _known_items(x)) is not None:
        return constant(len(items), DType.INT64)
    if cut := _chunked(x):
        whole, axis, size, _ = cut
        return as_value(dims.ceil_div(whole.shape[axis], size))
    return None


@extension
def sequence_at(x: Value, *, position: Dim) -> Type:
    """The item at `position`, which counts from the end if it is negative."""
    return _element(x)


@sequence_at.kernel
def _(x: list[Any], *, position: int) -> Any:
    return x[_index(position, len(x))]


@sequence_at.simplification
def _(x: Value, *, position: Dim) -> Value | None:
    if (items := _known_items(x)) is not None and isinstance(position, int):
        item: Value = items[_index(position, len(items))]
        return item
    if not (cut := _chunked(x)):
        return None
    whole, axis, size, keep = cut
    if size == 1:
        return gather(whole, as_value([position] if keep else position), axis=axis)
    length = whole.shape[axis]
    start = dims.if_negative(position, position + dims.ceil_div(length, size), position) * size
    first = as_value(start)
    require((first >= 0) & (first < length), "a position is out of range for its sequence")
    is_even = isinstance(size, int) and length % size == 0
    return narrow(whole, axis, start, size if is_even else dims.minimum(size, length - start))


def _relisted(x: Value, position: Dim | None, *inserted: Value) -> Value | None:
    """`x` with an item more or less at `position`, if its items are known."""
    items = _known_items(x)
    if items is None or len(items) > MAX_LISTED_ITEMS or not isinstance(position, int | None):
        return None
    edit: Callable[..., list[Value]] = _inserted if inserted else _erased
    edited = edit(list(items), *inserted, position=position)
    return sequence(*edited, dtype=_tensor_element(x).dtype)


@extension
def sequence_insert(x: Value, item: Value, *, position: Dim | None = None) -> SequenceType:
    """`x` with `item` put in before `position`, or else at the end."""
    element = _common(_element(x), item.type)
    return SequenceType(item.type if is_empty(x) else element)


@sequence_insert.kernel
def _inserted(x: list[Any], item: Any, *, position: int | None) -> list[Any]:
    index = len(x) if position is None else _index(position, len(x), may_be_end=True)
    return [*x[:index], item, *x[index:]]


sequence_insert.simplification(lambda x, item, *, position: _relisted(x, position, item))


@extension
def sequence_erase(x: Value, *, position: Dim = -1) -> SequenceType:
    """`x` without the item at `position`."""
    return SequenceType(_element(x))


@sequence_erase.kernel
def _erased(x: list[Any], *, position: int) -> list[Any]:
    index = _index(position, len(x))
    return x[:index] + x[index + 1 :]


sequence_erase.simplification(lambda x, *, position: _relisted(x, position))


@extension
def sequence_concat(x: Value, *, axis: int, stack: bool = False) -> TensorType:
    """The items, of which there must be some, joined along `axis`; a new one if `stack`.

    A negative axis counts from the end of the result.
    """
    element = _tensor_element(x)
    if element.shape is None:
        return element
    axis = normalize_axis(axis, len(element.shape) + stack)
    after = element.shape[axis if stack else axis + 1 :]
    return TensorType(element.dtype, (*element.shape[:axis], None, *after))


@sequence_concat.kernel
def _(x: list[Array], *, axis: int, stack: bool) -> Array:
    return np.stack(x, axis) if stack else np.concatenate(x, axis)


@sequence_concat.simplification
def _(x: Value, *, axis: int, stack: bool) -> Value | None:
    items = _known_items(x)
    if items is not None and all(item.has_rank for item in items):
        expect(bool(items), "an empty sequence cannot be joined")
        return stacked(items, axis) if stack else concat(*items, axis=axis)
    if cut := _chunked(x):
        whole, cut_axis, _, keep = cut
        if stack and not keep:
            return move_axis(whole, cut_axis, axis)
        if keep and not stack and normalize_axis(axis, whole.rank) == cut_axis:
            return identity(whole)
    return None


def map_sequence(body: Callable[..., Sequence[Value]], *xs: Value) -> list[Value]:
    """For each result of `body`, a sequence of them: `body` takes one item of each of `xs`."""
    count, *others = (as_dim(sequence_length(x)) for x in xs)
    for other in others:
        require_equal(other, count, "the sequences differ in length")
    # The sequences start out empty, so their dtypes are needed before the loop is emitted.
    samples = current_builder().trace(body, map(_element, xs)).outputs

    def step(index: Value, *collected: Value) -> list[Value]:
        position = as_dim(index)
        results = body(*(sequence_at(x, position=position) for x in xs))
        return [sequence_insert(s, result) for s, result in zip(collected, results, strict=True)]

    return loop(count, [sequence(dtype=sample.dtype) for sample in samples], step)
