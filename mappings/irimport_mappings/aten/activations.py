"""Activations, softmax and dropout."""

from typing import Literal

from irimport import DType, RuleSet, UnsupportedError, Value, attr, ops
from irimport_mappings.aten.axes import along, axis_of, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted

rules = RuleSet("pt2")

rules.map("aten::relu", to=ops.relu)
rules.map("aten::silu", to=ops.silu)
rules.map("aten::mish", to=ops.mish)
rules.map("aten::hardswish", to=ops.hard_swish)
rules.map("aten::hardsigmoid", to=ops.hard_sigmoid)
rules.map("aten::leaky_relu", to=ops.leaky_relu, slope=attr("negative_slope"))

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_LINEAR_SOFTPLUS = 20
"""From here on softplus is its argument, to float32's precision."""


@lower(rules, "gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return ops.gelu(x, approximate=approximate == "tanh")


@lower(rules, "hardtanh")
def hardtanh(x: Value, low: Number, high: Number) -> Value:
    return ops.clip(x, converted(low, x.dtype), converted(high, x.dtype))


@lower(rules, "relu6")
def relu6(x: Value) -> Value:
    return ops.clip(x, 0, 6)


@lower(rules, "elu")
def elu(x: Value, *, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale != 1:
        x = ops.select(x > 0, x, alpha * ops.expm1(x * input_scale))
    return (x if input_scale != 1 else ops.elu(x, alpha=alpha)) * scale


@lower(rules, "selu")
def selu(x: Value) -> Value:
    return elu(x, alpha=_SELU_ALPHA, scale=_SELU_SCALE, input_scale=1)


@lower(rules, "celu")
def celu(x: Value, *, alpha: float) -> Value:
    return elu(x, alpha=alpha, scale=1, input_scale=1 / alpha)


@lower(rules, "prelu")
def prelu(x: Value, weight: Value) -> Value:
    slopes = along(weight, 1, x.rank) if x.rank > 1 else ops.reshape(weight, shape=[1] * x.rank)
    return ops.prelu(x, slopes)


rules.map("aten::_prelu_kernel", to=ops.prelu)


@lower(rules, "rrelu")
def rrelu(x: Value, low: Number, high: Number, *, training: bool) -> Value:
    if training or None in (low.literal, high.literal):
        raise UnsupportedError("its random slopes are not imported. Call eval() before exporting")
    return ops.leaky_relu(x, slope=(low.literal + high.literal) / 2)


@lower(rules, "softplus")
def softplus(x: Value, *, beta: float, threshold: float) -> Value:
    y = ops.softplus(x * beta) / beta
    is_same = threshold >= _LINEAR_SOFTPLUS and x.dtype is not DType.FLOAT64
    return y if is_same else ops.select(x * beta > threshold, x, y)


@lower(rules, "log_sigmoid")
def log_sigmoid(x: Value) -> Value:
    return -ops.softplus(-x)


@lower(rules, "threshold")
def threshold(x: Value, limit: Number, value: Number) -> Value:
    return ops.select(x <= converted(limit, x.dtype), converted(value, x.dtype), x)


@lower(rules, "hardshrink")
def hardshrink(x: Value, *, lambd: float) -> Value:
    return ops.select(ops.absolute(x) <= lambd, 0, x)


@lower(rules, "softshrink")
def softshrink(x: Value, *, lambd: float) -> Value:
    return x - ops.clip(x, -lambd, lambd)


@lower(rules, "glu")
def glu(x: Value, *, dim: int) -> Value:
    kept, gate = ops.split(x, axis=dim, sizes=[x.shape[dim] // 2] * 2)
    return ops.glu(gate, kept, activation="sigmoid")


@lower(rules, "softmax.int _softmax special_softmax")
def softmax(
    x: Value, *, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> Value:
    y = converted(with_axis(x), DType.FLOAT32 if half_to_float else dtype)
    return ops.reshape(ops.softmax(y, axis=axis_of(x, dim)), shape=x.shape)


@lower(rules, "log_softmax.int _log_softmax special_log_softmax")
def log_softmax(
    x: Value, *, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> Value:
    y = converted(with_axis(x), DType.FLOAT32 if half_to_float else dtype)
    return ops.reshape(ops.log_softmax(y, axis=axis_of(x, dim)), shape=x.shape)


@lower(rules, "_safe_softmax")
def safe_softmax(x: Value, *, dim: int, dtype: DType | None = None) -> Value:
    """A row that is all -inf gives zeros."""
    peak = ops.reduce_max(x, axes=[dim] * bool(x.rank), keep=True)
    return ops.select(ops.equal(peak, -float("inf")), 0, softmax(x, dim=dim, dtype=dtype))


@lower(rules, "dropout")
def dropout(x: Value, *, p: float, train: bool) -> Value:
    if train:
        return native_dropout(x, p=p, train=True)[0]
    return ops.dropout(x, ratio=p) if 0 < p < 1 and x.dtype.is_float else x


@lower(rules, "native_dropout")
def native_dropout(x: Value, *, p: float, train: bool | None = None) -> tuple[Value, ...]:
    if train is False or p == 0:
        return dropout(x, p=p, train=False), ops.full(x.shape, True, DType.BOOL)
    if p == 1:
        return x * 0, ops.full(x.shape, False, DType.BOOL)
    return ops.dropout_training(x, ratio=p)


@lower(rules, "feature_dropout")
def feature_dropout(x: Value, *, p: float, train: bool) -> Value:
    """Whole channels are dropped."""
    ones = ops.full([*x.shape[:2], *[1] * (x.rank - 2)], 1, x.dtype)
    kept = dropout(ones, p=p, train=train)
    return x if kept is ones else x * kept


@lower(rules, "alpha_dropout feature_alpha_dropout")
def alpha_dropout(x: Value, *, p: float, train: bool) -> Value:
    if train and p:
        raise UnsupportedError("it is imported only for inference. Call eval() before exporting")
    return x
