"""Branches, loops and run-time checks.

`cond`, `repeat` and `require` take Python functions and values, and emit the ops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from irimport.core.builder import current_builder
from irimport.core.declaration import primitive
from irimport.core.graph import CoreGraph, CoreNode, Value, all_values
from irimport.core.op import CORE_OPS
from irimport.core.rebuild import Rebuilder
from irimport.core.type_rules import Bools, expect, note_meeting
from irimport.ir import Array, Dim, DType, Expr, TensorType, Type, dims
from irimport.ir.errors import OperandError
from irimport.ir.types import join, map_dims
from irimport.ops.math.logic import equal
from irimport.ops.math.reductions import reduce_max
from irimport.ops.tensor.constants import as_value, full
from irimport.ops.tensor.movement import reshape

__all__ = [
    "assume_positive",
    "check",
    "cond",
    "identity",
    "if_",
    "repeat",
    "require",
    "require_equal",
    "while_",
]

_FLAG = TensorType(DType.BOOL, ())


@primitive.having(view=True)
def identity(x: Value) -> Type:
    """`x` itself, of any type. A node remains only to give a graph's output its name."""
    return x.type


identity.kernel(lambda x: x)
identity.simplification(lambda x: x)


@primitive
def check(condition: Bools, *, message: str) -> tuple[Type, ...]:
    """Fail with `message` unless the bool scalar `condition` is true. It is never dead code."""
    expect(condition.type == _FLAG, "the condition must be a bool scalar")
    return ()


@check.kernel
def _(condition: Array, *, message: str) -> tuple[Array, ...]:
    if not condition:
        raise ValueError(message)
    return ()


def require(condition: Value, message: str) -> None:
    """Fail with `message` unless every element of `condition` is true: now if that is known."""
    violated = reduce_max(~condition, axes=range(condition.rank)) if condition.rank else None
    check(condition if violated is None else ~violated, message=message)


def require_equal(a: Dim, b: Dim, message: str) -> None:
    """Fail with `message` unless two dimensions are equal: now if that is known."""
    if a != b:
        expect(not dims.differ(a, b), f"{message} ({a} is not {b})")
        note_meeting(a, b, is_required=True)
        check(equal(as_value(a), b), message=message)


def assume_positive(dim: Dim, message: str) -> bool:
    """Whether a rule may take `dim` to be positive. The model then fails with `message` if not.

    The importer says no where the exact form, which the rule must then emit, costs no more nodes.
    """
    return current_builder().assume_positive(dim, message)


def is_empty(x: Value) -> bool:
    """Whether `x` is known to be an empty sequence, which passes for one of any shapes."""
    node = x.producer
    return node is not None and node.op is CORE_OPS["sequence"] and not node.inputs


def _joined(a: Type, b: Type, what: str) -> Type:
    joined = join(a, b)
    if joined is None:
        raise OperandError(f"{what} is {a} on one path and {b} on another")
    return joined


def seen_outside(types: Iterable[Type], *graphs: CoreGraph) -> list[Type]:
    """`types` without the dimensions that have a meaning only inside `graphs`."""
    inner = {name for graph in graphs for value in all_values(graph) for name, _ in value.binds}
    visible = (without_symbols(type_, inner) for type_ in types)
    return [map_dims(type_, lambda d: d if d is None else dims.unassuming(d)) for type_ in visible]


def without_symbols(type_: Type, names: set[str]) -> Type:
    """`type_`, with the dimensions that mention any of `names` unknown."""
    return map_dims(type_, lambda d: None if isinstance(d, Expr) and d.symbols & names else d)


@primitive
def if_(condition: Bools, *, then: CoreGraph, otherwise: CoreGraph) -> tuple[Type, ...]:
    """The outputs of `then` if the bool scalar `condition` is true, else those of `otherwise`.

    The branches have no inputs. They read the values around them, and only one of them runs.
    """
    expect(condition.type == _FLAG, "the condition must be a bool scalar")
    expect(len(then.outputs) == len(otherwise.outputs), "the branches differ in their outputs")

    def either(a: Value, b: Value) -> Type:
        joined = _joined(a.type, b.type, "a result")
        return b.type if is_empty(a) else a.type if is_empty(b) else joined

    return tuple(seen_outside(map(either, then.outputs, otherwise.outputs), then, otherwise))


def cond(
    condition: Value, then: Callable[[], Iterable[Value]], otherwise: Callable[[], Iterable[Value]]
) -> tuple[Value, ...]:
    """The results of `then()` if the one element of `condition` is true, else of `otherwise()`.

    A branch that is invalid for its operands becomes a run-time error for those who take it.
    """
    condition = reshape(condition, shape=())
    if condition.known is not None:
        return tuple(then() if condition.known else otherwise())
    first, second = _attempt(then), _attempt(otherwise)
    if isinstance(second, OperandError):
        if isinstance(first, OperandError):
            raise first
        return _only_branch(first, condition, second)
    if isinstance(first, OperandError):
        return _only_branch(second, ~condition, first)
    return if_(condition, then=first, otherwise=second)


@if_.replaying
def _(new: Rebuilder, node: CoreNode, operands: Sequence[Value]) -> Sequence[Value]:
    then, otherwise = node.subgraphs
    return cond(operands[0], lambda: new.inline(then, ()), lambda: new.inline(otherwise, ()))


def _attempt(branch: Callable[[], Iterable[Value]]) -> CoreGraph | OperandError:
    try:
        return current_builder().trace(branch)
    except OperandError as error:
        return error


def _only_branch(branch: CoreGraph, is_taken: Value, fault: OperandError) -> tuple[Value, ...]:
    check(is_taken, message=f"the inputs lead into a branch that cannot run: {fault}")
    current_builder().nodes += branch.nodes
    return tuple(branch.outputs)


@primitive
def while_(condition: Bools, *state: Value, body: CoreGraph) -> tuple[Type, ...]:
    """Run `body` for as long as the bool scalar `condition` is true.

    The body takes the state, and returns the next condition, the next state, and any number of
    pieces. The results are the last state, then each piece joined over all passes along axis 0.
    After no pass a joined piece is empty, and its other unknown dimensions are 0.
    """
    expect(condition.type == _FLAG == body.outputs[0].type, "a condition must be a bool scalar")
    expect(len(state) == len(body.inputs) < len(body.outputs), "the body does not fit the state")
    pieces = [
        TensorType(piece.dtype, (None, *piece.shape[1:]) if piece.has_rank else None)
        for piece in body.outputs[1 + len(state) :]
    ]
    types = seen_outside([*(value.type for value in body.inputs), *pieces], body)
    # A size such as n - 2 may be negative where no pass is made.
    return (*types[: len(state)], *(map_dims(t, _not_negative) for t in types[len(state) :]))


def _not_negative(dim: Dim | None) -> Dim | None:
    return None if dim is None else dims.maximum(dim, 0)


def repeat(
    condition: Value, state: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> tuple[Value, ...]:
    """Emit a `while` whose body is `body(*state)`. The state may change shape from pass to pass."""
    types = _first_types(state, body)
    while True:
        graph = _traced_pass(body, types)
        pairs = zip(types, graph.outputs[1:], strict=False)
        wider = [_joined(type_, value.type, "a loop's state") for type_, value in pairs]
        if wider == types:
            return while_(condition, *state, body=graph)
        types = wider


def repeat_or_skip(
    condition: Value,
    state: Sequence[Value],
    body: Callable[..., Sequence[Value]],
    pieces: Sequence[Type],
) -> tuple[Value, ...]:
    """`repeat`, given the types of the joined pieces, which are all that skipping it needs.

    So one that never starts leaves nothing, and an invalid body fails only those who enter it.
    """
    if condition.known is None or condition.known:
        try:
            return repeat(condition, state, body)
        except OperandError as fault:
            if condition.known is not None:
                raise
            check(~condition, message=f"the inputs lead into a loop that cannot run: {fault}")

    def empty(type_: Type) -> Value:
        assert isinstance(type_, TensorType)
        shape = [0 if dim is None else dims.maximum(dim, 0) for dim in type_.shape or [None]]
        return full(shape, "" if type_.dtype is DType.STRING else 0, type_.dtype)

    return (*state, *map(empty, pieces))


@while_.replaying
def _(new: Rebuilder, node: CoreNode, operands: Sequence[Value]) -> Sequence[Value]:
    (body,) = node.subgraphs
    condition, *start = operands
    pieces = [new.type_of(old) for old in node.outputs[len(start) :]]
    return repeat_or_skip(condition, start, lambda *state: new.inline(body, state), pieces)


def _traced_pass(body: Callable[..., Sequence[Value]], types: Sequence[Type]) -> CoreGraph:
    graph = current_builder().trace(body, types)
    expect(len(graph.outputs) > len(types), "a loop's body returns too few values")
    return graph


def _first_types(state: Sequence[Value], body: Callable[..., Sequence[Value]]) -> list[Type]:
    """The types to try first. An empty sequence takes that of its first items."""
    types = [value.type for value in state]
    if not any(map(is_empty, state)):
        return types

    def first_pass(*given: Value) -> Sequence[Value]:
        return body(*(old if is_empty(old) else new for old, new in zip(state, given, strict=True)))

    graph = _traced_pass(first_pass, types)
    after = seen_outside((value.type for value in graph.outputs[1:]), graph)
    return [
        filled if is_empty(value) and join(type_, filled) == type_ else type_
        for value, type_, filled in zip(state, types, after, strict=False)
    ]
