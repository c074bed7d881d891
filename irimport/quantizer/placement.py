"""Which nodes compute in integers, and which tensors share a scale and a zero point."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes
from irimport.core.state import as_called
from irimport.ir import DType, TensorType
from irimport.passes.quantization.integers import clipping, selected_from
from irimport.quantizer.layers import LAYER_OPS, Layer, is_excluded, layer_of

ACTIVATIONS = frozenset(
    {ops.elu, ops.gelu, ops.hard_sigmoid, ops.hard_swish, ops.leaky_relu, ops.mish, ops.relu}
    | {ops.sigmoid, ops.silu, ops.tanh}
)
"""Functions of one element."""

FIXED_RANGES = {ops.sigmoid: 0.0, ops.softmax: 0.0, ops.tanh: -1.0}
"""Integer kernels give these from this number up to 1, whatever occurs."""

_ARITHMETIC = frozenset({ops.add, ops.sub, ops.mul, ops.reduce_mean, *LAYER_OPS})
_WITHIN_RANGE = frozenset({ops.average_pool, ops.resize, ops.split})
_OTHERS = frozenset({ops.div, ops.prelu, ops.softmax})


@attrs.frozen
class Placement:
    """What is quantized.

    Attributes:
        nodes: Those that compute in integers, in running order.
        layers: Those of them that have a weight.
        homes: For each quantized tensor, the one for which its grid is chosen.
        ends: The inputs and outputs that are quantized for their own sake.
        readers: The nodes that read each value. None stands for being an output.
    """

    nodes: Collection[CoreNode]
    layers: Mapping[CoreNode, Layer]
    homes: Mapping[Value, Value]
    ends: Collection[Value]
    readers: Mapping[Value, Sequence[CoreNode | None]]

    def only_reader(self, value: Value) -> CoreNode | None:
        """The node that reads `value`, if nothing else does."""
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 else None

    def activation_of(self, value: Value) -> CoreNode | None:
        """The function of one element through which alone `value` matters."""
        node = self.only_reader(value)
        return node if node and (node.op in ACTIVATIONS or clipping(node)) else None


def number_in(value: Value | None) -> float | None:
    """The element of a stored tensor that has just one, if it is finite."""
    if value is None or value.initializer is None or value.size != 1:
        return None
    number = float(np.asarray(value.constant).item())
    return number if math.isfinite(number) else None


def has_integer_form(node: CoreNode) -> bool:
    """Whether `node` gives floats, and integer hardware commonly has its op."""
    types = [value.type for value in node.outputs]
    if not all(isinstance(t, TensorType) and t.shape is not None for t in types) or not types:
        return False
    if not node.outputs[0].dtype.is_float or any(value.binds for value in node.outputs):
        return False
    known = (ACTIVATIONS, _ARITHMETIC, _WITHIN_RANGE, _OTHERS)
    return any(node.op in each for each in known) or bool(clipping(node) or selected_from(node))


def varying(node: CoreNode) -> list[Value]:
    """The float operands that are not stored."""
    return [v for v in node.inputs if v and v.initializer is None and v.dtype.is_float]


def place(model: CoreModel, exclude: Sequence[str], integer_ends: bool) -> Placement:
    """The layers, and the ops that lead from one to the next without leaving the integers.

    Any other op would only round what is then needed as floats.
    """
    readers, called = _readers(model.graph), as_called(model)
    ends = [v for v in (*called.inputs, *called.outputs) if integer_ends and _is_float32(v)]
    able = [n for n in all_nodes(model.graph) if _is_able(n, readers, exclude)]
    layers = {node: layer for node in able if (layer := layer_of(node))}

    reached = {layer.x for layer in layers.values()}.union(v for v in ends if not v.producer)
    following = []
    for node in able:
        if node in layers or (varying(node) and reached.issuperset(varying(node))):
            following.append(node)
            reached.update(node.outputs)
    needed, chosen = set(ends), []
    for node in reversed(following):
        is_bound = _is_fused(node, readers, layers)
        if node in layers or is_bound or not needed.isdisjoint(node.outputs):
            chosen.append(node)
            needed.update(varying(node))
    nodes = dict.fromkeys(reversed(chosen))
    return Placement(nodes, layers, _homes(nodes, ends, readers), ends, readers)


def _readers(graph: CoreGraph) -> dict[Value, list[CoreNode | None]]:
    readers = collections.defaultdict[Value, list[CoreNode | None]](list)
    nodes = all_nodes(graph)
    for node in nodes:
        for value in filter(None, node.inputs):
            readers[value].append(node)
    for each in (graph, *(subgraph for node in nodes for subgraph in node.subgraphs)):
        for value in each.outputs:
            readers[value].append(None)
    return readers


def _is_float32(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.dtype is DType.FLOAT32 and value.has_rank


def _is_able(
    node: CoreNode, readers: Mapping[Value, Sequence[CoreNode | None]], exclude: Sequence[str]
) -> bool:
    if not has_integer_form(node) or not _is_float32(node.outputs[0]):
        return False
    if is_excluded(node, exclude) or not all(map(_is_float32, varying(node))):
        return False
    if node.op in LAYER_OPS:
        return bool(layer_of(node) or (node.op is ops.matmul and len(varying(node)) == 2))
    if node.op is ops.div:
        return bool(number_in(node.inputs[1]))
    if node.op is ops.add and any(r and r.op is ops.softmax for r in readers[node.outputs[0]]):
        return False  # A mask's huge numbers would leave no step for the scores.
    stored = (v.constant for v in node.inputs if v and v.initializer and v.dtype.is_float)
    if node.op in (ops.add, ops.sub, ops.mul, ops.prelu):
        return all(np.isfinite(np.asarray(each)).all() for each in stored)
    if node.op is ops.pad:
        return node.inputs[1] is None or number_in(node.inputs[1]) == 0
    return bool(clipping(node)) or not any(each is not None for each in stored)


def _is_fused(
    node: CoreNode, readers: Mapping[Value, Sequence[CoreNode | None]], nodes: Collection[CoreNode]
) -> bool:
    """Whether `node` only bounds the result of one of `nodes`, which clips as it rounds."""
    x = clipped[0] if (clipped := clipping(node)) else None
    if x is None or x.producer is None or len(readers[x]) > 1:
        return False
    return x.producer in nodes and x.producer.op in _ARITHMETIC


def _homes(
    nodes: Collection[CoreNode],
    ends: Sequence[Value],
    readers: Mapping[Value, Sequence[CoreNode | None]],
) -> dict[Value, Value]:
    homes = {value: value for value in ends if not value.producer}
    for node in nodes:
        operands = varying(node)
        if _is_fused(node, readers, nodes):
            del homes[operands[0]]
            homes[node.outputs[0]] = node.outputs[0]
            continue
        for value in operands:
            homes.setdefault(value, value)
        is_within = node.op in _WITHIN_RANGE or selected_from(node) or clipping(node)
        inherits = is_within and len(operands) == 1
        homes.update((y, homes[operands[0]] if inherits else y) for y in node.outputs)
    for value in ends:
        homes.setdefault(value, value)
    # What is only made to be joined is made on the grid of the whole.
    for node in reversed([node for node in nodes if node.op is ops.concat]):
        for x in varying(node):
            chain = [x]
            while homes[x] is not x and x.producer and len(readers[x]) == 1:
                chain.append(x := varying(x.producer)[0])
            if len(readers[x]) == 1 and x.producer and x.producer.op not in FIXED_RANGES:
                homes.update(dict.fromkeys(chain, homes[node.outputs[0]]))
    return homes
