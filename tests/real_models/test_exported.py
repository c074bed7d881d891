"""Models that PyTorch's two exporters write."""

import numpy as np
import pytest

import irimport
from tests.support.commands import assert_converts_and_runs
from tests.support.exports import decoder, resnet18
from tests.support.models import assert_same, oracle, random_array

EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@EXPORTERS
def test_resnet18(dynamo, tmp_path):
    path = resnet18(dynamo)
    assert path.with_suffix(".onnx.data").exists() == dynamo
    sizes = [(1, 3, 224, 224), (2, 3, 97, 130)]
    assert_converts_and_runs(path, [{"image": random_array(size)} for size in sizes], tmp_path)


@EXPORTERS
@pytest.mark.parametrize("target", ["numpy", "primitives", "torch"])
def test_a_decoder_with_a_cache_over_several_steps(dynamo, target):
    path = decoder(dynamo)
    model = irimport.backend.prepare(path, target=target)
    tokens = np.array([[5, 9, 2, 7], [1, 1, 30, 4]])
    ours = theirs = [np.zeros((2, 2, 2, 0, 8), np.float32)] * 2
    for step in range(5):
        logits, *ours = model.run([tokens, *ours])
        expected, *theirs = oracle(path, {"tokens": tokens, "keys": theirs[0], "values": theirs[1]})
        assert_same([logits, *ours], [expected, *theirs], rtol=1e-3, atol=1e-4)
        assert ours[0].shape[3] == 4 + step
        tokens = logits[:, -1:].argmax(-1)
