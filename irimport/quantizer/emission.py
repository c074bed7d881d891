"""Writing a `Scheme` into its model, as `quantize` and `dequantize` around float ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.builder import Builder
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import DType, Tensor
from irimport.passes.definition import with_graph
from irimport.quantizer.grids import Grid
from irimport.quantizer.layers import Layer, weight_like
from irimport.quantizer.placement import Placement, number_in, varying
from irimport.quantizer.simulation import Scheme
from irimport.quantizer.weights import looked_up


def with_scheme(model: CoreModel, placement: Placement, scheme: Scheme) -> CoreModel:
    """`model` in QDQ form. A tensor that is quantized twice is left for the clean-up."""
    graph, emitter = model.graph, _Emitter(placement, scheme)

    def end(old: Value, new: Value) -> Value:
        is_raw = old in placement.ends and old.producer not in scheme.nodes
        return _through(new, scheme.grids[old]) if is_raw else new

    with Builder(None, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        new = Rebuilder(builder, emitter.visit)
        inputs = [new.input(old, None) for old in graph.inputs]
        outputs = new.inline(graph, list(map(end, graph.inputs, inputs)))
        outputs = list(map(end, graph.outputs, outputs))
        return with_graph(model, finish_as(graph, builder, inputs, outputs))


def _parameters(grid: Grid) -> tuple[Value, Value]:
    return ops.constant(grid.scale, DType.FLOAT32), ops.constant(grid.zero, grid.dtype)


def _through(x: Value, grid: Grid) -> Value:
    integers = ops.quantize(x, *_parameters(grid), dtype=grid.dtype)
    return ops.dequantize(integers, *_parameters(grid))


class _Emitter:
    def __init__(self, placement: Placement, scheme: Scheme) -> None:
        self._placement, self._scheme = placement, scheme
        self._stored: Callable[[Any], tuple[Value, Value]] = functools.cache(
            lambda weight: weight.stored()
        )

    def visit(self, node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        scheme = self._scheme
        if node not in scheme.nodes:
            table = scheme.weights.get(node)
            return table and [looked_up(*self._stored(table), new.operands(node)[1])]
        if layer := self._placement.layers.get(node):
            results: Sequence[Value] = [self._layer(layer, new)]
        else:
            results = new.copy(node, [old and self._operand(node, old, new) for old in node.inputs])
        grids = map(scheme.grids.get, node.outputs)
        return [_through(y, grid) if grid else y for y, grid in zip(results, grids, strict=True)]

    def _operand(self, node: CoreNode, old: Value, new: Rebuilder) -> Value:
        scheme = self._scheme
        if old in scheme.grids:
            is_done = old.producer in scheme.nodes if old.producer else old in self._placement.ends
            return new[old] if is_done else _through(new[old], scheme.grids[old])
        if old.initializer is None or node.op not in (ops.add, ops.sub, ops.mul, ops.div):
            return new[old]
        array = old.initializer.numpy()
        if number_in(old) is not None:
            return ops.constant(array)
        dtype = scheme.grids[varying(node)[0]].dtype
        grid = Grid.spanning(array.min(initial=0), array.max(initial=0), dtype)
        integers = weight_like(old, Tensor(grid.quantized(array)), old.name)
        return ops.dequantize(integers, *_parameters(grid))

    def _layer(self, layer: Layer, new: Rebuilder) -> Value:
        scheme, node = self._scheme, layer.node
        x = self._operand(node, layer.x, new) if layer.x in scheme.grids else new[layer.x]
        weight = scheme.weights[node]
        step = scheme.grids[layer.x].scale * weight.scales.reshape(-1).astype(np.float64)
        bias = np.rint((layer.arrays()[1] + scheme.shifts.get(node, 0)) / step) * step
        return layer.emit(new, x, ops.dequantize(*self._stored(weight)), bias)
