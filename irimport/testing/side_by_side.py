"""Running two models side by side."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.api.convert import convert
from irimport.api.extensions import Rules, rule_sets
from irimport.api.load import ModelSource
from irimport.core.graph import CoreModel, Value
from irimport.core.state import as_called
from irimport.ir import Array, DType, TensorType
from irimport.ir.errors import InputError, RunError
from irimport.ir.lossless_cast import cast_without_loss
from irimport.ir.quotes import listed, quoted
from irimport.passes.quantization import QDQ
from irimport.targets.inputs import InputChecker, in_order
from irimport.targets.numpy import NUMPY
from irimport.targets.numpy.probe import Call, Probe, Watcher
from irimport.testing.comparison import mismatch
from irimport.testing.inner_values import Difference, Run, alike, difference, parted_values
from irimport.testing.inputs import candidate_inputs

_SHOWN = 3


@attrs.frozen
class Comparison:
    """How two models differ. `str` gives it in words.

    Attributes:
        passed: Whether every output matches.
        outputs: One for each output that both have.
        parted: The inner values that differ on the way to such an output, in running order. Each
            has the name of its scope, or else its own.
        explanation: The reason for the verdict.
    """

    passed: bool
    outputs: Sequence[Difference]
    parted: Sequence[Difference]
    explanation: str

    @property
    def errors(self) -> dict[str, float]:
        """The largest absolute error of each output."""
        return {each.name: each.error for each in self.outputs}

    def __str__(self) -> str:
        lines = [f"output {each}" for each in self.outputs]
        if self.parted:
            lines += ["the first inner values that differ:"]
            lines += [f"  {each}" for each in self.parted[:_SHOWN]]
        return "\n".join([*lines, f"{'passed' if self.passed else 'FAILED'}: {self.explanation}"])


def compare(
    a: ModelSource,
    b: ModelSource,
    inputs: Mapping[str, Any] | Sequence[Any] | Array | None = None,
    *,
    tolerance: float = 1e-3,
    rules: Rules = (),
) -> Comparison:
    """Run two models of any formats on NumPy, and compare their outputs and inner values.

    Inputs and outputs are paired by name, and those that are left in order. Where one is
    quantized, it counts as the numbers that it stands for. Types may differ.

    Args:
        a: The model that is taken as right: what `load` takes, or a loaded or converted model.
        b: The other.
        inputs: Those of `a`, by name or in order. By default they are made up.
        tolerance: Both the absolute and the relative one.
        rules: Rule sets of your own.
    """
    rules = rule_sets(rules)
    first, second = (convert(each, "numpy", rules=rules) for each in (a, b))
    feeds, expected = _first_run(first, inputs)
    fed = _paired(as_called(second).inputs, as_called(first).inputs)
    if missing := [v.name for v in as_called(second).inputs if v not in fed]:
        raise InputError(f"the first model has no input for {listed(missing)} of the second")
    other_feeds = [_real(fed[v], feeds[fed[v].name]) for v in as_called(second).inputs]
    try:
        actual = dict(zip(second.graph.outputs, _run(second, other_feeds), strict=True))
    except (InputError, RunError) as error:
        raise type(error)(f"in the second model, {error}") from error

    outputs, wrong = [], {}
    own, others = as_called(first).outputs, as_called(second).outputs
    pairs = _paired(own, others)
    for value, result in zip(own, expected, strict=False):
        if other := pairs.get(value):
            both = alike(_real(other, actual[other]), _real(value, result))
            outputs.append(difference(value.name, *both))
            if text := mismatch(*both, rtol=tolerance, atol=tolerance):
                wrong[value.name] = text
    unpaired = [v.name for v in (*own, *others) if v not in pairs and v not in pairs.values()]
    if wrong:
        name, text = next(iter(wrong.items()))
        runs = _in_floats(first, [*feeds.values()]), _in_floats(second, other_feeds)
        parted = parted_values(*runs, [*wrong], tolerance)
        return Comparison(False, outputs, parted, f"output {quoted(name)}: {text}")
    if unpaired:
        return Comparison(False, outputs, (), f"only one model has the output {listed(unpaired)}")
    return Comparison(True, outputs, (), f"the two models match within {tolerance:g}")


def _paired(values: Sequence[Value], others: Sequence[Value]) -> dict[Value, Value]:
    named = {other.name: other for other in others}
    pairs = {value: named.pop(value.name) for value in values if value.name in named}
    return pairs | dict(zip([v for v in values if v not in pairs], named.values(), strict=False))


def _first_run(model: CoreModel, inputs: Any) -> tuple[dict[str, Any], Sequence[Any]]:
    """The inputs by name, and the outputs."""
    formals = as_called(model).inputs
    if inputs is not None:
        args: Any = [inputs] if isinstance(inputs, np.ndarray) else inputs
        is_named = isinstance(args, Mapping)
        given = in_order(formals, () if is_named else args, args if is_named else {})
        return {v.name: x for v, x in zip(formals, given, strict=True)}, _run(model, given)
    failures = []
    for candidate in candidate_inputs(formals, {}):
        try:
            return candidate, _run(model, [*candidate.values()])
        except RunError as error:
            failures.append(error)
    raise InputError(f"made-up inputs do not suit this model, so give real ones ({failures[0]})")


def _run(model: CoreModel, given: Sequence[Any], watcher: Watcher = Call.results) -> Sequence[Any]:
    arguments = list(map(_argument, as_called(model).inputs, given))
    arguments += [each.initial.numpy() for each in model.state]
    checked = InputChecker(NUMPY).check_call(model.graph.inputs, arguments, {})
    return Probe(model.graph).run(checked, watcher)


def _in_floats(model: CoreModel, given: Sequence[Any]) -> Run:
    """In QDQ form an integer op has float results, which can be compared with any."""
    model = convert(QDQ(model), "numpy")
    return model.graph, functools.partial(_run, model, given)


def _grid(value: Value, rank: int) -> tuple[Array, Array] | None:
    if (grid := value.quantization) is None:
        return None
    shape = [-1 if axis == grid.axis else 1 for axis in range(rank)]
    return np.reshape(grid.scales, shape), np.reshape(grid.zero_points, shape)


def _real(value: Value, data: Any) -> Any:
    """The numbers that `data` stands for, if it is the integers of the quantized `value`."""
    is_integer = isinstance(data, np.ndarray) and data.dtype.kind in "iu"
    grid = _grid(value, data.ndim) if is_integer else None
    return data if grid is None else (data - grid[1]) * grid[0]


def _argument(formal: Value, data: Any) -> Any:
    if not isinstance(formal.type, TensorType) or formal.dtype is DType.STRING:
        return data
    array = np.asarray(data)
    if array.dtype.kind == "f" and (grid := _grid(formal, array.ndim)):
        array = np.clip(np.rint(array / grid[0]) + grid[1], *formal.dtype.finite_range)
    try:
        is_same = array.dtype == formal.dtype.numpy
        return array if is_same else cast_without_loss(array, formal.dtype)
    except ValueError as error:
        raise InputError(f"input {quoted(formal.name)} is not {formal.dtype}: {error}") from error
