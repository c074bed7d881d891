"""Plain recurrent layers, and the filter over time that is called SVDF."""

import functools

from irimport import DType, NodeContext, RuleSet, Value, ops
from irimport_mappings.tflite import hybrid, quantized_values
from irimport_mappings.tflite.fused import Activation, activated
from irimport_mappings.tflite.steps import both_ways, over_time, present, with_state

rules = RuleSet("tflite")


def _rnn(
    node: NodeContext,
    inputs: list[tuple[Value, Value, int]],
    recurrence: Value,
    bias: Value,
    hidden: Value,
    *,
    activation: Activation,
    asymmetric: bool,
    time_major: bool = True,
    reverse: bool = False,
) -> list[Value]:
    """Each of `inputs` has its weight, and where that is; the recurrence follows the first one."""
    product = functools.partial(hybrid.product, node, asymmetric=asymmetric)
    driven = bias
    for x, weight, position in inputs:
        driven = driven + product(position, x, weight, None)

    def cell(given: Value, before: Value) -> list[Value]:
        return [activated(given + product(inputs[0][2] + 1, before, recurrence, None), activation)]

    return over_time(cell, driven, [hidden], time_major=time_major, reverse=reverse)


@rules.lower("RNN")
def rnn(
    *inputs: Value,
    node: NodeContext,
    fused_activation_function: Activation,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    return sequence_rnn(
        *inputs,
        node=node,
        fused_activation_function=fused_activation_function,
        asymmetric_quantize_inputs=asymmetric_quantize_inputs,
        time_major=True,
    )


@rules.lower("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    *,
    node: NodeContext,
    fused_activation_function: Activation,
    asymmetric_quantize_inputs: bool,
    time_major: bool,
) -> list[Value]:
    y, last = _rnn(
        node,
        [(x, weights, 1)],
        recurrence,
        bias,
        hidden,
        activation=fused_activation_function,
        asymmetric=asymmetric_quantize_inputs,
        time_major=time_major,
    )
    return with_state(node, [y], [last])


@rules.lower("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Value,
    *operands: Value,
    node: NodeContext,
    time_major: bool,
    fused_activation_function: Activation,
    merge_outputs: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    """An auxiliary input that has no weights is the input of the backward direction."""
    aux, *aux_weights = map(present, [*operands[8:], None, None, None][:3])

    def direction(way: int) -> list[Value]:
        weights, recurrence, bias, hidden = operands[4 * way : 4 * way + 4]
        own = aux if aux and way and not aux_weights[0] else x
        inputs = [(own, weights, 1 + 4 * way)]
        if aux and (weight := aux_weights[way]):
            inputs.append((aux, weight, 10 + way))
        return _rnn(
            node,
            inputs,
            recurrence,
            bias,
            hidden,
            activation=fused_activation_function,
            asymmetric=asymmetric_quantize_inputs,
            time_major=time_major,
            reverse=bool(way),
        )

    return both_ways(node, direction(0), direction(1), merge_outputs)


@rules.lower("SVDF")
def svdf(
    x: Value,
    feature_weights: Value,
    time_weights: Value,
    bias: Value | None,
    memory: Value,
    *,
    node: NodeContext,
    rank: int,
    fused_activation_function: Activation,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    """Each filter keeps its latest features. `rank` filters add up to one unit."""
    batch, (filters, length), is_coded = x.shape[0], time_weights.shape, x.dtype.is_integer
    if is_coded:
        x_scale, feature_scale, time_scale, memory_scale = (
            quantized_values.input_scale(node, i)[0] for i in (0, 1, 2, 4)
        )
        sums = ops.integer_matmul(
            x, ops.transpose(feature_weights, perm=[1, 0]), quantized_values.coded(node, 0, x)[2]
        )
        features = quantized_values.rescaled(
            sums, x_scale * feature_scale / memory_scale, 0, memory.dtype
        )
    else:
        features = hybrid.product(
            node, 1, x, feature_weights, None, asymmetric=asymmetric_quantize_inputs
        )
        if time_weights.dtype.is_integer:
            time_weights = hybrid.weight_steps(time_weights) * hybrid.weight_scales(node, 2)
    older = ops.narrow(ops.reshape(memory, shape=[batch, filters, length]), 2, 1, length - 1)
    kept = ops.concat(older, ops.unsqueeze(features, 2), axis=2)
    wide = DType.INT32 if is_coded else x.dtype
    terms = ops.cast(kept, dtype=wide) * ops.cast(time_weights, dtype=wide)
    y = ops.reduce_sum(ops.reshape(terms, shape=[batch, filters // rank, rank * length]), axes=[2])
    y = y if bias is None else y + bias
    if is_coded:  # The kernel leaves the activation to the range of the result.
        y = quantized_values.rescaled_result(
            node, y, memory_scale * time_scale / quantized_values.output_scale(node)[0]
        )
    else:
        y = activated(y, fused_activation_function)
    return with_state(node, [y], [ops.reshape(kept, shape=memory.shape)])
