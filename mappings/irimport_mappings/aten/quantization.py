"""The quantize and dequantize operators of PT2E, and fake quantization."""

from irimport import DType, RuleSet, UnsupportedError, Value, ops
from irimport_mappings.aten.axes import along
from irimport_mappings.aten.family import lower

rules = RuleSet("pt2")


def _names(names: str) -> str:
    return " ".join(f"quantized_decomposed::{name}" for name in names.split())


def _in_type(x: Value, dtype: DType) -> Value:
    """A stored scale or zero point stays a stored tensor, in the type that the core op takes."""
    if x.dtype is not dtype and x.initializer is not None:
        return ops.constant(x.constant, dtype)
    return ops.cast(x, dtype=dtype)


def _quantized(x: Value, scale: Value, zero: Value, low: int, high: int, dtype: DType) -> Value:
    if not dtype.is_integer:
        raise UnsupportedError(f"only integers are quantized to, not {dtype}")
    x = ops.cast(x, dtype=DType.FLOAT32)
    y = ops.quantize(x, _in_type(scale, x.dtype), _in_type(zero, dtype), dtype=dtype)
    return y if (low, high) == dtype.finite_range else ops.clip(y, low, high)


def _dequantized(x: Value, scale: Value, zero: Value | None, dtype: DType | None) -> Value:
    y = ops.dequantize(x, _in_type(scale, DType.FLOAT32), zero and _in_type(zero, x.dtype))
    return ops.cast(y, dtype=dtype or DType.FLOAT32)


def _scalar(x: Value) -> Value:
    return ops.reshape(x, shape=())


@lower(rules, _names("quantize_per_tensor"))
def quantize(
    x: Value, *, scale: float, zero_point: int, quant_min: int, quant_max: int, dtype: DType
) -> Value:
    return _quantized(x, ops.constant(scale), ops.constant(zero_point), quant_min, quant_max, dtype)


@lower(rules, _names("quantize_per_tensor.tensor quantize_per_tensor.tensor2"))
def quantize_dynamic(
    x: Value,
    scale: Value,
    zero: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    quant_min: int = 0,
    quant_max: int = 0,
    dtype: DType,
) -> Value:
    if low is None or high is None:
        return _quantized(x, _scalar(scale), _scalar(zero), quant_min, quant_max, dtype)
    least, most = map(int, dtype.finite_range)
    y = _quantized(x, _scalar(scale), _scalar(zero), least, most, dtype)
    return ops.clip(y, *(_in_type(_scalar(each), dtype) for each in (low, high)))


@lower(rules, _names("quantize_per_channel"))
def quantize_per_channel(
    x: Value,
    scales: Value,
    zeros: Value,
    *,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: DType,
) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    scales, zeros = _in_type(scales, DType.FLOAT32), _in_type(zeros, dtype)
    scales, zeros = (along(each, axis, x.rank) for each in (scales, zeros))
    return _quantized(x, scales, zeros, quant_min, quant_max, dtype)


@lower(rules, _names("quantize_per_token"))
def quantize_per_token(
    x: Value, scales: Value, zeros: Value, *, quant_min: int, quant_max: int, dtype: DType
) -> Value:
    return _quantized(x, scales, zeros, quant_min, quant_max, dtype)


_RANGE = ["quant_min", "quant_max", "dtype"]


@lower(rules, _names("dequantize_per_tensor"), ignore=_RANGE)
def dequantize(x: Value, *, scale: float, zero_point: int, out_dtype: DType | None = None) -> Value:
    return _dequantized(x, ops.constant(scale), ops.constant(zero_point), out_dtype)


@lower(rules, _names("dequantize_per_tensor.tensor dequantize_per_tensor.tensor2"), ignore=_RANGE)
def dequantize_dynamic(
    x: Value, scale: Value, zero: Value, *, out_dtype: DType | None = None
) -> Value:
    return _dequantized(x, _scalar(scale), _scalar(zero), out_dtype)


@lower(rules, _names("dequantize_per_channel"), ignore=_RANGE)
def dequantize_per_channel(
    x: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    axis: int,
    out_dtype: DType | None = None,
) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    zeros = zeros and along(_in_type(zeros, x.dtype), axis, x.rank)
    return _dequantized(x, along(_in_type(scales, DType.FLOAT32), axis, x.rank), zeros, out_dtype)


@lower(rules, _names("dequantize_per_token"), ignore=_RANGE)
def dequantize_per_token(x: Value, scales: Value, zeros: Value, *, output_dtype: DType) -> Value:
    return _dequantized(x, scales, zeros, output_dtype)


def _in_groups(x: Value, size: int) -> Value:
    size = min(size, x.shape[-1]) if isinstance(x.shape[-1], int) else size
    return ops.reshape(x, shape=[x.size // size, size])


def _column(x: Value) -> Value:
    return ops.reshape(x, shape=[x.size, 1])


@lower(rules, _names("quantize_per_channel_group"))
def quantize_groups(
    x: Value,
    scales: Value,
    zeros: Value,
    *,
    quant_min: int,
    quant_max: int,
    dtype: DType,
    group_size: int,
) -> Value:
    y = _quantized(
        _in_groups(x, group_size), _column(scales), _column(zeros), quant_min, quant_max, dtype
    )
    return ops.reshape(y, shape=x.shape)


@lower(rules, _names("dequantize_per_channel_group"), ignore=_RANGE)
def dequantize_groups(
    x: Value, scales: Value, zeros: Value | None = None, *, group_size: int, output_dtype: DType
) -> Value:
    y = _dequantized(
        _in_groups(x, group_size), _column(scales), zeros and _column(zeros), output_dtype
    )
    return ops.reshape(y, shape=x.shape)


def _extremes(x: Value) -> tuple[Value, Value]:
    """The range of `x`, widened to hold 0."""
    x, axes = ops.cast(x, dtype=DType.FLOAT32), range(x.rank)
    return ops.minimum(ops.reduce_min(x, axes=axes), 0), ops.maximum(
        ops.reduce_max(x, axes=axes), 0
    )


def _as_results(scale: Value, zero: Value) -> list[Value]:
    pairs = (scale, DType.FLOAT64), (zero, DType.INT64)
    return [ops.cast(ops.reshape(each, shape=[1]), dtype=dtype) for each, dtype in pairs]


@lower(rules, _names("choose_qparams.tensor"), ignore=["dtype"])
def choose_qparams(x: Value, *, quant_min: int, quant_max: int, eps: float) -> list[Value]:
    low, high = _extremes(x)
    scale = ops.maximum((high - low) / (quant_max - quant_min), eps)
    return _as_results(
        scale, ops.clip(quant_min - ops.round_even(low / scale), quant_min, quant_max)
    )


@lower(rules, _names("choose_qparams_symmetric.tensor"))
def choose_symmetric_qparams(
    x: Value, *, quant_min: int, quant_max: int, eps: float, dtype: DType
) -> list[Value]:
    low, high = _extremes(x)
    scale = ops.maximum(ops.maximum(-low, high) / ((quant_max - quant_min) / 2), eps)
    return _as_results(scale, ops.constant(128 if dtype is DType.UINT8 else 0))


def _faked(x: Value, scale: Value, zero: Value, low: int, high: int) -> Value:
    fitting = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32)
    dtype = next(
        each for each in fitting if each.finite_range[0] <= low <= high <= each.finite_range[1]
    )
    return _dequantized(_quantized(x, scale, zero, low, high, dtype), scale, zero, x.dtype)


@lower(rules, "fake_quantize_per_tensor_affine")
def fake_quantize(
    x: Value, *, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Value:
    return _faked(x, ops.constant(scale), ops.constant(zero_point), quant_min, quant_max)


@lower(rules, "fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine")
def fake_quantize_per_channel(
    x: Value, scales: Value, zeros: Value, *, axis: int = -1, quant_min: int, quant_max: int
) -> Value:
    if not zeros.dtype.is_integer:
        raise UnsupportedError("its zero points must be integers")
    scales, zeros = (
        _scalar(each) if each.size == 1 else along(each, axis % x.rank, x.rank)
        for each in (scales, zeros)
    )
    return _faked(x, scales, zeros, quant_min, quant_max)
