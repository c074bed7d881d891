"""The Keras target of docs/examples, as installed. Its back end is KERAS_BACKEND, or PyTorch."""

import ast
import collections
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import InputError, Role, UnsupportedError
from irimport.testing import conformance, verify
from tests.support.corpus import corpus_inputs, corpus_model, needs
from tests.support.exports import resnet18
from tests.support.models import SAMPLE, assert_same, oracle, parse, random_array, with_weights

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "docs" / "examples" / "irimport-keras" / "irimport_keras"


pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture
def keras():
    needs("irimport_keras")
    return needs("keras")


def test_it_is_short_and_uses_public_names():
    text = "".join(path.read_text() for path in PACKAGE.glob("*.py"))
    assert text.count("\n") <= 400
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "irimport":
            assert node.module == "irimport"
            assert {alias.name for alias in node.names} <= set(irimport.__all__)


def layers_of(model):
    return [each for layer in getattr(model, "layers", ()) for each in (layer, *layers_of(layer))]


def assert_predicts(keras, model, source, feeds):
    actual = keras.tree.flatten(model.predict_on_batch(feeds))
    assert_same(actual, oracle(source, feeds), rtol=1e-3, atol=1e-4)


def unchanged_by_training(keras, model, feeds):
    """The paths of the weights, running statistics included, that a step of `fit` leaves alone."""
    before = model.get_weights()
    wanted = random_array(model.predict_on_batch(feeds).shape, seed=1)
    # Adam's first step does not depend on how large a gradient is, so no update is rounded away.
    model.compile(keras.optimizers.Adam(1e-2, epsilon=1e-20), "mse")
    model.fit(feeds, wanted, verbose=0)
    pairs = zip(model.weights, before, model.get_weights(), strict=True)
    assert all(np.isfinite(each).all() for each in model.get_weights())
    return [weight.path for weight, old, new in pairs if np.array_equal(old, new)]


REAL = {
    "resnet18": ({"Conv2D": 20, "Dense": 1}, 42, "layer2/0/downsample/0/kernel"),
    "minilm": (
        {"Dense": 36, "LayerNormalization": 13, "Embedding": 3},
        101,
        "encoder/layer/5/attention/self/query/kernel",
    ),
    "ocr_cls": ({"Conv2D": 53, "BatchNormalization": 35, "Dense": 1}, 143, "conv2_se_1/bias"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_has_named_layers_and_trains_them_all(keras, name):
    if name == "resnet18":
        source = resnet18(dynamo=False)
        all_feeds = [{"image": random_array((batch, 3, 64, 64))} for batch in (1, 3)]
    else:
        source, all_feeds = corpus_model(name), corpus_inputs(name)
    model, (kinds, trainable, path) = irimport.build(source, "keras"), REAL[name]
    assert isinstance(model, keras.Model)
    own = [layer for layer in layers_of(model) if not isinstance(layer, keras.Model)]
    assert collections.Counter(type(layer).__name__ for layer in own) == kinds
    assert sum(len(layer.trainable_weights) for layer in own) == trainable
    stored = irimport.convert(source).graph.initializers
    assert len(model.trainable_weights) == trainable
    assert trainable == sum(value.role is Role.PARAMETER for value in stored)

    layer = model
    for part in path.split("/")[:-1]:
        layer = layer.get_layer(part)
    assert path in {weight.path for weight in layer.weights}
    assert len({len(next(iter(feeds.values()))) for feeds in all_feeds}) > 1
    for feeds in all_feeds:
        assert_predicts(keras, model, source, feeds)
    assert unchanged_by_training(keras, model, all_feeds[-1]) == []


TIED = with_weights(
    """g (int64[batch, length] ids, float[batch, length, 1] mask) => (y)
        <int64[3] shape = {1, 1, 4}, float half = {0.5}> {
        rows = Gather ("table.weight", ids)
        view = Reshape (gain, shape)
        scaled = Mul (rows, view)
        masked = Mul (scaled, mask)
        hidden = MatMul (masked, weight)
        dropped = Dropout (hidden, half)
        head = Transpose ("table.weight")
        y = MatMul (dropped, head)
    }""",
    **{"table.weight": (5, 4), "gain": (4,), "weight": (4, 4)},
)
FEEDS = {"ids": np.array([[0, 4, 2], [1, 3, 3]]), "mask": random_array((2, 3, 1))}


def test_tied_and_reshaped_weights_are_trained_and_saved(keras, tmp_path):
    model = irimport.build(TIED, "keras")
    assert sorted(weight.shape for weight in model.trainable_weights) == [(4,), (4, 4), (5, 4)]
    assert_predicts(keras, model, TIED, FEEDS)
    assert unchanged_by_training(keras, model, FEEDS) == []
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert_same([loaded.predict_on_batch(FEEDS)], [model.predict_on_batch(FEEDS)])


def test_dropout_follows_the_training_flag(keras):
    model = irimport.build(TIED, "keras")
    first, second, plain = (model(FEEDS, training=each) for each in (True, True, False))
    assert not keras.ops.all(first == second)
    assert_same([keras.ops.convert_to_numpy(plain)], oracle(TIED, FEEDS))


def test_it_is_a_layer_of_a_larger_model(keras):
    image = keras.Input((1, 8, 8))
    features = irimport.build(SAMPLE, "keras")(image)
    assert features.shape == (None, 10)
    larger = keras.Model(image, keras.layers.Dense(3)(features))
    assert unchanged_by_training(keras, larger, random_array((4, 1, 8, 8))) == []


def test_verify_takes_two_inputs(keras):
    assert verify(TIED, FEEDS, "keras", each_node=True).passed


def test_a_loop_is_not_compiled(keras):
    source = parse(
        """g (float[n, 2] x) => (y) <int64 count = {3}> {
            y = Loop (count, "", x) <body = b (int64 i, bool c, float[n, 2] s) => (d, t) {
                d = Identity (c)
                t = Sin (s)
            }>
        }"""
    )
    assert_predicts(keras, irimport.build(source, "keras"), source, {"x": random_array((3, 2))})


def test_what_does_not_fit_is_an_error(keras):
    with pytest.raises(InputError, match='input "mask" has shape'):
        irimport.build(TIED, "keras")(FEEDS | {"mask": random_array((2, 3, 4))})
    with pytest.raises(UnsupportedError, match="float64"):
        irimport.build(parse("g (double[2] x) => (y) { y = Sin (x) }"), "keras")
    large = parse("g (int64[2] x) => (y) <int64 n = {4294967296}> { y = Add (x, n) }")
    with pytest.raises(UnsupportedError, match="4294967296 exceeds the 32 bits"):
        irimport.build(large, "keras")


@pytest.mark.slow
def test_node_cases(keras):
    operators = ["Add", "Div", "Mod", "Conv", "MaxPool", "Gemm", "Pad", "ScatterND", "TopK", "If"]
    report = conformance("keras", operators=operators)
    assert not report.having("wrong")
    assert all(counts["passed"] for counts in report.by_operator().values())
    assert not [outcome for outcome in report.having("refused") if not outcome.missing]


@pytest.mark.parametrize(
    "tests",
    [
        pytest.param("tied or loop", marks=pytest.mark.slow),
        pytest.param("not jax", marks=pytest.mark.exhaustive),
    ],
)
def test_on_jax(keras, tests):
    needs("jax")
    command = ["pytest", "-q", "-p", "no:cacheprovider", "-m", "", "-k", f"({tests}) and not jax"]
    environment = os.environ | {"KERAS_BACKEND": "jax", "IRIMPORT_PASSED_TESTS": ""}
    subprocess.run(
        [sys.executable, "-m", *command, __file__], cwd=ROOT, env=environment, check=True
    )
