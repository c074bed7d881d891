"""Kernels compute in float32. Other floats remain as inputs, outputs and weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes, all_values
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.formats.readers import readers
from irimport.ir import DType, TensorType
from irimport.passes.definition import with_graph
from irimport.passes.rewrite.expressions import scalar_of
from irimport.passes.weights.computed import folded

_OTHERS = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64)
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_SMALL = 64
"""A weight of so few elements is not worth a DEQUANTIZE."""


def _is_other(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.dtype in _OTHERS


def _as_float32(x: Value) -> Value:
    if not _is_other(x):
        return x
    if x.known is not None and x.known.size <= _SMALL:
        return ops.constant(x.known, DType.FLOAT32)
    return ops.cast(x, dtype=DType.FLOAT32)


def in_float32(model: CoreModel) -> CoreModel:
    """`model` with all its arithmetic on floats in float32."""
    graph = model.graph
    if not any(map(_is_other, (*all_values(graph), *graph.initializers))):
        return model
    read_by = readers(graph)

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node.subgraphs or not any(map(_is_other, (*node.inputs, *node.outputs))):
            return None
        operands, params = new.operands(node), new.params(node)
        # A cast to 16 bits that only casts read is there to round.
        rounds = node.op is ops.cast and all(
            each and each.op is ops.cast for each in read_by[node.outputs[0]]
        )
        if node.op is ops.bitcast:
            operands = [ops.cast(operands[0], dtype=node.inputs[0].dtype)]  # type: ignore[union-attr]
        elif params.get("dtype") in _OTHERS and not (rounds and params["dtype"].bits == 16):
            params["dtype"] = DType.FLOAT32
        return [*map(_as_float32, new.builder.apply(node.op, operands, params))]

    return with_graph(model, _rebuilt(graph, visit, _as_float32, _as_float32))


def _rebuilt(graph: CoreGraph, visit: Any, stored: Any, given: Any) -> CoreGraph:
    """`graph` on what these functions make of its constants and its inputs. Its ends stay."""
    with Builder(None, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        new = Rebuilder(builder, visit)
        for old in graph.initializers:
            new.replace(old, stored(old))
        inputs = [new.input(old, None) for old in graph.inputs]
        results = zip(new.inline(graph, [*map(given, inputs)]), graph.outputs, strict=True)
        outputs = [ops.cast(y, dtype=old.dtype) if _is_other(old) else y for y, old in results]
        return finish_as(graph, builder, inputs, outputs)


def needing_float64(graph: CoreGraph) -> list[CoreNode]:
    """The nodes that make whole numbers of float64 results, where float32 could give others."""
    inexact: set[Value | None] = set()
    found = []
    for node in all_nodes(graph):
        is_whole = node.op in (ops.floor, ops.ceil, ops.round_even) or (
            node.op is ops.cast and node.params["dtype"].is_integer
        )
        if is_whole and node.inputs[0] in inexact:
            found.append(node)
        elif not inexact.isdisjoint(node.inputs) or not (is_whole or _is_exact(node)):
            inexact.update(y for y in node.outputs if getattr(y.type, "dtype", 0) is DType.FLOAT64)
    return found


def _is_exact(node: CoreNode) -> bool:
    """Whether float32 gives what float64 does, for operands such as sizes."""
    if node.op in (ops.mul, ops.add, ops.sub, ops.div):
        numbers = [scalar_of(x) for x in node.inputs]
        if node.op is ops.div:
            return numbers[1] is not None and math.frexp(numbers[1])[0] == 0.5
        return any(n is not None and abs(n) < 256 and n * 16 % 1 == 0 for n in numbers)
    traits = node.op.traits
    return node.op in (ops.cast, ops.select, ops.neg) or traits.view or traits.selecting


def with_float16_weights(model: CoreModel) -> CoreModel:
    """`model` with its weights stored in float16, if TFLite's rules have widened them from that."""
    sources = (source for node in all_nodes(model.graph) for source in node.sources)
    if not any(source.op_type in _LAYERS for source in sources):
        return model
    weights = [v for v in model.graph.initializers if v.is_weight and v.dtype is DType.FLOAT32]
    largest = max(weights, key=lambda value: value.size, default=None)  # type: ignore[arg-type, return-value]
    if largest is None or largest.size < 1024 or not _fits_float16(largest):  # type: ignore[operator]
        return model
    narrow = {v for v in weights if v.size > _SMALL and _fits_float16(v)}  # type: ignore[operator]

    def stored(x: Value) -> Value:
        if x not in narrow:
            return x
        half = folded(x, np.asarray, TensorType(DType.FLOAT16, x.shape))
        return ops.cast(half, dtype=x.dtype)

    return with_graph(model, _rebuilt(model.graph, None, stored, lambda x: x))


def _fits_float16(weight: Value) -> bool:
    flat = np.ravel(weight.constant)  # type: ignore[arg-type]
    with np.errstate(over="ignore"):
        parts = (flat[start : start + 2**16] for start in range(0, flat.size, 2**16))
        return all((part.astype(np.float16) == part).all() for part in parts)
