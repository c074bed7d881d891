import random

import pytest

import irimport
from tests.support import mutants
from tests.support.cases import TRICKY_CASES

PER_MODEL = 25


@pytest.mark.parametrize(
    ("suffix", "mutate"),
    [
        (".onnx", mutants.with_bytes_changed),
        (".onnx", mutants.with_field_changed),
        (".irm", mutants.with_bytes_changed),
        (".irm", mutants.with_graph_changed),
    ],
)
def test_a_mutant_works_or_raises_our_error(tmp_path, suffix, mutate):
    rng, path, outcomes = random.Random(0), tmp_path / f"mutant{suffix}", set()
    for folder in TRICKY_CASES:
        irimport.save(irimport.load(folder / "model.onnx"), path)
        original = path.read_bytes()
        for _ in range(PER_MODEL):
            path.write_bytes(mutate(original, rng))
            outcomes.add(mutants.survives(path))
    assert outcomes == {True, False}
