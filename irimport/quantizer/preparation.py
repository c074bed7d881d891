"""Rewriting a float model so that fewer of its tensors need rounding."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder
from irimport.ir import DType, TensorType
from irimport.passes.definition import Pass, rebuild, with_graph
from irimport.passes.pipeline import CLEANUP, run_passes
from irimport.passes.weights import FOLD_WEIGHTS
from irimport.passes.weights.computed import folded
from irimport.passes.weights.constants import constants_in, store
from irimport.quantizer.layers import LAYER_OPS, is_excluded, layer_of
from irimport.quantizer.placement import ACTIVATIONS, has_integer_form, number_in

_MAX_GROWTH = 4
"""How much larger than what is stored a layer's weight may be: it ends as a quarter of that."""


def with_stored_weights(model: CoreModel) -> CoreModel:
    """`model` with its weights folded, and each layer's in a tensor of its own type."""
    return run_passes(model, [Pass("stored", _stored), FOLD_WEIGHTS], CLEANUP)


def prepared(model: CoreModel, exclude: Sequence[str]) -> CoreModel:
    """`model` in float32, with all that can be part of a layer folded into it."""
    steps = [
        _hard_sigmoid_as_clip,
        Pass("float32", lambda model: _in_float32(model, exclude)),
        FOLD_WEIGHTS,
        Pass("numbers", _with_numbers_in_next_layers),
    ]
    return run_passes(with_stored_weights(model), steps, CLEANUP)


def _stored(model: CoreModel) -> CoreModel:
    """Store the weights that are cast from narrower floats, which `fold_weights` leaves."""
    nodes = all_nodes(model.graph)
    read = [v for node in nodes if node.op in LAYER_OPS for v in node.inputs[1:] if v]
    if not (cast := [v for v in read if v.producer and v.producer.op is ops.cast]):
        return model
    found = constants_in(model.graph, nodes, _MAX_GROWTH)
    return with_graph(model, store(model.graph, {v: found[v] for v in cast if v in found}))


@Pass.from_visitor
def _hard_sigmoid_as_clip(node: CoreNode, new: Rebuilder) -> Value | None:
    """Its slope and its offset then go into the layer before it."""
    x = node.inputs[0] if node.op is ops.hard_sigmoid else None
    if x is None or x.producer is None or x.producer.op not in LAYER_OPS:
        return None
    return ops.clip(new[x] * node.params["alpha"] + node.params["beta"], 0, 1)


def _in_float32(model: CoreModel, exclude: Sequence[str]) -> CoreModel:
    """Scales are float32, and so must be what they describe."""
    wide: dict[Value, Value] = {}

    def widened(old: Value | None, new: Rebuilder) -> Value | None:
        if old is None or not old.dtype.is_float:
            return old and new[old]
        if old not in wide and old.initializer is not None:
            wide[old] = folded(old, np.asarray, TensorType(DType.FLOAT32, old.shape))
        return wide.get(old) or ops.cast(new[old], dtype=DType.FLOAT32)

    def is_other_float(node: CoreNode) -> bool:
        if not has_integer_form(node) or is_excluded(node, exclude):
            return False
        return node.outputs[0].dtype is not DType.FLOAT32

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if not is_other_float(node):
            return None
        results = new.copy(node, [widened(old, new) for old in node.inputs])
        wide.update(zip(node.outputs, results, strict=True))
        return [ops.cast(wide[old], dtype=old.dtype) for old in node.outputs]

    is_needed = any(layer_of(node) and is_other_float(node) for node in all_nodes(model.graph))
    return rebuild(model, visit) if is_needed else model


def _with_numbers_in_next_layers(model: CoreModel) -> CoreModel:
    """Fold a factor and an offset that follow an activation into the layers that read them."""
    uses = collections.Counter(all_uses(model.graph))

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        layer = layer_of(node)
        if layer is None or uses[layer.weight] > 1 or layer.x.dtype is not DType.FLOAT32:
            return None
        x, factor, offset = _affine_behind(layer.x)
        if x is layer.x or not (x.producer and x.producer.op in ACTIVATIONS):
            return None
        parts, bias = layer.arrays()
        if not layer.sees_only_x:  # The padding is added after the offset.
            return layer.with_arrays(new, new[x] + offset / factor, parts * factor, bias)
        bias = bias + offset * parts.sum((2, 3), np.float64).reshape(-1)
        return layer.with_arrays(new, new[x], parts * factor, bias)

    return rebuild(model, visit)


def _affine_behind(y: Any) -> tuple[Value, float, float]:
    """`x`, a factor and an offset, such that `y` is `x * factor + offset`."""
    factor, offset = 1.0, 0.0
    while (node := y.producer) and node.op in (ops.add, ops.mul):
        x, other = node.inputs if number_in(node.inputs[0]) is None else node.inputs[::-1]
        if not (number := number_in(other)) or x.type != y.type:
            break
        if node.op is ops.add:
            offset += factor * number
        else:
            factor *= number
        y = x
    return y, factor, offset
