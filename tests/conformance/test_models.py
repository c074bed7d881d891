"""The small models in cases/, of the kinds that importers get wrong, and ONNX's own models."""

from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest
from onnx import numpy_helper

import irimport
from irimport.testing import run_case
from tests.support.cases import TRICKY_CASES, read_case
from tests.support.corpus import needs
from tests.support.models import assert_same, run_written

DATA = Path(onnx.backend.test.__file__).with_name("data")


# Every filter of SqueezeNet is the same there, and its logits are near 1e10. The expected softmax
# is uniform only if each is rounded alike, so the model is ill-conditioned: one unit in the last
# place decides the result. Its logits are compared instead.
ILL_CONDITIONED = DATA / "light" / "light_squeezenet.onnx"
LIGHT = sorted(set((DATA / "light").glob("*.onnx")) - {ILL_CONDITIONED})


def stem(path):
    return path.stem


@pytest.mark.parametrize("folder", TRICKY_CASES, ids=stem)
@pytest.mark.parametrize("target", ["numpy", "primitives", "torch", "torch.nn"])
def test_tricky_cases(folder, target):
    if target.startswith("torch"):
        needs("torch")
    outcome = run_case(read_case(folder), target)
    assert (outcome.status, outcome.detail) == ("passed", "")


@pytest.mark.parametrize("folder", sorted((DATA / "simple").iterdir()), ids=stem)
@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_simple_models(folder, target):
    outcome = run_case(read_case(folder, rtol=1e-3, atol=1e-7), target)
    assert (outcome.status, outcome.detail) == ("passed", "")


@pytest.mark.parametrize("path", LIGHT, ids=stem)
def test_light_models(path):
    """Their outputs were recorded for an input that rises evenly from 0 to 1."""
    model = irimport.build(path)
    (image,) = model.graph.inputs
    ramp = (np.arange(image.size) / image.size).astype(np.float32).reshape(image.shape)
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    assert_same(model(ramp), expected, rtol=1e-3, atol=1e-7)


def test_the_logits_of_an_ill_conditioned_model():
    whole = irimport.load(ILL_CONDITIONED)
    (softmax,) = [node for node in whole.graph.nodes if node.op_type == "Softmax"]
    logits = irimport.extract(whole, outputs=softmax.inputs[0].name)
    model = irimport.build(logits)
    (image,) = model.graph.inputs
    ramp = (np.arange(image.size) / image.size).astype(np.float32).reshape(image.shape)
    expected = run_written(irimport.to_onnx(logits), {image.name: ramp})
    assert_same([model(ramp)], expected, rtol=1e-3, atol=1e-7)
