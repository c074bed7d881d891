"""Opsets 11 and 12 give the same in onnxruntime, or are refused with the opset that would do."""

import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.graphs import traced
from tests.support.models import parse, random_array
from tests.support.writing import assert_runs, assert_writes, checked
from tests.support.zoo import ZOO, zoo_case

X = random_array((2, 4, 3, 6))
pytestmark = pytest.mark.parametrize("opset", [11, 12])


def resized(x, **how):
    return ops.resize(x, axes=[2, 3], mode="linear", coordinates="half_pixel", **how)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: [ops.softmax(x, axis=1), ops.log_softmax(x, axis=0), ops.softmax(x, axis=3)],
        lambda x: ops.split(x, axis=3, sizes=[1, x.shape[3] - 1]),
        lambda x: ops.squeeze(ops.reduce_sum(ops.unsqueeze(x, 0, 2), axes=[3], keep=True), 0),
        lambda x: resized(x, sizes=[5, x.shape[2]]),
        lambda x: resized(x, sizes=[2 * size for size in x.shape[2:]], scales=[2.0, 2.0]),
        lambda x: ops.einsum(x, x, equation="abcd,abed->ace"),
        lambda x: [x <= ops.log(x), ops.cast(x * 3, dtype=DType.INT32) <= 1],
        lambda x: ops.clip(
            ops.maximum(ops.cast(x * 9, dtype=DType.INT64) + 2**60, 2**60), 0, 2**60 + 3
        ),
        lambda x: ops.clip(ops.cast(x, dtype=DType.FLOAT64), -0.5, 0.5),
    ],
)
def test_operators_that_have_changed(function, dynamic, opset):
    assert_writes(function, X, opset=opset, dynamic=dynamic)


def test_only_a_scale_for_the_whole_tensor_is_one_operator(opset):
    def round_trip(scale):
        def function(x):
            step = ops.constant(scale, DType.FLOAT32)
            return ops.dequantize(ops.quantize(x, step, dtype=DType.INT8), step)

        return assert_writes(function, X, opset=opset)

    assert round_trip(0.1) == {"QuantizeLinear": 1, "DequantizeLinear": 1}
    assert "QuantizeLinear" not in round_trip(np.arange(1, 7) / 50)


def test_the_file_is_one_that_tools_of_the_time_can_read(opset):
    assert checked(traced(ops.relu, X), opset).ir_version == {11: 6, 12: 7}[opset]


def test_a_branch_cannot_give_a_sequence(opset):
    model = parse("""g (bool c, float[2] x) => (seq(float[2]) y) {
        y = If(c) <
            then_branch = a () => (seq(float[2]) one) { one = SequenceConstruct(x) },
            else_branch = b () => (seq(float[2]) two) { two = SequenceConstruct(x, x) }>
    }""")
    with pytest.raises(irimport.UnsupportedError, match="If on sequences from opset 13"):
        irimport.to_onnx(irimport.convert(model), opset=opset)


@pytest.mark.parametrize("name", ZOO)
def test_architectures(name, opset):
    case = zoo_case(name)
    proto = checked(irimport.convert(case.model), opset)
    for inputs, expected in case.data_sets:
        feeds = {value.name: x for value, x in zip(proto.graph.input, inputs, strict=True)}
        assert_runs(proto, feeds, expected, rtol=case.rtol, atol=case.atol)
