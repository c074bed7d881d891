import json

import numpy as np

from irimport import Target, ops
from irimport.testing import Case, conformance, mismatch, run_case
from tests.support.commands import command
from tests.support.models import parse


def test_passed_refused_and_wrong_by_operator():
    target = Target("partial")
    target.implement(ops.sin, np.sin)
    target.implement(ops.cos, np.sin)
    report = conformance(target, operators=["Sin", "Cos", "Tan", "Sqrt"])
    assert report.by_operator() == {
        "Cos": {"wrong": 2},
        "Sin": {"passed": 2},
        "Sqrt": {"refused": 2},
        "Tan": {"refused": 2},
    }
    assert report.missing_ops() == [("div", 2, 2), ("sqrt", 2, 2)]


def test_the_command():
    assert command("conformance", "--target", "primitives", "--op", "Abs").out.split() == [
        *["Operator", "Passed", "Refused", "Wrong", "Random", "Noise", "Abs", "1", *"0000"],
        *["1", "passed,", "0", "refused,", "0", "wrong,", "0", "random,", "0", "noise"],
    ]
    sampled = json.loads(command("conformance", "--sample", "5", "--json").out)
    assert sum(sum(counts.values()) for counts in sampled["operators"].values()) == 5


def test_cases_that_expect_rounding_noise_are_reported_apart():
    result = command("conformance", "--target", "primitives", "--op", "DFT")
    assert result.code == 0 and result.out.endswith("0 wrong, 0 random, 2 noise\n")
    assert "test_dft_inverse noise: " in result.out and "its own rounding noise" in result.out


def test_a_small_element_that_is_truly_missed_is_wrong():
    flushing = Target("flushing")
    flushing.implement(ops.neg, lambda x: np.where(abs(x) < 1e-3, 0, -x))
    x = np.array([1e6, 1e-4], np.float32)
    model = parse("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    assert run_case(Case("small", model, [([x], [-x])], 1e-3, 1e-7), flushing).status == "wrong"


def test_mismatch_sees_more_than_elements():
    one = np.ones(1, np.float32)
    assert mismatch([one, None, {"a": 1.0}], [one, None, {"a": 1.0001}]) is None
    assert mismatch(np.float32("nan"), np.float32("nan")) is None
    for other in (one[0], one.astype(float), [one], None, one * np.nan, one + 0.01):
        assert mismatch(other, one) is not None
    assert mismatch(np.int64(2**60), np.int64(2**60 + 1)) is not None
