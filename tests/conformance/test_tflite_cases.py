"""Cases are right in LiteRT, with XNNPACK and without, or else fail with an error."""

import fnmatch

import numpy as np
import pytest

import irimport
from irimport.testing import mismatch, node_cases
from tests.support.cases import FAULTS, TRICKY_CASES, read_case
from tests.support.litert import run, written

DTYPES = {"float32", "int32", "int64", "int8", "uint8", "bool"}
DRAWN = ["test_bernoulli*", "test_training_dropout", "test_training_dropout_[dm]*"]
NOISE = ["test_dft_inverse", "test_dft_inverse_opset19"]
"""The reasons are in exceptions.toml."""
READ_OTHERWISE = ["simplify_conv_transpose_same"]
"""It expects onnxruntime's reading of an operator, and not that of docs/limits.md."""


def has_plain_ends(case):
    arrays = [x for inputs, outputs in case.data_sets for x in (*inputs, *outputs)]
    return all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in DTYPES for x in arrays)


def passes(case):
    try:
        data, calls = written(case.model), [inputs for inputs, _ in case.data_sets]
        results = {kernels: run(data, calls, kernels) for kernels in ("xnnpack", "builtin")}
    except (irimport.UnsupportedError, RuntimeError):
        return False
    for kernels, outputs in results.items():
        for actual, (_, expected) in zip(outputs, case.data_sets, strict=True):
            if problem := mismatch(actual, list(expected), rtol=case.rtol, atol=case.atol):
                is_excused = any(
                    fnmatch.fnmatch(case.name, name) for name in (*DRAWN, *NOISE, *READ_OTHERWISE)
                )
                assert is_excused, f"{case} in {kernels}: {problem}"
                return False
    return True


def assert_most_pass(cases, share):
    cases = list(filter(has_plain_ends, cases))
    failed = [case.name for case in cases if not passes(case)]
    print(f"{len(cases) - len(failed)} of {len(cases)} pass")
    assert cases and len(failed) <= (1 - share) * len(cases), failed


@pytest.mark.slow
def test_tricky_cases():
    assert_most_pass(map(read_case, TRICKY_CASES), 0.95)


@pytest.mark.exhaustive
def test_cases_that_once_were_faults():
    sources = sorted(each.parent for each in FAULTS.glob("*/model.onnx"))
    folders = (each for each in sources if (each / "test_data_set_0").exists())
    assert_most_pass(map(read_case, folders), 0.9)


@pytest.mark.exhaustive
def test_node_cases():
    assert_most_pass(node_cases(), 0.975)
