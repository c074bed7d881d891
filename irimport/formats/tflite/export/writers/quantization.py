"""Quantizing and dequantizing, and weights in blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.export.graph import Term, stored_term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.grids import activation_grid, elements, grid_of, is_stored
from irimport.formats.tflite.export.layer_weights import dequantized
from irimport.formats.tflite.export.table import writes
from irimport.formats.tflite.export.writers.movement import padded
from irimport.formats.tflite.export.writers.products import fully_connected
from irimport.ir import Array, DType, Quantization, Tensor, TensorType, dims
from irimport.ops.quantized.blocks import unpacked_array

_LEAST_BLOCK, _LEAST_DEPTH, _LEAST_CHANNELS = 16, 32, 4


@writes(ops.quantize, when=lambda node: activation_grid(node) is not None)
def _(out: Writer, x: Term, *_: Any, dtype: DType, ties_away: bool) -> Term:  # noqa: ARG001
    return out.append("QUANTIZE", [x], [Term(out.result, "", activation_grid(out.node))], {})[0]


def _is_on_grid(node: Any) -> bool:
    x = node.inputs[0]
    if is_stored(x):
        return x.dtype.bits <= 64 and grid_of(node) is not None
    return activation_grid(node) is not None


@writes(ops.dequantize, when=_is_on_grid)
def _(out: Writer, x: Term, *_: Any) -> Term:
    grid = grid_of(out.node)
    assert grid is not None
    if x.initializer is None:
        return out.op("DEQUANTIZE", out.on_grid(x, grid))
    if x.dtype.bits < 8:
        x = out.derived(x, lambda array: array.astype(np.int8), x.retyped(DType.INT8))
    elif x.dtype is DType.UINT8 and grid.axis is not None:
        x = out.derived(x, lambda array: array.astype(np.int16) - 128, x.retyped(DType.INT8))
        grid = Quantization(grid.scales, [zero - 128 for zero in grid.zero_points], grid.axis)
    x = out.on_grid(x, grid)
    if x.dtype.bits == 8 or (x.dtype is DType.INT16 and grid.axis is None):
        return out.op("DEQUANTIZE", x)
    reals = dequantized(out, x)
    reals.integers = x
    return reals


def _has_blocks_of_int4(node: Any) -> bool:
    """The kernels want their scales in float16."""
    _, weight, scales, zeros, _ = node.inputs
    if not all(x is None or is_stored(x) for x in (weight, scales, zeros)):
        return False
    block = weight.shape[2] * 8 // node.params["bits"]
    is_small = weight.shape[0] < _LEAST_CHANNELS or weight.shape[1] * block < _LEAST_DEPTH
    if node.params["bits"] > 4 or block % _LEAST_BLOCK or is_small:
        return False
    sizes: Any = np.abs(elements(scales).astype(np.float32))  # type: ignore[union-attr]
    return bool(2**-14 <= sizes.max(initial=0) < 2**11)


@writes(ops.block_quantized_linear, when=_has_blocks_of_int4, needs="TILE")
def _(out: Writer, x: Term, weight: Term, *others: Any, bits: int, depth: int) -> Term:
    """A kernel's blocks are symmetric, with positive scales. What the source's have beyond that
    is a shift for each block, and so a second, small product: with the sums of the data's blocks.
    """
    count, blocks, length = weight.numpy().shape
    size, middle = length * 8 // bits, 2 ** (bits - 1)
    scales: Any = elements(out.node.inputs[2])
    scales = scales.astype(np.float16).reshape(count, blocks, 1)
    zeros = _zero_points(out.node.inputs[3], bits, count, blocks)
    shifts = ((middle - zeros) - (scales[..., 0] < 0)) * scales[..., 0].astype(np.float32)

    def steps(packed: Array) -> Array:
        """For a negative scale they become -1 - step, since 4 bits hold no 8."""
        centred = unpacked_array(packed, bits, np.int8) - np.int8(middle)
        signed: Array = np.where(scales < 0, ~centred, centred) * (scales != 0)
        return signed.reshape(count, -1)

    stored = out.derived(weight, steps, TensorType(DType.INT4, [count, blocks * size]))
    sizes = np.where(scales == 0, np.float16(1), np.abs(scales))[..., 0]
    none, name = [0] * x.rank, weight.name
    x = padded(out, x, None, before=none, after=[*none[1:], blocks * size - depth])
    inputs = x, stored, others[2], stored_term(Tensor(sizes), f"{name}_scales")
    y = out.op(
        "FULLY_CONNECTED", *inputs, keep_num_dims=x.rank != 2, asymmetric_quantize_inputs=True
    )
    if not shifts.any():
        return y
    runs = out.reshaped(x, [dims.product(x.shape[:-1]), blocks, size])
    sums = out.emit("SUM", TensorType(x.dtype, runs.shape[:2]), runs, out.constant([2]))
    halves = stored_term(Tensor(shifts.astype(np.float16)), f"{name}_shifts")
    rest = fully_connected(out, sums, out.emit("DEQUANTIZE", halves.retyped(x.dtype), halves), None)
    return out.op("ADD", y, out.reshaped(rest, y.shape))


def _zero_points(given: Value | None, bits: int, count: int, blocks: int) -> Any:
    if given is None:
        return 2 ** (bits - 1)
    zeros: Any = elements(given)
    if given.dtype is DType.UINT8:
        return unpacked_array(zeros.reshape(count, -1), bits, np.float32)[:, :blocks]
    return zeros.astype(np.float32).reshape(count, blocks)
