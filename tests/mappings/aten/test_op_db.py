"""PyTorch's own test database: each sample is right, or clearly refused."""

import collections
import tomllib
from pathlib import Path

import pytest

from tests.support.op_db import cases, outcome

RECORD = tomllib.loads((Path(__file__).parents[2] / "conformance" / "op_db.toml").read_text())


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "sweep", RECORD["sweep"], ids=lambda each: "{dtype}-{sample}-{form}".format(**each)
)
def test_a_sample_of_each_operator(sweep):
    found = cases(sweep["dtype"], sweep["sample"], sweep["form"])
    outcomes = {name: outcome(name, case, sweep["dtype"]) for name, case in found.items()}
    wrong = {name: why for name, (kind, why) in outcomes.items() if kind == "wrong"}
    assert wrong.keys() <= set(sweep.get("inexact", ())), wrong
    counts = collections.Counter(kind for kind, _ in outcomes.values())
    assert counts["right"] >= sweep["right"], counts
