"""GELU, with and without a bias."""

from irimport import Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("com.microsoft::Gelu", to=ops.gelu)


@rules.lower("com.microsoft::BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.gelu(x + bias)


@rules.lower("com.microsoft::FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=True)


@rules.lower("com.microsoft::QuickGelu")
@ops.widened
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)
