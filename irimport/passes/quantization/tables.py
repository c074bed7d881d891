"""An embedding that decodes only the chosen rows, as a choice among the rows of a decoded table."""

from __future__ import annotations

from typing import NamedTuple

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite

_MAX_DEPTH = 8
"""Unpacking a row takes fewer ops than this."""


class _Rows(NamedTuple):
    """`gather(table, indices, axis=0)`, where `table` is computed from stored values alone."""

    table: Value
    indices: Value


def _rows_behind(x: Value, depth: int) -> _Rows | None:
    """`x` as rows of a table. It emits, for all rows, the ops that `x` has for the chosen ones."""
    node = x.producer
    if node is None or not depth or len(node.outputs) > 1 or not (node.op.pure and x.has_rank):
        return None
    operands = list(node.inputs)
    if node.op is ops.gather and node.params["axis"] == 0:
        table, indices = operands
        return _Rows(table, indices) if table and indices and table.initializer else None
    found = {
        index: _rows_behind(operand, depth - 1)
        for index, operand in enumerate(operands)
        if operand is not None and operand.known is None and operand.initializer is None
    }
    first = next(iter(found.values()), None)
    if first is None:
        return None
    lead, count = first.indices.rank, first.table.shape[0]
    for index, operand in enumerate(node.inputs):
        if index in found:
            rows = found[index]
            if rows is None or rows.indices is not first.indices or rows.table.shape[0] != count:
                return None
            operands[index] = rows.table
        if operand is not None and not _keeps_rows(node, operand, lead, index in found):
            return None
    params = dict(node.params)
    if node.op is ops.reshape:
        params["shape"] = (count, *x.shape[lead:])
    return _Rows(node.op(*operands, **params), first.indices)


def _keeps_rows(node: CoreNode, operand: Value, lead: int, is_chosen: bool) -> bool:
    """Whether `node` treats each row of `operand` apart, behind `lead` axes of indices."""
    result = node.outputs[0]
    if node.op.traits.elementwise:
        return operand.rank == result.rank if is_chosen else operand.rank <= result.rank - lead
    if node.op is ops.reshape:
        return result.shape[:lead] == operand.shape[:lead]
    if node.op is ops.gather:
        return lead == 1 and is_chosen == (operand is node.inputs[0])
    return node.op is ops.strided_slice and lead == 1 and 0 not in node.params["axes"]


@rewrite(call(ops.dequantize, var(), var(), var()).named("reals"), shared=True)
def with_decoded_table(reals: Value) -> Value | None:
    """The table is decoded by ops on stored values, which can then be worked out."""
    rows = _rows_behind(reals, _MAX_DEPTH)
    return rows and ops.gather(rows.table, rows.indices, axis=0)
