"""Functions of floats, comparisons and casts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import is_float, lowers, writes
from irimport.formats.tflite.export.writers.movement import broadcast
from irimport.ir import DType
from irimport.passes.rewrite.expressions import scalar_of

_DIRECT: Mapping[AnyOp, str] = {
    ops.add: "ADD",
    ops.ceil: "CEIL",
    ops.cos: "COS",
    ops.equal: "EQUAL",
    ops.exp: "EXP",
    ops.floor: "FLOOR",
    ops.hard_swish: "HARD_SWISH",
    ops.less: "LESS",
    ops.less_equal: "LESS_EQUAL",
    ops.log: "LOG",
    ops.maximum: "MAXIMUM",
    ops.minimum: "MINIMUM",
    ops.mod: "FLOOR_MOD",
    ops.mul: "MUL",
    ops.round_even: "ROUND",
    ops.sigmoid: "LOGISTIC",
    ops.sin: "SIN",
    ops.sqrt: "SQRT",
    ops.sub: "SUB",
    ops.tanh: "TANH",
}


def _directly(op: AnyOp, op_type: str) -> None:
    @writes(op, needs=op_type)
    def _(out: Writer, *xs: Term) -> Term:
        # Delegates look for a constant in the second place.
        is_reversed = op.traits.commutative and xs[0].initializer is not None
        return out.op(op_type, *xs[:: -1 if is_reversed else 1])


for _op, _op_type in _DIRECT.items():
    _directly(_op, _op_type)


@writes(ops.mul, when=lambda node: is_float(node) and node.inputs[0] is node.inputs[1])
def _(out: Writer, x: Term, _: Term) -> Term:
    difference = x.made_by("SUB")
    if difference is not None and len(out.readers(out.node.inputs[0])) == 2:
        return out.op("SQUARED_DIFFERENCE", *difference.inputs)
    return out.op("MUL", x, x)


@writes(ops.div, when=is_float)
def _(out: Writer, x: Term, y: Term) -> Term:
    root, divisor = y.made_by("SQRT"), scalar_of(out.node.inputs[1])
    if root is not None and scalar_of(out.node.inputs[0]) == 1 and y.type == out.result:
        return out.op("RSQRT", *root.inputs)
    if divisor and not y.rank and abs(math.frexp(divisor)[0]) == 0.5 and abs(divisor) > 2**-100:
        return out.binary("MUL", x, 1 / divisor)
    return out.op("DIV", x, y)


@writes(ops.atan2, needs="ATAN2")
def _(out: Writer, *xs: Term) -> Term:
    """The kernel does not broadcast."""
    shape = out.result.shape
    return out.op("ATAN2", *(x if shape is None else broadcast(out, x, shape=shape) for x in xs))


@writes(ops.neg)
def _(out: Writer, x: Term) -> Term:
    return out.op("NEG", x) if x.dtype.is_float else out.binary("SUB", 0, x)


@writes(ops.absolute)
def _(out: Writer, x: Term) -> Term:
    if x.dtype.is_float:
        return out.op("ABS", x)
    return x if x.dtype.is_unsigned else out.op("MAXIMUM", x, out.binary("SUB", 0, x))


@writes(ops.sign, when=is_float, needs="SIGN")
def _(out: Writer, x: Term) -> Term:
    return out.op("SIGN", x)


@writes(ops.is_nan)
def _(out: Writer, x: Term) -> Term:
    return out.op("NOT_EQUAL", x, x)


@writes(ops.select)
def _(out: Writer, condition: Term, x: Term, y: Term) -> Term:
    return out.select(condition, x, y)


@writes(ops.cast)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    if x.dtype is DType.FLOAT16 and x.initializer is not None and out.profile != "micro":
        return out.cast(out.emit("DEQUANTIZE", x.retyped(DType.FLOAT32), x), dtype)
    if x.initializer is not None and x.dtype.bits < dtype.bits and out.has("CAST", x.dtype):
        return out.op("CAST", x)  # A large weight stays narrow.
    if dtype.is_integer and dtype.bits < 8:
        low = dtype.finite_range[0]
        steps = out.binary("SUB", out.cast(x, DType.INT32), low)
        x = out.binary("ADD", out.binary("FLOOR_MOD", steps, 2**dtype.bits), low)
    return out.cast(x, dtype)


@writes(ops.relu)
def _(out: Writer, x: Term) -> Term:
    return out.op("RELU", x) if x.dtype.is_float else out.binary("MAXIMUM", x, 0)


RECTIFIERS = {
    (0, None): "RELU",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
    (0, 1): "RELU_0_TO_1",
}
"""The operator that clips to each range."""


@writes(ops.clip)
def _(out: Writer, x: Term, low: Term | None, high: Term | None) -> Term:
    ends: Any = tuple(map(scalar_of, out.node.inputs[1:]))
    op_type = RECTIFIERS.get(ends) if ends.count(None) == (low, high).count(None) else None
    if op_type and x.type == out.result and x.dtype.is_float and out.has(op_type, x.dtype):
        return out.op(op_type, x)
    x = x if low is None else out.binary("MAXIMUM", x, low)
    return x if high is None else out.binary("MINIMUM", x, high)


@writes(ops.leaky_relu)
def _(out: Writer, x: Term, *, slope: float) -> Term:
    return out.op("LEAKY_RELU", x, alpha=slope)


def _has_plain_slopes(node: Any) -> bool:
    x, y = node.inputs[0], node.outputs[0]
    return is_float(node) and x.has_rank and x.type == y.type and 0 < x.rank <= 4


@writes(ops.prelu, when=_has_plain_slopes)
def _(out: Writer, x: Term, slope: Term) -> Term:
    return out.op("PRELU", x, slope if slope.rank else out.reshaped(slope, [1]))


@writes(ops.elu, when=lambda node: node.params["alpha"] == 1)
def _(out: Writer, x: Term, *, alpha: float) -> Term:  # noqa: ARG001
    return out.op("ELU", x)


@writes(ops.gelu, needs="GELU")
def _(out: Writer, x: Term, *, approximate: bool) -> Term:
    return out.op("GELU", x, approximate=approximate)


def _random(op: AnyOp, op_type: str) -> None:
    @writes(op, needs=op_type)
    def _(out: Writer, *, shape: Any, dtype: DType, seed: int | None) -> Term:  # noqa: ARG001
        """Two seeds of 0 ask for other numbers in each process."""
        seeds, y = {"seed": seed or 0, "seed2": int(seed is not None)}, Term(out.result)
        return out.append(op_type, [out.sizes.vector(shape)], [y], seeds, is_effect=True)[0]


_random(ops.random_uniform, "RANDOM_UNIFORM")
_random(ops.random_normal, "RANDOM_STANDARD_NORMAL")


@writes(ops.power, when=is_float, needs="POW")
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("POW", x, y)


def _has_plain_exponent(node: Any) -> bool:
    x, y = node.inputs
    return is_float(node) and x.type == node.outputs[0].type and scalar_of(y) in (0.5, -0.5, 2, 3)


@writes(ops.power, when=_has_plain_exponent)
def _(out: Writer, x: Term, _: Term) -> Term:
    exponent = scalar_of(out.node.inputs[1])
    if exponent in (0.5, -0.5):
        return out.op("SQRT" if exponent == 0.5 else "RSQRT", x)
    square = out.op("MUL", x, x)
    return square if exponent == 2 else out.op("MUL", square, x)


@lowers(ops.rem, when=is_float)
def _(x: Value, y: Value) -> Value:
    size = ops.mod(ops.absolute(x), ops.absolute(y))
    return ops.select(x < 0, -size, size)


@lowers(ops.hard_sigmoid)
def _(x: Value, *, alpha: float, beta: float) -> Value:
    """RELU6 fuses into the operator before it, and the scale and the shift fold into a layer."""
    gain = 6 * alpha
    x = x if math.isclose(gain, 1, rel_tol=2e-7) else x * gain
    return ops.clip(x + 6 * beta, 0, 6) * (1 / 6)
