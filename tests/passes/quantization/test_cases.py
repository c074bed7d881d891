"""Both passes keep the results of the stored cases and of ONNX's node cases."""

import attrs
import pytest

import irimport
from irimport.testing import node_cases, run_case
from tests.support.cases import TRICKY_CASES, read_case

WORDS = ("quantiz", "qlinear", "integer", "bnb4")
PASSES = [["quantized"], ["dequantize"], ["quantized", "dequantize"]]


def assert_passes(case, passes):
    outcome = run_case(attrs.evolve(case, model=irimport.convert(case.model, passes=passes)))
    assert (outcome.status, outcome.detail) == ("passed", ""), case.name


@pytest.mark.parametrize("passes", PASSES, ids="-".join)
def test_stored_cases(passes):
    for folder in TRICKY_CASES:
        if any(word in folder.name for word in WORDS):
            assert_passes(read_case(folder), passes)


@pytest.mark.slow
@pytest.mark.parametrize("passes", PASSES, ids="-".join)
def test_node_cases(passes):
    for case in node_cases():
        if any(word in case.name for word in WORDS):
            assert_passes(case, passes)
