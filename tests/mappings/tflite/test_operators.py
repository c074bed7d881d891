"""Each operator, in each type that it has, against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.mappings.tflite.cases import elementwise, layers, movement, stateful
from tests.support.tflite_files import assert_matches_litert

CASES = [*elementwise.CASES, *layers.CASES, *movement.CASES, *stateful.CASES]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


@each_case
def test_a_node_matches_litert(case):
    assert_matches_litert(case, ["numpy"])


@pytest.mark.slow
@each_case
def test_a_node_matches_litert_in_primitives(case):
    assert_matches_litert(case, ["primitives"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["torch", "torch.nn", "onnx"])
@each_case
def test_a_node_matches_litert_on_other_targets(case, target):
    """PyTorch has no strings, and onnxruntime neither complex numbers nor an Atan of doubles."""
    dtypes = {x.data.dtype for x in (*case.net.inputs, *case.net.outputs)}
    if any(dtype.kind in ("c" if target == "onnx" else "OU") for dtype in dtypes):
        pytest.skip("the target lacks the type")
    if target == "onnx" and case.net.nodes[-1].op_type == "ATAN2" and np.dtype(float) in dtypes:
        pytest.skip("onnxruntime lacks the kernel")
    assert_matches_litert(case, [target])
