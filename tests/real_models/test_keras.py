"""Keras networks as TensorFlow's converter writes them: float, hybrid, int8 and int16."""

import subprocess
import sys

import numpy as np
import pytest

import irimport
from irimport.sources.tflite.format import TFLITE
from tests.support import keras_networks
from tests.support.corpus import cached
from tests.support.tflite_files import assert_close, running

FILES = [f"{name}-{kind}" for name, kinds in keras_networks.NETWORKS.items() for kind in kinds]

pytestmark = pytest.mark.exhaustive


def converted(name):
    def convert(folder):
        python = folder.parent / "venv" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", keras_networks.PACKAGE], check=True)
        subprocess.run([python, "-P", keras_networks.__file__, folder], check=True)

    return cached("keras", convert) / f"{name}.tflite"


@pytest.mark.parametrize("target", ["numpy", "torch", "torch.nn", "onnx"])
@pytest.mark.parametrize("name", FILES)
def test_a_network_matches_litert(name, target):
    """Softmax and RSQRT on 8-bit codes may be one step off, and so may the result."""
    model = irimport.load(converted(name))
    codes = model.graph.outputs[0].producer.inputs[0]
    step = codes.quantization.scales[0] if codes.type.dtype is irimport.DType.INT8 else None
    (formal,), run = model.graph.inputs, running(model, target)
    for batch in (1, 2):
        shape = [size or batch for size in formal.type.shape]
        inputs = {formal.name: np.random.default_rng(batch).random(shape, np.float32)}
        (actual,), (expected,) = run(inputs), TFLITE.oracle(model)(inputs)
        if step:
            assert np.abs(np.rint(actual / step) - np.rint(expected / step)).max() <= 1
        else:
            assert_close([actual], [expected], tolerance=1e-3)
