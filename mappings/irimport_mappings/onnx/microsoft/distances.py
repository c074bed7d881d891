"""The distances that skl2onnx writes for nearest neighbours and Gaussian processes."""

from typing import Literal

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("com.microsoft::CDist")
def distances(
    a: Value, b: Value, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"
) -> Value:
    """By way of a product, since all differences at once may not fit in memory.

    Its terms cancel for rows that are close, which float64 makes up for.
    """
    if (a.rank, b.rank) != (2, 2):
        raise OperandError(f"needs two matrices, not {a.type} and {b.type}")
    x, y = (ops.cast(rows, dtype=DType.FLOAT64) for rows in (a, b))
    lengths = ops.reduce_sum(x * x, axes=[1], keep=True) + ops.reduce_sum(y * y, axes=[1])
    squares = ops.relu(lengths - 2 * ops.linear(x, y, transposed=True))
    return ops.cast(ops.sqrt(squares) if metric == "euclidean" else squares, dtype=a.dtype)
