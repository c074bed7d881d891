"""The layers that take or give floats, and hold their weights as quantized values."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import DType
from irimport.passes.fusion.idioms import as_trailing
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite

_SUMS = call(ops.integer_matmul, var("x"), var("weight"), var("x_zero"), var("weight_zero"))
_SCALE = call(ops.mul, var("x_scale"), var("weight_scale"))


@rewrite(call(ops.mul, call(ops.cast, _SUMS, dtype=DType.FLOAT32), _SCALE))
def with_scales(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value | None,
) -> Value:
    """`float(integer_matmul(x, weight)) * (x_scale * weight_scale)`."""
    if x_scale.constant is not None and weight_scale.constant is None and not weight_scale.rank:
        x_scale, weight_scale = weight_scale, x_scale
    return ops.scaled_matmul(x, x_scale, x_zero, weight, weight_scale, weight_zero)


_UNBIASED = call(ops.scaled_matmul, *[var()] * 6) | call(
    ops.block_quantized_linear, *[var()] * 4, bits=var(), depth=var()
)


@rewrite(call(ops.add, _UNBIASED.named("product"), var("bias")))
def with_bias(product: Value, bias: Value) -> Value | None:
    """A product of floats with a quantized weight, plus a vector."""
    node, vector = product.producer, as_trailing(bias, product.shape[-1:])
    if node is None or vector is None:
        return None
    biased: Value = node.op(*node.inputs[:-1], vector, **node.params)
    return biased


PATTERNS = (with_scales, with_bias)
