"""The optional passes keep the results of ONNX's node cases, and of the small models in cases/.

A node case has no weight and no transpose, which would leave most passes nothing to do. So each
also runs with its inputs as weights, and between transposes.
"""

import attrs
import numpy as np
import pytest

import irimport
from irimport import Tensor, TensorType, ops
from irimport.api.runner import ArrayRunner
from irimport.core.builder import current_builder
from irimport.core.rebuild import Rebuilder
from irimport.ir import Model
from irimport.testing import mismatch, node_cases, run_case
from tests.support.cases import TRICKY_CASES, read_case
from tests.support.simplifying import OPTIONAL_PASSES


@pytest.mark.parametrize("folder", TRICKY_CASES, ids=lambda path: path.stem)
def test_tricky_cases(folder):
    case = read_case(folder)
    model = irimport.convert(case.model)
    for passes in (*OPTIONAL_PASSES, OPTIONAL_PASSES):
        if (changed := irimport.convert(model, passes=passes)) is not model:
            outcome = run_case(attrs.evolve(case, model=changed))
            assert (outcome.status, outcome.detail) == ("passed", ""), passes


def inlined(model, arguments):
    return Rebuilder(current_builder(), None).inline(model.graph, arguments)


def as_it_is(model, inputs):
    return model, inputs


def with_weights(model, inputs, first=1):
    def function(*given):
        stored = [ops.weight(Tensor(x), f"w{index}") for index, x in enumerate(inputs[first:])]
        return inlined(model, [*given, *stored])

    types = [value.type for value in model.graph.inputs[:first]]
    return Model("core", ops.trace(function, *types)), inputs[:first]


def of_weights_alone(model, inputs):
    return with_weights(model, inputs, first=0)


def between_transposes(model, inputs):
    def function(*given):
        results = inlined(model, [ops.move_axis(x, -1, 0) if x.rank else x for x in given])
        movable = (isinstance(y.type, TensorType) and y.has_rank and y.rank for y in results)
        return [ops.move_axis(y, 0, -1) if m else y for y, m in zip(results, movable, strict=True)]

    moved = [np.moveaxis(x, 0, -1) if x.ndim else x for x in inputs]
    return Model("core", ops.trace(function, *(Tensor(x).type for x in moved))), moved


def trials(case):
    """Each model that a pass has changed, with the model before and the inputs."""
    try:
        model, inputs = irimport.convert(case.model), case.data_sets[0][0]
    except irimport.UnsupportedError:
        return
    if not all(node.op.pure for node in model.graph.walk()):
        return
    forms = [as_it_is]
    if all(isinstance(value.type, TensorType) for value in model.graph.inputs):
        inputs = list(map(np.asarray, inputs))
        if [Tensor(x).type for x in inputs] == [value.type for value in model.graph.inputs]:
            forms += [with_weights, of_weights_alone, between_transposes]
    for form in forms:
        before, fed = form(model, inputs)
        for name in OPTIONAL_PASSES:
            if (after := irimport.convert(before, passes=name)) is not before:
                yield name, form.__name__, before, after, fed


def one_of_each_operator():
    return {case.operator: case for case in node_cases() if "_expanded" not in case.name}.values()


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(one_of_each_operator, marks=pytest.mark.slow),
        pytest.param(node_cases, marks=pytest.mark.exhaustive),
    ],
)
def test_node_cases(cases):
    faults, used = [], set()
    for case in cases():
        for name, form, before, after, inputs in trials(case):
            used.add(name)
            actual, expected = (ArrayRunner(model, "numpy")(inputs) for model in (after, before))
            narrow = any(getattr(y, "itemsize", 4) < 4 for y in expected)
            tolerance = 2**-7 if narrow else 1e-5
            if difference := mismatch(actual, expected, rtol=tolerance, atol=tolerance):
                faults.append(f"{case} {form}, {name}: {difference}")
    assert faults == []
    assert used >= {"fold_weights", "channels_last", "move_transposes"}
