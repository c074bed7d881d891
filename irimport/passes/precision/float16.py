"""The pass `float16`."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes, operands_named
from irimport.core.op import Tier
from irimport.ir import DType, Role, TensorType, Type
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.ops.nn.attention import band_mask
from irimport.passes.definition import Pass, with_graph
from irimport.passes.precision.casts import Recaster, is_float32
from irimport.passes.precision.needs import LARGEST, SWAMPING, Need, largest_finite, steps_of
from irimport.passes.precision.regions import wide_regions
from irimport.passes.weights.computed import computed

_SMALLEST = 2.0**-14
"""The least float16 that has all its digits. Some accelerators take anything less for 0."""

_TERMS = ("bias", "recurrent_bias", "mean", "variance")
_NORMS = (ops.layer_norm, ops.rms_norm, ops.group_norm, ops.instance_norm, ops.batch_norm)


def float16(model: CoreModel, *, keep: str = "") -> CoreModel:
    """Compute in float16 wherever that neither overflows nor loses positions.

    Args:
        model: A model that computes in float32, which its inputs and outputs stay.
        keep: Globs, separated by "|", of the modules or nodes whose results may exceed float16.
    """
    graph = model.graph
    nodes = all_nodes(graph)
    seeds = {value: Need.RANGE for node in nodes if _leaves_range(node) for value in node.outputs}
    overflowing = _overflowing(graph, _named(nodes, keep))
    pinned = overflowing | {node for node in nodes if _needs_float32(node)}
    regions = wide_regions(graph, _masks, has_wide_ends=True, pinned=pinned, seeds=seeds)
    halved = (step for step in steps_of(graph) if step.node not in regions.nodes and not step.moves)
    if not any(
        is_float32(v) for step in halved if step.node.op is not ops.cast for v in step.operands
    ) and not any(_is_halved(weight, regions.readers) for weight in graph.initializers):
        return model
    return with_graph(model, _Halver(graph, regions).recast())


def _is_halved(weight: Value, readers: Mapping[Value, Sequence[tuple[CoreNode, bool]]]) -> bool:
    is_read_narrow = any(not is_wide for _, is_wide in readers.get(weight, ()))
    return weight.is_weight and is_float32(weight) and is_read_narrow


def _masks(node: CoreNode) -> Sequence[Value | None]:
    return node.inputs[3:] if node.op is ops.attention else ()


def _needs_float32(node: CoreNode) -> bool:
    if node.subgraphs:
        return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if node.op.tier in (Tier.EXTENSION, Tier.CUSTOM) or node.op is ops.bitcast:
        return True
    if not all(isinstance(value.type, TensorType) for value in values):
        return True
    terms = node.inputs if node.op in (ops.add, ops.sub) else operands_named(node, _TERMS)
    weights = (v for v in values if v.initializer is not None and v not in _masks(node))
    return not all(_fits(v, is_term=v in terms) for v in weights if is_float32(v))


def _fits(value: Value, *, is_term: bool) -> bool:
    """Whether float16 holds a stored tensor. One that is only added may underflow."""
    assert value.initializer is not None
    largest = largest_finite(value.initializer.numpy())
    return largest <= LARGEST and (is_term or not 0 < largest < _SMALLEST)


def _leaves_range(node: CoreNode) -> bool:
    """Whether results may be too large or, next to an epsilon, too small for float16."""
    if node.op in (ops.exp, ops.expm1, ops.sinh, ops.cosh, ops.power):
        return is_float32(node.outputs[0])
    numbers = (v.known for v in node.inputs if v and is_float32(v) and v.known is not None)
    is_guard = node.op in (ops.add, ops.maximum, ops.clip)
    return is_guard and any(n.size == 1 and 0 < abs(n.item()) < _SMALLEST for n in numbers)


def _named(nodes: Sequence[CoreNode], globs: str) -> set[CoreNode]:
    """The nodes that a glob names, or one of whose modules it names."""

    def names(node: CoreNode) -> list[str]:
        words = [scope.name for scope in node.scope]
        return [node.name, *(".".join(words[: end + 1]) for end in range(len(words)))]

    found: set[CoreNode] = set()
    for glob in filter(None, globs.split("|")):
        matches = {n for n in nodes if any(fnmatch.fnmatchcase(name, glob) for name in names(n))}
        if not matches:
            raise InputError(f'pass "float16": no module or node is called {quoted(glob)}')
        found |= matches
    return found


def _overflowing(graph: CoreGraph, kept: set[CoreNode]) -> set[CoreNode]:
    """`kept`, and what hands their results on as far as a normalization: a residual stream."""
    found, large = set(kept), set[Value]()
    for step in steps_of(graph) if kept else ():
        is_norm = step.node.op in _NORMS
        if step.node in kept or ((step.is_light or is_norm) and large.intersection(step.operands)):
            found.add(step.node)
            large.update(() if is_norm else step.results)
    return found


class _Halver(Recaster):
    has_wide_ends = True

    def converted(self, old: Value, is_wide: bool) -> Value:
        new = self[old]
        if is_wide:
            is_shared = old.role is Role.PARAMETER and _is_halved(old, self.regions.readers)
            new = self.form(old, False) if is_shared and _fits(old, is_term=False) else new
            return ops.cast(new, dtype=DType.FLOAT32)
        if old.initializer is not None:
            return _in_float16(old)
        if old in self.regions.huge:
            new = ops.select(ops.absolute(new) < np.inf, ops.clip(new, -LARGEST, LARGEST), new)
        return ops.cast(new, dtype=DType.FLOAT16)

    def type_of(self, old: Value) -> Type:
        """A loop that never starts takes the types of its results from here."""
        type_ = super().type_of(old)
        is_narrow = is_float32(old) and not self.is_wide(old)
        return attrs.evolve(type_, dtype=DType.FLOAT16) if is_narrow else type_  # type: ignore[arg-type]

    def emit(self, node: CoreNode) -> Sequence[Value]:
        is_wide = node in self.regions.nodes
        if node.op is ops.cast and is_float32(node.outputs[0]):
            dtype = DType.FLOAT32 if is_wide else DType.FLOAT16
            return [ops.cast(self.form(node.inputs[0], is_wide), dtype=dtype)]
        masks = [v for v in _masks(node) if v and is_float32(v) and self.is_wide(v)]
        if is_wide or not masks:
            return self.copy(node, [self.form(old, is_wide) for old in node.inputs])
        (old,), (query, key, value) = masks, (self.form(x, False) for x in node.inputs[:3])
        band = {name: node.params[name] for name in ("causal", "lower_right", "window")}
        sight = (query.shape[-2], key.shape[-2], *band.values()) if band["causal"] else ()
        mask, factor = self.shared(old, True, lambda: _halved_mask(self[old], *sight), sight)
        params = {name: v for name, v in self.params(node).items() if name not in band}
        return [ops.attention(query * factor, key, value, mask, **params)]


def _halved_mask(mask: Value, *sight: Any) -> tuple[Value, Value]:
    """A mask with a 0 in each row, which softmax cannot tell from `mask`, and a factor for queries.

    That is 0 where all keys are masked. In float32 the scores of such a row are rounded away.
    """
    if sight:
        rows, columns, _, lower_right, window = sight
        shown = band_mask(rows, columns, columns - rows if lower_right else 0, window)
        mask = ops.select(shown, mask, -np.inf)
    mask = mask if mask.rank else ops.unsqueeze(mask, 0)
    top = ops.maximum(ops.reduce_max(mask, axes=[-1], keep=True), DType.FLOAT32.finite_range[0])
    return ops.cast(mask - top, dtype=DType.FLOAT16), ops.cast(top > SWAMPING, dtype=DType.FLOAT16)


def _in_float16(old: Value) -> Value:
    """It keeps its name and its role, and is computed when it is read."""
    type_ = attrs.evolve(old.tensor_type, dtype=DType.FLOAT16)
    tensor = computed(lambda array: array, [old.initializer], type_, old.name)
    return stored(tensor, old.name, old.provenance if old.is_weight else None)


FLOAT16 = Pass("float16", float16, needs="a model that computes in float32")
