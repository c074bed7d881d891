"""Replacing long elementwise arithmetic on one quantized tensor by a table of its results."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Array, DType
from irimport.ops.quantized.requantization import CODES
from irimport.passes.cleanup.dead_code import remove_dead_code

_SHORTEST, _LONGEST = 7, 64
"""How many nodes a table may stand for."""


@attrs.frozen
class _Function:
    """The `nodes`, in their order, that compute a value from `argument` and constants alone."""

    argument: Value
    nodes: tuple[CoreNode, ...]

    def table(self) -> Array:
        """The result for each argument. Negative ones index it from its end."""
        bits = self.argument.dtype.bits
        every = np.arange(2**bits).astype(self.argument.dtype.numpy)
        arrays: dict[Value, Any] = {self.argument: every}
        for node in self.nodes:
            assert node.op.compute is not None
            given = [x and arrays.get(x, x.known) for x in node.inputs]
            with np.errstate(all="ignore"):
                result = node.op.compute(*given, **node.params)
            arrays[node.outputs[0]] = np.asarray(result, node.outputs[0].dtype.numpy)
        table: Array = arrays[self.nodes[-1].outputs[0]]
        return table


def _varying_operands(node: CoreNode) -> list[Value]:
    """The operands that are no constants, if `node` maps each of their elements on its own."""
    operands = [x for x in node.inputs if x is not None]
    if node.op is ops.gather:
        table, indices = operands
        return [indices] if table.known is not None and table.rank == 1 else []
    if not node.op.traits.elementwise or not node.op.pure or node.op.compute is None:
        return []
    if node.op in (ops.quantize, ops.dequantize) or len(node.outputs) != 1:
        return []
    return [x for x in operands if x.known is None or x.known.ndim]


def _functions(graph: CoreGraph) -> dict[Value, _Function]:
    found: dict[Value, _Function] = {}
    for node in all_nodes(graph):
        parts = [found.get(x) or _Function(x, ()) for x in _varying_operands(node)]
        if len({part.argument for part in parts}) != 1:
            continue
        argument = parts[0].argument
        nodes = (*dict.fromkeys(each for part in parts for each in part.nodes), node)
        if argument.dtype in CODES and argument.dtype.bits >= 8 and len(nodes) <= _LONGEST:
            found[node.outputs[0]] = _Function(argument, nodes)
    return found


def tabulate(graph: CoreGraph) -> CoreGraph:
    """`graph` with a look-up for each long function from 8 or 16 bits to 8 or 16 bits."""
    functions = {
        value: function
        for value, function in _functions(graph).items()
        if value.dtype in CODES and len(function.nodes) >= _SHORTEST
    }

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        function = functions.get(node.outputs[0]) if node.outputs else None
        if function is None:
            return None
        try:
            table = function.table()
        except (IndexError, ArithmeticError, ValueError):  # It is defined for some arguments only.
            return None
        indices = ops.cast(new[function.argument], dtype=DType.INT32)
        return ops.gather(ops.constant(table), indices, axis=0)

    return remove_dead_code(rebuild(graph, visit)) if functions else graph
