"""Storing the results of ops on weights, where the model does not grow by it."""

from __future__ import annotations

import collections
from collections.abc import Container, Mapping, Sequence

import attrs

from irimport import ops
from irimport.core.builder import stored_like
from irimport.core.folding import is_small
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import DType, IRTensor, Tensor, TensorType
from irimport.ir.packing import packed_size
from irimport.passes.weights.computed import computed, folded_name, kernel_of

_MAX_PASSING_GROWTH = 16
"""How much larger than the weights behind it a result may be, on the way to a smaller one."""

_ENOUGH_ORIGINS = 16
"""Further weights behind a value are followed only while they are needed to outweigh it. So the
work at each node of a long chain does not grow with the chain."""


@attrs.frozen
class _Constant:
    """A value that depends on stored ones alone.

    Attributes:
        origins: The largest of those, with the weights first, and the size of each in bytes.
    """

    tensor: IRTensor
    origins: Mapping[Value, int]
    origin_bytes: int


def store_constants(graph: CoreGraph) -> CoreGraph:
    """`graph` with a weight in place of each result that is worth one. Dead code is left."""
    nodes = all_nodes(graph)
    constants = constants_in(graph, nodes, _MAX_PASSING_GROWTH, _quantization(nodes))
    return store(graph, {v: constants[v] for v in _worth_storing(graph, nodes, constants)})


def store(graph: CoreGraph, constants: Mapping[Value, _Constant]) -> CoreGraph:
    """`graph` with a weight in place of each of `constants`. Dead code is left."""
    weights = {value: _weight(constant) for value, constant in constants.items()}

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if weights.keys().isdisjoint(node.outputs):
            return None
        return list(map(weights.get, node.outputs, new.copy(node)))

    return rebuild(graph, visit) if weights else graph


def _weight(constant: _Constant) -> Value:
    first = next(iter(constant.origins))
    return stored_like(first, constant.tensor, folded_name(first))


def constants_in(
    graph: CoreGraph,
    nodes: Sequence[CoreNode],
    growth: int,
    spared: Container[CoreNode | None] = (),
) -> dict[Value, _Constant]:
    """What follows from stored values without `spared`, and is at most `growth` times as large."""
    found = {
        value: _Constant(value.initializer, {value: _bytes(value)}, _bytes(value))
        for value in graph.initializers
        if value.initializer is not None and _is_plain(value)
    }
    for node in nodes:
        operands = [value for value in node.inputs if value is not None]
        if not operands or not all(map(found.__contains__, operands)):
            continue
        if node in spared or not _can_be_computed(node):
            continue
        origins, total = _origins([found[v] for v in operands], sum(map(_bytes, node.outputs)))
        name = folded_name(next(iter(origins)))
        tensors = [found[value].tensor if value else None for value in node.inputs]
        for index, value in enumerate(node.outputs):
            if value.known is not None:
                found[value] = _Constant(Tensor(value.known), origins, total)
            elif _bytes(value) <= growth * total:
                kernel = kernel_of(node.op, node.params, index)
                tensor = computed(kernel, tensors, value.tensor_type, name)
                found[value] = _Constant(tensor, origins, total)
    return found


def _origins(operands: Sequence[_Constant], result_bytes: int) -> tuple[Mapping[Value, int], int]:
    """Those of a node's results, and their total size."""
    if len(operands) == 1 and operands[0].origin_bytes <= result_bytes:
        return operands[0].origins, operands[0].origin_bytes
    behind = {origin: size for each in operands for origin, size in each.origins.items()}
    origins: dict[Value, int] = {}
    total = 0
    for origin in sorted(behind, key=lambda v: (not v.is_weight, -behind[v])):
        if len(origins) >= _ENOUGH_ORIGINS and total >= result_bytes:
            break
        origins[origin] = behind[origin]
        total += behind[origin]
    return origins, total


def _quantization(nodes: Sequence[CoreNode]) -> set[CoreNode | None]:
    """Each `dequantize`, and the `quantize` before it: they tell where a model uses integers."""
    ends = [node for node in nodes if node.op is ops.dequantize]
    before = (value.producer for node in ends for value in node.inputs[:1] if value)
    return {*ends, *(node for node in before if node and node.op is ops.quantize)}


def _can_be_computed(node: CoreNode) -> bool:
    op = node.op
    if op.compute is None or not op.pure or op is ops.identity or node.symbols:
        return False
    return bool(node.outputs) and all(_is_plain(v) and not v.binds for v in node.outputs)


def _is_plain(value: Value) -> bool:
    """Whether the size of `value` in bytes is known without reading it."""
    type_ = value.type
    if not isinstance(type_, TensorType) or type_.shape is None or type_.dtype is DType.STRING:
        return False
    return all(isinstance(dim, int) for dim in type_.shape)


def _bytes(value: Value) -> int:
    return packed_size(value.dtype, value.shape)  # type: ignore[arg-type]


def _worth_storing(
    graph: CoreGraph, nodes: Sequence[CoreNode], constants: dict[Value, _Constant]
) -> list[Value]:
    """The results that the rest of the graph reads, or else the nearest that are small enough."""
    read = set(graph.outputs)
    kept = []
    for node in nodes:
        for subgraph in node.subgraphs:
            read.update(subgraph.outputs)
    for node in reversed(nodes):
        results = [value for value in node.outputs if value in read]
        fit = [v for v in results if v in constants and _bytes(v) <= constants[v].origin_bytes]
        kept += fit
        if len(fit) < len(results) or constants.keys().isdisjoint(node.outputs):
            read.update(filter(None, node.inputs))
    copied = _copied_origins([*kept, *read.intersection(graph.initializers)], constants)
    return [v for v in kept if is_small(v.type) or copied.isdisjoint(constants[v].origins)]


def _copied_origins(kept: Sequence[Value], constants: dict[Value, _Constant]) -> set[Value]:
    """The large weights that would be stored more than once, in one form or another."""
    shares: dict[Value, float] = collections.defaultdict(float)
    for value in kept:
        if value in constants and not is_small(value.type):
            for origin in constants[value].origins:
                shares[origin] += _bytes(value) / constants[value].origin_bytes
    return {v for v, share in shares.items() if share > 1.001 and not is_small(v.type)}
