"""Corners in which onnxruntime, or ONNX's inference, computes an operator otherwise than an op."""

import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irimport
from irimport import ops
from tests.support.cases import FAULTS
from tests.support.models import node_model, random_array
from tests.support.writing import assert_runs, assert_writes, checked, counts, written


def written_case(name, write, file="model.onnx", **options):
    """The operators that a stored case is written with. It gives its results."""
    folder = FAULTS / name
    proto = checked(write(folder / file), **options)
    for data in folder.glob("test_data_set_*"):
        arrays = [numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(data.glob("*.pb"))]
        names = [value.name for value in proto.graph.input]
        assert_runs(proto, dict(zip(names, arrays, strict=False)), arrays[len(names) :])
    return counts(proto)


WRITES = pytest.mark.parametrize("write", [irimport.convert, irimport.simplify])


@WRITES
def test_a_tflite_convolution_whose_stride_exceeds_its_window(write):
    assert written_case("same_stride_over_window", write, "model.tflite")["Conv"] == 1


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("window", [[1, 1], [1, 3], [2, 2], [5, 5]])
@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool"])
def test_same_padding_at_every_size(op_type, window, auto_pad):
    weights = [random_array((1, 1, *window))] * (op_type == "Conv")
    options = {"kernel_shape": window, "strides": [5, 5], "auto_pad": auto_pad}
    images = [random_array((1, 1, size, size + 1)) for size in range(1, 11)]
    source, _ = node_model(
        op_type, [images[0], *weights], opset=18, constants=[1], dynamic=True, **options
    )
    model = irimport.convert(source)
    proto, run = checked(model), irimport.build(model)
    for x in images:
        assert_runs(proto, {"x0": x}, [run(x)])


@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool"])
def test_an_image_that_no_window_fits(op_type):
    x, weights = random_array((1, 1, 2, 2)), [random_array((1, 1, 3, 3))] * (op_type == "Conv")
    source, feeds = node_model(
        op_type, [x, *weights], opset=18, constants=[1], kernel_shape=[3, 3], strides=[2, 2]
    )
    assert_runs(checked(irimport.convert(source)), feeds, [np.zeros((1, 1, 0, 0), np.float32)])


@WRITES
def test_the_maximum_of_a_channel_that_is_minus_infinity(write):
    assert "ReduceMax" in written_case("reduce_max_as_global_pool", write)


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool"])
def test_a_global_pool_stays_one(op_type):
    source, feeds = node_model(op_type, [random_array((1, 2, 3, 4))], opset=18, dynamic=True)
    assert counts(written(source, feeds)) == {op_type: 1}


def test_attention_to_a_row_that_is_all_padding():
    assert "Attention" in written_case("attention_lowest_mask_opset23", irimport.convert, opset=23)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("is_constant", [False, True])
def test_the_lowest_number_is_not_minus_infinity(is_constant, causal):
    lowest, x = np.finfo(np.float32).min, random_array((1, 2, 3, 4))
    mask = np.array([[lowest] * 3, [-math.inf] * 3, [0.5, lowest, -math.inf]], np.float32)

    def function(x, given):
        bias = ops.constant(mask) if is_constant else given
        return ops.attention(x, x, x, bias, scale=0.5, causal=causal, zero_masked_rows=True)

    assert assert_writes(function, x, mask, opset=23)["Attention"] == 1
