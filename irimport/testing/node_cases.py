"""ONNX's own test cases, run on any target."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from irimport import backend
from irimport.ir import DType
from irimport.ir.errors import IRImportError
from irimport.targets import Target
from irimport.testing.comparison import mismatch


@attrs.frozen(eq=False)
class Case:
    """A model, with lists of inputs and the outputs that each must give."""

    name: str
    model: onnx.ModelProto = attrs.field(repr=False)
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]] = attrs.field(repr=False)
    rtol: float
    atol: float


@attrs.frozen
class Outcome:
    """What became of a case. "refused" is a clear error, and "wrong" a wrong result without one."""

    case: Case
    status: Literal["passed", "refused", "wrong"]
    detail: str = ""


@functools.cache
def node_cases() -> Sequence[Case]:
    """The node cases of the installed `onnx`, by name. Making them takes some seconds."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    cases = []
    for test in sorted(tests, key=lambda test: test.name):
        assert test.model is not None and test.data_sets is not None
        data_sets = [(_plain(inputs), _plain(outputs)) for inputs, outputs in test.data_sets]
        cases.append(Case(test.name, test.model, data_sets, test.rtol, test.atol))
    return cases


def _plain(values: Sequence[Any]) -> list[Any]:
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def _rtol(case: Case, expected: Any) -> float:
    """ONNX's own runner allows bfloat16 two units in the last place; 1e-3 is less than one."""
    is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype == DType.BFLOAT16.numpy
    return max(case.rtol, 2**-6) if is_bfloat16 else case.rtol


def run_case(case: Case, target: str | Target = "numpy") -> Outcome:
    """Run a case through `irimport.backend`, checking dtypes and shapes as well as elements."""
    try:
        prepared = backend.prepare(case.model, target=target)
        for inputs, expected in case.data_sets:
            outputs = prepared.run(inputs)
            for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
                difference = mismatch(actual, wanted, rtol=_rtol(case, wanted), atol=case.atol)
                if difference is not None:
                    return Outcome(case, "wrong", f"output {index}: {difference}")
    except IRImportError as error:
        return Outcome(case, "refused", str(error))
    return Outcome(case, "passed")
