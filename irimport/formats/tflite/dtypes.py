"""The numbers by which the format names element types."""

from irimport.ir import DType

RESOURCE = 13
"""The type of a handle of a variable."""

DTYPES = {
    0: DType.FLOAT32,
    1: DType.FLOAT16,
    2: DType.INT32,
    3: DType.UINT8,
    4: DType.INT64,
    5: DType.STRING,
    6: DType.BOOL,
    7: DType.INT16,
    8: DType.COMPLEX64,
    9: DType.INT8,
    10: DType.FLOAT64,
    11: DType.COMPLEX128,
    12: DType.UINT64,
    RESOURCE: None,
    14: None,  # A variant, which only TensorFlow's own operators can look into.
    15: DType.UINT32,
    16: DType.UINT16,
    17: DType.INT4,
    18: DType.BFLOAT16,
    19: DType.INT2,
    20: DType.UINT4,
    21: DType.FLOAT8_E4M3FN,
    22: DType.FLOAT8_E5M2,
}

DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items() if dtype}
