"""Recording the parts of a core graph that the flat module and source code have alike."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.folding import dims_of
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim, Expr, OptionalType, SequenceType, TensorType
from irimport.ops.control.loops import iteration_count, shape_without_iterations
from irimport.targets.target import Target
from irimport.targets.torch.emulation import narrow
from irimport.targets.torch.recorder import Operand, Size, Traced, call, create, current_recorder
from irimport.targets.torch.tensors import CARRIERS, TORCH_DTYPES

_COMPARISONS = {ops.equal: operator.eq, ops.less: operator.lt, ops.less_equal: operator.le}


def size_in(places: Sequence[tuple[Any, int]]) -> Any:
    """At run time, the size of an axis of the first tensor in sequences or optionals; else 0."""
    for held, axis in places:
        while isinstance(held, list | tuple):
            held = held[0] if held else None
        if held is not None:
            return held.size(axis)
    return 0


def size_in_containers(symbol: Dim, inputs: Sequence[Value]) -> Size:
    """Record reading a symbol that only the sequences and optionals among `inputs` have."""
    places = []
    for value in inputs:
        type_ = value.type
        while isinstance(type_, SequenceType | OptionalType):
            type_ = type_.element
        axes = (
            axis for axis, dim in enumerate(getattr(type_, "shape", None) or ()) if dim == symbol
        )
        places += [(current_recorder().proxy_of(value), axis) for axis in axes]
    assert places, f"no input has the size {symbol}"
    return call(size_in, places)


def as_input(value: Value, given: Traced) -> Traced:
    """An input of the model, rounded or wrapped to its type if PyTorch lacks that."""
    is_carried = isinstance(value.type, TensorType) and value.dtype in CARRIERS
    return narrow(given, value.dtype) if is_carried else given


def results_of(node: CoreNode, target: Target) -> Sequence[Traced]:
    """Record the kernel of a node that has no subgraphs."""
    recorder, kernel = current_recorder(), target.kernel(node)
    assert kernel is not None
    operands = [None if value is None else Operand(value) for value in node.inputs]
    params: dict[str, Any] = dict(node.params)
    for name in node.op.dim_parameters:
        if isinstance(dim := params[name], tuple):
            params[name] = tuple(map(_extent if name == "shape" else recorder.size, dim))
        elif dim is not None:
            params[name] = recorder.size(dim)
    results = kernel(*operands, **params)
    if node.op.signature.returns_tuple:
        return [results[index] for index in range(len(node.outputs))]
    return [results]


def _extent(dim: Dim) -> Size:
    """A size that is read from data may be -1, which PyTorch would take as "infer it"."""
    size = current_recorder().size(dim)
    is_read = isinstance(dim, Expr) and dim.name is not None and dim.low < 0
    return size + torch.sym_min(size, 0) if is_read else size


def condition_of(branch: CoreNode) -> Traced:
    """That of an `if`. One on sizes alone is a Python bool, which `torch.export` can decide."""
    recorder, (condition,) = current_recorder(), branch.inputs
    assert condition is not None
    node = condition.producer
    while node is not None and node.op is ops.reshape and node.inputs[0] is not None:
        node = node.inputs[0].producer
    if node is not None and node.op in _COMPARISONS:
        sides = [dims_of(value) for value in node.inputs if value is not None]
        sizes = [side.item() for side in sides if side is not None]
        if len(sizes) == 2 and all(map(recorder.has, sizes)):
            return call(_COMPARISONS[node.op], *map(recorder.size, sizes))
    return recorder.proxy_of(condition)


def count_of(loop: CoreNode) -> Traced | None:
    """The number of iterations of a `while`, if that is known before the first."""
    recorder, count = current_recorder(), iteration_count(loop)
    if count is None:
        return None
    return recorder.proxy_of(count) if isinstance(count, Value) else recorder.size(count)


def empty_pieces(loop: CoreNode) -> Mapping[Value, Traced]:
    """What each joined result of a `while` is after no iteration."""
    size = current_recorder().size
    return {
        joined: create(
            torch.empty,
            list(map(size, shape_without_iterations(joined))),
            dtype=TORCH_DTYPES[joined.dtype],
        )
        for joined in loop.outputs[len(loop.inputs) - 1 :]
    }
