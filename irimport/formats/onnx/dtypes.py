"""The numbers by which ONNX names element types."""

from irimport.ir.dtypes import DType
from irimport.ir.errors import InvalidModelError

DTYPE_CODES = {
    DType.FLOAT32: 1,
    DType.UINT8: 2,
    DType.INT8: 3,
    DType.UINT16: 4,
    DType.INT16: 5,
    DType.INT32: 6,
    DType.INT64: 7,
    DType.STRING: 8,
    DType.BOOL: 9,
    DType.FLOAT16: 10,
    DType.FLOAT64: 11,
    DType.UINT32: 12,
    DType.UINT64: 13,
    DType.COMPLEX64: 14,
    DType.COMPLEX128: 15,
    DType.BFLOAT16: 16,
    DType.FLOAT8_E4M3FN: 17,
    DType.FLOAT8_E4M3FNUZ: 18,
    DType.FLOAT8_E5M2: 19,
    DType.FLOAT8_E5M2FNUZ: 20,
    DType.UINT4: 21,
    DType.INT4: 22,
    DType.FLOAT4_E2M1FN: 23,
    DType.FLOAT8_E8M0FNU: 24,
    DType.UINT2: 25,
    DType.INT2: 26,
    DType.FLOAT6_E2M3FN: 27,
    DType.FLOAT6_E3M2FN: 28,
}
_BY_CODE = {code: dtype for dtype, code in DTYPE_CODES.items()}


def dtype_from_code(code: int) -> DType:
    """The element type numbered `code`."""
    if code not in _BY_CODE:
        raise InvalidModelError(
            f"unknown element type {code}: the model is damaged, or needs a newer irimport"
        )
    return _BY_CODE[code]
