"""ONNX's own test cases, run on any target."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from irimport.api.loading import ModelSource
from irimport.api.running import ArrayRunner
from irimport.ir import DType
from irimport.ir.errors import IRImportError, UnsupportedError
from irimport.targets import Target
from irimport.testing.comparison import mismatch

Status: TypeAlias = Literal["passed", "refused", "wrong", "random"]


@attrs.frozen(eq=False)
class Case:
    """A model that tests `operator`, with lists of inputs and the outputs that each must give."""

    name: str
    model: ModelSource = attrs.field(repr=False)
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]] = attrs.field(repr=False)
    rtol: float
    atol: float
    operator: str = ""

    def __str__(self) -> str:
        return self.name


@attrs.frozen
class Outcome:
    """What became of a case.

    Attributes:
        status: "refused" is an error, and "wrong" a wrong result without one. "random" is a result
            of the right dtype and shape whose elements were drawn, and so differ from the case's.
        detail: The error, or the difference.
        missing: The ops that the case needs and the target lacks.
    """

    case: Case
    status: Status
    detail: str = ""
    missing: Sequence[str] = ()


@functools.cache
def node_cases() -> Sequence[Case]:
    """The node cases of the installed `onnx`, by name. Making them takes some seconds."""
    from irimport.sources.onnx.node_cases import read_node_cases  # It imports onnx.

    return [Case(**fields) for fields in read_node_cases()]


def run_case(case: Case, target: str | Target = "numpy") -> Outcome:
    """Run a case as `irimport.backend` does, checking dtypes and shapes as well as elements."""
    try:
        runner = ArrayRunner(case.model, target)
        for inputs, expected in case.data_sets:
            outputs = runner(inputs)
            for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
                if difference := mismatch(actual, wanted, rtol=_rtol(case, wanted), atol=case.atol):
                    drawn = runner.is_random and not mismatch(outputs, expected, atol=1e300)
                    status: Status = "random" if drawn else "wrong"
                    return Outcome(case, status, f"output {index}: {difference}")
    except UnsupportedError as error:
        missing = sorted({refusal.missing_op for refusal in error.refusals if refusal.missing_op})
        return Outcome(case, "refused", str(error), missing)
    except IRImportError as error:
        return Outcome(case, "refused", str(error))
    return Outcome(case, "passed")


def _rtol(case: Case, expected: Any) -> float:
    """ONNX's own runner allows bfloat16 two units in the last place; 1e-3 is less than one."""
    is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype == DType.BFLOAT16.numpy
    return max(case.rtol, 2**-6) if is_bfloat16 else case.rtol
