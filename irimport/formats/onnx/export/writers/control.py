"""Branches, loops and run-time checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreGraph, Value
from irimport.formats.onnx.export.cleanup import CHECK
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import writes
from irimport.formats.onnx.export.writers.movement import expanded, reshaped
from irimport.ir import DType, Graph, TensorType
from irimport.ops.control.loops import shape_without_iterations

_FLAG, _COUNT = TensorType(DType.BOOL, ()), TensorType(DType.INT64, ())


@writes(ops.check)
def _(out: Writer, condition: Term, *, message: str) -> Sequence[Term]:
    """ONNX has no assertion. Here a Gather is out of range, and runtimes report its name."""
    index = out.emit("Where", _COUNT, condition, out.constant(0), out.constant(1))
    out.append("", "Gather", [_FLAG], [out.constant([True], DType.BOOL), index], {}, False)
    name = f"{out.nodes[-1].name}: {message}"
    out.nodes[-1] = attrs.evolve(out.nodes[-1], name=name, doc=f"{CHECK} its index is 0")
    return ()


@writes(ops.if_)
def _(out: Writer, condition: Term, *, then: CoreGraph, otherwise: CoreGraph) -> Sequence[Term]:
    types = [value.type for value in out.node.outputs]

    def branch(graph: CoreGraph, name: str) -> Graph[Any, Any]:
        with out.subgraph():
            out.inline(graph)
            results = [out.coerced(out[v], t) for v, t in zip(graph.outputs, types, strict=True)]
            return out.closed(name, [], results or [condition])

    branches = {"then_branch": branch(then, "then"), "else_branch": branch(otherwise, "else")}
    results = out.emit_several("If", types or [_FLAG], [condition], branches)
    if not types:  # The branches hold only checks.
        out.nodes[-1] = attrs.evolve(out.nodes[-1], doc=f"{CHECK} its branch runs")
    return results[: len(types)]


def _is_constant(value: Value | None, number: int) -> bool:
    return value is not None and value.known is not None and value.known.tolist() == number


def _operands(value: Value | None, op: Any) -> Sequence[Any]:
    """The operands of the binary `op`, if that gives `value`."""
    node = value and value.producer
    return node.inputs if node and node.op is op else (None, None)


def _counts_iterations(start: Value, formal: Value, following: Value) -> bool:
    before, step = _operands(following, ops.add)
    return (
        start.type == _COUNT
        and _is_constant(start, 0)
        and before is formal
        and _is_constant(step, 1)
    )


def _trip_count(body: CoreGraph, counted: Value) -> tuple[Value | None, Value | None]:
    """The limit that the counter is held against from outside, and the rest of the condition."""
    goes_on = body.outputs[0]
    first, second = _operands(goes_on, ops.bit_and)
    inside = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
    for comparison, rest in ((goes_on, None), (second, first)):
        left, limit = _operands(comparison, ops.less)
        is_size = limit is not None and limit.symbolic is not None
        bound = {name for value in inside for name, _ in value.binds}
        is_outer = limit not in inside or (is_size and bound.isdisjoint(limit.producer.symbols))
        if left is counted and is_outer:
            return limit, rest
    return None, goes_on


@writes(ops.while_)
def _(out: Writer, condition: Term, *state: Term, body: CoreGraph) -> Sequence[Term]:
    """A counter becomes the number of the iteration, and its limit the trip count."""
    node, count = out.node, len(state)
    first: Any = node.inputs[1:2]
    is_counted = count > 0 and _counts_iterations(first[0], body.inputs[0], body.outputs[1])
    is_counted = is_counted and not out.readers(node.outputs[0]) and len(node.outputs) > 1
    limit, goes_on = _trip_count(body, body.outputs[1]) if is_counted else (None, body.outputs[0])
    trips = None
    if limit is not None:
        trips = out[limit] if limit.symbolic is None else out.sizes.scalar(limit.symbolic.item())
        # The count ends the loop before its first iteration just if the condition would have.
        left, right = _operands(node.inputs[0], ops.less)
        is_same = right is limit or (
            right
            and right.symbolic is not None
            and limit.symbolic is not None
            and right.symbolic.item() == limit.symbolic.item()
        )
        if _is_constant(left, 0) and is_same:
            condition = out.constant(True, DType.BOOL)
        elif not (limit.known is not None and limit.known > 0):
            trips = out.emit("Max", _COUNT, trips, out.constant(1))
    skipped = int(is_counted)
    carried = list(zip(state, body.inputs, body.outputs[1:], node.outputs, strict=False))[skipped:]
    pieces = list(zip(body.outputs[1 + count :], node.outputs[count:], strict=True))
    rows = [(piece, whole) for piece, whole in pieces if piece.has_rank and piece.shape[0] == 1]
    runs = [pair for pair in pieces if pair not in rows]
    starts = [out.coerced(start, formal.type) for start, formal, _, _ in carried]
    starts += [_nothing(out, whole) for _, whole in runs]
    with out.subgraph():
        number = out.input(body.inputs[0]) if is_counted else Term("iteration", _COUNT)
        flag = Term("condition", _FLAG)
        formals = [out.input(formal) for _, formal, _, _ in carried]
        gathered = [Term("gathered", _open(whole)) for _, whole in runs]
        out.inline(body)
        results = [
            out.constant(True, DType.BOOL) if goes_on is None else out[goes_on],
            *(out.coerced(out[following], formal.type) for _, formal, following, _ in carried),
            *(_appended(out, number, g, out[p]) for g, (p, _) in zip(gathered, runs, strict=True)),
            *(reshaped(out, out[piece], piece.shape[1:]) for piece, _ in rows),
        ]
        graph = out.closed("body", [number, flag, *formals, *gathered], results)
    outputs = [*(last for *_, last in carried), *(whole for _, whole in (*runs, *rows))]
    types = [value.type for value in outputs]
    terms = out.emit_several("Loop", types, [trips, condition, *starts], {"body": graph})
    by_value = dict(zip(outputs, terms, strict=True))
    return [by_value.get(value) or Term("", value.type) for value in node.outputs]


def _open(whole: Value) -> TensorType:
    return TensorType(whole.dtype, [None] * whole.rank if whole.has_rank else None)


def _nothing(out: Writer, whole: Value) -> Term:
    """What pieces are joined to after no pass."""
    zero = out.constant("" if whole.dtype is DType.STRING else 0, whole.dtype)
    return expanded(out, zero, shape_without_iterations(whole))


def _appended(out: Writer, number: Term, gathered: Term, piece: Term) -> Term:
    """`piece` after what is `gathered`, whose other sizes mean nothing while it is empty."""
    type_ = gathered.type
    assert type_ is not None
    with out.subgraph():
        alone = out.closed("first", [], [piece])
    with out.subgraph():
        joined = out.closed("later", [], [out.emit("Concat", type_, gathered, piece, axis=0)])
    is_first = out.emit("Equal", _FLAG, number, out.constant(0))
    return out.emit("If", type_, is_first, then_branch=alone, else_branch=joined)
