"""Each operator, in each type that it has, against LiteRT's reference kernels."""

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
