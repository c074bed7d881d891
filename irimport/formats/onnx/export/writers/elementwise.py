"""Arithmetic, logic, activations, casts and random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.core.op import AnyOp
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import Condition, operand, runs_as, writes
from irimport.formats.onnx.export.writers.movement import expanded
from irimport.ir import Dim, DType


def same_as(op: AnyOp, op_type: str, *, since: int = 0, when: Condition | None = None) -> None:
    """Write an op that has no parameters as an operator that takes the same operands."""
    if op.decompose is not None:
        when = runs_as(op_type, when)
    writes(op, since=since, when=when)(lambda out, *terms: out.op(op_type, *terms))


def _on_bools(node: CoreNode, _: int) -> bool:
    return operand(node).dtype is DType.BOOL


def _has_equal(node: CoreNode, opset: int) -> bool:
    is_text = opset < 19 and operand(node).dtype is DType.STRING
    return not is_text or all(operand(node, index).constant is None for index in (0, 1))


for _op in (
    *(ops.add, ops.sub, ops.mul, ops.neg, ops.sign, ops.floor, ops.ceil, ops.sqrt),
    *(ops.exp, ops.log, ops.erf, ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan),
    *(ops.sinh, ops.cosh, ops.tanh, ops.asinh, ops.acosh, ops.atanh, ops.less),
    *(ops.relu, ops.sigmoid, ops.softplus, ops.softsign, ops.det),
):
    same_as(_op, _op.name.capitalize())

same_as(ops.absolute, "Abs")
same_as(ops.equal, "Equal", when=_has_equal)
same_as(ops.expm1, "Expm1", since=29)
same_as(ops.hard_swish, "HardSwish", since=14)
same_as(ops.is_nan, "IsNaN")
same_as(ops.less_equal, "LessOrEqual", since=12)
same_as(ops.log1p, "Log1p", since=29)
same_as(ops.mish, "Mish", since=18)
same_as(ops.mod, "Mod", when=lambda node, opset: opset >= 28 or operand(node).dtype.is_integer)
same_as(ops.power, "Pow")
same_as(ops.round_even, "Round")
same_as(ops.select, "Where")
# onnxruntime runs Swish by its function body, which it finds at no later opset.
same_as(ops.silu, "Swish", when=lambda _, opset: opset == 24)

for _op, _name in (
    (ops.bit_and, "And"),
    (ops.bit_or, "Or"),
    (ops.bit_xor, "Xor"),
    (ops.bit_not, "Not"),
):
    same_as(_op, f"Bitwise{_name}", since=18)
    same_as(_op, _name, when=_on_bools)


@writes(ops.div)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.quotient(out.result, x, y)


@writes(ops.maximum)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("Max", x, y)


@writes(ops.minimum)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("Min", x, y)


@writes(ops.rem)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("Mod", x, y, fmod=1)


def _is_plain_shift(node: CoreNode, opset: int) -> bool:
    """Before opset 28 only unsigned numbers shift, and only by less than their width."""
    x, amounts = operand(node), operand(node, 1).known
    is_inside = amounts is not None and bool((amounts < x.dtype.bits).all())
    return opset >= 28 or (x.dtype.is_unsigned and is_inside)


@writes(ops.shift_left, when=_is_plain_shift)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("BitShift", x, y, direction="LEFT")


@writes(ops.shift_right, when=_is_plain_shift)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("BitShift", x, y, direction="RIGHT")


def _has_scalar_bounds(node: CoreNode, _: int) -> bool:
    return all(bound is None or bound.tensor_type.shape == () for bound in node.inputs[1:])


@writes(ops.clip, when=_has_scalar_bounds)
def _(out: Writer, x: Term, low: Term | None, high: Term | None) -> Term:
    """To Clip an absent bound is the end of the finite range."""
    if x.dtype.is_float:
        low = low or out.constant(-math.inf, x.dtype)
        high = high or out.constant(math.inf, x.dtype)
    return out.op("Clip", x, low, high)


@writes(ops.elu, when=runs_as("Elu"))
def _(out: Writer, x: Term, *, alpha: float) -> Term:
    return out.op("Elu", x, alpha=alpha)


@writes(ops.leaky_relu, when=runs_as("LeakyRelu"))
def _(out: Writer, x: Term, *, slope: float) -> Term:
    return out.op("LeakyRelu", x, alpha=slope)


@writes(ops.hard_sigmoid, when=runs_as("HardSigmoid"))
def _(out: Writer, x: Term, *, alpha: float, beta: float) -> Term:
    return out.op("HardSigmoid", x, alpha=alpha, beta=beta)


def _keeps_its_shape(node: CoreNode, _: int) -> bool:
    return bool(node.outputs[0].type == operand(node).type and operand(node).dtype.is_float)


same_as(ops.prelu, "PRelu", when=_keeps_its_shape)


def _is_one_operator(node: CoreNode, opset: int) -> bool:
    since = {"silu": 28, "gelu": 29, "gelu_tanh": 29}.get(node.params["activation"])
    return since is not None and opset >= since and operand(node).type == operand(node, 1).type


@writes(ops.glu, when=_is_one_operator)
def _(out: Writer, gate: Term, x: Term, *, activation: str) -> Term:
    if activation == "silu":
        return out.op("SwiGLU", gate, x)
    return out.op("GeGLU", gate, x, approximate="tanh" if activation == "gelu_tanh" else "none")


@writes(ops.gelu, since=20, when=runs_as("Gelu"))
def _(out: Writer, x: Term, *, approximate: bool) -> Term:
    return out.op("Gelu", x, approximate="tanh" if approximate else "none")


@writes(ops.cast)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    return out.cast(x, dtype)


@writes(ops.bitcast)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    if x.dtype.is_integer and dtype.is_integer:  # These wrap around, which keeps their bits.
        return out.cast(x, dtype)
    out.check_dtype(dtype)
    return out.op("BitCast", x, to=DTYPE_CODES[dtype])


def _draws(op_type: str) -> Any:
    def write(out: Writer, *, shape: Sequence[Dim], dtype: DType, seed: int | None) -> Term:
        options = {"dtype": DTYPE_CODES[dtype], "seed": seed}
        if shape and all(isinstance(dim, int) for dim in shape):
            return out.op(op_type, shape=shape, **options)
        return out.op(f"{op_type}Like", expanded(out, out.constant(0, dtype), shape), **options)

    return write


writes(ops.random_normal)(_draws("RandomNormal"))
writes(ops.random_uniform)(_draws("RandomUniform"))
