import numpy as np
import pytest

import irimport
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    oracle,
    random_array,
)

EXPERTS, WIDTH, INNER = 5, 32, 64
TOKENS, SCORES = random_array((2, 3, WIDTH)), random_array((6, EXPERTS), seed=1).round()
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}


def mixture(op_type, *others, tokens=TOKENS, scores=SCORES, **attributes):
    options = {"opset": 1, "constants": range(2, 14), "dynamic": True, "k": 2} | attributes
    return node_model(f"com.microsoft::{op_type}", [tokens, scores, *others], **options)


def layer(out, depth, seed):
    return [
        random_array((EXPERTS, out, depth), seed=seed) / 6,
        random_array((EXPERTS, out), seed=seed + 1),
    ]


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize(
    "activation",
    [SWIGLU, GPT_OSS, *({"activation_type": a} for a in ("relu", "gelu", "silu", "identity"))],
)
def test_experts(activation, normalize):
    first = layer(INNER * (1 + ("swiglu_fusion" in activation)), WIDTH, 2)
    options = activation | {"normalize_routing_weights": normalize}
    assert_matches_oracle(*mixture("MoE", *first, *layer(WIDTH, INNER, 4), **options))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def tanh_gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


@pytest.mark.parametrize(
    ("attributes", "gated"),
    [
        ({"activation_type": "silu"}, lambda g, u: g * sigmoid(g) * u),
        ({"activation_type": "relu2"}, lambda g, u: g.clip(0) ** 2 * u),
        ({"activation_type": "geglu", "swiglu_fusion": 2}, lambda g, u: tanh_gelu(g) * u),
        (
            {"activation_type": "swiglu", "swiglu_limit": 1.0, "swiglu_limit_after_activation": 1},
            lambda g, u: (g * sigmoid(g)).clip(None, 1) * u.clip(-1, 1),
        ),
    ],
)
def test_gates_that_onnxruntime_has_only_on_cuda(attributes, gated):
    gate, up, down = layer(INNER, WIDTH, 2), layer(INNER, WIDTH, 4), layer(WIDTH, INNER, 6)

    def through(x, weights, bias):
        return x @ weights.swapaxes(1, 2) + bias[:, None]

    rows = TOKENS.reshape(6, WIDTH)
    results = through(gated(through(rows, *gate), through(rows, *up)), *down)
    shares = np.exp(SCORES) / np.exp(SCORES).sum(1, keepdims=True)
    expected = np.einsum("te,etw->tw", shares, results).astype("f").reshape(TOKENS.shape)
    fused = [np.concatenate(pair, 1) for pair in zip(gate, up, strict=True)]
    inputs = [*fused, *down] if "swiglu_fusion" in attributes else [*gate, *down, *up]
    assert_gives(*mixture("MoE", *inputs, k=EXPERTS, **attributes), [expected])


def test_no_tokens():
    empty = {"tokens": TOKENS[:, :0], "scores": SCORES[:0]}
    model, feeds = mixture("MoE", *layer(INNER, WIDTH, 2), *layer(WIDTH, INNER, 4), **empty)
    assert_gives(model, feeds, [TOKENS[:, :0]])


def quantized_layer(out, depth, bits, block, seed):
    """The codes, the scales, the bias and the zero points."""
    rng, blocks = np.random.default_rng(seed), (depth // block,) if block else ()
    zeros = (out, -(-blocks[0] * bits // 8)) if block else (out * bits // 8,)
    return (
        rng.integers(0, 256, (EXPERTS, out, depth * bits // 8), np.uint8),
        random_array((EXPERTS, out, *blocks), seed=seed) / 2 ** (bits + 1),
        random_array((EXPERTS, out), seed=seed + 1),
        rng.integers(0, 256, (EXPERTS, *zeros), np.uint8),
    )


def quantized_mixture(bits, block, has_zeros=False, router_weights=None, **attributes):
    *first, zeros1 = quantized_layer(2 * INNER, WIDTH, bits, block, 2)
    *second, zeros2 = quantized_layer(WIDTH, INNER, bits, block, 4)
    zeros = [zeros1, zeros2] if has_zeros else [None, None]
    options = GPT_OSS | {"expert_weight_bits": bits, "block_size": block} | attributes
    return mixture("QMoE", *first, *second, *[None] * 3, *zeros, None, router_weights, **options)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, None), (4, 16), (8, None)])
def test_quantized_experts(bits, block, has_zeros):
    assert_matches_oracle(*quantized_mixture(bits, block, has_zeros, normalize_routing_weights=1))


@pytest.mark.parametrize("bits", [2, 8])
def test_quantized_experts_are_their_decoded_weights(bits):
    """onnxruntime rounds the tokens for these widths, and always normalizes the shares."""

    def decoded(out, depth, seed):
        packed, scales, bias, _ = quantized_layer(out, depth, bits, 16, seed)
        codes = (packed[..., None] >> np.arange(0, 8, bits)) % 2**bits - 2 ** (bits - 1)
        return codes.reshape(EXPERTS, out, depth).astype("f") * scales.repeat(16, 2), bias

    floats = mixture("MoE", *decoded(2 * INNER, WIDTH, 2), *decoded(WIDTH, INNER, 4), **GPT_OSS)
    assert_gives(*quantized_mixture(bits, 16), oracle(*floats))


@pytest.mark.parametrize("normalize", [0, 1])
def test_shares_apart_from_the_scores(normalize):
    shares = np.abs(random_array(SCORES.shape, seed=7))
    model, feeds = quantized_mixture(4, 16, False, shares, normalize_routing_weights=normalize)
    assert_matches_oracle(model, feeds)


@pytest.mark.parametrize(
    "attributes", [{"use_sparse_mixer": 1}, {"weights_prepacked": 1}, {"quant_type": "fp4"}]
)
def test_refusals(attributes):
    with pytest.raises(irimport.UnsupportedError, match=next(iter(attributes))):
        irimport.convert(quantized_mixture(4, 16, **attributes)[0])


def test_weights_in_the_layout_of_cuda_are_refused():
    codes, scales, _, _ = quantized_layer(INNER, WIDTH, 4, 16, 2)
    first = [codes.reshape(EXPERTS, WIDTH, INNER // 2), scales, None]
    model, _ = mixture("QMoE", *first, *quantized_layer(WIDTH, INNER, 4, 16, 4)[:2], block_size=16)
    with pytest.raises(irimport.UnsupportedError, match="CUDA"):
        irimport.convert(model)
