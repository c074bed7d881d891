"""Counting the parameters, the arithmetic and the memory of a core graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, operands_named
from irimport.core.op import AnyOp
from irimport.core.views import viewed
from irimport.ir import Dim, IRNode, dims
from irimport.ir.provenance import Role
from irimport.ir.scopes import scope_path


@attrs.frozen
class Cost:
    """What a model, or one of its modules with those inside it, takes.

    Attributes:
        parameters: The elements of its weights, quantized ones too, but not of statistics, scales
            and constants. A shared weight counts for its first reader.
        multiply_adds: Those of convolutions, products, attention and recurrent layers. A loop's
            body counts once, and of two branches the larger. None if a rank is unknown.
        peak_bytes: The most that inputs and computed values take while it runs, weights aside.
            None if a size is open.
    """

    parameters: int = 0
    multiply_adds: Dim | None = 0
    peak_bytes: int | None = 0

    def __add__(self, other: Cost) -> Cost:
        work: Any = self.multiply_adds, other.multiply_adds
        peaks: Any = self.peak_bytes, other.peak_bytes
        return Cost(
            self.parameters + other.parameters,
            None if None in work else sum(work),
            None if None in peaks else max(peaks),
        )


def _weight(node: CoreNode) -> Value:
    return operands_named(node, ["weight"])[0]


def _convolution(node: Any) -> Dim:
    return node.outputs[0].size * dims.product(_weight(node).shape[1:])  # type: ignore[no-any-return]


def _transposed_convolution(node: Any) -> Dim:
    return node.inputs[0].size * dims.product(_weight(node).shape[1:])  # type: ignore[no-any-return]


def _product(node: Any) -> Dim:
    return dims.product([node.outputs[0].size, node.inputs[0].shape[-1]])


def _attention(node: Any) -> Dim:
    (query, key, value), rows = node.inputs[:3], node.outputs[0].shape[:-1]
    return dims.product([*rows, key.shape[-2], query.shape[-1] + value.shape[-1]])


def _recurrent(node: Any) -> Dim:
    x, weight, recurrence = node.inputs[:3]
    return dims.product([*x.shape[:2], weight.size + recurrence.size])


def _einsum(node: Any) -> Dim:
    sizes: dict[str, Dim] = {}
    for labels, x in zip(
        node.params["equation"].split("->")[0].split(","), node.inputs, strict=True
    ):
        sizes |= {label: n for label, n in zip(labels, x.shape, strict=True) if n != 1}
    return dims.product(sizes.values()) * (len(node.inputs) - 1)


_MULTIPLY_ADDS: Mapping[AnyOp, Callable[[CoreNode], Dim]] = {
    **dict.fromkeys((ops.conv, ops.integer_conv, ops.quantized_conv), _convolution),
    **dict.fromkeys((ops.conv_transpose, ops.quantized_conv_transpose), _transposed_convolution),
    **dict.fromkeys((ops.matmul, ops.linear, ops.block_quantized_linear), _product),
    **dict.fromkeys((ops.integer_matmul, ops.quantized_matmul, ops.scaled_matmul), _product),
    **dict.fromkeys((ops.rnn, ops.gru, ops.lstm), _recurrent),
    ops.attention: _attention,
    ops.einsum: _einsum,
}


def _multiply_adds(node: CoreNode) -> Dim | None:
    if (count := _MULTIPLY_ADDS.get(node.op)) is None:
        return 0
    return count(node) if all(v.has_rank for v in (*node.inputs, *node.outputs) if v) else None


def _parameters(node: CoreNode) -> Iterator[tuple[Value, Dim]]:
    """The weights that `node` uses, each with its number of parameters."""
    if node.op.traits.view:
        return
    others = operands_named(node, node.op.traits.buffers)
    is_lookup = node.op in (ops.dequantize, ops.gather, ops.cast)
    for position, operand in enumerate(node.inputs):
        if operand is None or operand in others or not (weight := viewed(operand)).is_weight:
            continue
        is_quantized = weight.dtype.bits <= 8 or operand in operands_named(node, ["bias"])
        if node.op is ops.block_quantized_linear and position == 1:
            yield weight, weight.shape[0] * node.params["depth"]
        elif weight.role is Role.PARAMETER or (
            weight.in_checkpoint and is_quantized and (node.op in _MULTIPLY_ADDS or is_lookup)
        ):
            yield weight, weight.size


def _nodes(graph: CoreGraph) -> Iterator[tuple[CoreNode, bool]]:
    """Each node, and whether it lies on the costliest path."""
    for node in graph.nodes:
        yield node, True
        branches = [list(_nodes(subgraph)) for subgraph in node.subgraphs]
        largest = max(branches, key=_rough_work, default=None)
        for branch in branches:
            yield from ((inner, counts and branch is largest) for inner, counts in branch)


def _rough_work(nodes: list[tuple[CoreNode, bool]]) -> int:
    """With every open size at 64."""
    total: Any = sum(_multiply_adds(node) or 0 for node, counts in nodes if counts)
    symbols = getattr(total, "symbols", ())
    try:
        return int(dims.evaluate(total, dict.fromkeys(symbols, 64)))
    except ZeroDivisionError:
        return 0


def costs_by_module(graph: CoreGraph, live: Mapping[IRNode, int] | None) -> dict[str, Cost]:
    """The cost of each scope in running order, given the bytes that are live at each node."""
    nothing = Cost(peak_bytes=None if live is None else 0)
    costs, counted = {"": nothing}, set[Value]()
    for node, counts in _nodes(graph):
        weights: Any = {v: count for v, count in _parameters(node) if v not in counted}
        counted.update(weights)
        work = _multiply_adds(node) if counts else 0
        cost = Cost(sum(weights.values()), work, None if live is None else live[node])
        for path in dict.fromkeys(scope_path(node.scope[:n]) for n in range(len(node.scope) + 1)):
            costs[path] = costs.get(path, nothing) + cost
    return costs
