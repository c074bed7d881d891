"""Keeping positions, sizes, masks and sums in float32 when a module gets 16 bits.

A float32 value of the graph is narrow, and has whatever type `.half()` or its kin gave the module,
or it is wide, and stays float32. The ops here lie between the two. In float32 they change nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import attrs
import torch

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.ir import Dim, DType, Provenance, Role, TensorType
from irimport.passes.legalization import decomposed
from irimport.passes.precision.casts import Recaster, is_float32
from irimport.passes.precision.needs import ALWAYS_WIDE, Step, is_float
from irimport.passes.precision.regions import Regions, wide_regions

_op = ops.define("torch")

_PROMOTING = (ops.add, ops.sub, ops.mul, ops.div, ops.less, ops.less_equal, ops.select)
"""PyTorch computes these in the widest type among the operands that have an axis."""


@_op
def widen(x: Value) -> TensorType:
    """`x`, of any type, as wide floats."""
    return TensorType(DType.FLOAT32, x.tensor_type.shape)


@_op
def rotary_table(x: Value) -> TensorType:
    """Cosines or sines of 16 bits. On the CPU they are float32 all the same."""
    return x.tensor_type


@_op
def narrow(x: Value, *, saturates: bool) -> TensorType:  # noqa: ARG001
    """The wide `x` in the module's type. If it `saturates`, what is finite stays so."""
    return x.tensor_type


@_op
def wide_matmul(x: Value, y: Value) -> TensorType:
    """`matmul`, which autocast leaves alone."""
    return ops.matmul.infer(x, y)  # type: ignore[misc,no-any-return]


@_op
def wide_conv(
    x: Value,
    weight: Value,
    *,
    transposed: bool,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int,
) -> TensorType:
    """`conv` or `conv_transpose`, which autocast leaves alone."""
    infer: Any = (ops.conv_transpose if transposed else ops.conv).infer
    window = {"strides": strides, "dilations": dilations, "before": before, "after": after}
    return infer(x, weight, groups=groups, **window)  # type: ignore[no-any-return]


@attrs.frozen
class _Kept(Provenance):
    """That of a stored tensor which keeps its type, whatever becomes of the module's."""


def is_learned(value: Value) -> bool:
    """Whether the source says that a stored tensor was trained. Others may only seem so."""
    is_told = value.provenance.role is not None or value.provenance.verbatim
    return value.role is Role.PARAMETER and is_told


def is_kept(value: Value) -> bool:
    """Whether `value` is a stored tensor that a module must keep in its type."""
    return isinstance(value.provenance, _Kept)


def is_wide(value: Value) -> bool:
    """Whether a value of a graph that `with_wide_regions` gave stays float32."""
    if value.producer is not None and value.producer.op is rotary_table:
        return True
    pending, seen = [value] if is_float32(value) else [], {value}
    while pending:
        node = (each := pending.pop()).producer
        if is_kept(each) or (node and node.op in (widen, wide_matmul, wide_conv)):
            return True
        if node and (node.subgraphs or Step(node, (), ()).is_light or node.op in HANDING_ON):
            index = node.outputs.index(each) - len(node.outputs)
            operands = [sub.outputs[index] for sub in node.subgraphs] or node.inputs
            pending += (found := {v for v in operands if v and is_float32(v)} - seen)
            seen |= found
    return False


def read_only_wide(graph: CoreGraph) -> set[Value]:
    """The float inputs of such a graph that may come in float32 too, such as a time step."""
    inputs = set(filter(is_float32, graph.inputs)).difference(graph.outputs)
    for node in all_nodes(graph):
        for subgraph in node.subgraphs:
            inputs.difference_update(subgraph.outputs)
        if not inputs.isdisjoint(node.inputs) and not any(map(is_wide, node.outputs)):
            inputs.difference_update(node.inputs)
    return inputs


HANDING_ON: set[object] = {*ALWAYS_WIDE, ops.average_pool, ops.scaled_matmul}
"""The ops, beside the light ones, whose results are wide if an operand is."""


def with_wide_regions(graph: CoreGraph, followed: Collection[torch.dtype]) -> CoreGraph:
    """A legalized graph with those ops, and with its constants marked that keep their type."""
    regions = _regions(graph)
    if sums := {node for node in regions.nodes if node.op in (ops.einsum, ops.linear)}:
        graph = decomposed(graph, {node for node in sums if is_float32(node.outputs[0])})
        regions = _regions(graph)
    floats = filter(is_float, graph.initializers if torch.float64 not in followed else ())
    doubles = [value for value in floats if value.dtype is DType.FLOAT64]
    if not (regions.nodes or regions.values or doubles):
        return graph
    marker = _Marker(graph, regions)
    for value in doubles:
        marker.replace(value, _kept(value))
    return marker.recast()


def _regions(graph: CoreGraph) -> Regions:
    """On the CPU, PyTorch has no average of voxels in 16 bits."""
    pools = {n for n in all_nodes(graph) if n.op is ops.average_pool and n.outputs[0].rank == 5}
    return wide_regions(graph, _takes_either, pinned=pools)


def _takes_either(node: CoreNode) -> Sequence[Value | None]:
    return node.inputs[{ops.attention: 3, ops.rotary: 1}.get(node.op, len(node.inputs)) :]


def _kept(value: Value) -> Value:
    assert value.initializer is not None
    kept = stored(value.initializer, value.name, value.provenance if value.is_weight else None)
    kept.provenance = _Kept(**attrs.asdict(value.provenance, recurse=False))
    return kept


class _Marker(Recaster):
    def _keeps(self, old: Value) -> bool:
        """Whether a stored tensor is held wide: a parameter only if it may be a table or a mask."""
        readers = self.regions.readers.get(old, ())
        if old.in_checkpoint and any(node.op.traits.weights and not wide for node, wide in readers):
            return False  # A layer holds it.
        if old.role is not Role.PARAMETER or old in self.regions.huge:
            return any(is_wide for _, is_wide in readers)
        scales = all(is_wide and node.op not in (ops.add, ops.sub) for node, is_wide in readers)
        return scales and not is_learned(old)

    def converted(self, old: Value, is_wide: bool) -> Value:
        new = self[old]
        if old.initializer is not None and self._keeps(old):
            if is_wide:
                return _kept(old)
            if old.is_weight:  # It stays one tensor.
                return narrow(self.form(old, True), saturates=old in self.regions.huge)
        if is_wide:
            return widen(new)
        is_stored = old.initializer is not None
        return new if is_stored else narrow(new, saturates=old in self.regions.huge)

    def emit(self, node: CoreNode) -> Sequence[Value]:
        if node not in self.regions.nodes:
            either = _takes_either(node)
            forms = [old in either and old in self.regions.values for old in node.inputs]
            return self.copy(node, list(map(self.form, node.inputs, forms)))
        if node.op is ops.cast and is_float32(node.outputs[0]):
            return [widen(self[node.inputs[0]])]  # type: ignore[index]
        wide = (v for v in node.inputs if v and is_float32(v) and self.is_wide(v))
        promotes = node.op in _PROMOTING and any(v.has_rank and v.rank for v in wide)
        operands = [
            self[old] if promotes and old and old.initializer is None else self.form(old, True)
            for old in node.inputs
        ]
        if node.op is ops.matmul and is_float32(node.outputs[0]):
            return [wide_matmul(*operands)]
        if node.op in (ops.conv, ops.conv_transpose) and is_float32(node.outputs[0]):
            params = {k: v for k, v in self.params(node).items() if k != "channels_last"}
            return [wide_conv(*operands[:2], transposed=node.op is ops.conv_transpose, **params)]
        return self.copy(node, operands)


def is_autocast(x: Any) -> bool:
    """Whether autocast is on for the device of `x`."""
    kind = x.device.type if isinstance(x, torch.Tensor) else "meta"
    return kind != "meta" and torch.is_autocast_enabled(kind)
