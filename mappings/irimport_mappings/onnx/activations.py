"""Activation functions, and the softmax family."""

from collections.abc import Callable
from typing import Literal

from irimport import DType, NodeContext, Value, attr, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("Elu", to=ops.elu, alpha=attr("alpha"))
rules.map("HardSigmoid", to=ops.hard_sigmoid, alpha=attr("alpha"), beta=attr("beta"))
rules.map("HardSwish", to=ops.hard_swish)
rules.map("LeakyRelu", to=ops.leaky_relu, slope=attr("alpha"))
rules.map("Mish", to=ops.mish)
rules.map("Relu", to=ops.relu)
rules.map("Sigmoid", to=ops.sigmoid)
rules.map("Softplus", to=ops.softplus)
rules.map("Softsign", to=ops.softsign)
rules.map("Softmax", since=13, to=ops.softmax, axis=attr("axis"))
rules.map("LogSoftmax", since=13, to=ops.log_softmax, axis=attr("axis"))


@rules.lower("Celu")
@ops.widened
def celu(x: Value, *, alpha: float) -> Value:
    return ops.relu(x) + ops.minimum(0, alpha * ops.expm1(x / alpha))


@rules.lower("Selu")
@ops.widened
def selu(x: Value, *, alpha: float, gamma: float) -> Value:
    return gamma * ops.elu(x, alpha=alpha)


@rules.lower("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return ops.gelu(x, approximate=approximate == "tanh")


@rules.lower("GeGLU")
def gated_gelu(a: Value, b: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return gelu(a, approximate=approximate) * b


@rules.lower("Swish")
@ops.widened
def swish(x: Value, *, alpha: float) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@rules.lower("SwiGLU")
def gated_swish(a: Value, b: Value, *, alpha: float) -> Value:
    return swish(a, alpha=alpha) * b


@rules.lower("ThresholdedRelu")
@ops.widened
def thresholded_relu(x: Value, *, alpha: float) -> Value:
    return ops.select(x > alpha, x, 0)


@rules.lower("Shrink")
def shrink(x: Value, *, bias: float, lambd: float) -> Value:
    real = ops.cast(x, dtype=x.dtype.widened if x.dtype.is_float else DType.FLOAT64)
    shrunk = ops.select(real < -lambd, real + bias, ops.select(real > lambd, real - bias, 0))
    return ops.cast(shrunk, dtype=x.dtype)


@rules.lower("PRelu")
def parametric_relu(x: Value, slope: Value, *, node: NodeContext) -> Value:
    """Before opset 7 a vector of slopes has one for each channel, instead of broadcasting."""
    if node.version < 7 and slope.rank == 1 and x.rank > 2:
        slope = ops.unsqueeze(slope, *range(1, x.rank - 1))
    return ops.prelu(x, slope)


@rules.lower("Hardmax", since=13)
def hardmax(x: Value, *, axis: int) -> Value:
    is_top = ops.equal(x, ops.reduce_max(x, axes=[axis], keep=True))
    tops_so_far = ops.cumsum(ops.cast(is_top, dtype=DType.INT32), axis=axis)
    return ops.cast(is_top & ops.equal(tops_so_far, 1), dtype=x.dtype)


def _over_trailing_axes(op_type: str, normalize: Callable[..., Value]) -> None:
    @rules.lower(op_type, until=12)
    def over_trailing_axes(x: Value, *, axis: int) -> Value:
        """Before opset 13 all axes from `axis` on count as one."""
        axis = ops.normalize_axis(axis, x.rank)
        rows = ops.reshape(x, shape=[*x.shape[:axis], dims.product(x.shape[axis:])])
        return ops.reshape(normalize(rows, axis=-1), shape=x.shape)


_over_trailing_axes("Softmax", ops.softmax)
_over_trailing_axes("LogSoftmax", ops.log_softmax)
_over_trailing_axes("Hardmax", hardmax)
