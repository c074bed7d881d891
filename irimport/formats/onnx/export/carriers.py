"""Computing in a wider type where an operator lacks that of its operands."""

from __future__ import annotations

import functools

from irimport.formats.onnx.constraints import constraints_of
from irimport.ir import DType

_8, _16 = {DType.INT8, DType.UINT8}, {DType.INT16, DType.UINT16}
_UNSIGNED = {DType.UINT32, DType.UINT64}
_NARROW = {dtype for dtype in DType if 0 < dtype.bits < 8 or (dtype.is_float and dtype.bits == 8)}

_WITHOUT_FLOAT64 = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv", "ConvTranspose"),
    *("Cosh", "Det", "Elu", "Gelu", "GridSample", "GRU", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("LRN", "LSTM", "Mish", "PRelu", "RNN", "Sinh", "Softplus", "Softsign", "Tan"),
)
_NO_IMAGES = _16 | _UNSIGNED | {DType.BOOL, DType.INT64, DType.BFLOAT16, DType.STRING}

_UNIMPLEMENTED = {
    **{op_type: {DType.FLOAT64} for op_type in _WITHOUT_FLOAT64},
    "ArgMax": _16 | _UNSIGNED,
    "ArgMin": _16 | _UNSIGNED,
    "Clip": _16,
    "CumSum": _UNSIGNED,
    "DepthToSpace": _NO_IMAGES | {DType.INT32},
    "Einsum": _8 | _16 | _UNSIGNED,
    "Expand": {DType.BFLOAT16},
    "Gemm": _UNSIGNED,
    "Max": _16,
    "Min": _16,
    "Pad": _16 | {DType.BFLOAT16},
    "Pow": _8 | _16 | _UNSIGNED,
    "ReduceMax": _UNSIGNED,
    "ReduceMean": _UNSIGNED,
    "ReduceMin": _UNSIGNED,
    "ReduceProd": _UNSIGNED,
    "ReduceSum": _UNSIGNED,
    "Relu": {DType.INT16, DType.INT64},
    "Resize": _NO_IMAGES | {DType.FLOAT64},
    "SpaceToDepth": _NO_IMAGES | {DType.INT32},
    "Tile": {DType.BFLOAT16},
    "TopK": {DType.UINT16, *_UNSIGNED},
    "Where": _16 | {DType.BOOL, DType.UINT64, DType.BFLOAT16},
}
"""Types that the specification allows, and for which onnxruntime has no kernel."""

_TAKING_NARROW = {"Cast", "DequantizeLinear", "QuantizeLinear", "Identity", "Shape", "If", "Loop"}
"""Runtimes have few other kernels for types that only store numbers."""

_SIGN_BLIND = {"Where", "CumSum", "ReduceSum", "ReduceProd", "Neg", "Gemm", "Einsum"}
"""These give the same bits for int64 as for uint64."""

_WIDER = (DType.UINT8, DType.INT8, DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)


def has_kernel(op_type: str, dtype: DType) -> bool:
    """Whether onnxruntime runs an operator on `dtype`. If not, a composite is better decomposed."""
    return dtype not in _UNIMPLEMENTED.get(op_type, ())


@functools.cache
def carrier(domain: str, op_type: str, version: int, variable: str, dtype: DType) -> DType | None:
    """The type in which to give `dtype` to an operator: itself if it can be, and None if none."""
    allowed = constraints_of(domain, op_type, version).dtypes[variable]
    shunned = _UNIMPLEMENTED.get(op_type, set()) | (set() if op_type in _TAKING_NARROW else _NARROW)
    runnable = allowed - shunned
    if dtype in runnable or (variable, op_type) == ("B", "Where"):
        return dtype
    if dtype is DType.UINT64 and op_type in _SIGN_BLIND:
        return DType.INT64
    wider = next((each for each in _WIDER if each in runnable and _holds(each, dtype)), None)
    return wider or (dtype if dtype in allowed else None)


def _holds(wide: DType, narrow: DType) -> bool:
    if narrow.is_float:
        return wide.is_float and narrow.bits < wide.bits
    if not narrow.is_integer and narrow is not DType.BOOL:
        return False
    if wide.is_float:
        return 2 * narrow.bits <= wide.bits
    (low, high), (least, greatest) = narrow.finite_range, wide.finite_range
    return least <= low and high <= greatest
