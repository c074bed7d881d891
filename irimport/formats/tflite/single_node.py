"""Completing a model of one node. A file declares the element type of each result."""

from __future__ import annotations

from irimport.formats.tflite.dtypes import DTYPES
from irimport.ir import DType, GraphValue, IRNode, TensorType

_COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
_FLOAT_RESULTS = [
    "COMPLEX_ABS",
    "DEQUANTIZE",
    "IMAG",
    "REAL",
    "RANDOM_STANDARD_NORMAL",
    "RANDOM_UNIFORM",
]

_RESULTS: dict[str, tuple[DType | int | str, ...]] = {
    **dict.fromkeys(_COMPARISONS, (DType.BOOL,)),
    **dict.fromkeys(_FLOAT_RESULTS, (DType.FLOAT32,)),
    **dict.fromkeys(
        ["BUCKETIZE", "LSH_PROJECTION", "NON_MAX_SUPPRESSION_V4", "RANK"], (DType.INT32,)
    ),
    **dict.fromkeys(["MULTINOMIAL", "WHERE"], (DType.INT64,)),
    **dict.fromkeys(
        ["EMBEDDING_LOOKUP", "FILL", "SCATTER_ND", "SELECT", "SELECT_V2", "SPLIT"], (1,)
    ),
    **dict.fromkeys(["CONV_3D_TRANSPOSE", "ONE_HOT", "SPARSE_TO_DENSE", "TRANSPOSE_CONV"], (2,)),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], ("output_type",)),
    "CAST": ("out_data_type",),
    "EMBEDDING_LOOKUP_SPARSE": (4,),
    "HASHTABLE_LOOKUP": (2, DType.UINT8),
    "NON_MAX_SUPPRESSION_V5": (DType.INT32, DType.FLOAT32, DType.INT32),
    "RFFT2D": (DType.COMPLEX64,),
    "SHAPE": ("out_type",),
    "TOPK_V2": (0, DType.INT32),
    "UNIQUE": (0, "idx_out_type"),
}
"""The type of each result, where that is not the first input's: a type, that of an input, or an
option that names one. The last entry holds for all further results."""


def declare_results(node: IRNode) -> None:
    """Give the outputs of a new node the element types that its operator usually has."""
    sources = _RESULTS.get(node.op_type, (0,))
    for position, output in enumerate(node.outputs):
        source = sources[min(position, len(sources) - 1)]
        if isinstance(source, str):
            dtype = DTYPES.get(node.attributes[source].value) if source in node.attributes else None
        elif isinstance(source, int):
            like = node.inputs[source] if source < len(node.inputs) else None
            dtype = getattr(like and like.type, "dtype", None)
        else:
            dtype = source
        assert isinstance(output, GraphValue)
        output.type = TensorType(dtype or DType.INT32)
