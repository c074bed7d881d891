"""Published TensorFlow Lite models give LiteRT's numbers on each target, and written as ONNX."""

import functools

import numpy as np
import pytest

import irimport
from irimport.formats.tflite.format import TFLITE
from tests.support.corpus import TFLITE_CORPUS, tflite_model
from tests.support.tflite_files import assert_close, file_of, running, schema

STATEFUL = [name for name, entry in TFLITE_CORPUS.items() if "stateful" in entry["kind"]]
IMAGES = [name for name in TFLITE_CORPUS if name.startswith("mediapipe")]
each_target = pytest.mark.parametrize(
    "target",
    ["numpy", *(pytest.param(t, marks=pytest.mark.slow) for t in ("torch", "torch.nn", "onnx"))],
)


def calls_of(model):
    """Inputs at two sizes if the model has open ones, and for 12 calls if it has state."""
    (formal,), rng = model.graph.inputs, np.random.default_rng(0)
    dtype, shape = formal.type.dtype, formal.type.shape
    if model.state:
        return [{formal.name: rng.integers(-128, 128, shape, dtype.numpy)} for _ in range(12)]
    shapes = [
        tuple(open_[axis] if size is None else size for axis, size in enumerate(shape))
        for open_ in ((1, 1280), (2, 1760))
    ]
    return [{formal.name: rng.random(each, dtype.numpy)} for each in dict.fromkeys(shapes)]


@functools.cache
def expected_of(source):
    model = irimport.load(source)
    oracle = TFLITE.oracle(model)
    return [(inputs, oracle(inputs)) for inputs in calls_of(model)]


def assert_matches(source, target, **options):
    run = running(source, target, **options)
    for inputs, expected in expected_of(source):
        assert_close(run(inputs), expected, tolerance=1e-3)


@each_target
@pytest.mark.parametrize("name", TFLITE_CORPUS)
def test_a_model_matches_litert(name, target):
    assert_matches(tflite_model(name), target)


@each_target
@pytest.mark.parametrize("name", STATEFUL)
def test_a_wake_word_has_the_same_logits_at_each_call(name, target):
    """On noise the probability itself stays near 0, where it would hide a wrong state."""
    tables = schema.ModelT.InitFromPackedBuf(tflite_model(name).read_bytes())
    main, codes = tables.subgraphs[0], [code.builtinCode for code in tables.operatorCodes]
    (last,) = (n for n in main.operators if codes[n.opcodeIndex] == schema.BuiltinOperator.LOGISTIC)
    main.outputs, tables.signatureDefs = last.inputs, None
    data = file_of(tables)
    assert len({logits.item() for _, (logits,) in expected_of(data)}) > 3
    assert_matches(data, target)


@pytest.mark.parametrize("name", STATEFUL)
def test_a_quantized_model_has_at_most_six_onnx_nodes_for_each_operator(name):
    model = irimport.load(tflite_model(name))
    assert len(irimport.to_onnx(model).graph.node) <= 6 * len(model.graph.nodes)
    run = running(model, "qdq")
    for inputs, expected in expected_of(tflite_model(name)):
        assert_close(run(inputs), expected, steps=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", IMAGES)
def test_transposes_are_only_at_the_ends_or_gone(name):
    """Once a tensor has gone back to channels-last, no convolution follows."""
    graph, turned = irimport.convert(tflite_model(name)).graph, set()
    for node in graph.nodes:
        is_inner = node.op_type == "transpose" and node.inputs[0] not in graph.inputs
        if is_inner or turned.intersection(node.inputs):
            assert "conv" not in node.op_type
            turned.update(node.outputs)
    passes = ["fold_weights", "channels_last"]
    graph = irimport.convert(tflite_model(name), passes=passes).graph
    assert "transpose" not in {node.op_type for node in graph.nodes}
    assert_matches(tflite_model(name), "numpy", passes=passes)
