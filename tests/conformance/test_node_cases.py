"""Every one of ONNX's node cases passes on every target, but for those in exceptions.toml."""

import fnmatch
import tomllib
from pathlib import Path

import attrs
import pytest

import irimport
from irimport.testing import conformance, node_cases, run_case
from tests.support.corpus import needs

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())["exception"]
# Ten unseeded draws do now and then equal the expected ten.
ALLOWED = {"random": {"random", "passed"}} | {s: {s} for s in ("passed", "refused", "noise")}


@pytest.mark.parametrize(
    ("target", "least"),
    [
        *(("numpy", 2200), ("primitives", 2150), ("torch", 2100)),
        pytest.param("torch.nn", 2100, marks=pytest.mark.slow),
    ],
)
def test_node_cases(target, least):
    if target.startswith("torch"):
        needs("torch")
    report = conformance(target)
    target = target.removesuffix(".nn")  # The two have the same kernels, and so the same misses.
    names = [outcome.case.name for outcome in report.outcomes]
    expected = {}
    for exception in EXCEPTIONS:
        for pattern in exception["cases"] if target in exception["targets"] else ():
            assert fnmatch.filter(names, pattern), f"no case is called {pattern}"
            expected |= dict.fromkeys(fnmatch.filter(names, pattern), exception["status"])
    surprises = [
        f"{outcome.case}: {outcome.status} {outcome.detail}"
        for outcome in report.outcomes
        if outcome.status not in ALLOWED[expected.get(outcome.case.name, "passed")]
    ]
    assert surprises == []
    assert len(report.having("passed")) >= least


def test_every_case_gives_the_same_graph_after_a_round_trip_through_a_file(tmp_path):
    listed = [p for entry in EXCEPTIONS if "numpy" in entry["targets"] for p in entry["cases"]]
    for case in node_cases():
        if any(fnmatch.fnmatch(case.name, pattern) for pattern in listed):
            continue
        converted = irimport.convert(case.model)
        irimport.save(converted, tmp_path / "m.irm")
        loaded = irimport.load(tmp_path / "m.irm")
        assert str(loaded) == str(converted), case.name
        outcome = run_case(attrs.evolve(case, model=loaded))
        assert outcome.status == "passed", f"{case}: {outcome.detail}"
