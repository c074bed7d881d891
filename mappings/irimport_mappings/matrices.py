"""Matrix products."""

from irimport import DType, Value, ops
from irimport_mappings.family import new_family

rules = new_family()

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
    a = ops.transpose(a, perm=(1, 0) if transA else (0, 1))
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
