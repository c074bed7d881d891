"""Published models give onnxruntime's numbers, at two input sizes from one converted file."""

import numpy as np
import pytest

from irimport.testing import verify
from tests.support.commands import assert_converts_and_runs
from tests.support.corpus import CORPUS, corpus_inputs, corpus_model, needs

# onnxruntime differs from itself on these two, optimized against not.
AMPLIFYING = ["minilm_quantized", "kokoro"]


@pytest.fixture(
    params=["numpy", "primitives", "torch", pytest.param("torch.nn", marks=pytest.mark.slow)]
)
def target(request):
    if request.param.startswith("torch"):
        needs("torch")
    return request.param


@pytest.mark.parametrize("name", [name for name in CORPUS if name not in AMPLIFYING])
def test_from_a_converted_file(name, target, tmp_path):
    assert_converts_and_runs(corpus_model(name), corpus_inputs(name), tmp_path, target)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(("minilm_quantized", target) for target in ["numpy", "primitives", "torch"]),
        pytest.param("minilm_quantized", "torch.nn", marks=pytest.mark.slow),
        *(
            pytest.param("kokoro", target, marks=pytest.mark.exhaustive)
            for target in ["numpy", "primitives", "torch", "torch.nn"]
        ),
    ],
    indirect=["target"],
)
def test_node_by_node(name, target):
    for inputs in corpus_inputs(name):
        verdict = verify(corpus_model(name), inputs, target, each_node=True)
        assert verdict.passed, str(verdict)
        assert np.isfinite(list(verdict.errors.values())).all()
