"""Fully connected layers."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import Value
from irimport.core.views import viewed
from irimport.passes.fusion.idioms import as_trailing
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite

X, WEIGHT = var("x"), var("weight")
_TURNED = call(ops.transpose, WEIGHT, perm=(1, 0))
_UNBIASED = call(ops.matmul, X, WEIGHT) | call(ops.linear, X, WEIGHT, transposed=var("transposed"))
BIASED = call(ops.add, _UNBIASED.named("product"), var("bias"))


def biased(x: Value, weight: Value, bias: Value, transposed: bool | None) -> Value | None:
    """`x @ weight + bias`."""
    if weight.rank != 2 or not x.dtype.is_float:
        return None
    vector = as_trailing(bias, (weight.shape[0 if transposed else 1],))
    return vector and ops.linear(x, weight, vector, transposed=bool(transposed))


@rewrite(BIASED.named("y"))
def with_bias(
    x: Value, weight: Value, bias: Value, transposed: bool | None, product: Value, y: Value
) -> Value | None:
    """The same, but for a bias that a module adds to what a layer inside it gives."""
    inner, outer = (tuple(v.producer.scope) if v.producer else () for v in (product, y))
    told = viewed(bias).provenance
    if inner[: len(outer)] == outer != inner and (told.verbatim or told.folding):
        return None
    return biased(x, weight, bias, transposed)


@rewrite(call(ops.matmul, X, _TURNED), shared=True)
def with_stored_transpose(x: Value, weight: Value) -> Value | None:
    """`x @ weight.T`. A product with a computed matrix is left for attention to find."""
    return ops.linear(x, weight, transposed=True) if weight.initializer else None


@rewrite(call(ops.linear, X, _TURNED, var("bias"), transposed=var("transposed")), shared=True)
def with_transpose(x: Value, weight: Value, bias: Value | None, transposed: bool) -> Value:
    """A layer takes its weight either way round."""
    return ops.linear(x, weight, bias, transposed=not transposed)


PATTERNS = (with_bias, with_stored_transpose, with_transpose)
