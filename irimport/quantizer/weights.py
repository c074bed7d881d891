"""Rounding weights: to int8 with a scale for each channel, or to int4 with one for each block."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.ir import Array, DType, IRTensor, Tensor, TensorType
from irimport.ir.errors import InputError
from irimport.ir.packing import pack
from irimport.ir.quotes import quoted
from irimport.passes.definition import rebuild
from irimport.passes.weights.computed import computed
from irimport.quantizer.grids import LEAST_SCALE
from irimport.quantizer.layers import Layer, is_excluded, layer_of, weight_like

_MIN_TABLE = 1024
"""A table of fewer elements stays in floats: its scales and nodes would outweigh the gain."""

_CLIPPINGS = np.linspace(0.7, 1.1, 9, dtype=np.float32)
"""The multiples of a block's least sufficient scale that are tried."""

_ROWS = 256
"""Blocks are rounded for so many rows at a time, which stay in the cache."""


@attrs.frozen(eq=False)
class Int8Weight:
    """`origin` from -127 to 127. `scales` broadcast to it."""

    origin: Value
    scales: Array
    integers: IRTensor

    @classmethod
    def of(cls, origin: Value, axis: int | None, least: Array | float = 0.0) -> Int8Weight:
        """With a scale for each place along `axis`, or with one. None is below `least`.

        The integers are the nearest ones, and are computed when they are read.
        """
        others = tuple(a for a in range(origin.rank) if a != axis)
        peaks = np.abs(_finite(origin)).max(others, keepdims=True)
        least = np.reshape(least, peaks.shape) if np.size(least) == peaks.size else np.max(least)
        scales = np.maximum(np.maximum(peaks / 127, least), _least_scale(origin.dtype))
        scales = scales.astype(origin.dtype.numpy)

        def nearest(weight: Array) -> Array:
            steps = weight.astype(np.float32, copy=False) / scales.astype(np.float32)
            return np.asarray(np.clip(np.rint(steps), -127, 127))

        type_ = TensorType(DType.INT8, origin.shape)
        return cls(origin, scales, computed(nearest, [origin.initializer], type_, origin.name))

    def rounded(self) -> Array:
        """The floats that the integers stand for."""
        return np.asarray(self.integers.numpy().astype(self.scales.dtype) * self.scales)

    def stored(self) -> tuple[Value, Value]:
        """The integers and the scales."""
        origin, name = self.origin, self.origin.name
        scales = Tensor(self.scales.reshape(()) if self.scales.size == 1 else self.scales)
        return weight_like(origin, self.integers, name), weight_like(
            origin, scales, f"{name}_scale"
        )


@attrs.frozen(eq=False)
class Int4Weight:
    """The weight of a product from -8 to 7. `scales` is [outputs, blocks]."""

    layer: Layer
    scales: Array

    @classmethod
    def of(cls, layer: Layer, size: int) -> Int4Weight:
        """With the scale for each block of `size` that gives the least squared error."""
        matrix = layer.split(_finite(layer.weight))[0, :, :, 0]
        rows = (matrix[start : start + _ROWS] for start in range(0, len(matrix), _ROWS))
        scales = [_block_scales(each.reshape(len(each), -1, size)) for each in rows]
        return cls(layer, np.concatenate(scales).astype(layer.weight.dtype.numpy))

    def _steps(self, weight: Array) -> Array:
        blocks = self.layer.split(weight).astype(np.float32).reshape(*self.scales.shape, -1)
        return np.clip(np.rint(blocks / self.scales[..., None].astype(np.float32)), -8, 7)

    def rounded(self) -> Array:
        """The floats that the integers stand for."""
        reals = self._steps(np.asarray(self.layer.weight.constant)) * self.scales[..., None]
        rows = reals.astype(self.scales.dtype).reshape(1, len(reals), -1, 1)
        return self.layer.joined(rows)

    def stored(self) -> tuple[Value, Value]:
        """The weight and the scales of `block_quantized_linear`."""
        origin, name = self.layer.weight, self.layer.weight.name
        shape = (*self.scales.shape, origin.size // self.scales.size // 2)

        def packed(weight: Array) -> Array:
            return pack((self._steps(weight) + 8).astype(np.uint8), DType.UINT4).reshape(shape)  # type: ignore[arg-type]

        integers = computed(packed, [origin.initializer], TensorType(DType.UINT8, shape), name)
        scales = weight_like(origin, Tensor(self.scales), f"{name}_scale")
        return weight_like(origin, integers, name), scales


def _finite(weight: Value) -> Array:
    array = np.asarray(weight.constant).astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise InputError(f"weight {quoted(weight.name)} is not finite: exclude its layer")
    return array


def _least_scale(dtype: DType) -> float:
    return 2.0**-24 if dtype is DType.FLOAT16 else LEAST_SCALE


def _block_scales(blocks: Array) -> Array:
    """They are numbers of float16 where that has them, since some formats store them so."""
    enough = np.maximum(blocks.max(-1) / 7, blocks.min(-1) / -8)
    best, least = enough, np.full_like(enough, np.inf)
    for factor in _CLIPPINGS:
        scales = np.maximum(enough * factor, 2.0**-24)
        scales = np.where(scales < 65504, np.minimum(scales, 65504).astype(np.float16), scales)
        errors = np.clip(np.rint(blocks / scales[..., None]), -8, 7) * scales[..., None] - blocks
        error = np.einsum("obi,obi->ob", errors, errors)
        best, least = np.where(error < least, scales, best), np.minimum(error, least)
    return np.asarray(best)


def table_of(node: CoreNode) -> Value | None:
    """The embedding table, if `node` looks up rows of one."""
    table = node.inputs[0] if node.op is ops.gather and node.params["axis"] == 0 else None
    if table is None or table.initializer is None or not table.dtype.is_float or table.rank != 2:
        return None
    return table if table.in_checkpoint and table.initializer.size >= _MIN_TABLE else None


def rounded_weights(
    model: CoreModel, exclude: Sequence[str], block: int | None
) -> dict[CoreNode, Int8Weight | Int4Weight]:
    """The new weight of each layer and table. Products get int4 if `block` divides their depth."""
    int8 = functools.cache(Int8Weight.of)
    int4: dict[tuple[Value, int | None], Int4Weight] = {}
    weights: dict[CoreNode, Int8Weight | Int4Weight] = {}
    for node in all_nodes(model.graph):
        layer = layer_of(node)
        if is_excluded(node, exclude):
            continue
        if table := table_of(node):
            weights[node] = int8(table, 0)
        elif layer and block and layer.is_product and _depth(layer) % block == 0:
            key = layer.weight, layer.weight_axis
            weights[node] = int4[key] = int4.get(key) or Int4Weight.of(layer, block)
        elif layer:
            weights[node] = int8(layer.weight, layer.weight_axis)
    return weights


def _depth(layer: Layer) -> Any:
    return layer.weight.shape[1 if layer.weight_axis == 0 else 0]


def with_weights(model: CoreModel, weights: dict[CoreNode, Int8Weight | Int4Weight]) -> CoreModel:
    """`model` in which these nodes read quantized weights, and still compute in floats."""
    stored = functools.cache(lambda weight: weight.stored())

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if (weight := weights.get(node)) is None:
            return None
        (integers, scales), operands = stored(weight), new.operands(node)
        if node.op is ops.gather:
            return looked_up(integers, scales, operands[1])
        if isinstance(weight, Int4Weight):
            x, layer = operands[0], weight.layer
            bias = operands[2] if node.op is ops.linear else None
            return ops.block_quantized_linear(
                x, integers, scales, None, bias, bits=4, depth=_depth(layer)
            )
        return new.copy(node, [operands[0], ops.dequantize(integers, scales), *operands[2:]])[0]

    return rebuild(model, visit)


def looked_up(integers: Value, scales: Value, indices: Value) -> Value:
    """Rows of a quantized table. Only those are dequantized."""
    scales = ops.gather(scales, indices, axis=0) if scales.rank else scales
    return ops.cast(ops.gather(integers, indices, axis=0), dtype=scales.dtype) * scales
