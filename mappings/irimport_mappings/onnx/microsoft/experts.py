"""Mixtures of experts. Each token goes through its best few, and no other expert is read."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from irimport import Dim, DType, InvalidModelError, OperandError, UnsupportedError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.activations import clamped_swiglu
from irimport_mappings.onnx.microsoft.refusals import refuse
from irimport_mappings.onnx.quantization.packing import regrouped

rules = new_family()

Activation: TypeAlias = Literal["relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"]

Layer: TypeAlias = Callable[[Value, Dim], Value]
"""Applies one expert's share of a stack of weights to rows."""

_FUNCTIONS: Mapping[str, Callable[[Value], Value]] = {
    "relu": ops.relu,
    "relu2": lambda x: ops.power(ops.relu(x), 2),
    "gelu": lambda x: ops.gelu(x, approximate=True),
    "geglu": lambda x: ops.gelu(x, approximate=True),
    "silu": ops.silu,
    "identity": ops.identity,
}


@rules.lower("com.microsoft::MoE")
def mixture(
    x: Value,
    router_probs: Value,
    fc1_weights: Value,
    fc1_bias: Value | None,
    fc2_weights: Value,
    fc2_bias: Value | None = None,
    fc3_weights: Value | None = None,
    fc3_bias: Value | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: Activation = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: bool = False,
) -> Value:
    refuse(use_sparse_mixer=use_sparse_mixer)

    def layer(weights: Value, bias: Value | None) -> Layer:
        _expect_stacks(router_probs, weights, bias)
        return lambda rows, expert: ops.linear(
            rows, _share(weights, expert), bias and _share(bias, expert), transposed=True
        )

    swiglu = _swiglu(activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation)
    layers = layer(fc1_weights, fc1_bias), layer(fc2_weights, fc2_bias)
    third = layer(fc3_weights, fc3_bias) if fc3_weights else None
    network = _network(*layers, third, activation_type, swiglu_fusion, swiglu)
    return _mixed(x, *_routes(router_probs, None, k, normalize_routing_weights), network)


# `accuracy_level` permits rounding the tokens to a narrower type, and does not call for it.
@rules.lower("com.microsoft::QMoE", ignore=["accuracy_level"])
def quantized_mixture(
    x: Value,
    router_probs: Value,
    fc1_weights: Value,
    fc1_scales: Value | None,
    fc1_bias: Value | None,
    fc2_weights: Value,
    fc2_scales: Value | None = None,
    fc2_bias: Value | None = None,
    fc3_weights: Value | None = None,
    fc3_scales: Value | None = None,
    fc3_bias: Value | None = None,
    fc1_zero_points: Value | None = None,
    fc2_zero_points: Value | None = None,
    fc3_zero_points: Value | None = None,
    router_weights: Value | None = None,
    *float_format_scales: Value | None,
    k: int = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: Activation = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: bool = False,
    quant_type: str = "int",
    block_size: int = 0,
    weights_prepacked: int = -1,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
) -> Value:
    refuse(use_sparse_mixer=use_sparse_mixer, weights_prepacked=weights_prepacked == 1)
    if quant_type != "int" or any(float_format_scales):
        raise UnsupportedError(f"experts of quant_type {quant_type!r} are not supported")

    def layer(
        weights: Value, scales: Value | None, zeros: Value | None, bias: Value | None, bits: int
    ) -> Layer:
        if bits not in (2, 4, 8):
            raise UnsupportedError(f"experts of {bits} bits are not supported")
        if scales is None:
            raise InvalidModelError("integer weights need scales")
        _expect_stacks(router_probs, weights, scales, zeros, bias)
        _, out, length = weights.shape
        depth, block = length * 8 // bits, block_size * bits // 8 if block_size > 0 else length
        if not isinstance(depth, int):
            raise UnsupportedError("the experts' weights must have a fixed size")
        if scales.shape[1:2] != (out,):
            raise UnsupportedError(
                f"the weights {weights.type} have no row for each of the scales {scales.type}, "
                "as if they were laid out for CUDA. Export the model for the CPU"
            )

        def apply(rows: Value, expert: Dim) -> Value:
            codes = ops.reshape(_share(weights, expert), shape=(out, length // block, block))
            factors = ops.cast(_share(scales, expert), dtype=rows.dtype)
            points = zeros and _share(zeros, expert)
            if points and points.rank == 1:  # These are packed across the rows.
                points = ops.cast(regrouped(points, 8, bits, out), dtype=rows.dtype)
            offsets = bias and _share(bias, expert)
            return ops.block_quantized_linear(
                rows, codes, factors, points, offsets, bits=bits, depth=depth
            )

        return apply

    own = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    bits1, bits2, bits3 = (expert_weight_bits if bits is None else bits for bits in own)
    swiglu = _swiglu(activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation)
    network = _network(
        layer(fc1_weights, fc1_scales, fc1_zero_points, fc1_bias, bits1),
        layer(fc2_weights, fc2_scales, fc2_zero_points, fc2_bias, bits2),
        layer(fc3_weights, fc3_scales, fc3_zero_points, fc3_bias, bits3) if fc3_weights else None,
        activation_type,
        swiglu_fusion,
        swiglu,
    )
    return _mixed(x, *_routes(router_probs, router_weights, k, normalize_routing_weights), network)


def _expect_stacks(router_probs: Value, weights: Value, *others: Value | None) -> None:
    if router_probs.rank != 2 or weights.rank != 3:
        raise OperandError(f"the weights {weights.type} do not suit the scores {router_probs.type}")
    for stack in filter(None, (weights, *others)):
        ops.require_equal(stack.shape[0], router_probs.shape[1], "each expert needs its weights")


def _share(stack: Value, expert: Dim) -> Value:
    """A slice is a view, where a `gather` would copy the weights."""
    return ops.squeeze(ops.narrow(stack, 0, expert, 1), 0)


def _swiglu(
    alpha: float, beta: float, limit: float, limits_after: bool
) -> Callable[[Value, Value], Value]:
    return functools.partial(
        clamped_swiglu, alpha=alpha, beta=beta, limit=limit, limits_after=limits_after
    )


def _network(
    first: Layer,
    second: Layer,
    third: Layer | None,
    activation: Activation,
    fusion: int,
    swiglu: Callable[[Value, Value], Value],
) -> Layer:
    """A whole expert. The gate's other factor is a layer of its own, or half of the first."""
    is_fused = activation in ("swiglu", "geglu") and third is None
    if fusion not in ((1, 2) if is_fused else (0,)):
        raise InvalidModelError(
            f"swiglu_fusion={fusion} does not suit {activation} with{'' if third else 'out'} fc3"
        )

    def apply(rows: Value, expert: Dim) -> Value:
        gate, up = first(rows, expert), third(rows, expert) if third else None
        if is_fused:
            half = gate.shape[1] // 2
            ops.require_equal(gate.shape[1], 2 * half, "fc1 must have two halves")
            start, step = (1, 2) if fusion == 1 else (half, 1)
            gate, up = (ops.narrow(gate, 1, offset, half, step) for offset in (0, start))
        if up is None:
            return second(_FUNCTIONS[activation](gate), expert)
        is_swiglu = activation == "swiglu"
        return second(swiglu(gate, up) if is_swiglu else _FUNCTIONS[activation](gate) * up, expert)

    return apply


def _routes(scores: Value, given: Value | None, k: int, normalize: bool) -> tuple[Value, Value]:
    """Each token's experts and their shares. Of two that tie, onnxruntime takes the later."""
    scores = ops.cast(scores, dtype=scores.dtype.widened)
    best, places = ops.top_k(ops.flip(scores, 1), k=k, axis=1)
    experts = (scores.shape[1] - 1) - places
    if given is None and normalize:
        return experts, ops.softmax(best, axis=1)
    weights = ops.cast(given, dtype=scores.dtype) if given else ops.softmax(scores, axis=1)
    shares = ops.gather_along(weights, experts, axis=1)
    if normalize:
        total = ops.reduce_sum(shares, axes=[1], keep=True)
        shares = shares / ops.select(ops.equal(total, 0), 1, total)
    return experts, shares


def _mixed(x: Value, experts: Value, shares: Value, network: Layer) -> Value:
    """Sorted by expert, the routes form runs, and each iteration of a loop takes one run."""
    (count, k), width = experts.shape, x.shape[-1]
    ops.require_equal(dims.product(x.shape[:-1]), count, "each token needs a row of scores")
    routes = ops.reshape(experts, shape=[count * k])
    order = ops.argsort(routes, axis=0)
    ranked = ops.gather(routes, order, axis=0)
    rows = ops.gather(ops.reshape(x, shape=(count, width)), order / k, axis=0)

    def step(start: Value) -> list[Value]:
        expert = ops.gather(ranked, start, axis=0)
        end = ops.reduce_sum(ops.cast(ranked <= expert, dtype=DType.INT64), axes=[0])
        number, first, length = ops.as_dims(ops.stack([expert, start, end - start], 0))
        return [end < count * k, end, network(ops.narrow(rows, 0, first, length), number)]

    zero = ops.constant(0)
    _, results = ops.repeat(zero < count * k, [zero], step)
    results = ops.gather(results, ops.argsort(order, axis=0), axis=0)
    results = ops.cast(ops.reshape(results, shape=(count, k, width)), dtype=shares.dtype)
    total = ops.reduce_sum(results * ops.unsqueeze(shares, 2), axes=[1])
    return ops.reshape(ops.cast(total, dtype=x.dtype), shape=x.shape)
