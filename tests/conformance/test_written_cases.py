"""A case that onnxruntime runs right as it is still does, once it is written or simplified.

That holds both with its optimizations off and in a default session.
"""

import numpy as np
import pytest

import irimport
from irimport.testing import mismatch, node_cases
from tests.support.cases import TRICKY_CASES, read_case
from tests.support.models import default_session, oracle
from tests.support.writing import checked, counts


def difference(model, case, run):
    """How onnxruntime's results for `model` differ from those of `case`; None if they do not."""
    names = [v.name for v in irimport.load(model).graph.inputs if v.initializer is None]
    for inputs, expected in case.data_sets:
        arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        actual = run(model, dict(zip(names, arrays, strict=True)))
        if found := mismatch(actual, list(expected), rtol=case.rtol, atol=case.atol):
            return found
    return None


def runs_right(case, run):
    try:
        return difference(case.model, case, run) is None
    except Exception:
        return False


def failures(cases, write):
    """The error for each case that is refused, or fails in onnxruntime. None may run wrong."""
    failed = {}
    for case in cases:
        try:
            proto = checked(write(case.model))
        except irimport.UnsupportedError as error:
            failed[case.name] = error
            continue
        try:
            found = difference(proto, case, oracle)
            if found is None and runs_right(case, default_session):
                found = difference(proto, case, default_session)
        except Exception as error:
            failed[case.name] = error
        else:
            assert found is None, f"{case}: {found}"
    return failed


def assert_still_right(cases, write, least=1.0):
    cases = [case for case in cases if runs_right(case, oracle)]
    failed = failures(cases, write)
    assert cases
    assert len(failed) <= (1 - least) * len(cases), failed


def at(opset):
    return lambda model: irimport.load(irimport.to_onnx(irimport.convert(model), opset=opset))


@pytest.mark.parametrize(
    "write", [at(11), at(13), at(None), irimport.simplify], ids=["11", "13", "default", "simplify"]
)
def test_tricky_cases(write):
    assert_still_right(map(read_case, TRICKY_CASES), write, least=0.98)


@pytest.mark.slow
def test_node_cases():
    assert_still_right(node_cases(), at(None))


@pytest.mark.exhaustive
@pytest.mark.parametrize("opset", [11, 12, 13, 17, 19, 23, 26])
def test_node_cases_at_other_opsets(opset):
    """Before opset 13 no loop carries a sequence."""
    assert_still_right(node_cases(), at(opset), least=0.98 if opset >= 13 else 0.97)


@pytest.mark.exhaustive
def test_simplified_node_cases():
    def write(model):
        result = irimport.simplify(model)
        if irimport.load(model).opsets.get("", 13) >= 13:
            assert sum(counts(result).values()) <= sum(counts(model).values())
        return result

    assert_still_right(node_cases(), write)
