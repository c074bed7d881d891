"""Making integer operators of the float ones between DEQUANTIZE and QUANTIZE.

One core op may have become several operators, such as a padding, a reshape and a convolution. So
this works on operators: from each QUANTIZE it walks back, and asks for each float tensor on a grid.
What it cannot make so stays a float operator, which is always right.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from irimport.formats.tflite.export.emitter import Emitter, weight_behind
from irimport.formats.tflite.export.fusion import ACTIVATION
from irimport.formats.tflite.export.graph import Operator, Term
from irimport.formats.tflite.export.grids import quantized
from irimport.formats.tflite.export.integer_kernels import (
    AVERAGING,
    FIXED,
    INT8,
    INT16,
    LAYERS,
    MAX_RESCALING,
    RECTIFIERS,
    RESCALING,
    UINT8,
    Grid,
)
from irimport.formats.tflite.export.kernels import KERNELS
from irimport.formats.tflite.export.layer_weights import integer_bias, reals_of, symmetric_weight
from irimport.formats.tflite.export.overflow import layer_may_overflow, sum_may_overflow
from irimport.ir import Array, DType, Quantization


def fuse_integer_ops(out: Emitter, *, keeps_uint8: bool) -> None:
    """Change the current graph so."""
    graph = out.graph
    if not any(node.op_type == "QUANTIZE" for node in graph.nodes):
        return
    fuser, same = _Fuser(out, keeps_uint8), dict[Term, Term]()
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        node.inputs = [same.get(term, term) for term in node.inputs]
        grid = _grid(node.outputs[0]) if node.op_type == "QUANTIZE" else None
        if grid and (y := fuser.on(node.inputs[0], grid) or fuser.by_int8(node.inputs[0], grid)):
            same[node.outputs[0]] = y
            y.name = y.name or node.outputs[0].name
        else:
            graph.nodes.append(node)
    graph.outputs = [same.get(term, term) for term in graph.outputs]
    graph.remove_dead_nodes()


def _grid(x: Term) -> Grid | None:
    given = x.quantization
    if given is None or given.axis is not None:
        return None
    return Grid(x.dtype, given.scales[0], given.zero_points[0])


def _reals(x: Term) -> Array | None:
    """The elements of a float constant, which may be stored in a narrower type."""
    stored = weight_behind(x)
    return None if stored is None else reals_of(stored.numpy().astype(float), stored.quantization)


def _factor(node: Operator) -> float | None:
    """The positive number that a bare MUL multiplies by."""
    if node.op_type != "MUL" or ACTIVATION in node.options or not node.inputs[1].initializer:
        return None
    by = node.inputs[1]
    number = by.numpy().item() if by.rank == 0 else 0
    return number if 2**-20 < number < 2**20 else None


def _data(node: Operator) -> dict[int, Term]:
    return {index: node.inputs[index] for index in KERNELS[node.op_type].data(len(node.inputs))}


class _Fuser:
    """Emits integer operators beside the float ones, which are left dead if all goes well."""

    def __init__(self, out: Emitter, keeps_uint8: bool) -> None:
        self._out, self._keeps_uint8, self._uses = out, keeps_uint8, out.graph.uses()
        self._dictated: dict[Term, Term] = {}
        self.own_grid = functools.cache(self._own_grid)
        self.on = functools.cache(self._on)

    def _working(self, grid: Grid) -> Grid:
        """Kernels get int8 for uint8."""
        if grid.dtype is not UINT8 or self._keeps_uint8:
            return grid
        return Grid(INT8, grid.scale, grid.zero - 128)

    def _own_grid(self, x: Term) -> Grid | None:
        """The grid on which the floats `x` lie already."""
        if (node := x.producer) is None:
            return None
        if node.op_type == "DEQUANTIZE":
            grid = _grid(node.inputs[0])
            return grid and self._working(grid)
        if (factor := _factor(node)) is not None:
            grid = self.own_grid(node.inputs[0])
            return grid and grid.times(factor)
        if not KERNELS[node.op_type].is_selecting and node.op_type != "RELU":
            return None
        # Only -inf, as the padding of a pool, is on every grid.
        grids = {self.own_grid(v) for v in _data(node).values() if not _is_least(v)}
        return grids.pop() if len(grids) == 1 and ACTIVATION not in node.options else None

    def _on(self, x: Term, grid: Grid) -> Term | None:
        """The floats `x` as integers on `grid`, made without floats."""
        out, node = self._out, x.producer
        integers = node.inputs[0] if node and node.op_type == "DEQUANTIZE" else None
        if integers and (_grid(integers) == grid or integers.initializer is None):
            return self._requantized(integers, grid)
        if (reals := _reals(x)) is not None:
            stored = out.constant(quantized(reals, grid.quantization, grid.dtype), grid.dtype)
            return out.on_grid(stored, grid.quantization)
        if node is None:
            return None
        own = self.own_grid(x)
        if own is None and self._uses[x] > 1:
            return None
        # These two kernels change the scale by themselves.
        inner = self._working(grid) if own is None or node.op_type in ("RELU", "MUL") else own
        y = self._made(node, node.outputs.index(x), inner)
        if y is not None:
            y.name = y.name or x.name
        result = y and self._requantized(y, grid)
        if y and result and node.op_type in FIXED and grid.covers(_grid(y) or grid):
            self._dictated[result] = y
        return result

    def _requantized(self, x: Term, grid: Grid) -> Term | None:
        if _grid(x) == grid:
            return x
        if {x.dtype, grid.dtype} == {UINT8, INT16}:
            return None
        node, own = x.made_by("QUANTIZE"), _grid(x)
        before = _grid(node.inputs[0]) if node else None
        if node and before and own and self._working(before) == self._working(own):
            return self._requantized(node.inputs[0], grid)  # That only changed the sign.
        return self.by_int8(x, grid) or self._quantized(x, grid)

    def _quantized(self, x: Term, grid: Grid) -> Term:
        y = Term(x.retyped(grid.dtype), "", grid.quantization)
        return self._out.append("QUANTIZE", [x], [y], {})[0]

    def by_int8(self, x: Term, grid: Grid) -> Term | None:
        """`x` on `grid` in two steps, if it takes two: Micro makes uint8 only of int8."""
        if self._out.profile != "micro" or grid.dtype is not UINT8 or x.dtype is INT8:
            return None
        return self._quantized(self._quantized(x, self._working(grid)), grid)

    def _operand(self, x: Term, dtype: DType) -> Term | None:
        """`x` on its own grid, with integers of `dtype`."""
        if (node := x.made_by("DEQUANTIZE")) and (first := self._dictated.get(node.inputs[0])):
            return first if first.dtype is dtype else None  # It need not be rounded twice.
        grid = self.own_grid(x)
        if grid is not None and dtype is INT16 and grid.dtype is INT8:
            grid = Grid(INT16, grid.scale, 0)
        return self.on(x, grid) if grid is not None and grid.dtype is dtype else None

    def _like(
        self,
        node: Operator,
        given: Mapping[int, Term | None],
        grid: Grid,
        index: int = 0,
        **more: Any,
    ) -> Term | None:
        """A result of `node` on the `given` integers, or None if one of those is missing."""
        if None in given.values():
            return None
        inputs = [given.get(position, old) for position, old in enumerate(node.inputs)]
        outputs = [Term(y.retyped(grid.dtype), "", grid.quantization) for y in node.outputs]
        return self._out.append(node.op_type, inputs, outputs, node.options | more)[index]

    def _made(self, node: Operator, index: int, grid: Grid) -> Term | None:
        """A result of `node`: on `grid`, or else on the one that its kernel dictates."""
        op_type = node.op_type
        if op_type in LAYERS:
            return self._layer(node, grid)
        if op_type in RECTIFIERS:
            return self._rectified(node, grid)
        if op_type == "RESIZE_BILINEAR" and grid.dtype is INT16 and self._out.profile == "micro":
            return None
        if op_type in AVERAGING:
            own = self.own_grid(node.inputs[0])
            if own is None or own.scale > 2 * grid.scale:  # It would be rounded too coarsely.
                return self._pooled_by_convolution(node, grid) if own else None
            return self._like(node, {0: self.on(node.inputs[0], own)}, own)
        if op_type in FIXED:
            fixed = next((each for each in FIXED[op_type] if each.dtype is grid.dtype), None)
            if fixed is None or fixed.scale > 2.5 * grid.scale:
                return None
            return self._like(node, {0: self._operand(node.inputs[0], grid.dtype)}, fixed)
        if KERNELS[op_type].is_selecting:
            return self._moved(node, index, grid)
        if grid.dtype in RESCALING.get(op_type, ()) and not sum_may_overflow(node, grid.dtype):
            return self._rescaled(node, grid)
        return None

    def _moved(self, node: Operator, index: int, grid: Grid) -> Term | None:
        """Picking elements and rounding them can change places."""
        if not self._out.has(node.op_type, grid.dtype):
            return None
        if node.outputs[1:] and self.own_grid(node.outputs[index]) is None:
            return None
        data = _data(node)
        if all(term.initializer for term in data.values()):
            return None
        given = {position: self.on(term, grid) for position, term in data.items()}
        if node.op_type in ("MAXIMUM", "MINIMUM") and given[1] and given[1].initializer:
            end = grid.dtype.finite_range[node.op_type == "MINIMUM"]
            if given[1].rank == 0 and given[1].numpy() == end:
                return given[0]
        return self._like(node, given, grid, index)

    def _rectified(self, node: Operator, grid: Grid) -> Term | None:
        (x,), (low, high) = node.inputs, RECTIFIERS[node.op_type]
        if low <= grid.ends[0] and grid.ends[1] < high + grid.scale / 2:
            return self.on(x, grid)
        if grid.dtype is INT16 and node.op_type not in ("RELU", "RELU6"):
            return None
        # Only RELU rescales in all runtimes.
        rescales = self._operand(x, grid.dtype) if node.op_type == "RELU" else None
        return self._like(node, {0: rescales or self.on(x, grid)}, grid)

    def _rescaled(self, node: Operator, grid: Grid) -> Term | None:
        data, factor = _data(node), _factor(node)
        given = {index: self._operand(x, grid.dtype) for index, x in data.items()}
        if factor is not None and given[0] is None:
            given[0] = self.on(data[0], grid.times(1 / factor))
        for index, x in data.items():
            peer = given.get(1 - index)
            if given[index] is None and peer is not None and peer.initializer is None:
                given[index] = self._beside(node, x, _grid(peer) or grid, grid)
        scales = [x.quantization.scales[0] for x in given.values() if x and x.quantization]
        is_product = node.op_type in ("MUL", "BATCH_MATMUL")
        step = math.prod(scales) if is_product else max(scales, default=0)
        if step > MAX_RESCALING * grid.scale:
            return None
        is_sum = node.op_type in ("ADD", "SUB") and grid.dtype is INT16
        return self._like(node, given, grid, 0, **{"pot_scale_int16": False} if is_sum else {})

    def _beside(self, node: Operator, x: Term, peer: Grid, result: Grid) -> Term | None:
        """An operand that the model leaves unrounded, if rounding it moves results by little."""
        is_sum = node.op_type in ("ADD", "SUB")
        gain = 1 if is_sum else max(map(abs, peer.ends))
        if node.op_type == "MUL" and x.made_by("LOGISTIC"):
            grid = next(each for each in FIXED["LOGISTIC"] if each.dtype is result.dtype)
            return self.on(x, grid) if gain * grid.scale <= 2 * result.scale else None
        if not (is_sum or node.op_type in ("MUL", "PRELU")) or (reals := _reals(x)) is None:
            return None
        reach, (low, high) = np.abs(reals).max(initial=0), result.dtype.finite_range
        if not np.isfinite(reach):
            return None
        middle = int(low + high + 1) // 2
        grid = Grid(result.dtype, float(np.float32(reach / (high - middle))) or 1, middle)
        steps = reals / grid.scale
        error = np.abs(np.rint(steps) - steps).max(initial=0) * grid.scale
        return self.on(x, grid) if gain * error <= result.scale / 2 else None

    def _layer(self, node: Operator, grid: Grid) -> Term | None:
        position, axis = LAYERS[node.op_type]
        x, weight = self._operand(node.inputs[position], grid.dtype), weight_behind(node.inputs[1])
        if x is None or weight is None or weight.quantization is None:
            return None
        if grid.dtype is not UINT8:
            per_channel = node.op_type != "FULLY_CONNECTED"
            weight = symmetric_weight(self._out, weight, axis, per_channel=per_channel)
        elif weight.dtype is not UINT8 or _grid(weight) is None:
            return None
        if weight is None or weight.quantization is None or x.quantization is None:
            return None
        steps = x.quantization.scales[0] * np.array(weight.quantization.scales)
        if steps.max() > MAX_RESCALING * grid.scale or steps.min() < 2**-120:
            return None
        if layer_may_overflow(weight, axis, grid.dtype):
            return None
        given: dict[int, Term | None] = {position: x, 1: weight}
        if any(node.inputs[(last := max(position, 1) + 1) :]):
            reals, dtype = _reals(node.inputs[last]), DType(f"int{4 * grid.dtype.bits}")
            if reals is None:
                return None
            given[last] = integer_bias(node.inputs[last], reals, steps, dtype)
        return self._like(node, given, grid)

    def _pooled_by_convolution(self, node: Operator, grid: Grid) -> Term | None:
        """A pool cannot change the scale, and a depthwise convolution with ones can."""
        out, options, (y,) = self._out, dict(node.options), node.outputs
        if options.get("padding") != "VALID" or not isinstance(channels := y.shape[-1], int):
            return None
        window = options.pop("filter_height"), options.pop("filter_width")
        ones = out.constant(np.ones((1, *window, channels)), INT8)
        ones = out.on_grid(ones, Quantization([float(np.float32(1 / math.prod(window)))], [0]))
        weight = out.emit("DEQUANTIZE", ones.retyped(y.dtype), ones)
        options |= {"depth_multiplier": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}
        inputs = [node.inputs[0], weight, out.constant(np.zeros(channels), y.dtype)]
        return self._layer(Operator("DEPTHWISE_CONV_2D", inputs, [Term(y.type)], options), grid)


def _is_least(x: Term) -> bool:
    return x.initializer is not None and not x.rank and bool(x.numpy() == -np.inf)
