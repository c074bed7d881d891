"""What onnxruntime's optimizer fuses in Stable Diffusion, beside convolutions and attention."""

from irimport import InvalidModelError, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("com.microsoft::GroupNorm")
def group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> Value:
    """The scale and the bias are float32 in a float16 model."""
    if activation not in (0, 1):
        raise InvalidModelError(f"activation is {activation}, but must be 0 or 1")
    dtype = x.dtype if gamma.dtype is x.dtype else x.dtype.widened
    vectors = (ops.reshape(v, shape=[x.shape[-1 if channels_last else 1]]) for v in (gamma, beta))
    operands = (ops.cast(operand, dtype=dtype) for operand in (x, *vectors))
    y = ops.group_norm(*operands, groups=groups, epsilon=epsilon, channels_last=channels_last)
    return ops.cast(ops.silu(y) if activation else y, dtype=x.dtype)


@rules.lower("com.microsoft::SkipGroupNorm")
def skip_group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> tuple[Value, Value]:
    if x.rank != 4 or skip.rank not in (2, 4):
        raise OperandError(f"the skip {skip.type} does not suit images {x.type}")
    pixels = (-3, -2) if channels_last else (-2, -1)
    total = x + (skip if skip.rank == 4 else ops.unsqueeze(skip, *pixels))
    total = ops.reshape(total + ops.unsqueeze(bias, *pixels) if bias else total, shape=x.shape)
    y = group_norm(
        total,
        gamma,
        beta,
        groups=groups,
        activation=activation,
        epsilon=epsilon,
        channels_last=channels_last,
    )
    return y, total


@rules.lower("com.microsoft::BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    up, gate = ops.split(x + bias, axis=-1, sizes=[x.shape[-1] // 2] * 2)
    return up * ops.gelu(gate)


@rules.lower("com.microsoft::BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip
