"""Operators from codes to codes, which static quantization writes. Each works on real numbers."""

from collections.abc import Sequence

from irimport import DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx import pooling
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization import linear, products
from irimport_mappings.onnx.windows import AutoPad, Ints

rules = new_family()


def _reals(x: Value, scale: Value, zero_point: Value | None) -> Value:
    return ops.dequantize(x, _scalar(scale), zero_point and _scalar(zero_point))


def _codes(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return linear.quantized(x, _scalar(scale), zero_point and _scalar(zero_point), dtype)


def _scalar(x: Value) -> Value:
    return ops.reshape(x, shape=())


@rules.lower("com.microsoft::QLinearAdd")
def add(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    """Where scales stand as 1 to 2, ties abound. Adding in the result's steps keeps them exact."""
    steps = _reals(a, a_scale / y_scale, a_zero) + _reals(b, b_scale / y_scale, b_zero)
    if y_zero is not None:
        steps = steps + ops.cast(_scalar(y_zero), dtype=steps.dtype)
    return _codes(steps, ops.constant(1, steps.dtype), None, a.dtype)


@rules.lower("com.microsoft::QLinearMul")
def mul(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    return _codes(_reals(a, a_scale, a_zero) * _reals(b, b_scale, b_zero), y_scale, y_zero, a.dtype)


@rules.lower("com.microsoft::QLinearSigmoid")
def sigmoid(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None
) -> Value:
    return _codes(ops.sigmoid(_reals(x, scale, zero)), y_scale, y_zero, x.dtype)


@rules.lower("com.microsoft::QLinearLeakyRelu")
def leaky_relu(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _codes(ops.leaky_relu(_reals(x, scale, zero), slope=alpha), y_scale, y_zero, x.dtype)


@rules.lower("com.microsoft::QLinearSoftmax")
def softmax(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is that of the Softmax which it replaces."""
    reals, axis = _reals(x, scale, zero), ops.normalize_axis(axis, x.rank)
    if opset < 13:
        reals = ops.reshape(reals, shape=[*x.shape[:axis], dims.product(x.shape[axis:])])
    y = ops.reshape(ops.softmax(reals, axis=axis), shape=x.shape)
    return _codes(y, y_scale, y_zero, x.dtype)


@rules.lower("com.microsoft::QLinearWhere")
def where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    y = ops.select(condition, _reals(a, a_scale, a_zero), _reals(b, b_scale, b_zero))
    return _codes(y, y_scale, y_zero, a.dtype)


@rules.lower("com.microsoft::QLinearConcat")
def concat(y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    if not inputs or len(inputs) % 3:
        raise InvalidModelError("takes each tensor with its scale and its zero point")
    parts = map(_reals, inputs[::3], inputs[1::3], inputs[2::3])
    return _codes(ops.concat(*parts, axis=axis), y_scale, y_zero, y_zero.dtype)


@rules.lower("com.microsoft::QLinearGlobalAveragePool")
def global_average_pool(
    x: Value,
    scale: Value,
    zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: bool = False,
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    y = ops.reduce_mean(_reals(x, scale, zero), axes=axes, keep=True)
    return _codes(y, y_scale, y_zero, x.dtype)


@rules.lower("com.microsoft::QLinearAveragePool")
def average_pool(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    channels = -1 if channels_last else 1
    y = pooling.average_pool(
        ops.move_axis(_reals(x, scale, zero), channels, 1),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _codes(ops.move_axis(y, 1, channels), y_scale, y_zero, x.dtype)


@rules.lower("com.microsoft::QGemm")
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """C is in the steps of the integer product. Without `y_scale` the result stays real."""
    a = ops.transpose(a, perm=(1, 0) if transA else (0, 1))
    b = ops.transpose(b, perm=(1, 0) if transB else (0, 1))
    total = products.matmul_integer(a, b, a_zero, b_zero)
    steps = ops.cast(total + c if c else total, dtype=DType.FLOAT32)
    scale = alpha * _scalar(a_scale) * b_scale
    if y_scale is None:
        return steps * scale
    one = ops.constant(1, DType.FLOAT32)
    return _codes(steps * (scale / y_scale), one, y_zero, (y_zero or a).dtype)
