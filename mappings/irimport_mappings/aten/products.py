"""Matrix products, and distances."""

import itertools
import string
from collections.abc import Sequence

from irimport import DType, RuleSet, UnsupportedError, Value, ops
from irimport_mappings.aten import complex_numbers
from irimport_mappings.aten.arithmetic import add, mul, scaled
from irimport_mappings.aten.axes import flat
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import (
    Number,
    converted,
    floats,
    is_complex,
    is_literal,
    promoted,
)
from irimport_mappings.aten.reductions import norm_of
from irimport_mappings.common.einsum import einsum

rules = RuleSet("pt2")

rules.lower("aten::einsum", ignore=["path"])(einsum)
rules.map("aten::linalg_det", to=ops.det)
rules.map("aten::det", to=ops.det)


@lower(rules, "matmul mm bmm mv dot linalg_matmul")
def matmul(x: Value, y: Value) -> Value:
    return complex_numbers.ARITHMETIC[ops.matmul](x, y) if is_complex(x.dtype) else x @ y


@lower(rules, "_int_mm")
def int_mm(x: Value, y: Value) -> Value:
    return ops.integer_matmul(x, y)


@lower(rules, "linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank != 2 or not x.dtype.is_float:
        y = matmul(x, ops.move_axis(weight, 0, -1))
        return y if bias is None else add(y, bias)
    if bias is None or bias.shape == weight.shape[:1]:
        return ops.linear(x, weight, bias, transposed=True)
    return ops.linear(x, weight, transposed=True) + bias


def _accumulated(start: Value, product: Value, beta: Number, alpha: Number) -> Value:
    """With a `beta` of 0, not even a NaN in `start` counts."""
    total = converted(scaled(product, alpha, product.dtype), None)
    return total if is_literal(beta, 0) else add(total, start, beta)


@lower(rules, "addmm addmv baddbmm")
def addmm(start: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    is_plain = is_literal(beta, 1) and is_literal(alpha, 1) and x.dtype.is_float
    if is_plain and y.rank == 2 and start.shape == y.shape[1:]:
        return ops.linear(x, y, start)
    return _accumulated(start, matmul(x, y), beta, alpha)


@lower(rules, "addbmm")
def addbmm(start: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    return _accumulated(start, ops.reduce_sum(x @ y, axes=[0]), beta, alpha)


@lower(rules, "outer ger")
def outer(x: Value, y: Value) -> Value:
    return mul(ops.unsqueeze(x, 1), y)


@lower(rules, "bilinear")
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    product = einsum(x, weight, y, equation="...i,oij,...j->...o")
    return product if bias is None else product + bias


@lower(rules, "tensordot")
def tensordot(x: Value, y: Value, *, dims_self: Sequence[int], dims_other: Sequence[int]) -> Value:
    left = string.ascii_lowercase[: x.rank]
    right = list(string.ascii_uppercase[: y.rank])
    for a, b in zip(dims_self, dims_other, strict=True):
        right[b] = left[a]
    kept = "".join(label for label in (*left, *right) if (label in left) != (label in right))
    return ops.einsum(x, y, equation=f"{left},{''.join(right)}->{kept}")


@lower(rules, "cross linalg_cross")
def cross(x: Value, y: Value, *, dim: int | None = None) -> Value:
    axis = x.shape.index(3) if dim is None else dim

    def turned(v: Value, by: int) -> Value:
        return ops.gather(v, ops.constant([(n + by) % 3 for n in range(3)]), axis=axis)

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)


@lower(rules, "cosine_similarity")
def cosine_similarity(x: Value, y: Value, *, dim: int, eps: float) -> Value:
    shape = ops.broadcast_shapes(x.shape, y.shape)
    axes, wide = [dim] * bool(shape), (ops.broadcast(v, shape=shape) for v in promoted(x, y))
    x, y = (v / ops.maximum(norm_of(v, 2, axes, keep=True), eps) for v in wide)
    return ops.reduce_sum(x * y, axes=axes)


@lower(rules, "cdist _cdist_forward _euclidean_dist")
def cdist(x: Value, y: Value, *, p: float = 2) -> Value:
    if x.shape[-1] == 0:
        return x @ ops.move_axis(y, -1, -2)
    return norm_of(ops.unsqueeze(x, -2) - ops.unsqueeze(y, -3), p, [-1])


@lower(rules, "pdist _pdist_forward")
def pdist(x: Value, *, p: float) -> Value:
    """The distances above the diagonal, row by row."""
    count = x.shape[0]
    here = ops.iota(size=count)
    is_above = ops.cast(flat(ops.unsqueeze(here, 1) < here), dtype=DType.INT64)
    places = ops.narrow(ops.argsort(-is_above, axis=0), 0, 0, count * (count - 1) // 2)
    return ops.gather(flat(cdist(x, x, p=p)), places, axis=0)


@lower(rules, "pairwise_distance")
def pairwise_distance(x: Value, y: Value, *, p: float, eps: float, keepdim: bool) -> Value:
    gap = ops.sub(*floats(x, y)) + eps
    return norm_of(gap, p, [-1] * bool(gap.rank), keepdim)


@lower(rules, "_grouped_mm", ignore=["out_dtype"])
def grouped_mm(
    x: Value, weights: Value, ends: Value | None = None, bias: Value | None = None
) -> Value:
    """Each run of rows, up to one of `ends`, meets a matrix of its own. Further rows are 0."""
    if bias is not None or (ends is not None and (x.rank, weights.rank) != (2, 3)):
        raise UnsupportedError("only groups of rows are supported, and no bias")
    if ends is None:
        return x @ weights
    edges = itertools.pairwise([0, *ops.as_dims(ends)])
    runs = [
        ops.narrow(x, 0, start, end - start) @ ops.gather(weights, ops.constant(index), axis=0)
        for index, (start, end) in enumerate(edges)
    ]
    y = ops.concat(*runs, axis=0)
    return ops.pad(y, before=[0, 0], after=[x.shape[0] - y.shape[0], 0])


@rules.lower("transformers::grouped_mm_fallback")
def experts(x: Value, weights: Value, ends: Value) -> Value:
    """What the mixtures of experts in Hugging Face's library call in place of `_grouped_mm`."""
    return grouped_mm(x, weights, ends)
