"""Making a tensor of sizes and constants again in each module that reads it.

Optimizers merge such nodes, as every `arange(length)`, and modules would then pass them around.
"""

from __future__ import annotations

from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Scope
from irimport.ir.polynomial import ANONYMOUS
from irimport.modules.layer_ops import layer_op
from irimport.modules.layers import held_operands
from irimport.passes.cleanup.dead_code import remove_dead_code

_CHEAP = (ops.iota, ops.from_dims, ops.broadcast, ops.reshape, ops.cast)
_MAX_DEPTH = 4


def with_local_copies(graph: CoreGraph) -> CoreGraph:
    """`graph` in which such a tensor has the scope of its reader."""
    depths: dict[Value | None, int] = {}
    for node in graph.nodes:
        is_told = not any(name.startswith(ANONYMOUS) for name in node.symbols)
        inner = [depths.get(v, _MAX_DEPTH) for v in node.inputs if v and not _is_number(v)]
        if node.op in _CHEAP and is_told and max(inner, default=0) < _MAX_DEPTH:
            depths[node.outputs[0]] = 1 + max(inner, default=0)
    made: dict[tuple[Value, tuple[Scope, ...]], Value] = {}

    def local(value: Value | None, new: Rebuilder) -> Value | None:
        if value is None or value not in depths or (node := value.producer) is None:
            return value and new[value]
        if (key := (value, new.builder.scope)) not in made:
            (made[key],) = new.copy(node, [local(each, new) for each in node.inputs])
        return made[key]

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node not in readers:
            return None
        new.builder.scope = _home(node)
        operands = [local(value, new) for value in node.inputs]
        new.builder.scope = node.scope
        return new.copy(node, operands)

    # The ops of a target share their operands on purpose.
    plain = (n for n in graph.nodes if n.op.domain in ("", layer_op.domain) and not n.subgraphs)
    readers = {n for n in plain if any(v in depths for v in n.inputs) and n.outputs}
    readers -= {value.producer for value in depths if value}
    is_passed = any(
        v and v in depths and v.producer and v.producer.scope != _home(node)
        for node in readers
        for v in node.inputs
    )
    return remove_dead_code(rebuild(graph, visit)) if is_passed else graph


def _is_number(value: Value) -> bool:
    return value.known is not None and value.known.size == 1 and not value.is_weight


def _home(node: CoreNode) -> tuple[Scope, ...]:
    """A layer has no code of its own."""
    return node.scope if held_operands(node) is None else node.scope[:-1]
