"""Matrix products, determinants and diagonals."""

from irimport import DType, OperandError, Value, ops
from irimport_mappings.common.indexing import merge_leading
from irimport_mappings.onnx.constants import zero
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("Det", to=ops.det)
rules.map("MatMul", to=ops.matmul)


# Before opset 7 `broadcast` had to be set for C to broadcast; the result is the same either way.
@rules.lower("Gemm", ignore=["broadcast"])
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: bool,
    transB: bool,
) -> Value:
    """Since opset 29 A may have any rank above 0."""
    if b.rank != 2:
        raise OperandError(f"B must be a matrix, not {b.type}")
    a = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    c = None if beta == 0 else c
    is_bias = c is None or (beta == 1 and c.shape == (b.shape[0 if transB else 1],))
    if a.dtype.is_float and alpha == 1 and is_bias:
        return ops.linear(a, b, c, transposed=transB)
    return _scaled_product(
        a, ops.transpose(b, perm=(1, 0) if transB else (0, 1)), c, alpha=alpha, beta=beta
    )


@ops.widened
def _scaled_product(a: Value, b: Value, c: Value | None, *, alpha: float, beta: float) -> Value:
    product = a @ b
    exact = a.dtype.is_float or all(f.is_integer() and f >= 0 for f in (alpha, beta))

    def scaled(x: Value, factor: float) -> Value:
        x = x if exact else ops.cast(x, dtype=DType.FLOAT64)
        return x if factor == 1 else x * factor

    result = scaled(product, alpha)
    if c is not None:
        result = result + ops.broadcast(scaled(c, beta), shape=product.shape)
    return ops.cast(result, dtype=a.dtype)


@rules.lower("GroupedMatMul")
def grouped_matmul(
    x: Value, weights: Value, group_indices: Value, bias: Value | None = None, *, transB: bool
) -> Value:
    """Shapes stay independent of the routing: few tokens fetch their matrices, many meet all."""
    (tokens, _), (groups, _, _), (routed, choices) = x.shape, weights.shape, group_indices.shape
    ops.require_equal(routed, tokens, "each token needs a row of group indices")
    chosen = ops.cast(ops.reshape(group_indices, shape=[tokens, choices]), dtype=DType.INT64)
    ops.require((chosen >= 0) & (chosen < groups), "a group index is out of range")

    def oriented(matrices: Value) -> Value:
        return ops.move_axis(matrices, -1, -2) if transB else matrices

    def by_chosen_groups() -> list[Value]:
        matrices = oriented(ops.gather(weights, chosen, axis=0))
        return [ops.squeeze(ops.unsqueeze(x, 1, 2) @ matrices, 2)]

    def by_all_groups() -> list[Value]:
        rows = chosen * tokens + ops.unsqueeze(ops.iota(size=tokens), 1)
        return [ops.gather(merge_leading(x @ oriented(weights), 2), rows, axis=0)]

    (y,) = ops.cond(ops.as_value(tokens * choices) < groups, by_chosen_groups, by_all_groups)
    return y if bias is None else y + ops.gather(bias, chosen, axis=0)


def _diagonal_numbers(x: Value) -> Value:
    """For each element of a matrix, how far it lies above the main diagonal."""
    rows, columns = x.shape[-2:]
    return ops.iota(size=columns) - ops.unsqueeze(ops.iota(size=rows), 1)


@rules.lower("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: bool) -> Value:
    diagonals, limit = _diagonal_numbers(x), ops.reshape(k, shape=()) if k else 0
    return ops.select(diagonals >= limit if upper else diagonals <= limit, x, zero(x.dtype))


@rules.lower("EyeLike")
def eye_like(x: Value, *, k: int, dtype: DType | None = None) -> Value:
    if x.rank != 2:
        raise OperandError(f"needs a matrix, not {x.type}")
    return ops.cast(ops.equal(_diagonal_numbers(x), k), dtype=dtype or x.dtype)
