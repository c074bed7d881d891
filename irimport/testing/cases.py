"""ONNX's own test cases, run on any target."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from irimport import ops
from irimport.api.convert import convert
from irimport.api.extensions import Rules, TargetLike, find_target
from irimport.api.load import ModelSource, load
from irimport.api.runner import ArrayRunner, TargetError, described
from irimport.core.graph import operands_named
from irimport.core.views import viewed
from irimport.ir import Array, DType, TensorType
from irimport.ir.errors import IRImportError, UnsupportedError
from irimport.passes.inputs.initializers import redeclared
from irimport.testing.comparison import mismatch

Status: TypeAlias = Literal["passed", "refused", "wrong", "random", "noise"]

_LIST_SIZE = 16

_NOISE = "The case expects its own rounding noise there: computed in float64, it gives our result"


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
        status: "refused" is one of irimport's errors, as which a kernel's exception arrives too.
            "wrong" is a wrong result, or any other exception. "random" is a result of the right
            dtype and shape whose elements were drawn, and so differ from the case's. "noise" is a
            result that misses only where the case expects rounding noise.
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
    from irimport.formats.onnx.node_cases import read_node_cases  # It imports onnx.

    return [Case(**fields) for fields in read_node_cases()]


def run_case(case: Case, target: TargetLike = "numpy") -> Outcome:
    """Run a case as `irimport.backend` does, checking dtypes and shapes as well as elements.

    A target that reads no sizes from data gets the case's shapes and weights as constants.
    """
    try:
        target = find_target(target)
        is_static = not target.takes(ops.read_dims) and len(case.data_sets) == 1
        values = stored_inputs(case) if is_static else {}
        runner, outcome = ArrayRunner(case.model, target, values=values), Outcome(case, "passed")
        for inputs, expected in case.data_sets:
            given = zip(_input_names(case), inputs, strict=True) if values else ()
            outputs = runner([x for name, x in given if name not in values] if values else inputs)
            for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
                if difference := mismatch(actual, wanted, rtol=_rtol(case, wanted), atol=case.atol):
                    drawn = runner.is_random and not mismatch(outputs, expected, atol=1e300)
                    detail = f"output {index}: {difference}"
                    if drawn or not _expects_noise(case, inputs, index, actual, wanted):
                        return Outcome(case, "random" if drawn else "wrong", detail)
                    outcome = Outcome(case, "noise", f"{detail}. {_NOISE}")
    except UnsupportedError as error:
        missing = sorted({refusal.missing_op for refusal in error.refusals if refusal.missing_op})
        return Outcome(case, "refused", str(error), missing)
    except IRImportError as error:
        return Outcome(case, "wrong" if isinstance(error, TargetError) else "refused", str(error))
    except Exception as error:  # A target's conditions, rules and patterns run while converting.
        return Outcome(case, "wrong", described(error))
    return outcome


def stored_inputs(case: Case, rules: Rules = ()) -> dict[str, Array]:
    """The inputs that a real model would store: scalars, lists of integers, and layers' weights."""
    later = zip(_input_names(case)[1:], case.data_sets[0][0][1:], strict=False)
    arrays = {name: np.asarray(x) for name, x in later if isinstance(x, np.ndarray | np.generic)}
    small = {name: x for name, x in arrays.items() if _is_setting(x)}
    if len(small) == len(arrays):
        return small
    nodes = convert(case.model, rules=rules, values=small).graph.nodes
    roles = ((node, (*node.op.traits.weights, *node.op.traits.buffers)) for node in nodes)
    weights = {viewed(value).name for each in roles for value in operands_named(*each)}
    return small | {name: x for name, x in arrays.items() if name in weights}


def _input_names(case: Case) -> list[str]:
    return [value.name for value in load(case.model).graph.inputs if value.initializer is None]


def _is_setting(x: Array) -> bool:
    return x.ndim == 0 or (x.ndim == 1 and x.dtype == np.int64 and x.size <= _LIST_SIZE)


def _expects_noise(case: Case, inputs: Sequence[Any], index: int, actual: Any, wanted: Any) -> bool:
    """Whether `actual` misses only elements that are rounding errors of the case's own making.

    Each is then below one rounding of the largest element, and float64 agrees with `actual`.
    """
    if mismatch(actual, wanted, atol=1e300) or getattr(wanted, "dtype", None) != np.float32:
        return False
    missed = ~np.isclose(actual, wanted, case.rtol, case.atol, equal_nan=True)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    if not np.all(np.abs(wanted[missed]) <= largest * np.finfo(np.float32).eps):
        return False
    try:
        precise = _in_float64(case, inputs)[index]
    except IRImportError:
        return False
    return precise.dtype == np.float64 and bool(
        np.allclose(actual[missed], precise[missed], case.rtol, case.atol)
        and not np.isclose(precise[missed], wanted[missed], case.rtol, case.atol).any()
    )


def _in_float64(case: Case, inputs: Sequence[Any]) -> list[Array]:
    model, types, widened = load(case.model), {}, list(inputs)
    formals = [value for value in model.graph.inputs if value.initializer is None]
    for position, formal in enumerate(formals):
        if isinstance(formal.type, TensorType) and formal.type.dtype is DType.FLOAT32:
            types[formal.name] = TensorType(DType.FLOAT64, formal.type.shape)
            widened[position] = np.asarray(inputs[position], np.float64)
    return ArrayRunner(redeclared(model, types), "numpy")(widened)


def _rtol(case: Case, expected: Any) -> float:
    """ONNX's own runner allows bfloat16 two units in the last place; 1e-3 is less than one."""
    is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype == DType.BFLOAT16.numpy
    return max(case.rtol, 2**-6) if is_bfloat16 else case.rtol
