import numpy as np
import pytest

from tests.support.decoding import contrib
from tests.support.models import assert_gives, assert_matches_oracle, oracle, random_array

RULES = ["linear", "gated", "delta", "gated_delta"]


def small(*shapes):
    return [random_array(shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]


def gates(rule, decay, beta):
    return [-abs(decay) if "gated" in rule else None, abs(beta) if "delta" in rule else None]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("q", "k", "v"), [(4, 2, 2), (2, 4, 4), (2, 2, 4)])
def test_linear_attention(rule, q, k, v):
    decays = v * (4 if q > v else 1)
    widths = [4 * q, 4 * k, 6 * v, decays, v if k == v else 1]
    *operands, decay, beta = small(*((2, 3, width) for width in widths))
    inputs = [*operands, random_array((2, v, 4, 6)), *gates(rule, decay, beta)]
    options = {"q_num_heads": q, "kv_num_heads": v, "update_rule": rule}
    assert_matches_oracle(*contrib("LinearAttention", inputs, outputs=2, **options))


@pytest.mark.parametrize("length", [2, 4])
def test_a_window_holds_the_states_after_the_last_tokens(length):
    *operands, past = small(*[(1, length, 4)] * 3, (3, 1, 1, 4, 4))
    options = {"outputs": 2, "q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}
    results = [
        oracle(*contrib("LinearAttention", [*(x[:, :end] for x in operands), past[-1]], **options))
        for end in range(1, length + 1)
    ]
    states = np.stack([0 * past[0], *(state for _, state in results)])[-3:]
    model, feeds = contrib("LinearAttention", [*operands, past], state_window=3, **options)
    assert_gives(model, feeds, [results[-1][0], states])


def test_the_gates():
    assert_matches_oracle(
        *contrib("LinearAttentionGate", small((2, 3, 4), 4, 4, (2, 3, 4)), outputs=2)
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("layout", ["batch", "even", "ragged", "packed"])
def test_gated_delta_net(rule, layout):
    tokens = (2, 3) if layout == "batch" else (6,)
    q, k, v, decay, beta = small(*((*tokens, *x) for x in [(2, 4), (2, 4), (4, 6), (4,), (4,)]))
    if layout == "packed":
        q, k, v = np.concatenate([x.reshape(6, -1) for x in (q, k, v)], 1), None, None
    offsets = np.int32([0, 2, 6]) if layout == "ragged" else None
    inputs = [q, k, v, offsets, *gates(rule, decay, beta), random_array((2, 4, 6, 4))]
    assert_matches_oracle(*contrib("GatedDeltaNet", inputs, outputs=2, update_rule=rule))


@pytest.mark.parametrize(("activation", "each"), [("softplus", ()), ("qwen", (4,)), ("kda", (4,))])
def test_gated_delta_net_with_its_activations(activation, each):
    q, k, v, *rest = small(
        (5, 2, 4), (5, 2, 4), (5, 2, 6), (5, 2, *each), (5, 2), (1, 2, 6, 4), 2, (2, *each)
    )
    q[0], k[1] = q[0] / 1000, k[1] / 1000
    options = {"gate_activation": activation, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    assert_matches_oracle(*contrib("GatedDeltaNet", [q, k, v, None, *rest], outputs=2, **options))
