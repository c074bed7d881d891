"""Bringing every form of quantized model into one: float ops between `dequantize` and `quantize`.

Those are written as any float op is, and `integer_ops` then makes integer operators of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.views import viewed
from irimport.formats.tflite.export.grids import activation_grid, is_stored, wanted_grids
from irimport.formats.tflite.export.hybrid import with_dynamic_range_layers
from irimport.formats.tflite.export.writers.elementwise import RECTIFIERS
from irimport.ir import DType, Provenance, Quantization, Role
from irimport.passes.definition import Pass, rebuild, with_graph
from irimport.passes.legalization import decomposed
from irimport.passes.quantization import QDQ, reals
from irimport.passes.quantization.blocks import with_blocks
from irimport.passes.quantization.floats import FLOAT_LAYERS
from irimport.passes.quantization.integers import selected_from
from irimport.passes.rewrite.expressions import scalar_of
from irimport.passes.rewrite.precedence import apply_patterns


def quantization_passes(model: CoreModel, *, keeps_uint8: bool) -> Sequence[Pass]:
    """What to run before the layout is chosen."""
    kinds = {node.op for node in all_nodes(model.graph)}
    marks = {ops.quantize, ops.dequantize, ops.dynamic_quantize}
    has_marks = any(op in marks or "rounding" in op.signature.parameters for op in kinds)
    if not (has_marks or any(value.quantization for value in model.graph.inputs)):
        return [Pass("tflite", with_dynamic_range_layers)]
    steps: list[Callable[[CoreModel], CoreModel]] = [
        with_dynamic_range_layers,
        lambda m: with_graph(m, apply_patterns(m.graph, [with_blocks])),
        _with_exact_arithmetic,
        _with_float_layers,
        QDQ,
        *([] if keeps_uint8 else [_with_signed_activations]),
        _with_usual_bounds,
        _with_hard_swish,
    ]
    return [Pass("tflite", step) for step in steps]


def has_uint8_layers(graph: CoreGraph) -> bool:
    """Whether it is by TFLite's first quantization. int8 could not hold its weights exactly."""
    return any(
        node.params.get("rounding", "even") != "even"
        and all(x and x.dtype is DType.UINT8 for x in (node.inputs[0], node.outputs[0]))
        for node in all_nodes(graph)
    )


def _with_exact_arithmetic(model: CoreModel) -> CoreModel:
    """Decompose what cannot be an operator on quantized tensors, and must not be a step off."""

    def is_arithmetic(node: Any) -> bool:
        if "rounding" in node.params:
            names = zip(node.op.inputs, node.inputs, strict=True)
            grids = (x for f, x in names if x and f.name.endswith(("scale", "zero")))
            return not all(map(is_stored, grids))
        if node.op is not ops.quantize or node.params["ties_away"]:
            return False
        # QUANTIZE rounds ties either way. That is no noise where nothing is ever dequantized.
        return not (has_integers or node.outputs[0].quantization)

    nodes = all_nodes(model.graph)
    has_integers = any(n.op is ops.dequantize or "rounding" in n.params for n in nodes)
    while found := set(filter(is_arithmetic, all_nodes(model.graph))):
        model = with_graph(model, decomposed(model.graph, found))
    return model


def _with_float_layers(model: CoreModel) -> CoreModel:
    """Unlike the pass `qdq`, this keeps a bias in its integers."""

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node.op not in FLOAT_LAYERS:
            return None
        (layer, dequantized), how = FLOAT_LAYERS[node.op], new.params(node)
        x, x_scale, x_zero, weight, scale, zero, y_scale, y_zero, bias = new.operands(node)
        _, low, high = map(how.pop, ("rounding", "low", "high"))
        if bias is not None:
            step = reals.as_scale(x_scale) * reals.as_scale(scale)
            bias = ops.broadcast(
                _as_weight(bias), shape=ops.broadcast_shapes(bias.shape, step.shape)
            )
            bias = ops.dequantize(bias, step)
        filters = dequantized(_as_weight(weight), scale, zero, how)
        y = layer(reals.dequantized(x, x_scale, x_zero), filters, bias, **how)
        return reals.quantized(y, y_scale, y_zero, low, high)

    has_layers = any(node.op in FLOAT_LAYERS for node in all_nodes(model.graph))
    return rebuild(model, visit) if has_layers else model


def _as_weight(x: Value) -> Value:
    """Dequantizing a mere constant would be folded."""
    is_plain = x.initializer is not None and not x.is_weight
    return (
        stored(x.initializer, x.name, Provenance(Role.BUFFER)) if is_plain and x.initializer else x
    )


def _with_signed_activations(model: CoreModel) -> CoreModel:
    """`model` with int8 for the uint8 that is quantized, perhaps moved, and dequantized again."""
    wanted, signed = wanted_grids(model.graph), dict[Any, tuple[Value, Value, Value]]()
    if not any(value.dtype is DType.UINT8 for value in wanted):
        return model

    def shifted(x: Value | None) -> Value:
        wide = ops.cast(x, dtype=DType.INT32) if x else ops.constant(0, DType.INT32)
        return ops.cast(wide - 128, dtype=DType.INT8)

    def visit(node: Any, new: Rebuilder) -> Any:
        operands = list(new.operands(node))
        if node.op is ops.dequantize and node.inputs[0] in signed:
            return ops.dequantize(signed[node.inputs[0]][0], operands[1], shifted(operands[2]))
        if len(node.outputs) != 1 or (y := node.outputs[0]) not in wanted or y.binds:
            return None
        if node.op is ops.quantize and y.dtype is DType.UINT8 and activation_grid(node):
            x, scale, zero = operands[0], operands[1], shifted(operands[2])
            signed[y] = ops.quantize(x, scale, zero, dtype=DType.INT8), scale, zero
            return ops.quantize(ops.dequantize(*signed[y]), scale, operands[2], dtype=y.dtype)
        moved = selected_from(node)
        if moved and all(x in signed for x in moved) and node.op is not ops.pad:
            operands[: len(moved)] = [signed[x][0] for x in moved]
            signed[y] = node.op(*operands, **new.params(node)), *signed[moved[0]][1:]
        return None

    return rebuild(model, visit)


def _with_usual_bounds(model: CoreModel) -> CoreModel:
    """A clip before a `quantize` becomes any activation that gives the same integers."""

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        x, *grid = new.operands(node) or [None]
        clip = x.producer if node.op is ops.quantize and activation_grid(node) else None
        if clip is None or clip.op is not ops.clip or clip.inputs[0].type != x.type:
            return None
        ends = tuple(map(scalar_of, clip.inputs[1:]))
        if ends in RECTIFIERS or ends.count(None) != clip.inputs.count(None):
            return None
        codes = _codes(node, ends)
        usual = next((each for each in RECTIFIERS if _codes(node, each) == codes), None)
        return usual and new.copy(node, [ops.clip(clip.inputs[0], *usual), *grid])

    has_clips = any(node.op is ops.clip for node in all_nodes(model.graph))
    return rebuild(model, visit) if has_clips else model


def _with_hard_swish(model: CoreModel) -> CoreModel:
    """TFLite's integer HARD_SWISH is imported as a table of its results, which delegates lack."""
    grids = dict(wanted_grids(model.graph))
    grids |= {value: value.quantization for value in model.graph.inputs if value.quantization}
    tables: dict[CoreNode, tuple[Value, Quantization, Quantization]] = {}
    for node in all_nodes(model.graph):
        if node.op is ops.quantize and (grid := activation_grid(node)):
            grids[node.outputs[0]] = grid
        if node.op is not ops.gather or node.outputs[0] not in grids:
            continue
        x = viewed(node.inputs[1], [ops.sub, ops.cast])  # type: ignore[arg-type]
        is_table = x in grids and x.type == node.outputs[0].type
        if is_table and any(source.op_type == "HARD_SWISH" for source in node.sources):
            tables[node] = x, grids[x], grids[node.outputs[0]]

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node not in tables:
            return None
        x, *pair = tables[node]
        before, after = (
            (
                ops.constant(grid.scales[0], DType.FLOAT32),
                ops.constant(grid.zero_points[0], x.dtype),
            )
            for grid in pair
        )
        return ops.quantize(ops.hard_swish(ops.dequantize(new[x], *before)), *after, dtype=x.dtype)

    return rebuild(model, visit) if tables else model


def _codes(node: Any, ends: Sequence[float | None]) -> list[float]:
    """The integers that a `quantize` makes of a range."""
    grid: Any = activation_grid(node)
    given = [
        open_ if end is None else end for end, open_ in zip(ends, (-np.inf, np.inf), strict=True)
    ]
    steps = np.array(given, np.float32) / np.float32(grid.scales[0])
    nearest = np.trunc(steps.astype(float) + np.copysign(0.5, steps)) + grid.zero_points[0]
    return list(np.clip(nearest, *node.params["dtype"].finite_range))
