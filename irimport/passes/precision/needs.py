"""What each float of a graph holds that 16 bits cannot, from what it is computed of."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, operands_named
from irimport.core.views import viewed
from irimport.ir import Array, DType, Role, TensorType, dims

LARGEST = 65504.0
"""The largest float16."""

SWAMPING = -(2.0**27)
"""In float32, adding a mask below this leaves nothing of a score."""

_EXACT = 256
"""bfloat16 holds the whole numbers up to this."""

PRODUCTS = (ops.matmul, ops.einsum)
ROUNDING = (ops.floor, ops.ceil, ops.round_even)
SAMPLING = (ops.grid_sample, ops.roi_align, ops.roi_max_pool)
"""Their second operand holds coordinates."""

ALWAYS_WIDE = frozenset(
    {*SAMPLING, ops.non_max_suppression, ops.local_response_norm, ops.fft, ops.det}
    | {ops.cumprod, ops.reduce_prod, ops.log_cumsum_exp}
)
"""Ops that read coordinates, or whose terms soon leave the range of float16."""

_SUMS = (ops.reduce_sum, ops.cumsum)
_WEIGHING = (*PRODUCTS, ops.linear, ops.conv, ops.conv_transpose)
_PERIODIC = (ops.sin, ops.cos, ops.tan)
_BOUNDED = frozenset(
    {*_PERIODIC, ops.softmax, ops.sigmoid, ops.hard_sigmoid, ops.tanh, ops.erf, ops.atan, ops.sign}
)
_MOVING = frozenset({ops.select, ops.pad, ops.tile, ops.scatter, ops.top_k, ops.if_, ops.while_})
_OTHER_LIGHT = frozenset(
    {*_SUMS, ops.reduce_mean, ops.softmax, ops.log_softmax, ops.resize, ops.scatter_add}
    | {ops.argmax, ops.argmin, ops.argsort, ops.count_steps}
)


class Need(enum.IntEnum):
    """Why a value must stay in float32. A result inherits the greatest among its operands."""

    NONE = 0
    POSITION = enum.auto()
    """It is made of given integers and constants. That ends where it meets an activation."""
    QUANTIZED = enum.auto()
    """It is a quantized value. That ends where it is scaled."""
    RANGE = enum.auto()
    """It is a size or a sum, and may overflow. That ends where it scales an activation."""
    HUGE = enum.auto()
    """It holds a constant beyond float16, as a mask does."""


class Step(NamedTuple):
    """A node with its float tensors. A branch or a loop is one step for each of its results."""

    node: CoreNode
    operands: Sequence[Value]
    results: Sequence[Value]

    @property
    def moves(self) -> bool:
        """Whether each element of a result is one of an operand's."""
        op = self.node.op
        return op.traits.view or op.traits.selecting or op in _MOVING

    @property
    def is_light(self) -> bool:
        """Whether it is no layer, and so costs little in float32."""
        op = self.node.op
        if op.traits.weights or op is ops.bitcast:
            return False
        return self.moves or op.traits.elementwise or op in _OTHER_LIGHT

    @property
    def is_periodic(self) -> bool:
        """Whether it takes an angle, of which the digits behind the point matter."""
        return self.node.op in _PERIODIC


def is_float(value: Value | None) -> bool:
    """Whether `value` is a tensor of floats."""
    return value is not None and isinstance(value.type, TensorType) and value.dtype.is_float


def steps_of(graph: CoreGraph) -> list[Step]:
    """The steps that read or give floats, in running order."""
    steps = []
    for node in graph.nodes:
        inner = [step for subgraph in node.subgraphs for step in steps_of(subgraph)]
        own = [
            Step(node, [v for v in operands if is_float(v)], [v for v in results if is_float(v)])  # type: ignore[misc]
            for operands, results in _flows(node)
        ]
        steps += [*inner, *(step for step in own if step.operands or step.results)]
    return steps


def _flows(node: CoreNode) -> Iterator[tuple[Sequence[Value | None], Sequence[Value]]]:
    if not node.subgraphs:
        yield node.inputs, node.outputs
    for index, result in enumerate(node.outputs if node.subgraphs else ()):
        sources = [each.outputs[index - len(node.outputs)] for each in node.subgraphs]
        state = node.subgraphs[0].inputs[index : index + 1]
        yield [*sources, *node.inputs[1 + index : 2 + index]], [result, *state]


def descendants(steps: Sequence[Step], roots: set[Value]) -> set[Value]:
    """`roots`, and the floats that are computed from them."""
    found, count = set(roots), -1
    while count < len(found):  # A loop hands its results back.
        count = len(found)
        for step in steps:
            if not found.isdisjoint(step.operands):
                found.update(step.results)
    return found


class Needs:
    """The need of each float.

    Attributes:
        activations: The floats that depend on a float input or on a parameter.
        wide: The steps that have or get a need, by their place in `steps`.
    """

    def __init__(
        self, graph: CoreGraph, steps: Sequence[Step], seeds: Mapping[Value, Need]
    ) -> None:
        parameters = {v for v in graph.initializers if v.role is Role.PARAMETER}
        self.activations = descendants(steps, {*graph.inputs, *parameters})
        self.wide: set[int] = set()
        self._needs = {**_squares_in_sums(steps), **seeds}
        self._stored: dict[Value, Need] = {}
        has_changed = True
        while has_changed:
            has_changed = False
            for index, step in enumerate(steps):
                if (need := self._of_result(step)) is not None:
                    self.wide.add(index)
                    for result in step.results:
                        if need > self._needs.get(result, Need.NONE):
                            self._needs[result], has_changed = need, True

    def __getitem__(self, value: Value) -> Need:
        if value.initializer is None:
            return self._needs.get(value, Need.NONE)
        if value not in self._stored:
            self._stored[value] = _of_stored(value)
        return self._stored[value]

    def _of_result(self, step: Step) -> Need | None:
        """None if the step itself can do without float32."""
        node, op = step.node, step.node.op
        if op is ops.cast and not step.operands:
            return _of_integers(node.inputs[0]) or None  # type: ignore[arg-type]
        if op is ops.dynamic_quantize or any(n.endswith("scale") for n in op.traits.buffers):
            return Need.NONE  # A scale, or a product of two, is often too small for float16.
        if op in ALWAYS_WIDE:
            return Need.RANGE if op is ops.fft else Need.NONE
        if op in _WEIGHING and len(step.operands) == 2 and self._is_quantized(step.operands[1]):
            return Need.RANGE
        if op in PRODUCTS:
            return self._of_product(step)
        if not step.is_light:
            return None
        own = max(map(self.__getitem__, step.results), default=Need.NONE)
        need = max(map(self.__getitem__, _inherited(step)), default=Need.NONE)
        is_mixed = any(v in self.activations and not self[v] for v in step.operands)
        if need is Need.POSITION and is_mixed:
            need = Need.NONE
        if op in _SUMS and _is_long(node):
            need = max(need, Need.RANGE)
        elif op in ROUNDING and not need:
            need = Need.QUANTIZED if is_mixed else Need.POSITION
        elif op is ops.while_ and self.activations.isdisjoint(step.operands):
            need = max(need, Need.POSITION)  # A counter would get stuck at 256.
        if not need:
            return own or None
        is_normalized = op is ops.div and step.operands[0] in self.activations
        is_scaled = op in (ops.mul, ops.div) and (
            need is Need.QUANTIZED or (need is Need.RANGE and (is_mixed or is_normalized))
        )
        is_bounded = op in _BOUNDED or (op is ops.log and step.operands[0] in self.activations)
        return Need.NONE if is_scaled or is_bounded else need

    def _is_quantized(self, value: Value) -> bool:
        return value.initializer is None and self[value] is Need.QUANTIZED

    def _of_product(self, step: Step) -> Need | None:
        """A table is multiplied in float32 with what has a need, and so are positions."""
        operands = [v for v in step.operands if v.initializer is None or v in self.activations]
        needs = set(map(self.__getitem__, operands))
        is_light = len(operands) < len(step.operands) or self.activations.isdisjoint(operands)
        return max(*needs, Need.RANGE) if is_light and needs and Need.NONE not in needs else None


def _inherited(step: Step) -> Sequence[Value]:
    """Bounds pass nothing on, and an embedding is too large to be read for it."""
    if step.node.op is ops.clip:
        return step.operands[:1]
    return [v for v in step.operands if not (step.node.op is ops.gather and v.in_checkpoint)]


def largest_finite(array: Array) -> float:
    """The greatest magnitude among the finite elements, or 0."""
    with np.errstate(invalid="ignore"):
        largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
        return largest if np.isfinite(largest) else largest_finite(array[np.isfinite(array)])


def _of_stored(value: Value) -> Need:
    assert value.initializer is not None
    if value.dtype.bits < 32:
        return Need.NONE
    largest = largest_finite(array := value.initializer.numpy())
    if largest > LARGEST:
        return Need.HUGE
    is_table = array.size > 1 and value.role is not Role.PARAMETER
    is_whole = is_table and largest > _EXACT and bool((array == np.floor(array)).all())
    return Need.POSITION if is_whole else Need.NONE


def _of_integers(x: Value) -> Need:
    origin = viewed(x)
    while (node := origin.producer) and (node.op is ops.cast or node.op is ops.gather):
        operand = node.inputs[0]
        if operand is None or operand.dtype.is_float:
            break
        origin = viewed(operand)
    if origin.dtype is DType.BOOL:
        return Need.NONE
    if origin.dtype.bits <= 16:
        return Need.QUANTIZED
    is_given = origin.producer is None or origin.producer.op is ops.iota
    return Need.POSITION if is_given else Need.RANGE


def _is_long(total: CoreNode) -> bool:
    x, params = total.inputs[0], total.params
    if x is None or not x.has_rank:
        return True
    axes = params["axes"] if "axes" in params else [params["axis"]]
    return not dims.at_most(dims.product([x.shape[axis] for axis in axes]), _EXACT)


def _squares_in_sums(steps: Sequence[Step]) -> dict[Value, Need]:
    """Those of a norm that no op has taken whole. In float16 they overflow from 256 on."""
    sums = (step for step in steps if step.node.op in (ops.reduce_sum, ops.reduce_mean))
    terms = (viewed(x) for step in sums for x in step.operands)
    return {x: Need.RANGE for x in terms if x.producer and _is_square(x.producer)}


def _is_square(node: CoreNode) -> bool:
    if node.op is ops.power:
        (exponent,) = operands_named(node, ["y"])
        return exponent.known is not None and bool((exponent.known == 2).all())
    return node.op is ops.mul and node.inputs[0] is node.inputs[1]
