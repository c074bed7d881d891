"""Rebuilding a graph of a fixed batch for any batch.

Inference carries the new symbol through most ops. What it cannot do is done here: finding the
batch in the sizes of a reshape, and repeating the constants that were made for so many items.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, cast

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.ir.errors import OperandError
from irimport.passes.definition import with_graph
from irimport.passes.ends import End, with_ends

_RECURRENT = (ops.rnn, ops.gru, ops.lstm)
_STACKED = (ops.matmul, ops.attention, ops.rotary, ops.integer_matmul)
"""Their operands broadcast along all axes but the last two."""

_MIXES = "it mixes the items of the batch, or picks some"


class Place(NamedTuple):
    """The batch lies along `axis`, whose positions count `outer`, then the item, then `inner`."""

    axis: int
    outer: Dim
    inner: Dim


def with_open_batch(model: CoreModel, axes: Mapping[Value, int], size: int, name: str) -> CoreModel:
    """`model` in which these axes of its inputs, each of `size`, are the dimension `name`.

    Raises `OperandError`, with the node, where the items plainly do not stay apart.
    """
    opener = _Opener(size, dims.symbol(name))
    types = {x.name: _with_size(x, axis, opener.batch) for x, axis in axes.items()}
    opened = with_graph(model, rebuild(model.graph, opener.visit, input_types=types))
    to_front = End(lambda y: opener.moved(y, [0]))
    late = [y for y in opened.graph.outputs if opener.free_axes(y)[:1] == [0]]
    return with_ends(opened, {}, dict.fromkeys(late, to_front))


def _with_size(x: Value, axis: int, size: Dim) -> TensorType:
    return TensorType(x.dtype, _replaced(x.shape, axis, size))


def _replaced(shape: Sequence[Dim], axis: int, *sizes: Dim) -> list[Dim]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def _named_axes(node: CoreNode) -> list[int]:
    """Those of the first operand that `node` works along."""
    names = [name for name, each in node.op.signature.parameters.items() if each.is_axis]
    named = [node.params[name] for name in names if node.op is not ops.transpose]
    return [axis for each in named for axis in (each if isinstance(each, tuple) else [each])]


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if that is whole."""
    return a // b if b != 0 and a // b * b == a else None


class _Opener:
    def __init__(self, size: int, batch: Expr) -> None:
        self.size, self.batch = size, batch
        self._outer: dict[Value, Dim] = {}

    def _has_batch(self, dim: Dim) -> bool:
        return isinstance(dim, Expr) and self.batch.name in dim.symbols

    def place(self, x: Value | None) -> Place | None:
        """That of a new value. None if it is the same for every item."""
        if x is None or not isinstance(x.type, TensorType) or not x.has_rank:
            return None
        axes = [axis for axis, dim in enumerate(x.shape) if self._has_batch(dim)]
        if not axes:
            return None
        outer = self._outer.get(x, 1)
        inner = _quotient(x.shape[axes[0]], outer * self.batch)
        if len(axes) > 1 or inner is None or self._has_batch(inner):
            raise OperandError(_MIXES)
        return Place(axes[0], outer, inner)

    def free_axes(self, x: Value | None) -> list[int]:
        """The other axes that could be the batch. With one item, any of size 1 is as good."""
        place = self.place(x) if self.size == 1 else None
        if x is None or place is None or (place.outer, place.inner) != (1, 1):
            return []
        return [axis for axis, dim in enumerate(x.shape) if dim == 1]

    def moved(self, x: Value, wanted: Container[int]) -> Value:
        """`x` with the batch along one of the axes `wanted`, if it can be."""
        place, free = self.place(x), [axis for axis in self.free_axes(x) if axis in wanted]
        if place is None or place.axis in wanted or not free:
            return x
        swapped = {place.axis: free[0], free[0]: place.axis}
        return ops.transpose(x, perm=[swapped.get(axis, axis) for axis in range(x.rank)])

    def _aligned(self, node: CoreNode, operands: Sequence[Any]) -> list[Any]:
        """The operands, with the batch along an axis where `node` keeps the items apart."""
        x, op = next(filter(self.place, operands)), node.op
        if op in _RECURRENT:
            return [y and self.moved(y, [0 if index else 1]) for index, y in enumerate(operands)]
        if not (op.traits.elementwise or op.traits.axiswise or op in (*_STACKED, ops.gather)):
            return list(operands)
        worked_on = _named_axes(node) if x is operands[0] or op is ops.concat else ()
        first = self.moved(x, {*range(x.rank)} - {*worked_on})
        back = x.rank - cast(Place, self.place(first)).axis
        return [first if y is x else y and self.moved(y, [y.rank - back]) for y in operands]

    def visit(self, node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        operands, params = list(new.operands(node)), new.params(node)
        if node.subgraphs or not any(map(self.place, operands)):
            return None
        operands = self._aligned(node, operands)
        places = {x: place for x in operands if (place := self.place(x))}
        x, place = next(iter(places.items()))
        op, outer = node.op, place.outer
        if op is ops.reshape:
            place = self._reshaped(x, place, params["shape"])
            params["shape"], outer = self._opened(params["shape"], place), place.outer
        elif op is ops.broadcast:
            axis = place.axis + len(params["shape"]) - x.rank
            if params["shape"][axis] != place.outer * self.size * place.inner:
                raise OperandError("it repeats the one item along the batch")
            params["shape"] = self._opened(params["shape"], place._replace(axis=axis))
        elif op is ops.gather and x is operands[0] and place.axis == params["axis"]:
            operands[1] = self._own_rows(place, operands[1])
            outer = self._outer.get(operands[1], 1)
        elif op in _RECURRENT:
            self._fit_states(node, operands)
        else:
            if (x is operands[0] or op is ops.concat) and place.axis in _named_axes(node):
                raise OperandError(_MIXES)
            operands = [y if y in places else self._fitted(node, y, x, place) for y in operands]
        results = new.builder.apply(op, operands, params)
        for y in results:
            self._outer.setdefault(y, outer)
            if isinstance(y.type, TensorType) and not y.binds and self.place(y) is None:
                raise OperandError(_MIXES)
        return results

    def _opened(self, shape: Sequence[Dim], place: Place) -> list[Dim]:
        return _replaced(shape, place.axis, place.outer * self.batch * place.inner)

    def _reshaped(self, x: Value, place: Place, shape: Sequence[Dim]) -> Place:
        """Where the batch lies in `shape`: after as many elements as before."""
        lead, fits = dims.product(x.shape[: place.axis]) * place.outer, []
        for axis, dim in enumerate(shape):
            outer = _quotient(lead, dims.product(shape[:axis]))
            if outer is not None and (inner := _quotient(dim, outer * self.size)) is not None:
                fits.append(Place(axis, outer, inner))
        if not fits:
            raise OperandError(_MIXES)
        # One item fits on both sides of a border. It gets an axis of its own, if there is one,
        # and does not join the last, which holds features.
        own = (each for each in fits if each.outer == each.inner == 1)
        return next(own, fits[0] if fits[-1].axis == len(shape) - 1 else fits[-1])

    def _fitted(self, node: CoreNode, y: Value | None, x: Value, place: Place) -> Value | None:
        """The operand `y`, which has no batch, for the items of the operand `x` beside it."""
        op = node.op
        is_matched = op in (ops.concat, ops.gather_along, ops.update_cache)
        if y is None or not (is_matched or op.traits.elementwise or op in _STACKED):
            return y
        axis = place.axis - (0 if is_matched else x.rank - y.rank)
        is_stack = op not in _STACKED or place.axis < x.rank - 2
        if axis < 0 or not is_stack or (y.shape[axis] == 1 and not is_matched):
            return y
        return self._for_each_item(y, place._replace(axis=axis))

    def _for_each_item(self, y: Value, place: Place) -> Value:
        """The part of `y` that is the first item's, for all."""
        axis, outer, inner = place
        if y.shape[axis] != outer * self.size * inner:
            raise OperandError(_MIXES)
        apart = ops.reshape(y, shape=_replaced(y.shape, axis, outer, self.size, inner))
        first = ops.narrow(apart, axis + 1, 0, 1)
        each = ops.broadcast(first, shape=_replaced(y.shape, axis, outer, self.batch, inner))
        result = ops.reshape(each, shape=self._opened(y.shape, place))
        self._outer[result] = outer
        return result

    def _fit_states(self, node: CoreNode, operands: list[Any]) -> None:
        place = self.place(operands[0])
        if place is None or place.axis != 1:
            raise OperandError(_MIXES)
        for index, (formal, y) in enumerate(zip(node.op.inputs, operands, strict=False)):
            if formal.name in ("hidden", "cell", "lengths") and y and not self.place(y):
                operands[index] = self._for_each_item(y, place._replace(axis=0))

    def _own_rows(self, rows: Place, indices: Value) -> Value:
        """Indices into rows that hold all items, so that each item finds its own."""
        if rows.outer != 1 or not indices.rank:
            raise OperandError(_MIXES)
        if (place := self.place(indices)) is None:
            if (inner := _quotient(indices.shape[0], self.size)) is None or rows.inner == 1:
                raise OperandError(_MIXES)
            indices = self._for_each_item(indices, place := Place(0, 1, inner))
        count = ops.as_value(rows.inner, indices.dtype)
        items = ops.reshape(ops.iota(size=self.batch, dtype=indices.dtype), shape=(self.batch, 1))
        starts = ops.broadcast(items * count, shape=(place.outer, self.batch, place.inner))
        shape = self._opened([1] * indices.rank, place)
        result = ops.mod(indices, count) + ops.reshape(starts, shape=shape)
        self._outer[result] = place.outer
        return result
