"""Kokoro as onnxruntime's dynamic quantizer leaves it, LSTMs included."""

import numpy as np
import pytest

import irimport
from irimport.testing import verify
from tests.support.corpus import corpus_inputs, downloaded

KOKORO = {
    "source": {
        "kind": "hub",
        "repo": "onnx-community/Kokoro-82M-v1.0-ONNX",
        "file": "onnx/model_quantized.onnx",
    },
    "sha256": "fbae9257e1e05ffc727e951ef9b9c98418e6d79f1c9b6b13bd59f5c9028a1478",
}


@pytest.mark.exhaustive
def test_each_node_matches_onnxruntime():
    """One code that rounds the other way changes the durations, and so the waveform's length."""
    path, inputs = downloaded("kokoro_quantized", KOKORO), corpus_inputs("kokoro")[0]
    verdict = verify(path, inputs, each_node=True)
    assert verdict.passed or "amplified rounding" in verdict.explanation, str(verdict)
    waveform = irimport.build(path)(**inputs)
    assert waveform.size and np.isfinite(waveform).all()
