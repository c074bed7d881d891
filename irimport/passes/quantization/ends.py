"""Leaving a quantized model's inputs and outputs in integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from irimport import ops
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value
from irimport.core.state import as_called
from irimport.core.views import viewed
from irimport.ir import DType, Quantization, TensorType
from irimport.passes.ends import End, with_ends
from irimport.passes.rewrite.expressions import scalar_of


class _Grid(NamedTuple):
    scale: float
    zero: int
    dtype: DType

    def operands(self, like: DType) -> tuple[Value, Value]:
        return ops.constant(self.scale, like), ops.constant(self.zero, self.dtype)

    def described(self) -> Quantization:
        return Quantization([self.scale], [self.zero])


def with_integer_ends(model: CoreModel) -> CoreModel:
    """`model` that takes what it would first quantize, and gives what it would last dequantize.

    The ops that undo each other are left for `fuse_integer_ops`.
    """
    graph = as_called(model)
    inputs = {x: _input(x, grid) for x in graph.inputs if (grid := _read_as(x, model.graph))}
    outputs = {y: _output(grid) for y in graph.outputs if (grid := _grid(viewed(y).producer))}
    return with_ends(model, inputs, {y: end for y, end in outputs.items() if y.dtype.is_float})


def _input(old: Value, grid: _Grid) -> End:
    return End(
        lambda x: ops.dequantize(x, *grid.operands(old.dtype)),
        TensorType(grid.dtype, old.tensor_type.shape),
        quantization=grid.described(),
    )


def _output(grid: _Grid) -> End:
    return End(
        lambda y: ops.quantize(y, *grid.operands(y.dtype), dtype=grid.dtype),
        quantization=grid.described(),
    )


def _read_as(x: Value, graph: CoreGraph) -> _Grid | None:
    """The one grid on which all readers of `x` and of its views put it."""
    grids, pending = set[_Grid | None](), [x]
    while pending:
        value = pending.pop()
        grids |= {None} if value in graph.outputs else set()
        for node in cast("Sequence[CoreNode]", graph.consumers(value)):
            if node.op.traits.view:
                pending += node.outputs
            else:
                is_quantized = node.op is ops.quantize and node.inputs[0] is value
                grids.add(_grid(node) if is_quantized else None)
    return grids.pop() if len(grids) == 1 else None


def _grid(node: CoreNode | None) -> _Grid | None:
    """That of a `quantize` or a `dequantize` with one scale. uint8 is shifted to int8."""
    if node is None or node.op not in (ops.quantize, ops.dequantize) or node.inputs[0] is None:
        return None
    dtype = node.params.get("dtype") or node.inputs[0].dtype
    scale, zero = scalar_of(node.inputs[1]), scalar_of(node.inputs[2]) if node.inputs[2] else 0
    if scale is None or zero is None or dtype not in (DType.INT8, DType.UINT8, DType.INT16):
        return None
    if dtype is DType.UINT8:
        return _Grid(scale, int(zero) - 128, DType.INT8)
    return _Grid(scale, int(zero), dtype)
