"""Real models, written as TFLite and run in LiteRT and in TensorFlow Lite Micro."""

import numpy as np
import pytest

import irimport
from tests.support.corpus import (
    CORPUS,
    TFLITE_CORPUS,
    corpus_inputs,
    corpus_model,
    ocr_recognizer,
    tflite_model,
)
from tests.support.exports import resnet18
from tests.support.litert import isolated, litert, operators, run, written
from tests.support.models import oracle, random_array
from tests.support.quantizing import images, quantized_resnet18
from tests.support.tflite_files import assert_close
from tests.support.zoo import ZOO, zoo_case

exhaustive, slow = pytest.mark.exhaustive, pytest.mark.slow


def assert_gives(data, calls, expected, tolerance=1e-4, kernels=("xnnpack", "builtin")):
    for each in kernels:
        for actual, wanted in zip(run(data, calls, each), expected, strict=True):
            assert_close(actual, wanted, tolerance=tolerance)


def assert_matches_source(path, feeds, data=None, **how):
    expected = [oracle(str(path), each) for each in feeds]
    assert_gives(data or written(path), [list(each.values()) for each in feeds], expected, **how)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=slow if name in ("silero", "ocr_cls") else exhaustive)
        for name in CORPUS
        if name != "kokoro"
    ],
)
def test_the_corpus_at_both_sizes(name):
    """A dynamic-range kernel has a scale for each row of its data, and the source one for all."""
    tolerance = 0.08 if name == "minilm_quantized" else 1e-4
    assert_matches_source(corpus_model(name), corpus_inputs(name), tolerance=tolerance)


@exhaustive
def test_kokoro_speaks_as_long_and_as_loud():
    """Its waveform amplifies rounding: onnxruntime differs from itself there."""
    path, feeds = corpus_model("kokoro"), corpus_inputs("kokoro")
    results = run(written(path), [list(each.values()) for each in feeds])
    for (actual,), each in zip(results, feeds, strict=True):
        (expected,) = oracle(str(path), each)
        assert actual.shape == expected.shape
        assert 0.9 < np.median(abs(actual)) / np.median(abs(expected)) < 1.1


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_at_both_sizes(name):
    case = zoo_case(name)
    assert_gives(written(case.model), *zip(*case.data_sets, strict=True))


@exhaustive
def test_pinned_models_have_fewer_operators_than_the_peers_leave():
    tokens = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (1, 128))
    rows = [
        (corpus_model("minilm"), tokens, 373),
        (corpus_model("magika"), {"bytes": (1, 2048)}, 44),
        (resnet18(dynamo=False), {"image": (1, 3, 224, 224)}, 37),
        (corpus_model("ocr_cls"), {"x": (1, 3, 48, 192)}, 114),
        (ocr_recognizer(), {"x": (1, 3, 48, 320)}, 282),
    ]
    counts = [operators(written(path, shapes=shapes)).total() for path, shapes, _ in rows]
    peers = [count for *_, count in rows]
    assert np.less_equal(counts, peers).all() and sum(counts) <= 0.85 * sum(peers), counts


def assert_within_rounding(path, data, kernels):
    """One number that rounds the other way moves all later layers, by a chance amount.

    So the file must be closer to its quantized source than that is to the floats.
    """
    image = images(0)
    floats, source = irimport.build(resnet18(dynamo=False))(image), irimport.build(path)(image)
    for each in kernels:
        ((actual,),) = run(data, [[image]], each)
        assert np.linalg.norm(actual - source) < np.linalg.norm(source - floats), each


@pytest.mark.parametrize(
    "form", [pytest.param("QDQ", marks=slow), pytest.param("QOperator", marks=exhaustive)]
)
def test_quantized_resnet18_stays_in_integers(form):
    data = written(path := quantized_resnet18(form))
    counts = operators(data)
    assert counts["QUANTIZE"] == counts["DEQUANTIZE"] == 1
    assert counts.total() <= 42 and len(data) < 13e6
    assert_within_rounding(path, data, ["xnnpack", "builtin"])
    ends = written(path, passes=["quantized:ends=true", "channels_last:ends=true"])
    assert not {"QUANTIZE", "DEQUANTIZE", "TRANSPOSE"} & operators(ends).keys()


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        pytest.param(lambda: resnet18(False), {"image": images(0)}, marks=exhaustive),
        pytest.param(
            lambda: corpus_model("ocr_cls"), {"x": random_array((1, 3, 48, 192))}, marks=slow
        ),
    ],
    ids=["resnet18", "ocr_cls"],
)
def test_micro(model, feeds):
    data = written(model(), "micro", shapes={name: x.shape for name, x in feeds.items()})
    assert_matches_source(model(), [feeds], data, kernels=["micro"])


@slow
def test_micro_in_int8():
    path = quantized_resnet18("QDQ")
    data = written(path, "micro", shapes={"image": images(0).shape})
    assert_within_rounding(path, data, ["micro"])


def layer_results(data, calls):
    """After the calls, the result of each layer. A wake word's own is 0 for any noise."""
    interpreter = litert.Interpreter(
        model_content=data,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for (x,) in calls:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
    names = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "LOGISTIC")
    layers = [each for each in interpreter._get_ops_details() if each["op_name"] in names]
    return sorted(interpreter.get_tensor(each["outputs"][0]).tobytes() for each in layers)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=slow if name.endswith(("nabu", "segmentation")) else exhaustive)
        for name in TFLITE_CORPUS
    ],
)
def test_a_tflite_model_is_written_again(name):
    source, rng = tflite_model(name).read_bytes(), np.random.default_rng(0)
    data, model = written(source), irimport.load(source)
    assert operators(data).total() <= operators(source).total()
    assert "sparse" in TFLITE_CORPUS[name]["kind"] or len(data) < 1.1 * len(source)
    (formal,) = model.graph.inputs
    shape = [size or (1280 if axis else 1) for axis, size in enumerate(formal.type.shape)]
    if model.state:
        calls = [[rng.integers(-128, 128, shape, np.int8)] for _ in range(40)]
        assert isolated(layer_results, data, calls) == isolated(layer_results, source, calls)
    else:
        calls = [[rng.random(shape, np.float32)]]
    assert_gives(data, calls, run(source, calls), kernels=["xnnpack"])
