"""Emitting operators: each once, on types that its kernel has, and in the right subgraph."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.formats.tflite.export.graph import Operator, Subgraph, Term, stored_term
from irimport.formats.tflite.export.kernels import CARRIERS, FIXED_RESULTS, KERNELS, Profile
from irimport.ir import Array, DType, Quantization, Tensor, TensorType, dims
from irimport.ir.errors import UnsupportedError
from irimport.passes.weights.computed import computed

RUNTIMES: Mapping[Profile, str] = {"litert": "LiteRT", "micro": "TensorFlow Lite Micro"}
MICRO_SIZES = f"{RUNTIMES['micro']} has no sizes that depend on data"
_MAX_MICRO_RANK = 6


class Emitter:
    """Collects operators in `graph`, which is the innermost one that is open."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.graph = Subgraph()
        self._constants: dict[object, Term] = {}
        self._origins: dict[Term | None, tuple[Term, Sequence[int]]] = {}

    @contextlib.contextmanager
    def inside(self, graph: Subgraph) -> Iterator[Subgraph]:
        """Emit into another graph for a while."""
        outer, self.graph = self.graph, graph
        try:
            yield graph
        finally:
            self.graph = outer

    def has(self, op_type: str, dtype: DType) -> bool:
        """Whether the runtime has a kernel for plain numbers of `dtype`."""
        return dtype in KERNELS[op_type].dtypes[self.profile]

    def held_as(self, dtype: DType) -> DType:
        """The type of the tensors that hold `dtype`. Micro has no arithmetic in 64 bits."""
        if dtype.is_integer and dtype.bits < 8:
            return DType.INT8
        return DType.INT32 if dtype is DType.INT64 and self.profile == "micro" else dtype

    def constant(
        self, data: Any, dtype: DType = DType.INT32, quantization: Quantization | None = None
    ) -> Term:
        """A small constant. Equal ones are one tensor."""
        array = np.asarray(data, dtype.numpy)
        key = (dtype, array.shape, array.tobytes(), quantization)
        if key not in self._constants:
            self._constants[key] = stored_term(Tensor(array), "", quantization)
        return self._constants[key]

    def derived(
        self,
        x: Term,
        function: Callable[[Array], Any],
        type_: TensorType,
        quantization: Quantization | None = None,
    ) -> Term:
        """A constant that is computed from the constant `x` when it is written."""
        tensor = computed(function, [x.initializer], type_, x.name)
        return stored_term(tensor, x.name, quantization)

    def new_input(self, type_: TensorType | None, like: Term | None = None) -> Term:
        """A tensor that the current graph will be given."""
        return Term(
            type_, like.name if like else "", like.quantization if like else None, self.graph
        )

    def local(self, x: Term) -> Term:
        """`x` in the current graph. A subgraph can read only its inputs and constants."""
        if x.home is None or x.home is self.graph:
            return x
        if (node := x.made_by("DEQUANTIZE")) and node.inputs[0].initializer:
            return self.emit("DEQUANTIZE", x.type, node.inputs[0])
        if x not in self.graph.captured:
            self.graph.captured[x] = self.new_input(x.type, x)
        return self.graph.captured[x]

    def append(
        self,
        op_type: str,
        inputs: Sequence[Term | None],
        outputs: Sequence[Term],
        options: Mapping[str, Any],
        *,
        is_effect: bool = False,
    ) -> Sequence[Term]:
        """Add an operator as it is. Returns `outputs`, or those of an earlier one that is equal."""
        if self.profile == "micro":
            _check_for_micro(op_type, inputs, outputs)
        inputs = [x and self.local(x) for x in inputs]
        results = tuple((y.type, y.quantization) for y in outputs)
        key = (op_type, *inputs, results, *options.items())
        if not is_effect and key in self.graph.results:
            return self.graph.results[key]
        for y in outputs:
            y.home = self.graph
        self.graph.nodes.append(Operator(op_type, inputs, outputs, options))
        self.graph.results[key] = outputs
        if is_effect:
            self.graph.effects.add(self.graph.nodes[-1])
        return outputs

    def emit(self, op_type: str, type_: Any, *inputs: Term | None, **options: Any) -> Term:
        """The result, of `type_`, of one operator."""
        return self.emit_several(op_type, [type_], inputs, options)[0]

    def emit_several(
        self,
        op_type: str,
        types: Sequence[TensorType],
        inputs: Sequence[Any],
        options: Mapping[str, Any],
    ) -> Sequence[Term]:
        """The results of one operator. Data of a type that its kernel lacks is cast, and back."""
        kernel, inputs = KERNELS[op_type], list(inputs)
        positions, grid = kernel.data(len(inputs)), None
        types = [TensorType(self.held_as(each.dtype), each.shape) for each in types]
        if positions and not self.has(op_type, dtype := inputs[positions[0]].dtype):
            carrier = self._carrier(op_type, dtype)
            for index in positions:
                inputs[index] = self.cast(inputs[index], carrier)
            if op_type not in FIXED_RESULTS:
                count = 1 if op_type == "TOPK_V2" else len(types)
                wide = [TensorType(carrier, each.shape) for each in types[:count]]
                results = self.emit_several(op_type, [*wide, *types[count:]], inputs, options)
                return [self.cast(y, each.dtype) for y, each in zip(results, types, strict=True)]
        if kernel.is_selecting:
            grid = next(filter(None, (inputs[index].quantization for index in positions)), None)
            for index in positions if grid else ():
                inputs[index] = self.on_grid(inputs[index], grid)
        return self.append(op_type, inputs, [Term(each, "", grid) for each in types], options)

    def carriers(self, op_type: str, dtype: DType) -> Sequence[DType]:  # noqa: ARG002
        """The types that could hold the data of an operator whose kernel lacks `dtype`."""
        return CARRIERS.get(dtype, ())

    def _carrier(self, op_type: str, dtype: DType) -> DType:
        if op_type not in ("CAST", "QUANTIZE", "DEQUANTIZE"):
            for carrier in self.carriers(op_type, dtype):
                if self.has(op_type, carrier):
                    return carrier
        which = f" for {dtype}" if KERNELS[op_type].dtypes[self.profile] else ""
        raise UnsupportedError(f"{RUNTIMES[self.profile]} has no {op_type}{which}")

    def binary(self, op_type: str, x: Any, y: Any, **options: Any) -> Term:
        """An elementwise operator. One operand may be a number."""
        dtype = (x if isinstance(x, Term) else y).dtype
        x, y = (v if isinstance(v, Term) else self.constant(v, dtype) for v in (x, y))
        result = DType.BOOL if op_type in FIXED_RESULTS else dtype
        return self.emit(op_type, broadcast_type(result, x, y), x, y, **options)

    def select(self, condition: Term, x: Term, y: Term) -> Term:
        """`x` where `condition` holds, and else `y`."""
        if x.dtype is DType.INT32 and not self.has("SELECT_V2", x.dtype):
            gap = self.binary("MUL", self.cast(condition, x.dtype), self.binary("SUB", x, y))
            return self.binary("ADD", y, gap)
        return self.emit("SELECT_V2", broadcast_type(x.dtype, condition, x, y), condition, x, y)

    def cast(self, x: Term, dtype: DType) -> Term:
        """`x` as `dtype`."""
        dtype = self.held_as(dtype)
        if x.dtype is dtype:
            return x
        if x.initializer is not None:
            if x.initializer.size > 16:
                return self.derived(x, lambda array: array.astype(dtype.numpy), x.retyped(dtype))
            with np.errstate(all="ignore"):
                return self.constant(x.numpy().astype(dtype.numpy), dtype)
        if not self.has("CAST", dtype):
            raise UnsupportedError(f"{RUNTIMES[self.profile]} has no CAST to {dtype}")
        widening = x.made_by("CAST") if x.dtype.is_integer else None
        if widening and x.dtype in CARRIERS.get(widening.inputs[0].dtype, ()):
            return self.cast(widening.inputs[0], dtype)
        return self.emit("CAST", x.retyped(dtype), x)

    def on_grid(self, x: Term, grid: Quantization | None) -> Term:
        """The integers of `x` in a tensor with this scale and zero point."""
        if x.quantization == grid:
            return x
        if x.initializer is None:
            return self.copy_of(x, grid)
        if (key := (x.initializer, grid)) not in self._constants:
            self._constants[key] = stored_term(x.initializer, x.name, grid)
        return self._constants[key]

    def copy_of(self, x: Term, grid: Quantization | None) -> Term:
        """A new tensor with the elements of `x`. Delegates take a RESHAPE that keeps the scale."""
        y, inputs = Term(x.type, x.name, grid), [x]
        is_fixed = x.type and x.type.shape and all(isinstance(n, int) and n for n in x.shape)
        if is_fixed and grid == x.quantization:
            inputs.append(self.constant(x.shape))
        self.append("RESHAPE" if inputs[1:] else "CAST", inputs, [y], {}, is_effect=True)
        self.graph.effects.remove(self.graph.nodes[-1])
        return y

    def rearranged(
        self, x: Term, function: Callable[[Array], Array], shape: Sequence[Any], axis: int | None
    ) -> Term | None:
        """A view of a weight, or of a dequantized one, whose scales will lie along `axis`."""
        if (stored := weight_behind(x)) is None:
            return None
        grid = stored.quantization
        if grid is not None and grid.axis is not None:
            if axis is None:
                return None
            grid = attrs.evolve(grid, axis=axis)
        view = self.derived(stored, function, TensorType(stored.dtype, shape), grid)
        return view if stored is x else self.emit("DEQUANTIZE", view.retyped(x.dtype), view)

    def transposed(self, x: Term, perm: Sequence[int]) -> Term:
        """`x` with its axes in another order. A weight is stored so."""
        if node := x.made_by("TRANSPOSE"):
            x, perm = node.inputs[0], node.inputs[1].numpy()[list(perm)].tolist()
        elif (origin := self._origins.get(weight_behind(x))) is not None:
            x, perm = origin[0], [origin[1][axis] for axis in perm]
        if list(perm) == sorted(perm):
            return x
        shape, key = [x.shape[axis] for axis in perm], (x, tuple(perm))
        if key not in self._constants:
            axis = scale_axis(x)
            moved = None if axis is None else list(perm).index(axis)
            view = self.rearranged(x, lambda array: array.transpose(perm), shape, moved)
            if view is None:
                return self.emit("TRANSPOSE", TensorType(x.dtype, shape), x, self.constant(perm))
            self._constants[key], self._origins[weight_behind(view)] = view, key
        return self._constants[key]


def _check_for_micro(op_type: str, inputs: Sequence[Term | None], outputs: Sequence[Term]) -> None:
    shapes = [x.type.shape for x in (*inputs, *outputs) if x and x.type]
    if not all(shape is not None and all(isinstance(n, int) for n in shape) for shape in shapes):
        raise UnsupportedError(MICRO_SIZES)
    if not KERNELS[op_type].dtypes["micro"]:
        raise UnsupportedError(f"{RUNTIMES['micro']} has no {op_type}")
    if any(y.rank > _MAX_MICRO_RANK for y in outputs):
        raise UnsupportedError(f"{RUNTIMES['micro']} has at most {_MAX_MICRO_RANK} axes")


def weight_behind(x: Term) -> Term | None:
    """The constant that `x` is, or is dequantized from."""
    stored: Term = node.inputs[0] if (node := x.made_by("DEQUANTIZE")) else x
    return stored if stored.initializer is not None else None


def scale_axis(x: Term) -> int | None:
    """The axis along which the weight behind `x` has its scales."""
    stored = weight_behind(x)
    return stored.quantization.axis if stored and stored.quantization else None


def broadcast_type(dtype: DType, *terms: Term) -> TensorType:
    """The type of an elementwise result."""
    if any(term.type is None or term.type.shape is None for term in terms):
        return TensorType(dtype)
    columns = itertools.zip_longest(*(term.shape[::-1] for term in terms), fillvalue=1)
    return TensorType(dtype, [dims.broadcast(*column) for column in columns][::-1])
