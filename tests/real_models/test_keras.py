"""Keras networks as TensorFlow's converter writes them: float, hybrid, int8 and int16."""

import subprocess
import sys

import numpy as np
import pytest

import irimport
from irimport.formats.tflite.format import TFLITE
from tests.support import keras_networks
from tests.support.corpus import cached
from tests.support.tflite_files import assert_close, running

FILES = [f"{name}-{kind}" for name, kinds in keras_networks.NETWORKS.items() for kind in kinds]
HYBRID = [name for name in FILES if name.endswith("hybrid")]
TARGETS = ["numpy", "torch", "torch.nn", "onnx"]

pytestmark = pytest.mark.exhaustive


def converted(name):
    def convert(folder):
        python = folder.parent / "venv" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", keras_networks.PACKAGE], check=True)
        subprocess.run([python, "-P", keras_networks.__file__, folder], check=True)

    return cached("keras", convert) / f"{name}.tflite"


def drawn_inputs(model, batch):
    (formal,) = model.graph.inputs
    shape = [size or batch for size in formal.type.shape]
    return {formal.name: np.random.default_rng(batch).random(shape, np.float32)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in FILES if name not in HYBRID])
def test_a_network_matches_litert(name, target):
    """Softmax and RSQRT on 8-bit codes may be one step off, and so may the result."""
    model = irimport.load(converted(name))
    codes = model.graph.outputs[0].producer.inputs[0]
    step = codes.quantization.scales[0] if codes.type.dtype is irimport.DType.INT8 else None
    run = running(model, target)
    for batch in (1, 2):
        inputs = drawn_inputs(model, batch)
        (actual,), (expected,) = run(inputs), TFLITE.oracle(model)(inputs)
        if step:
            assert np.abs(np.rint(actual / step) - np.rint(expected / step)).max() <= 1
        else:
            assert_close([actual], [expected], tolerance=1e-3)


@pytest.mark.parametrize("name", [name for name in FILES if "-int" in name])
def test_a_quantized_network_has_at_most_six_onnx_nodes_for_each_operator(name):
    model = irimport.load(converted(name))
    assert len(irimport.to_onnx(model).graph.node) <= 6 * len(model.graph.nodes)


def is_hybrid(node):
    weights = [value.initializer for value in node.inputs if value and value.initializer]
    return any(weight.dtype is irimport.DType.INT8 for weight in weights)


def sources_among(value, cuts):
    """The names of those `cuts` that `value` is computed from, with no other in between."""
    found, pending = {}, list(value.producer.inputs)
    while pending:
        if (each := pending.pop()) and each not in found:
            found[each] = each in cuts
            pending += each.producer.inputs if each.producer and not found[each] else []
    return [each.name for each, is_cut in found.items() if is_cut]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", HYBRID)
def test_a_hybrid_network_matches_litert_stage_by_stage(name, target):
    """A layer that quantizes its input gets LiteRT's: at a tie, the last bit decides a code."""
    model = irimport.load(converted(name))
    graph = model.graph
    quantized = [node.inputs[0] for node in graph.nodes if is_hybrid(node)]
    ends = [value for value in dict.fromkeys([*quantized, *graph.outputs]) if value.producer]
    names = [value.name for value in ends]
    oracle = TFLITE.oracle(irimport.extract(model, outputs=names))
    known = [drawn_inputs(model, batch) for batch in (1, 2)]
    known = [inputs | dict(zip(names, oracle(inputs), strict=True)) for inputs in known]
    for end in ends:
        starts = sources_among(end, {*graph.inputs, *ends})
        run = running(irimport.extract(model, inputs=starts, outputs=[end.name]), target)
        for values in known:
            actual = run({start: values[start] for start in starts})
            assert_close(actual, [values[end.name]], tolerance=1e-4)
