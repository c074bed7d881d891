"""The JAX target with its own convolution and attention. What they decline is decomposed."""

import jax
from jax import Array, lax

from irimport import CoreNode, DType, ops
from irimport_jax.kernels import Ints, widened
from irimport_jax.target import JaxTarget

NATIVE = JaxTarget("jax-native")


@NATIVE.implement(ops.conv, when=lambda node: node.inputs[0].dtype.is_float)
@widened
def _conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    strides: Ints,
    dilations: Ints,
    before: Ints,
    after: Ints,
    groups: int,
) -> Array:
    padding = list(zip(before, after, strict=True))
    y = lax.conv_general_dilated(
        x, weight, strides, padding, None, dilations, None, groups, precision="highest"
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * len(strides))


def _is_plain(node: CoreNode) -> bool:
    """JAX wants [batch, heads] in front, and gives a row that a bool mask hides a mean, not NaN."""
    query, key, value, mask = node.inputs
    return (
        query.dtype is DType.FLOAT32
        and query.rank == 4
        and query.shape[:-2] == key.shape[:-2]
        and key.shape == value.shape
        and (mask is None or mask.dtype.is_float)
        and not (node.params["zero_masked_rows"] or (mask and node.params["causal"]))
    )


@NATIVE.implement(ops.attention, when=_is_plain)
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    *,
    scale: float,
    causal: bool,
    **_: bool,
) -> Array:
    operands = (x.swapaxes(1, 2) for x in (query, key, value))
    with jax.default_matmul_precision("highest"):
        y = jax.nn.dot_product_attention(*operands, mask, scale=scale, is_causal=causal)
    return y.swapaxes(1, 2)
