"""What the kernels of LiteRT and of TensorFlow Lite Micro take, for the builtins that we write.

A row holds an operator, the positions of the inputs that are its data (`*` for all), the types of
plain numbers that LiteRT takes there, and those that Micro takes (`-` if it lacks the operator).
The types are `f`loat32, `d`ouble, `i`nt32, `l`ong, `b`ool, `c`har, `u`int8, `s`hort and `U`int32.
A final `=` marks an operator that only picks elements, so that its data has one scale.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from irimport.ir import DType

Profile: TypeAlias = Literal["litert", "micro"]

_TYPES = {
    "f": DType.FLOAT32,
    "d": DType.FLOAT64,
    "h": DType.FLOAT16,
    "H": DType.BFLOAT16,
    "i": DType.INT32,
    "l": DType.INT64,
    "b": DType.BOOL,
    "c": DType.INT8,
    "u": DType.UINT8,
    "s": DType.INT16,
    "S": DType.UINT16,
    "U": DType.UINT32,
}

_ROWS = """
ABS 0 fi f
ADD 01 fil fi
ARG_MAX 0 ficu fc
ARG_MIN 0 ficu fc
ASSIGN_VARIABLE 1 filbcus fibcs
ATAN2 01 f -
AVERAGE_POOL_2D 0 f f
BATCH_MATMUL 01 f f
BITCAST 0 filcusSU -
BITWISE_XOR 01 icusSU -
BROADCAST_TO 0 filbcus fibcus =
CALL_ONCE - f f
CAST 0 fdhHilbcusSU fibcs
CEIL 0 f f
CONCATENATION * filbcusU fibcs =
CONV_2D 0 f f
CONV_3D 0 f -
COS 0 f f
CUMSUM 0 fil f
CUSTOM - f f
DEPTHWISE_CONV_2D 0 f f
DEPTH_TO_SPACE 0 filcu fc =
DEQUANTIZE 0 hcus cus
DIV 01 fi fi
DYNAMIC_UPDATE_SLICE 01 filbc fics =
ELU 0 f f
EMBEDDING_LOOKUP - f -
EQUAL 01 filb fib
EXP 0 f f
EXPAND_DIMS 0 filbcusSU fcs =
FILL 1 filbcs fic =
FLOOR 0 f f
FLOOR_DIV 01 fi f
FLOOR_MOD 01 fil f
FULLY_CONNECTED 0 f f
GATHER 0 filbcus fc =
GELU 0 f -
HARD_SWISH 0 f f
IF - f f
LEAKY_RELU 0 f f
LESS 01 fil fi
LESS_EQUAL 01 fil fi
LOG 0 f f
LOGICAL_AND 01 b b
LOGICAL_NOT 0 b b
LOGICAL_OR 01 b b
LOGISTIC 0 f f
LOG_SOFTMAX 0 f f
MAXIMUM 01 filcus fics =
MAX_POOL_2D 0 fcus fcs =
MEAN 0 f f
MINIMUM 01 filcus fics =
MIRROR_PAD 0 filcus fc =
MUL 01 fil fi
NEG 0 fil f
NOT_EQUAL 01 filb fib
PAD 0 filcus fics =
PADV2 02 filcus fics =
POW 01 f -
PRELU 01 f f
QUANTIZE 0 fcus fcus
RANDOM_STANDARD_NORMAL - f -
RANDOM_UNIFORM - f -
RANGE 012 fi -
READ_VARIABLE - f f
REDUCE_ALL 0 b -
REDUCE_ANY 0 b -
REDUCE_MAX 0 filcus fc =
REDUCE_MIN 0 filcus - =
REDUCE_PROD 0 fil -
RELU 0 f f
RELU6 0 f f
RELU_0_TO_1 0 f -
RELU_N1_TO_1 0 f -
RESHAPE 0 fdhHilbcusSU fibcus =
RESIZE_BILINEAR 0 f f
RESIZE_NEAREST_NEIGHBOR 0 fcus fcs =
REVERSE_V2 0 filbcus - =
RIGHT_SHIFT 01 icusSU -
ROUND 0 f f
RSQRT 0 f f
SCATTER_ND 1 fil -
SELECT_V2 12 filbcus fcs =
SHAPE - f f
SIGN 0 fi -
SIN 0 f f
SLICE 0 filbcusU fibcs =
SOFTMAX 0 f f
SPACE_TO_DEPTH 0 filcu fc =
SPLIT 1 ficus fics =
SPLIT_V 0 filcus fics =
SQRT 0 f f
SQUARED_DIFFERENCE 01 f f
SQUEEZE 0 filbcusSU fibcs =
STRIDED_SLICE 0 filbcusU fibcs =
SUB 01 fil fi
SUM 0 fil f
TANH 0 f f
TILE 0 filbcu - =
TOPK_V2 0 filcu -
TRANSPOSE 0 filbcusU fcs =
TRANSPOSE_CONV 2 f f
UNSORTED_SEGMENT_MAX 0 fi -
VAR_HANDLE - f f
WHERE 0 b -
WHILE - f f
"""

FIXED_RESULTS = frozenset(
    {"ARG_MAX", "ARG_MIN", "EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL", "WHERE"}
)
"""The operators whose results do not have the type of their data."""

CARRIERS: Mapping[DType, Sequence[DType]] = {
    DType.BOOL: (DType.INT8, DType.INT32, DType.FLOAT32),
    **dict.fromkeys([DType.INT2, DType.INT4, DType.UINT2, DType.UINT4], (DType.INT8, DType.INT32)),
    DType.INT8: (DType.INT32, DType.FLOAT32),
    DType.UINT8: (DType.INT32, DType.FLOAT32),
    DType.INT16: (DType.INT32, DType.FLOAT32),
    DType.UINT16: (DType.INT32, DType.FLOAT32),
    DType.INT32: (DType.INT64,),
    DType.UINT32: (DType.INT64,),
}
"""The types that hold all numbers of another, for a kernel that lacks that one."""


@attrs.frozen
class Kernel:
    """An operator. `positions` are those of its data, or None for all inputs."""

    positions: Sequence[int] | None
    dtypes: Mapping[Profile, frozenset[DType]]
    is_selecting: bool

    def data(self, count: int) -> Sequence[int]:
        """The positions of the data among `count` inputs."""
        return range(count) if self.positions is None else self.positions


def _kernel(positions: str, litert: str, micro: str, *marks: str) -> Kernel:
    dtypes: dict[Profile, frozenset[DType]] = {
        "litert": frozenset(map(_TYPES.__getitem__, litert)),
        "micro": frozenset(map(_TYPES.__getitem__, micro.strip("-"))),
    }
    data = None if positions == "*" else [*map(int, positions.strip("-"))]
    return Kernel(data, dtypes, bool(marks))


KERNELS = {name: _kernel(*row) for name, *row in map(str.split, _ROWS.strip().splitlines())}
