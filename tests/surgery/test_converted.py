"""Converted models are cut and partitioned, with their symbols and their checks."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import Device, InputError, RunError, ops
from irimport.api.runner import ArrayRunner
from irimport.testing import verify
from tests.support.graphs import traced
from tests.support.models import SAMPLE, assert_same, parse, random_array, with_weights
from tests.support.partitions import chained_in_numpy, layout

UPSAMPLING = irimport.convert(
    with_weights(
        """g (float[N, 2, H, W] x) => (small, large, same) {
            a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)
            small = Conv<strides=[2, 2], auto_pad="SAME_UPPER">(a, w)
            s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
            r = Resize(small, , s)
            large = Flatten(r)
            shape = Shape(x)
            same = Resize(a, , , shape) }""",
        w=(2, 2, 3, 3),
    )
)
IMAGE = random_array((2, 2, 13, 10))

# Sizes that only the data tell, read in a branch and in a loop.
DYNAMIC = irimport.convert(
    parse("""g (float[N, 6] x, int64[2] shape, bool flag) => (y, z, x) {
        r = Reshape(x, shape)
        p = Relu(r)
        where = NonZero(p)
        count = Size(where)
        t = Tanh(x)
        one = Constant<value_ints = [1]>()
        n = Reshape(count, one)
        zeros = ConstantOfShape(n)
        y = If(flag) <
            then_branch = a () => (u) { u = Reshape(t, shape) },
            else_branch = b () => (v) { s = Shape(where)  v = ConstantOfShape(s) }>
        trips = Constant<value = int64 {2}>()
        z = Loop(trips, , zeros) <body = l (int64 i, bool go, state) => (go, next) {
            more = ConstantOfShape(n)  e = Exp(more)  next = Concat<axis=0>(state, e) }> }""")
)


def run(model, feeds):
    return ArrayRunner(model, "numpy")(feeds)


def test_a_part_needs_no_size_that_its_input_tells(tmp_path):
    (a,) = run(irimport.extract(UPSAMPLING, outputs="a"), {"x": IMAGE})
    irimport.save(irimport.extract(UPSAMPLING, "a", ["small", "large"]), tmp_path / "tail.irm")
    tail = irimport.load(tmp_path / "tail.irm")
    assert str(tail.graph.inputs[0].type) == "float32[N, 2, ?0, ?1]"
    assert_same(run(tail, {"a": a}), run(UPSAMPLING, {"x": IMAGE})[:2])


def test_a_size_that_is_lost_asks_for_the_value_that_has_it():
    with pytest.raises(InputError, match='also depend on "x"'):
        irimport.extract(UPSAMPLING, "a", "same")
    parts = irimport.partition(UPSAMPLING, [Device("NPU", ["conv"]), Device("CPU")]).parts
    assert [part.inputs for part in parts] == [["x"], ["small", "a", "x"]]


def test_the_node_that_binds_a_symbol_comes_along():
    feeds = {"x": random_array((2, 6)), "shape": np.array([3, 4]), "flag": np.array(True)}
    part = irimport.extract(DYNAMIC, outputs="zeros")
    (zeros,) = run(part, {value.name: feeds[value.name] for value in part.graph.inputs})
    assert zeros.shape == (2 * (feeds["x"] > 0).sum(),)


def test_one_result_of_a_node_can_become_an_input():
    model = parse("g (float[4] x) => (y) { a, b = Split<num_outputs=2>(x)  y = Sub(a, b) }")
    part = irimport.extract(irimport.convert(model), ["x", "a"])
    feeds = {"x": np.float32([1, 2, 3, 4]), "a": np.float32([10, 20])}
    assert_same(run(part, feeds), [np.float32([7, 16])])


@settings(max_examples=30)
@given(st.integers(0, 2**64 - 1), st.booleans())
def test_any_partition_gives_the_results_of_the_whole(mask, flag):
    dynamic = {"x": random_array((2, 6)), "shape": np.array([3, 4]), "flag": np.array(flag)}
    for model, feeds in ((UPSAMPLING, {"x": IMAGE}), (DYNAMIC, dynamic)):
        left = {node for bit, node in enumerate(model.graph.nodes) if mask >> bit % 64 & 1}
        devices = [Device("NPU", lambda node, left=left: node not in left), Device("CPU")]
        assert_same(chained_in_numpy(irimport.partition(model, devices), feeds), run(model, feeds))


def test_checks_stay_with_what_they_guard():
    def guarded(x):
        y = ops.relu(x)
        ops.require(y < 5, "too large")
        return ops.tanh(y)

    model, large = traced(guarded, IMAGE, dynamic=True), {"x0": IMAGE + 9}
    partition = irimport.partition(model, [Device("NPU", ["relu", "tanh"]), Device("CPU")])
    assert [part.outputs for part in partition.parts][1:] == [[]]
    with pytest.raises(RunError, match="too large"):
        chained_in_numpy(partition, large)
    with pytest.raises(RunError, match="too large"):
        run(irimport.extract(model, outputs="y0"), large)
    head = irimport.extract(model, outputs=model.graph.nodes[0].outputs[0].name)
    assert [node.op_type for node in head.graph.nodes] == ["relu"]


def test_an_irm_file_is_partitioned_into_irm_files(tmp_path):
    irimport.save(irimport.convert(SAMPLE), tmp_path / "model.irm")
    (tmp_path / "devices.json").write_text(json.dumps({"NPU_supported_ops": ["Conv", "relu"]}))
    partition = irimport.partition(tmp_path / "model.irm", tmp_path / "devices.json")
    assert layout(partition)[0] == "NPU: conv relu conv relu"
    partition.save(tmp_path / "parts")
    partition.draw(tmp_path / "parts.dot")
    assert (tmp_path / "parts" / "part_001.irm").exists()
    assert verify(tmp_path / "parts").passed
