"""Branches, loops and run-time checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.folding import dims_of
from irimport.core.graph import CoreGraph, Value
from irimport.formats.tflite.export.graph import Subgraph, Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import writes
from irimport.formats.tflite.export.writers.movement import broadcast
from irimport.ir import Dim, DType, TensorType, dims
from irimport.ir.errors import UnsupportedError
from irimport.ops.control.loops import iteration_count, shape_without_iterations


def fail_unless_zero(out: Writer, x: Term, message: str) -> None:
    """TFLite has no assertion. Here a GATHER is out of range, and its tensor has the message."""
    table, y = out.constant([0], DType.FLOAT32), Term(x.retyped(DType.FLOAT32), message)
    out.append("GATHER", [table, x], [y], {"axis": 0}, is_effect=True)


@writes(ops.check)
def _(out: Writer, condition: Term, *, message: str) -> Sequence[Term]:
    if (excess := _excess(out.node.inputs[0].producer)) is not None:
        fail_unless_zero(out, out.sizes.vector([excess]), message)
    elif condition.initializer is None or not condition.numpy():
        fail_unless_zero(out, out.select(condition, out.constant(0), out.constant(1)), message)
    return ()


def _excess(node: Any) -> Dim | None:
    """A size that is 0 just if `node` holds, where that compares the sizes of inputs."""
    if node is None or node.op not in (ops.less, ops.less_equal, ops.equal):
        return None
    if any(dims_of(x) is None for x in node.inputs):
        return None
    first, second = (dims_of(x).item() for x in node.inputs)  # type: ignore[union-attr]
    if dims.is_anonymous(gap := first - second):
        return None
    return gap if node.op is ops.equal else dims.maximum(gap + (node.op is ops.less), 0)


def _tensors(values: Sequence[Value]) -> list[Any]:
    for value in values:
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"TFLite has only tensors, and no {value.type}")
    return [value.type for value in values]


def _results(out: Writer, values: Sequence[Value]) -> list[Term]:
    types = [TensorType(out.held_as(each.dtype), each.shape) for each in _tensors(values)]
    return [Term(t, "", out.grids.get(value)) for t, value in zip(types, values, strict=True)]


def _postpone_preparing(out: Writer, condition: Term) -> None:
    """LiteRT works out the shapes in every subgraph, and fails if sizes do not suit one.

    That may be just why it is not run. Behind a result whose shape depends on data, it waits.
    """
    graph = out.graph
    shapes = [x.type.shape for x in (*graph.inputs, *graph.captured.values()) if x.type]
    if any(shape is None or not all(isinstance(size, int) for size in shape) for shape in shapes):
        found = Term(TensorType(DType.INT64, [None, 1]))
        out.append("WHERE", [condition], [found], {}, is_effect=True)
        graph.nodes.insert(0, graph.nodes.pop())


@writes(ops.if_)
def _(out: Writer, condition: Term, *, then: CoreGraph, otherwise: CoreGraph) -> Sequence[Term]:
    results, condition, branches = _results(out, out.node.outputs), out.reshaped(condition, [1]), []
    for core in (then, otherwise):
        with out.inside(Subgraph()) as branch, out.sizes.block():
            pairs = zip(out.inline(core), results, strict=True)
            out.finish([out.on_grid(y, result.quantization) for y, result in pairs])
            _postpone_preparing(out, condition)
            branches.append(branch)
    given = list({x: None for branch in branches for x in branch.read_captures()})
    for branch in branches:
        with out.inside(branch):
            branch.inputs = [branch.captured.get(x) or out.new_input(x.type, x) for x in given]
    options = {
        "then_subgraph": branches[0].closed("then"),
        "else_subgraph": branches[1].closed("else"),
    }
    has_effects = any(branch.effects for branch in branches)
    return out.append("IF", [condition, *given], results, options, is_effect=has_effects)


@writes(ops.while_)
def _(out: Writer, condition: Term, *state: Term, body: CoreGraph) -> Sequence[Term]:
    """The condition is one more variable, and so is each tensor that pieces are joined in."""
    node, count = out.node, len(state)
    results, trips = _results(out, node.outputs), iteration_count(node)
    rows = None if trips is None or isinstance(trips, Value) else dims.maximum(trips, 0)
    wholes, pieces = node.outputs[count:], body.outputs[1 + count :]
    are_rows = [rows is not None and _is_row(p, w) for p, w in zip(pieces, wholes, strict=True)]
    starts = [out.reshaped(condition, [1]), *state]
    starts += (
        _room(out, w, rows if is_row else None) for w, is_row in zip(wholes, are_rows, strict=True)
    )
    if trips is not None:
        out.counters.add(body.inputs[0])
    with out.inside(Subgraph()) as inner, out.sizes.block():
        flag, formals = out.new_input(starts[0].type), [*map(out.input, body.inputs)]
        joined = [
            out.new_input(_opened(start, is_row))
            for start, is_row in zip(starts[1 + count :], are_rows, strict=True)
        ]
        inner.inputs = [flag, *formals, *joined]
        found = out.inline(body)
        found[0] = out.reshaped(found[0], [1])
        for index, (whole, is_row) in enumerate(zip(joined, are_rows, strict=True), 1 + count):
            piece = out.on_grid(found[index], None)
            found[index] = (
                _placed(out, whole, piece, formals[0]) if is_row else _appended(out, whole, piece)
            )
        pairs = zip(found, inner.inputs, strict=True)
        out.finish([out.on_grid(y, x.quantization) for y, x in pairs])
        if rows is None or not all(are_rows) or any(value.binds for value in body.inputs):
            _postpone_preparing(out, flag)
        given = inner.read_captures()
        inner.inputs += map(inner.captured.__getitem__, given)
        inner.outputs += map(inner.captured.__getitem__, given)
    with out.inside(Subgraph()) as test:
        test.inputs = [out.new_input(x.type, x) for x in inner.inputs]
        out.finish(test.inputs[:1])
    starts = [out.on_grid(x, y.quantization) for x, y in zip(starts, inner.inputs, strict=False)]
    for result, formal in zip(results, inner.inputs[1:], strict=False):
        result.quantization = formal.quantization
    for result, whole, is_row in zip(results[count:], joined, are_rows, strict=True):
        result.type = whole.type if is_row else result.type
    outputs = [Term(flag.type), *results, *(Term(x.type, "", x.quantization) for x in given)]
    options = {"cond_subgraph": test.closed("cond"), "body_subgraph": inner.closed("body")}
    out.append("WHILE", [*starts, *given], outputs, options, is_effect=bool(inner.effects))
    return results


def _is_row(piece: Value, whole: Value) -> bool:
    """Whether each piece is one row, of sizes that are known before the loop."""
    return piece.has_rank and piece.shape[0] == 1 and all(axis == 0 for _, axis in whole.binds)


def _room(out: Writer, whole: Value, rows: Dim | None) -> Term:
    """What pieces are put in: zeros for all rows, or else a tensor that is empty."""
    shape = shape_without_iterations(whole)
    zero = out.constant(0, out.held_as(whole.dtype))
    return broadcast(out, zero, shape=shape if rows is None else [rows, *shape[1:]])


def _opened(start: Term, is_row: bool) -> TensorType | None:
    return start.type if is_row else TensorType(start.dtype, [None] * start.rank)


def _placed(out: Writer, whole: Term, row: Term, index: Term) -> Term:
    corner = out.binary(
        "MUL", out.cast(index, DType.INT32), out.constant([1, *[0] * (row.rank - 1)])
    )
    return out.emit("DYNAMIC_UPDATE_SLICE", whole.type, whole, row, corner)


def _appended(out: Writer, whole: Term, piece: Term) -> Term:
    """`piece` after `whole`, whose other sizes mean nothing while it is empty."""
    one = TensorType(DType.INT32, [1])
    rows = out.emit("SLICE", one, out.sizes.shape_of(whole), out.constant([0]), out.constant([1]))
    if piece.rank != 1:
        bounds = out.constant([1]), out.constant([-1])
        rest = out.emit(
            "SLICE", TensorType(DType.INT32, [None]), out.sizes.shape_of(piece), *bounds
        )
        shape = out.emit("CONCATENATION", rest.type, rows, rest, axis=0)
        whole = out.emit("RESHAPE", whole.type, whole, shape)
    return out.emit("CONCATENATION", whole.type, whole, piece, axis=0)
