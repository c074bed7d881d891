import numpy as np
import pytest

import irimport
from tests.support.models import assert_matches_oracle, node_model, random_array

X, SKIP = random_array((2, 3, 8)), random_array((2, 3, 8), seed=1)
GAMMA, BETA, BIAS = (random_array(8, seed=seed) for seed in (2, 3, 4))


def check(op_type, inputs, **options):
    assert_matches_oracle(*node_model(f"com.microsoft::{op_type}", inputs, opset=1, **options))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
    ],
)
def test_activations(op_type, inputs, options):
    check(op_type, inputs, dynamic=True, **options)


@pytest.mark.parametrize("skip", [SKIP, SKIP[:1], SKIP[0]])
@pytest.mark.parametrize(
    ("op_type", "rest"),
    [
        ("SkipLayerNormalization", []),
        ("SkipLayerNormalization", [BETA, BIAS]),
        ("SkipLayerNormalization", [None, BIAS]),
        ("SkipSimplifiedLayerNormalization", []),
        ("SkipSimplifiedLayerNormalization", [BIAS]),
    ],
)
def test_skip_normalization(op_type, skip, rest):
    check(op_type, [X, skip, GAMMA, *rest], outputs=4, dynamic=True, epsilon=0.1)


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize(
    ("op_type", "operands"), [("LayerNormalization", 3), ("SimplifiedLayerNormalization", 2)]
)
def test_normalization_in_the_default_domain(op_type, operands, axis):
    inputs = [X, *(random_array(X.shape[axis:], seed=seed) for seed in range(1, operands))]
    assert_matches_oracle(*node_model(op_type, inputs, opset=11, outputs=operands, axis=axis))


def test_the_standard_layer_normalization_still_has_its_schema():
    early, standard = (
        node_model("LayerNormalization", [X, GAMMA], opset=opset, unheard_of=1)[0]
        for opset in (16, 17)
    )
    with pytest.raises(irimport.UnsupportedError, match="left unread"):
        irimport.convert(early)
    with pytest.raises(irimport.InvalidModelError, match="unknown attribute"):
        irimport.convert(standard)


@pytest.mark.parametrize("has_all", [False, True])
def test_embedding(has_all):
    ids = np.int32([[1, 4, 0], [2, 2, 3]])
    words, places, segments = (random_array((5, 8), seed=seed) for seed in range(3))
    inputs = [ids, None, words, places, None, GAMMA, BETA]
    if has_all:
        inputs[1], inputs[4] = ids % 2, segments
        inputs += [np.int32([[1, 1, 0], [1, 0, 0]]), np.int32([[3, 1, 2]])]
    check("EmbedLayerNormalization", inputs, outputs=3, dynamic=True, mask_index_type=1)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "Relu"},
        {"activation": "Clip", "activation_params": [-0.5, 2.0], "strides": [2, 1]},
        {"activation": "HardSigmoid", "activation_params": [0.2, 0.4], "auto_pad": "SAME_LOWER"},
        {"activation": "LeakyRelu", "activation_params": [0.2], "pads": [1, 0, 1, 0]},
    ],
)
def test_fused_convolution(options):
    inputs = [random_array((1, 2, 4, 5)), random_array((8, 2, 2, 2), seed=1), BIAS]
    summand = random_array((1, 8, 3, 4)) if len(options) == 1 else None
    check("FusedConv", [*inputs, summand], dynamic=True, **options)


@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2, 2)))
def test_fused_matmul(flags):
    options = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    a, b = (random_array((3, 3, 3, 3), seed=seed) for seed in (0, 1))
    check("FusedMatMul", [a, b], alpha=0.5, **options)


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        *((name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, "alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        ("HardSigmoid", "alpha beta"),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, names):
    options = {f"activation_{name}": 0.3 + index for index, name in enumerate(names.split())}
    inputs = [X[0], SKIP[0], BIAS[:3]]
    check("FusedGemm", inputs, transB=1, alpha=0.5, activation=activation, **options)
