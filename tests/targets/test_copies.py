"""Copies of converted and built models, and of what they return."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import irimport
from irimport import DType, Target, TensorType, Value, ops
from irimport.testing import run_case
from tests.support.cases import TRICKY_CASES, read_case
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same, parse, sample_of, with_weights

COPIERS = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@ops.define("test")
def doubled(x: Value) -> TensorType:
    return x.tensor_type


doubled.kernel(lambda x: 2 * x)


def traced(function, *types):
    return irimport.Model("core", ops.trace(function, *types))


@COPIERS
def test_converted_models_of_every_kind(copied):
    for case in map(read_case, TRICKY_CASES):
        converted = irimport.convert(case.model)
        twin = copied(converted)
        assert str(twin) == str(converted)
        outcome = run_case(type(case)(case.name, twin, case.data_sets, case.rtol, case.atol))
        assert (outcome.status, outcome.detail) == ("passed", ""), case


@COPIERS
@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_a_program_outlives_its_file(copied, target, tmp_path):
    irimport.save(irimport.load(SAMPLE), tmp_path / "m.irm")
    built, images = irimport.build(tmp_path / "m.irm", target), np.load(SAMPLE_INPUTS)["image"]
    expected, twin = built(images), copied(built)
    (tmp_path / "m.irm").write_bytes(b"")
    assert_same(twin(images), expected, rtol=0, atol=0)
    assert twin.target is built.target and twin.weights.keys() == built.weights.keys()


@COPIERS
def test_every_dtype_and_an_op_of_ones_own(copied):
    arrays = list(map(sample_of, DType))
    model = traced(lambda x: [doubled(x), *map(ops.constant, arrays)], TensorType(DType.INT8, ()))
    assert_same(copied(irimport.build(model))(3), [np.int8(6), *arrays])


@COPIERS
@pytest.mark.parametrize("length", [3_000, pytest.param(100_000, marks=pytest.mark.exhaustive)])
def test_a_long_chain(copied, length):
    def chain(x):
        for _ in range(length):
            x = x + 1
        return x

    assert copied(irimport.build(traced(chain, TensorType(DType.INT32, ()))))(0) == length


SHARING = """
g (float[2, 2] x) => (
    float[2, 2] x, float[2, 2] same, float[4] flat, float[2, 2] r, float[2, 2] again,
    float[2, 2] turned, float[2, 2] w, seq(float[2, 2]) items
) <int64[1] four = {4}> {
    same = Identity (x)
    flat = Reshape (x, four)
    r = Relu (x)
    again = Relu (x)
    turned = Transpose (r)
    items = SequenceConstruct (x, r, r)
}"""


def own_target():
    target = Target("own", from_numpy=np.array)
    for op in (ops.reshape, ops.relu, ops.transpose, ops.sequence):
        target.implement(op, op.compute)
    return target


@pytest.mark.parametrize("target", ["numpy", "primitives", own_target()], ids=str)
def test_outputs_share_no_memory(target):
    built, x = irimport.build(with_weights(SHARING, w=(2, 2)), target), np.eye(2, dtype=np.float32)
    *outputs, items = built(x)
    assert all(array.flags.writeable for array in [*outputs, *items])
    for a, b in itertools.combinations([x, built.weights["w"], *outputs, *items], 2):
        assert not np.shares_memory(a, b)


def test_the_items_of_a_sequence_that_is_passed_through():
    model = parse("g (seq(float[2]) s) => (seq(float[2]) t) { t = Identity (s) }")
    given = [np.ones(2, np.float32)]
    assert not np.shares_memory(irimport.build(model)(given)[0], given[0])
