"""Operators from integers to integers, which static quantization writes."""

from collections.abc import Sequence

from irimport import DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization import products
from irimport_mappings.onnx.quantization.linear import described, per_tensor, scalars
from irimport_mappings.onnx.windows import AutoPad, Ints, sliding

rules = new_family()


def _reals(x: Value, scale: Value, zero_point: Value | None) -> Value:
    return ops.dequantize(*described(x, scale, zero_point))


def _codes(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return ops.quantize(x, *scalars(scale, zero_point, dtype), dtype=dtype)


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
    terms = *described(a, a_scale, a_zero), *described(b, b_scale, b_zero)
    return ops.quantized_add(*terms, *scalars(y_scale, y_zero, a.dtype))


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
    factors = *described(a, a_scale, a_zero), *described(b, b_scale, b_zero)
    return ops.quantized_mul(*factors, *scalars(y_scale, y_zero, a.dtype))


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
    operands = *described(x, scale, zero), *scalars(y_scale, y_zero, x.dtype)
    return ops.quantized_mean(*operands, axes=axes, keep=True)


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
    """Unlike AveragePool, with `count_include_pad` it counts what `ceil_mode` lets hang over."""
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    return ops.quantized_average_pool(
        *described(x, scale, zero),
        *scalars(y_scale, y_zero, x.dtype),
        window=kernel_shape,
        count_padding=count_include_pad,
        channels_last=channels_last,
        **sliding(sizes, kernel_shape, auto_pad, pads, strides, None, ceil_mode=ceil_mode),
    )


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
    if b.rank != 2:
        raise InvalidModelError(f"B must be a matrix, not {b.type}")
    a_scale, a_zero = scalars(a_scale if alpha == 1 else alpha * a_scale, a_zero, a.dtype)
    result = None if y_scale is None else scalars(y_scale, y_zero, a.dtype)
    if result and (c is None or c.rank == 1) and products.is_layer(b, [], [b_scale, b_zero]):
        operands = a, a_scale, a_zero, b, b_scale, b_zero, *result, c
        return ops.quantized_matmul(*operands, transposed=transB)
    b = ops.transpose(b, perm=(1, 0) if transB else (0, 1))
    total = products.matmul_integer(a, b, a_zero, b_zero)
    total, scale = total + c if c else total, a_scale * per_tensor(b_scale)
    if result is None:
        return ops.cast(total, dtype=DType.FLOAT32) * scale
    return ops.requantize(total, scale, None, *result)
