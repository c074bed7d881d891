"""Code for a rank, a length or an axis that is known only at run time: a branch for each."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

from irimport.core.builder import current_builder
from irimport.core.graph import Value
from irimport.core.type_rules import expect
from irimport.ir import Dim, TensorType, Type
from irimport.ir.errors import OperandError
from irimport.ir.types import join
from irimport.ops.control.flow import cond, if_, require_equal, seen_outside, without_symbols
from irimport.ops.tensor.constants import as_dims, as_value, shape_of
from irimport.ops.tensor.movement import reshape, unsqueeze

__all__ = ["for_each_length", "for_each_rank", "new_first_axis", "switch"]

MAX_RANK = 8
"""The highest rank that a tensor of unknown rank may turn out to have."""


_MAX_DEPTH = 64
"""How many nodes back the shapes that such a tensor can have are traced."""

_Shapes: TypeAlias = dict[int, TensorType]
"""For each rank that a tensor can have, what is known of its type then."""


def switch(
    chosen: Dim, cases: Iterable[int], emit: Callable[[int], Iterable[Value]], what: str
) -> tuple[Value, ...]:
    """The results of `emit(chosen)`. At run time `what` must be one of `cases`."""
    options = sorted(cases)
    problem = f"{what} is not valid here"
    expect(bool(options), problem)

    def checked(case: int) -> Iterable[Value]:
        require_equal(chosen, case, problem)
        return emit(case)

    return _among(as_value(chosen), options, checked)


def _among(
    chosen: Value, options: Sequence[int], emit: Callable[[int], Iterable[Value]]
) -> tuple[Value, ...]:
    if len(options) == 1:
        return tuple(emit(options[0]))
    lower, upper = options[: len(options) // 2], options[len(options) // 2 :]
    return cond(
        chosen < upper[0], lambda: _among(chosen, lower, emit), lambda: _among(chosen, upper, emit)
    )


def for_each_length(vector: Value, emit: Callable[[Value], Iterable[Value]]) -> tuple[Value, ...]:
    """The results of `emit(vector)`, where `emit` sees a vector whose length is an int."""
    if isinstance(vector.size, int):
        return tuple(emit(vector))
    source = vector.producer
    shaped = source.inputs[0] if source and source.op is shape_of else None
    shapes = shaped and _possible_shapes(shaped, {}, _MAX_DEPTH)
    if not shapes:
        # A list of pads has two entries for each axis.
        lengths = range((MAX_RANK if shaped else 2 * MAX_RANK) + 1)
        what = "the rank of an operand" if shaped else "the length of a list of dimensions"
        return switch(vector.size, lengths, lambda n: emit(reshape(vector, shape=[n])), what)

    def of_rank(rank: int) -> Iterable[Value]:
        shape = shapes[rank].shape or ()
        read = as_dims(reshape(vector, shape=[rank])) if None in shape else ()
        return emit(as_value([read[i] if dim is None else dim for i, dim in enumerate(shape)]))

    return _among(as_value(vector.size), sorted(shapes), of_rank)


def for_each_rank(x: Value, emit: Callable[[Value], Iterable[Value]]) -> tuple[Value, ...]:
    """The results of `emit(x)`, where `emit` sees a tensor whose rank is known."""
    if x.has_rank:
        return tuple(emit(x))
    return for_each_length(shape_of(x), lambda s: emit(reshape(x, shape=as_dims(s))))


def new_first_axis(x: Value) -> Value:
    """`unsqueeze(x, 0)` for a tensor whose rank may be unknown."""
    return for_each_rank(x, lambda ranked: [unsqueeze(ranked, 0)])[0]


def _possible_shapes(x: Value, found: dict[Value, _Shapes | None], depth: int) -> _Shapes | None:
    """What `x` can be, if its rank is unknown only because branches differ in it."""
    if x not in found:
        shapes: _Shapes = {}
        for type_ in _alternatives(x, found, depth):
            if not isinstance(type_, TensorType) or type_.shape is None:
                shapes = {}
                break
            rank = len(type_.shape)
            shapes[rank] = cast(TensorType, join(shapes.get(rank, type_), type_))
        found[x] = shapes or None
    return found[x]


def _alternatives(x: Value, found: dict[Value, _Shapes | None], depth: int) -> Iterable[Type]:
    """Types of which `x` has one. It may be just its own."""
    node = x.producer
    if node is None or depth == 0 or not isinstance(x.type, TensorType) or x.has_rank:
        return [x.type]
    position = node.outputs.index(x)

    def options(value: Value) -> list[Type]:
        shapes = _possible_shapes(value, found, depth - 1)
        return [*shapes.values()] if shapes else [value.type]

    def stand_ins(value: Value) -> list[Value]:
        return [current_builder().new_value(type_) for type_ in options(value)]

    if node.op is if_:
        inside = [type_ for graph in node.subgraphs for type_ in options(graph.outputs[position])]
        return seen_outside(inside, *node.subgraphs)
    if node.op.infer is None or node.subgraphs or node.op.signature.returns_tuple:
        return [x.type]
    choices: list[list[Any]] = [stand_ins(v) if v else [None] for v in node.inputs]
    if math.prod(map(len, choices)) > (MAX_RANK + 1) ** 2:
        return [x.type]
    own = {name for values in choices for v in values if v for name, _ in v.binds}
    types = []
    for operands in itertools.product(*choices):
        with contextlib.suppress(OperandError):  # With those the run stops before it gets here.
            types.append(node.op.infer(*operands, **node.params))
    return [without_symbols(type_, own) for type_ in types]
