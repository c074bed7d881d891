"""Open sizes: computing them at run time, and choosing those that a file starts with."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes, all_values, binds_elements
from irimport.core.sizes import SizeReader
from irimport.formats.tflite.export.emitter import Emitter, scale_axis
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.integer_math import floor_divided
from irimport.ir import Dim, DType, Expr, TensorType, dims

_ARITHMETIC = {"add": "ADD", "sub": "SUB", "mul": "MUL", "min": "MINIMUM", "max": "MAXIMUM"}
_STARTING_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384)


class Sizes(SizeReader):
    """Each size is a vector of one element: int32, unless it involves what may not fit that."""

    def __init__(self, out: Emitter, term_of: Callable[[Value], Term]) -> None:
        super().__init__()
        self._out, self._term_of = out, term_of
        self._owners: dict[tuple[Dim, ...], Value] = {}

    def offer_input(self, value: Value) -> None:
        """Note an input of the model, whose whole shape may serve too."""
        self.offer(value)
        if value.has_rank:
            self._owners.setdefault(value.shape, value)

    def measure(self, value: Value, position: int) -> Term:
        """It is measured where it lies, so that a subgraph need not be given the whole tensor."""
        out, x = self._out, self._term_of(value)
        with out.inside(x.home or out.graph):
            vector = x if binds_elements(value) else self.shape_of(x)
            if vector.shape == (1,):
                return vector
            bounds = out.constant([position]), out.constant([1])
            return out.emit("SLICE", TensorType(vector.dtype, [1]), vector, *bounds)

    def shape_of(self, x: Term) -> Term:
        """The dimensions of `x`, as int32."""
        length = x.rank if x.type and x.type.shape is not None else None
        return self._out.emit("SHAPE", TensorType(DType.INT32, [length]), x, out_type=2)

    def apply(self, function: str, *arguments: Any) -> Term:
        """One step of a size's expression."""
        out, limit = self._out, 2**15 if function == "mul" else 2**30
        is_wide = any(
            abs(x) > limit if isinstance(x, int) else x.dtype is DType.INT64 for x in arguments
        )
        terms = [self._as_term(x, DType.INT64 if is_wide else DType.INT32) for x in arguments]
        if function in _ARITHMETIC:
            return functools.reduce(functools.partial(out.binary, _ARITHMETIC[function]), terms)
        if function == "floordiv":
            return floor_divided(out, *terms)
        if function == "broadcast":
            return functools.reduce(lambda a, b: out.select(out.binary("EQUAL", a, 1), b, a), terms)
        test = out.binary("EQUAL" if function == "if_zero" else "LESS", terms[0], 0)
        return out.select(test, *terms[1:])

    def _as_term(self, size: int | Term, dtype: DType) -> Term:
        if isinstance(size, Term):
            return self._out.cast(size, dtype)
        return self._out.constant([_clamped(size, dtype)], dtype)

    def vector(self, sizes: Sequence[Dim], dtype: DType = DType.INT32) -> Term:
        """A tensor that holds `sizes`."""
        out = self._out
        if all(isinstance(size, int) for size in sizes):
            return out.constant([_clamped(size, dtype) for size in sizes], dtype)
        if (owner := self._owners.get(tuple(sizes))) is not None:
            x = self._term_of(owner)
            with out.inside(x.home or out.graph):
                return out.cast(self.shape_of(x), dtype)
        parts: list[Term] = []
        for is_fixed, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            if is_fixed:
                parts.append(self.vector(list(run), dtype))
            else:
                parts += (self._as_term(self[size], dtype) for size in run)
        if len(parts) == 1:
            return parts[0]
        return out.emit("CONCATENATION", TensorType(dtype, [len(sizes)]), *parts, axis=0)

    def scalar(self, size: Dim) -> Term:
        """An int32 tensor of no axes."""
        return self.reshaped(self.vector([size]), ())

    def reshaped(self, x: Term, shape: Sequence[Dim]) -> Term:
        """`x` in another shape, which is computed only if no constant will do."""
        out, shape = self._out, tuple(shape)
        if (node := x.made_by("RESHAPE", "SQUEEZE", "EXPAND_DIMS")) and x.shape != shape:
            x = node.inputs[0]
        if x.type is not None and x.type.shape == shape:
            return x
        type_, open_ = TensorType(x.dtype, shape), sum(isinstance(n, Expr) for n in shape)
        if not open_:
            fixed: Any = shape
            view = out.rearranged(x, lambda array: array.reshape(fixed), shape, _kept(x, shape))
            if view is not None:
                return view
        if not shape:
            return out.emit("RESHAPE", type_, x, new_shape=())
        if not open_ or (open_ == 1 and 0 not in shape):
            given = [size if isinstance(size, int) else -1 for size in shape]
            return out.emit("RESHAPE", type_, x, out.constant(given))
        if dropped := _added_ones(shape, x.shape):
            return out.emit("SQUEEZE", type_, x, squeeze_dims=dropped)
        if (added := _added_ones(x.shape, shape)) and len(added) <= 2:
            for axis in added:
                wider = TensorType(x.dtype, [*x.shape[:axis], 1, *x.shape[axis:]])
                x = out.emit("EXPAND_DIMS", wider, x, out.constant(axis))
            return x
        return out.emit("RESHAPE", type_, x, self.vector(shape))


def _clamped(size: Any, dtype: DType) -> int:
    """A bound such as that of `x[:huge]` means the same at the end of the type."""
    low, high = dtype.finite_range
    return int(min(max(size, low), high))


def _kept(x: Term, shape: Sequence[Dim]) -> int | None:
    """Where a reshape leaves the axis of a weight's scales, if it leaves it whole."""
    if (axis := scale_axis(x)) is None:
        return None
    place = dims.product(x.shape[:axis]), x.shape[axis]
    return next((a for a, n in enumerate(shape) if (dims.product(shape[:a]), n) == place), None)


def _added_ones(short: Sequence[Dim], long: Sequence[Dim]) -> tuple[int, ...]:
    """The axes of `long` without which it is `short`, if all are of size 1."""
    added: list[int] = []
    for axis, size in enumerate(long):
        position = axis - len(added)
        if position >= len(short) or short[position] != size:
            added.append(axis)
    is_same = len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added)
    return tuple(added) if is_same else ()


def starting_sizes(graph: CoreGraph) -> Mapping[str, int]:
    """Small sizes for the symbols of the inputs, at which the model can run if any are found.

    An interpreter starts with those, and an app may allocate its tensors before it resizes them.
    """
    symbols = _symbols(dim for v in graph.inputs if v.has_rank for dim in v.shape)
    if not symbols:
        return {}
    ranked = [v for v in all_values(graph) if isinstance(v.type, TensorType) and v.has_rank]
    positive = {dim for value in ranked for dim in value.shape if isinstance(dim, Expr)}
    zero: set[Dim] = set()
    for node in all_nodes(graph):
        if node.op is ops.reshape and (x := node.inputs[0]) and x.has_rank:
            zero.add(x.size - node.outputs[0].size)
        elif node.op is ops.concat or node.op.traits.elementwise:
            zero.update(_differences(node.inputs, node.outputs[0], node.params.get("axis")))
    known = set(symbols)
    positive = {dim for dim in positive if dim.symbols <= known}
    zero = {dim for dim in zero if isinstance(dim, Expr) and dim.symbols <= known}

    def faults(sizes: Mapping[str, int]) -> int:
        try:
            small = sum(dims.evaluate(dim, sizes) < 1 for dim in positive)
            return small + sum(dims.evaluate(dim, sizes) != 0 for dim in zero)
        except (ZeroDivisionError, ValueError):
            return len(positive) + len(zero) + 1

    sizes = min((dict.fromkeys(symbols, size) for size in _STARTING_SIZES), key=faults)
    for name in symbols:
        sizes = min(({**sizes, name: size} for size in _STARTING_SIZES), key=faults)
    return sizes


def _differences(operands: Iterable[Value | None], y: Value, axis: int | None) -> Iterable[Dim]:
    """What must be 0 for operands to meet without relying on a broadcast of an open size."""
    for x in operands:
        if x is not None and x.has_rank and y.has_rank:
            pairs = enumerate(zip(x.shape, y.shape[y.rank - x.rank :], strict=True))
            yield from (a - b for index, (a, b) in pairs if a != 1 and a != b and index != axis)


def _symbols(sizes: Iterable[Dim]) -> list[str]:
    return sorted({name for dim in sizes if isinstance(dim, Expr) for name in dim.symbols})
