"""The pass `int32`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import Builder, stored_like
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes, all_values
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import Array, DType, MapType, OptionalType, SequenceType, Tensor, TensorType, Type
from irimport.ir.errors import OperandError, UnsupportedError
from irimport.ir.quotes import quoted
from irimport.passes.definition import Pass

_WIDE, _NARROW = DType.INT64, DType.INT32


def int32(model: CoreModel) -> CoreModel:
    """Narrow every int64 tensor. An op that has only int64 gets casts around it."""
    graph = model.graph
    if all(_narrowed(v.type) == v.type for v in (*all_values(graph), *graph.initializers)):
        return model
    readers = {value: node for node in all_nodes(graph) for value in node.inputs}
    with Builder(None, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        new = Rebuilder(builder, _visit)
        for old in graph.initializers:
            if _is_wide(old):
                what = (
                    f"a constant of {_named(readers[old])}" if old in readers else quoted(old.name)
                )
                new.replace(old, stored_like(old, Tensor(_fitted(old.constant, what)), old.name))
        inputs = [new.input(old, _narrowed(old.type)) for old in graph.inputs]
        graph = finish_as(graph, builder, inputs, new.inline(graph, inputs))
    state = [
        attrs.evolve(each, initial=Tensor(_fitted(each.initial.numpy(), quoted(each.before))))
        if each.initial.dtype is _WIDE
        else each
        for each in model.state
    ]
    return attrs.evolve(model, graph=graph, state=state)


def _narrowed(type_: Type) -> Type:
    if isinstance(type_, SequenceType | OptionalType):
        return attrs.evolve(type_, element=_narrowed(type_.element))
    if isinstance(type_, MapType) or type_.dtype is not _WIDE:
        return type_
    return attrs.evolve(type_, dtype=_NARROW)


def _is_wide(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.dtype is _WIDE


def _named(node: CoreNode) -> str:
    return str(node.sources[-1]) if node.sources else node.op_type


def _fitted(numbers: Any, what: str) -> Array:
    array = np.asarray(numbers, np.int64)
    narrow = array.astype(np.int32)
    if (narrow != array).any():
        raise UnsupportedError(
            f'pass "int32": {what} holds {array[narrow != array][0]}, which does not fit'
        )
    return narrow


def _visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
    if node.subgraphs or all(
        v is None or _narrowed(v.type) == v.type for v in (*node.inputs, *node.outputs)
    ):
        return None
    _check_bits(node)
    operands, params = new.operands(node), new.params(node)
    narrow = {
        name: _NARROW if each is _WIDE else _narrowed(each) if isinstance(each, Type) else each
        for name, each in params.items()
    }
    try:
        results = new.builder.apply(node.op, operands, narrow)
    except OperandError:
        pairs = zip(node.inputs, operands, strict=True)
        wide = [ops.cast(x, dtype=_WIDE) if _is_wide(old) else x for old, x in pairs]
        results = new.builder.apply(node.op, wide, params)
    return [ops.cast(y, dtype=_NARROW) if _is_wide(y) else y for y in results]


def _check_bits(node: CoreNode) -> None:
    """Refuse what plainly needs all 64."""
    if node.op is ops.from_dims:
        _fitted([dim for dim in node.params["values"] if isinstance(dim, int)], _named(node))
    shift = node.inputs[1] if node.op is ops.shift_left else None
    is_far = shift is not None and (shift.constant is None or shift.constant.max(initial=0) > 30)
    is_sum = node.op in (ops.integer_matmul, ops.integer_conv) and _is_wide(node.outputs[0])
    if node.op is ops.bitcast or is_far or is_sum:
        raise UnsupportedError(f'pass "int32": {_named(node)} needs all 64 bits')


INT32 = Pass("int32", int32, needs="a model with int64")
