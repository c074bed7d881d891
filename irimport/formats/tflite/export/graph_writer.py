"""Walking a core graph, and giving each node to the function that writes it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.folding import MAX_FOLDED_ELEMENTS
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value
from irimport.formats.readers import readers
from irimport.formats.tflite.export.emitter import MICRO_SIZES, RUNTIMES, Emitter, scale_axis
from irimport.formats.tflite.export.fusion import fuse_into_layers
from irimport.formats.tflite.export.graph import Term, stored_term
from irimport.formats.tflite.export.grids import wanted_grids
from irimport.formats.tflite.export.infinities import losing_infinity, with_infinity
from irimport.formats.tflite.export.integer_ops import fuse_integer_ops
from irimport.formats.tflite.export.kernels import Profile
from irimport.formats.tflite.export.layer_weights import dequantized
from irimport.formats.tflite.export.ranges import Range, value_range
from irimport.formats.tflite.export.sizes import Sizes
from irimport.formats.tflite.export.table import TARGETS
from irimport.ir import DType, TensorType
from irimport.ir.errors import UnsupportedError
from irimport.passes.weights.computed import computed, kernel_of
from irimport.rules.refusals import Refusals

_MAX_STORED_ELEMENTS = 2**16
"""A constant of this size is stored even if a few operators could make it of smaller ones."""

_KEEPING_WEIGHTS = (ops.dequantize, ops.transpose, ops.reshape, ops.identity)
"""Their writers deal with constants themselves."""


class Writer(Emitter):
    """Turns core values into terms.

    Attributes:
        node: The core node that is being written.
        refusals: The nodes that cannot be.
        counters: The values that count the iterations of a loop.
        grids: The scale and zero point with which each integer value is read, sooner or later.
        keeps_uint8: Whether layers of uint8 stay so, as TFLite's first quantization had them.
    """

    node: Any

    def __init__(self, graph: CoreGraph, profile: Profile, *, keeps_uint8: bool = False) -> None:
        super().__init__(profile)
        self.sizes = Sizes(self, self.__getitem__)
        self.refusals = Refusals()
        self.counters: set[Value] = set()
        self.grids = wanted_grids(graph)
        self.keeps_uint8 = keeps_uint8
        self._terms: dict[Value, Term] = {}
        self._readers, self._losing_infinity = readers(graph), losing_infinity(graph)

    @property
    def result(self) -> Any:
        """The type of the node's first result."""
        return self.node.outputs[0].type

    def op(self, op_type: str, *inputs: Term | None, **options: Any) -> Term:
        """Emit an operator whose result has the type of the node's."""
        return self.emit(op_type, self.result, *inputs, **options)

    def readers(self, value: Value) -> Sequence[CoreNode | None]:
        """The core nodes that use `value`, and None each time that a graph returns it."""
        return self._readers[value]

    def operand_range(self, index: int) -> Range:
        """Bounds on the elements of an operand of the node."""
        return value_range(self.node.inputs[index], self.counters)

    def carriers(self, op_type: str, dtype: DType) -> Sequence[DType]:
        """Micro picks only among floats, which hold small integers exactly."""
        if dtype is DType.INT32 and op_type in ("GATHER", "REDUCE_MAX") and self.profile == "micro":
            return [DType.FLOAT32] if max(map(abs, self.operand_range(0))) <= 2**24 else []
        return super().carriers(op_type, dtype)

    def reshaped(self, x: Term, shape: Sequence[Any]) -> Term:
        """`x` in another shape."""
        return self.sizes.reshaped(x, shape)

    def __getitem__(self, value: Value) -> Term:
        """The term of a value that has been written, or of a constant."""
        if value not in self._terms:
            assert value.initializer is not None
            self[value] = stored_term(value.initializer, value.name)
        return self._terms[value]

    def __setitem__(self, value: Value, term: Term) -> None:
        """Let `term` stand for `value`."""
        if term.initializer is not None:
            term = self._as_stored(term, value)
        self._terms[value] = term
        term.name = term.name or value.name
        self.sizes.bind(value)

    def _as_stored(self, term: Term, value: Value) -> Term:
        if term.dtype is DType.INT64 and self.held_as(term.dtype) is DType.INT32:
            narrow = term.numpy().astype(np.int32)
            if (narrow != term.numpy()).any():
                raise UnsupportedError(f"{RUNTIMES[self.profile]} lacks int64 for large numbers")
            term = self.cast(term, DType.INT32)
        is_small = term.initializer and term.initializer.size <= 16 and term.dtype.bits >= 8
        if is_small and not (value.is_weight or term.integers or term.quantization):
            return self.constant(term.numpy(), term.dtype)
        return term

    def input(self, value: Value) -> Term:
        """A new input of the current graph, which stands for `value`."""
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"TFLite has only tensors, and no {value.type}")
        term = self.new_input(TensorType(self.held_as(value.dtype), value.type.shape))
        term.quantization = value.quantization or self.grids.get(value)
        self[value] = term
        return term

    def inline(self, graph: CoreGraph) -> list[Term]:
        """Write the nodes of `graph`, whose inputs have their terms, and return its outputs."""
        outer = getattr(self, "node", None)
        for node in graph.nodes:
            self.node = node
            try:
                results = self._results(node)
            except UnsupportedError as error:
                source = node.sources[-1] if node.sources else None
                self.refusals.add(source or SourceNode(node.label, node.op_type, "", 1), str(error))
                results = [self.stand_in(value) for value in node.outputs]
            for value, term in zip(node.outputs, results, strict=True):
                if term.quantization is None and term.producer and term.made_by("CAST"):
                    term.quantization = self.grids.get(value)
                self[value] = term
        self.node = outer
        return [self[value] for value in graph.outputs]

    def stand_in(self, value: Value) -> Term:
        """A term for a value that cannot be written, so that what follows can be tried too."""
        type_ = value.type if isinstance(value.type, TensorType) else TensorType(DType.FLOAT32)
        return self.new_input(TensorType(self.held_as(type_.dtype), type_.shape))

    def _results(self, node: CoreNode) -> Sequence[Term]:
        operands: list[Any] = [value and self[value] for value in node.inputs]
        if self.profile == "micro" and node.op is ops.read_dims:
            raise UnsupportedError(MICRO_SIZES)
        if (folded := _folded(node, operands)) is not None:
            return folded
        if node.outputs and not node.subgraphs and all(map(_is_empty, node.outputs)):
            return [self.constant(np.zeros(v.shape), v.dtype) for v in node.outputs]
        write = TARGETS[self.profile].kernel(node)
        if write is None or _wraps_within_byte(node):
            types = sorted({str(getattr(v.type, "dtype", v.type)) for v in node.inputs if v})
            which = f" on {' and '.join(types)}" if types else ""
            raise UnsupportedError(f"{RUNTIMES[self.profile]} has no {node.op.full_name}{which}")
        results = write(self, *operands, **node.params)
        if (infinite := self._losing_infinity.get(node)) is not None:
            results = with_infinity(self, node, [operands[index] for index in infinite], results)
        return (results,) if type(results) is Term else results

    def finish(self, outputs: Sequence[Term]) -> None:
        """Fuse what can be in the current graph, and give it outputs that operators compute."""
        graph = self.graph
        graph.outputs = [self.local(term) for term in outputs]
        graph.remove_dead_nodes()
        fuse_into_layers(graph)
        fuse_integer_ops(self, keeps_uint8=self.keeps_uint8)
        self._store_as_floats()
        for index, term in enumerate(graph.outputs):
            if term.producer is None or term in graph.outputs[:index]:
                graph.outputs[index] = self.copy_of(term, term.quantization)

    def _store_as_floats(self) -> None:
        """Work out the DEQUANTIZE of a weight where a runtime cannot.

        Micro takes the first scale for all channels, and XNNPACK fails to return such a weight.
        """
        for node in self.graph.nodes:
            if node.op_type == "DEQUANTIZE" and (x := node.inputs[0]).initializer is not None:
                (y,), is_per_channel = node.outputs, scale_axis(x) is not None
                if y in self.graph.outputs or (is_per_channel and self.profile == "micro"):
                    y.initializer, y.producer, y.home = dequantized(self, x).initializer, None, None
        self.graph.nodes = [n for n in self.graph.nodes if all(y.producer for y in n.outputs)]


def _wraps_within_byte(node: CoreNode) -> bool:
    """Such integers are held in bytes, where arithmetic would not wrap around."""
    dtype = getattr(node.outputs[0].type, "dtype", None) if node.outputs else None
    is_moving = node.op in (ops.cast, ops.select) or node.op.traits.view or node.op.traits.selecting
    return bool(dtype and dtype.is_integer and dtype.bits < 8 and not is_moving)


def _is_fixed(x: Value) -> bool:
    shape = getattr(x.type, "shape", None)
    return shape is not None and all(isinstance(size, int) for size in shape)


def _is_empty(x: Value) -> bool:
    """Many kernels fail on a tensor without elements."""
    return _is_fixed(x) and 0 in x.shape


def _folded(node: CoreNode, operands: Sequence[Term | None]) -> Sequence[Term] | None:
    """The results as constants, if they are that, and small or no larger than the operands."""
    op = node.op
    if op.compute is None or not op.pure or op in _KEEPING_WEIGHTS or node.symbols:
        return None
    tensors = [term.initializer if term else None for term in operands]
    if tensors.count(None) > operands.count(None) or not node.outputs:
        return None
    if not all(map(_is_fixed, node.outputs)):
        return None
    shapes: list[Any] = [value.shape for value in node.outputs]
    given = [tensor for tensor in tensors if tensor is not None]
    is_widening = op is ops.cast and given[0].dtype.bits < node.outputs[0].dtype.bits
    limit = max(_MAX_STORED_ELEMENTS, sum(each.size for each in given))
    if is_widening:  # A weight stays narrow.
        limit = 0 if given[0].dtype is DType.FLOAT16 else MAX_FOLDED_ELEMENTS
    if sum(map(math.prod, shapes)) > limit:
        return None
    name = next((term.name for term in operands if term), "")
    return [
        stored_term(computed(kernel_of(op, node.params, index), tensors, value.tensor_type, name))
        for index, value in enumerate(node.outputs)
    ]
