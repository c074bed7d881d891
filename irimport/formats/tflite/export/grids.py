"""Grids: the scales and zero points, which core ops take as operands and a file puts on tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.core.views import viewed
from irimport.ir import Array, DType, Quantization
from irimport.passes.quantization.integers import selected_from

QUANTIZED_TYPES = (DType.INT8, DType.UINT8, DType.INT16)
_MAX_DEPTH = 6


def elements(x: Value, depth: int = _MAX_DEPTH) -> Array | None:
    """The elements of a constant, or of what a few ops make of constants."""
    node = x.producer
    if (array := x.constant) is not None or node is None:
        return array
    if not depth or node.op.compute is None or not node.op.pure or node.symbols or node.outputs[1:]:
        return None
    arrays = []
    for operand in node.inputs:
        arrays.append(operand and elements(operand, depth - 1))
        if operand is not None and arrays[-1] is None:
            return None
    return np.asarray(node.op.compute(*arrays, **node.params), x.dtype.numpy)


def grid_of(node: Any) -> Quantization | None:
    """That of a `quantize` or a `dequantize`, if its integers could be a tensor with it."""
    x, scale, zero = node.inputs
    scales, zeros = elements(scale), elements(zero) if zero else np.zeros((), np.int64)
    dtype = node.params.get("dtype") or x.dtype
    if scales is None or zeros is None or not dtype.is_integer or not x.has_rank:
        return None
    scales, zeros = np.broadcast_arrays(scales.astype(np.float32), zeros.astype(np.int64))
    axes = [axis - scales.ndim for axis, size in enumerate(scales.shape) if size != 1]
    if len(axes) > 1 or not scales.size or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    if dtype is DType.INT16 and zeros.any():
        return None
    return Quantization(np.ravel(scales), np.ravel(zeros), x.rank + axes[0] if axes else None)


def activation_grid(node: Any) -> Quantization | None:
    """The same, for one that kernels take on a tensor that is computed."""
    dtype = node.params.get("dtype") or node.inputs[0].dtype
    grid = grid_of(node) if dtype in QUANTIZED_TYPES else None
    return grid if grid and grid.axis is None else None


def wanted_grids(graph: CoreGraph) -> Mapping[Value, Quantization]:
    """The grid with which each integer value is dequantized or returned, perhaps after moves."""
    wanted = {value: value.quantization for value in graph.outputs if value.quantization}
    for node in reversed(all_nodes(graph)):
        x: Any = node.inputs[0] if node.inputs else None
        if node.op is ops.dequantize:
            if x.initializer is None and (grid := activation_grid(node)):
                wanted[x] = grid
        elif grid := next(filter(None, map(wanted.get, node.outputs)), None):
            is_same = node.op in (ops.split, ops.clip)
            for operand in [x] if is_same else selected_from(node):
                wanted.setdefault(operand, grid)
    return wanted


def quantized(reals: Array, grid: Quantization, dtype: DType) -> Array:
    """The nearest integers on a grid of one scale."""
    with np.errstate(all="ignore"):
        steps = np.rint(reals.astype(np.float64) / grid.scales[0]) + grid.zero_points[0]
    return np.asarray(np.clip(steps, *dtype.finite_range), dtype.numpy)


def is_stored(x: Value) -> bool:
    """Whether `x` is a constant, or a view or a cast of one."""
    origin = viewed(x, [ops.cast])
    return origin.initializer is not None and all(isinstance(size, int) for size in x.shape)
