"""Matrix products of floats, of quantized values, and of floats with integer weights."""

from typing import Literal

from irimport import DType, NodeContext, OperandError, RuleSet, Value, ops
from irimport_mappings.tflite import blocks, hybrid, quantized_values
from irimport_mappings.tflite.fused import Activation, clamped, code_range
from irimport_mappings.tflite.layers import as_vector, coded_operands

rules = RuleSet("tflite")


# Sums are exact, so the type that they are kept in changes nothing.
@rules.lower("FULLY_CONNECTED", ignore="quantized_bias_type")
def fully_connected(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    block_scales: Value | None = None,
    *,
    node: NodeContext,
    fused_activation_function: Activation,
    weights_format: Literal["DEFAULT", "SHUFFLED4x16INT8"],
    keep_num_dims: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    if weight.rank != 2:
        raise OperandError(f"the weight must be a matrix, not {weight.type}")
    depth, bias = weight.shape[1], as_vector(bias)
    rows = x if keep_num_dims else ops.reshape(x, shape=[x.size // depth, depth])
    if block_scales is not None:
        y = blocks.product(quantized_values.real(node, 0, rows), weight, block_scales, bias)
        return [quantized_values.as_result(node, clamped(y, fused_activation_function))]
    if x.dtype.is_float:
        y = hybrid.product(node, 1, rows, weight, bias, asymmetric=asymmetric_quantize_inputs)
        return [clamped(y, fused_activation_function)]
    is_shuffled = weights_format != "DEFAULT"
    operands = coded_operands(node, 0, rows, _unshuffled(weight) if is_shuffled else weight, 0)
    y = ops.quantized_matmul(  # type: ignore[misc]
        *operands,
        bias=bias,
        transposed=True,
        rounding="fixed32" if is_shuffled else "away",
        **code_range(node, fused_activation_function),
    )
    # The second output of the shuffled form is the kernel's scratch space.
    return [y, x] if is_shuffled else [y]


def _unshuffled(weight: Value) -> Value:
    """It is stored in blocks of 4 by 16, with the sign bits flipped."""
    rows, columns = weight.shape
    blocks = ops.reshape(weight ^ 128, shape=[rows // 4, columns // 16, 4, 16])
    return ops.reshape(ops.transpose(blocks, perm=[0, 2, 1, 3]), shape=weight.shape)


@rules.lower("BATCH_MATMUL")
def batch_matmul(
    x: Value,
    y: Value,
    *,
    node: NodeContext,
    adj_x: bool,
    adj_y: bool,
    asymmetric_quantize_inputs: bool,
) -> Value:
    if min(x.rank, y.rank) < 2:
        raise OperandError(f"needs matrices, not {x.type} and {y.type}")
    x, y = ops.move_axis(x, -1, -2) if adj_x else x, ops.move_axis(y, -1, -2) if adj_y else y
    columns = y.rank - 1 - adj_y
    if hybrid.is_hybrid(x, y):
        steps, step = hybrid.steps_and_scales(x, -1, asymmetric=asymmetric_quantize_inputs)
        return (steps @ hybrid.weight_steps(y)) * (step * hybrid.weight_scales(node, 1, columns))
    if x.dtype.is_float:
        return x @ y
    if quantized_values.result_dtype(node) is DType.INT32:
        return ops.cast(x, dtype=DType.INT32) @ ops.cast(y, dtype=DType.INT32)
    rounding: Literal["fixed16", "fixed32"] = "fixed16" if x.dtype is DType.INT16 else "fixed32"
    operands = coded_operands(node, 0, x, y, columns)
    return ops.quantized_matmul(*operands, rounding=rounding)
