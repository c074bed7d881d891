"""Making integer operators of the float ones between DEQUANTIZE and QUANTIZE.

One core op may have become several operators, such as a padding, a reshape and a convolution. So
this works on operators: from each QUANTIZE it walks back, and asks for each float tensor on a grid.
What it cannot make so stays a float operator, which is always right.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from irimport.formats.tflite.export.fusion import ACTIVATION
from irimport.formats.tflite.export.emitter import Emitter, weight_behind
from irimport.formats.tflite.export.graph import Operator, Term
from irimport.formats.tflite.export.grids import quantized
from irimport.formats.tflite.export.kernels import KERNELS
from irimport.formats.tflite.export.layer_weights import integer_bias, reals_of, symmetric_weight
from irimport.ir import Array, DType, Quantization

_INT8, _UINT8, _INT16 = DType.INT8, DType.UINT8, DType.INT16


class Grid(NamedTuple):
    """The integers of a tensor that has one scale."""

    dtype: DType
    scale: float
    zero: int

    @property
    def quantization(self) -> Quantization:
        """As a tensor has it."""
        return Quantization([self.scale], [self.zero])

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest number."""
        low, high = self.dtype.finite_range
        return (low - self.zero) * self.scale, (high - self.zero) * self.scale

    def times(self, factor: float) -> Grid:
        """The grid on which the same integers stand for `factor` times as much."""
        return self._replace(scale=float(np.float32(self.scale * factor)))


LAYERS: Mapping[str, tuple[int, int]] = {
    "CONV_2D": (0, 0),
    "DEPTHWISE_CONV_2D": (0, 3),
    "FULLY_CONNECTED": (0, 0),
    "TRANSPOSE_CONV": (2, 0),
}
"""The position of each layer's data, and the axis of its weight's output channels."""

_RESCALING: Mapping[str, Sequence[DType]] = {
    **dict.fromkeys(["ADD", "SUB", "MUL", "MEAN", "LEAKY_RELU"], (_INT8, _UINT8, _INT16)),
    **dict.fromkeys(["ABS", "BATCH_MATMUL", "SUM"], (_INT8, _INT16)),
    **dict.fromkeys(["ELU", "GELU", "SQUARED_DIFFERENCE"], (_INT8,)),
    **dict.fromkeys(["HARD_SWISH", "PRELU"], (_INT8, _UINT8)),
}
"""The operators whose result may have any scale, and their types."""

_FIXED: Mapping[str, Sequence[Grid]] = {
    "LOGISTIC": (Grid(_INT8, 2**-8, -128), Grid(_UINT8, 2**-8, 0), Grid(_INT16, 2**-15, 0)),
    "SOFTMAX": (Grid(_INT8, 2**-8, -128), Grid(_UINT8, 2**-8, 0), Grid(_INT16, 2**-15, 0)),
    "TANH": (Grid(_INT8, 2**-7, 0), Grid(_UINT8, 2**-7, 128), Grid(_INT16, 2**-15, 0)),
    "LOG_SOFTMAX": (Grid(_INT8, 2**-4, 127),),
}
"""The operators whose kernels dictate the grid of the result."""

_RECTIFIERS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")

_MAX_RESCALING = 127
"""Kernels fail where a step of an operand, or of a layer's sums, is many steps of the result."""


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
        if grid.dtype is not _UINT8 or self._keeps_uint8:
            return grid
        return Grid(_INT8, grid.scale, grid.zero - 128)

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
        data = [
            v for v in _data(node).values() if not (v.initializer and v.rank == 0 and _is_least(v))
        ]
        grids = set(map(self.own_grid, data))
        return grids.pop() if len(grids) == 1 and ACTIVATION not in node.options else None

    def _on(self, x: Term, grid: Grid) -> Term | None:
        """The floats `x` as integers on `grid`, made without floats."""
        out, node = self._out, x.producer
        if node and node.op_type == "DEQUANTIZE" and _grid(node.inputs[0]):
            if _grid(node.inputs[0]) == grid or node.inputs[0].initializer is None:
                return self._requantized(node.inputs[0], grid)
        if (reals := _reals(x)) is not None:
            stored = out.constant(quantized(reals, grid.quantization, grid.dtype), grid.dtype)
            return out.on_grid(stored, grid.quantization)
        if node is None:
            return None
        own = self.own_grid(x)
        if own is None and self._uses[x] > 1:
            return None
        # A RELU kernel changes the scale by itself.
        inner = self._working(grid) if own is None or node.op_type == "RELU" else own
        y = self._made(node, node.outputs.index(x), inner)
        if y is not None:
            y.name = y.name or x.name
        result = y and self._requantized(y, grid)
        if y and result and node.op_type in _FIXED and _covers(grid, _grid(y)):
            self._dictated[result] = y
        return result

    def _requantized(self, x: Term, grid: Grid) -> Term | None:
        if _grid(x) == grid:
            return x
        if {x.dtype, grid.dtype} == {_UINT8, _INT16}:
            return None
        if (node := x.made_by("QUANTIZE")) and (before := _grid(node.inputs[0])):
            if x.dtype.bits == 8 and self._working(before) == self._working(_grid(x) or grid):
                return self._requantized(node.inputs[0], grid)  # That only changed the sign.
        return self.by_int8(x, grid) or self._quantized(x, grid)

    def _quantized(self, x: Term, grid: Grid) -> Term:
        y = Term(x.retyped(grid.dtype), "", grid.quantization)
        return self._out.append("QUANTIZE", [x], [y], {})[0]

    def by_int8(self, x: Term, grid: Grid) -> Term | None:
        """`x` on `grid` in two steps, if it takes two: Micro makes uint8 only of int8."""
        if self._out.profile != "micro" or grid.dtype is not _UINT8 or x.dtype is _INT8:
            return None
        return self._quantized(self._quantized(x, self._working(grid)), grid)

    def _operand(self, x: Term, dtype: DType) -> Term | None:
        """`x` on its own grid, with integers of `dtype`."""
        if (node := x.made_by("DEQUANTIZE")) and (first := self._dictated.get(node.inputs[0])):
            return first if first.dtype is dtype else None  # It need not be rounded twice.
        grid = self.own_grid(x)
        if grid is not None and dtype is _INT16 and grid.dtype is _INT8:
            grid = Grid(_INT16, grid.scale, 0)
        return self.on(x, grid) if grid is not None and grid.dtype is dtype else None

    def _like(self, node: Operator, given: Mapping[int, Any], grid: Grid, **more: Any) -> Any:
        """The results of `node` on the `given` integers, or None if one of those is missing."""
        if None in given.values():
            return None
        inputs = [given.get(index, old) for index, old in enumerate(node.inputs)]
        outputs = [Term(y.retyped(grid.dtype), "", grid.quantization) for y in node.outputs]
        results = self._out.append(node.op_type, inputs, outputs, node.options | more)
        return results if len(results) > 1 else results[0]

    def _made(self, node: Operator, index: int, grid: Grid) -> Term | None:
        """A result of `node`: on `grid`, or else on the one that its kernel dictates."""
        op_type = node.op_type
        if op_type in LAYERS:
            return self._layer(node, grid)
        if op_type in _RECTIFIERS:
            return self._rectified(node, grid)
        if op_type == "RESIZE_BILINEAR" and grid.dtype is _INT16 and self._out.profile == "micro":
            return None
        if op_type in _AVERAGING:
            own = self.own_grid(node.inputs[0])
            if own is None or own.scale > 2 * grid.scale:  # It would be rounded too coarsely.
                return self._pooled_by_convolution(node, grid) if own else None
            return self._like(node, {0: self.on(node.inputs[0], own)}, own)  # type: ignore[no-any-return]
        if op_type in _FIXED:
            fixed = next((each for each in _FIXED[op_type] if each.dtype is grid.dtype), None)
            if fixed is None or fixed.scale > 2.5 * grid.scale:
                return None
            return self._like(node, {0: self._operand(node.inputs[0], grid.dtype)}, fixed)  # type: ignore[no-any-return]
        if KERNELS[op_type].is_selecting:
            return self._moved(node, index, grid)
        if grid.dtype in _RESCALING.get(op_type, ()):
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
        results = self._like(node, given, grid)
        return results[index] if results and node.outputs[1:] else results  # type: ignore[no-any-return]

    def _rectified(self, node: Operator, grid: Grid) -> Term | None:
        (x,), (low, high) = node.inputs, _RECTIFIERS[node.op_type]
        if low <= grid.ends[0] and grid.ends[1] < high + grid.scale / 2:
            return self.on(x, grid)
        if grid.dtype is _INT16 and node.op_type not in ("RELU", "RELU6"):
            return None
        # Only RELU rescales in all runtimes.
        rescales = node.op_type == "RELU" and self._operand(x, grid.dtype)
        return self._like(node, {0: rescales or self.on(x, grid)}, grid)  # type: ignore[no-any-return]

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
        step = (
            np.prod(scales) if node.op_type in ("MUL", "BATCH_MATMUL") else max(scales, default=0)
        )
        if step > _MAX_RESCALING * grid.scale:
            return None
        is_sum = node.op_type in ("ADD", "SUB") and grid.dtype is _INT16
        return self._like(node, given, grid, **{"pot_scale_int16": False} if is_sum else {})  # type: ignore[no-any-return]

    def _beside(self, node: Operator, x: Term, peer: Grid, result: Grid) -> Term | None:
        """An operand that the model leaves unrounded, if rounding it moves results by little."""
        is_sum = node.op_type in ("ADD", "SUB")
        gain = 1 if is_sum else max(map(abs, peer.ends))
        if node.op_type == "MUL" and x.made_by("LOGISTIC"):
            grid = next(each for each in _FIXED["LOGISTIC"] if each.dtype is result.dtype)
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
        if grid.dtype is not _UINT8:
            per_channel = node.op_type != "FULLY_CONNECTED"
            weight = symmetric_weight(self._out, weight, axis, per_channel=per_channel)
        elif weight.dtype is not _UINT8 or weight.quantization.axis is not None:
            return None
        if weight is None or weight.quantization is None or x.quantization is None:
            return None
        steps = x.quantization.scales[0] * np.array(weight.quantization.scales)
        if steps.max() > _MAX_RESCALING * grid.scale or steps.min() < 2**-120:
            return None
        given: dict[int, Term | None] = {position: x, 1: weight}
        if any(node.inputs[(last := max(position, 1) + 1) :]):
            reals, dtype = _reals(node.inputs[last]), DType(f"int{4 * grid.dtype.bits}")
            if reals is None:
                return None
            given[last] = integer_bias(node.inputs[last], reals, steps, dtype)
        return self._like(node, given, grid)  # type: ignore[no-any-return]

    def _pooled_by_convolution(self, node: Operator, grid: Grid) -> Term | None:
        """A pool cannot change the scale, and a depthwise convolution with ones can."""
        out, options, (y,) = self._out, dict(node.options), node.outputs
        if options.get("padding") != "VALID" or not isinstance(channels := y.shape[-1], int):
            return None
        window = options.pop("filter_height"), options.pop("filter_width")
        ones = out.constant(np.ones((1, *window, channels)), _INT8)
        ones = out.on_grid(ones, Quantization([np.float32(1 / np.prod(window))], [0]))
        weight = out.emit("DEQUANTIZE", ones.retyped(y.dtype), ones)
        options |= {"depth_multiplier": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}
        inputs = [node.inputs[0], weight, out.constant(np.zeros(channels), y.dtype)]
        return self._layer(Operator("DEPTHWISE_CONV_2D", inputs, [Term(y.type)], options), grid)


def _covers(grid: Grid, other: Grid | None) -> bool:
    """Whether `grid` clips no number of `other` by more than four of its own steps."""
    slack = 4 * grid.scale * 2 ** (grid.dtype.bits - 8)
    return bool(
        other and grid.ends[0] - slack <= other.ends[0] <= other.ends[1] <= grid.ends[1] + slack
    )


def _is_least(x: Term) -> bool:
    return bool(x.numpy() == -np.inf)
