import numpy as np
import pytest

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

HALF = {"rtol": 2e-3, "atol": 2e-3}


def vectors(shape, *dtypes):
    return [np.abs(random_array(shape, dtype, seed)) for seed, dtype in enumerate(dtypes, 1)]


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("shape", [(2, 3), (0, 3, 4), (2, 3, 4, 5)])
def test_batch_normalization(shape, opset):
    operands = [random_array(shape), *vectors([3], *[np.float32] * 4)]
    assert_matches_oracle(
        *node_model("BatchNormalization", operands, opset=opset, dynamic=True, epsilon=0.1)
    )


def test_batch_normalization_of_each_activation():
    operands = [random_array((2, 3, 4)), *vectors((3, 4), *[np.float32] * 4)]
    assert_matches_oracle(*node_model("BatchNormalization", operands, opset=7, spatial=0))


def test_batch_normalization_of_a_vector_in_mixed_types():
    operands = [np.float16([1, 5]), np.float32([3]), np.float32([1]), *np.float64([[1], [4]])]
    model, feeds = node_model("BatchNormalization", operands, opset=15, epsilon=0.0)
    assert_gives(model, feeds, [np.float16([1, 7])])


@pytest.mark.parametrize(
    ("opset", "outputs", "options"),
    [
        (1, 5, {"consumed_inputs": [0, 0, 0, 1, 1]}),
        (6, 1, {}),
        (7, 5, {}),
        (9, 5, {}),
        (14, 3, {"training_mode": 1}),
        (15, 1, {"training_mode": 1}),
    ],
)
def test_batch_normalization_in_training(opset, outputs, options):
    x, (scale, bias, mean, variance) = random_array((4, 3, 2)), vectors([3], *[np.float32] * 4)
    operands = [x, scale, bias, mean, variance]
    model, feeds = node_model(
        "BatchNormalization", operands, opset=opset, outputs=outputs, momentum=0.75, **options
    )
    seen = x.mean((0, 2)), x.var((0, 2))
    y = standardized(x, (0, 2)) * scale[:, None] + bias[:, None]
    running = mean * 0.75 + seen[0] / 4, variance * 0.75 + seen[1] / 4
    assert_gives(model, feeds, [y, *running, *seen][:outputs])


def test_is_test_uses_the_stored_statistics():
    operands = [np.float32([[1], [5]]), *np.float32([[3], [1], [1], [4]])]
    model, feeds = node_model("BatchNormalization", operands, opset=6, is_test=1, epsilon=0.0)
    assert_gives(model, feeds, [np.float32([[1], [7]])])


@pytest.mark.parametrize(
    ("axis", "scale_shape", "bias_shape"),
    [
        (-1, (4,), (4,)),
        (1, (3, 4), None),
        (1, (4,), (3, 1)),
        (2, (1, 1, 4), (1, 4)),
        (2, (2, 1, 4), (4,)),
        (2, (4,), (3, 4)),
        (0, (), ()),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_layer_and_rms_normalization(axis, scale_shape, bias_shape, dtype):
    x, scale = random_array((2, 3, 4), dtype), random_array(scale_shape, dtype, 1)
    bias = None if bias_shape is None else random_array(bias_shape, dtype, 2)
    options = {"axis": axis, "dynamic": True, "opset": 23}
    tolerance = HALF if dtype is np.float16 else {}
    wide, axes = x.astype(np.float64), tuple(range(axis % 3, 3))
    y = standardized(wide, axes) * scale + (0 if bias is None else bias)
    mean, variance = wide.mean(axes, keepdims=True), wide.var(axes, keepdims=True)
    expected = [y.astype(dtype), np.float32(mean), np.float32((variance + 1e-5) ** -0.5)]
    model, feeds = node_model("LayerNormalization", [x, scale, bias], outputs=3, **options)
    assert_gives(model, feeds, expected, **tolerance)
    y = wide / np.sqrt((wide**2).mean(axes, keepdims=True) + 1e-5) * scale
    model, feeds = node_model("RMSNormalization", [x, scale], **options)
    assert_gives(model, feeds, [y.astype(dtype)], **tolerance)


def test_rms_normalization_has_the_type_of_its_scale():
    operands = [np.float16([300, -300]), np.float32([2, 3])]
    assert_gives(*node_model("RMSNormalization", operands, opset=23), [np.float32([2, -3])])


def test_a_double_stash_holds_what_float_cannot():
    operands = [np.float32([1e30, -1e30]), np.float32([2, 3])]
    model, feeds = node_model("RMSNormalization", operands, opset=23, stash_type=11)
    assert_gives(model, feeds, [np.float32([2, -3])])


@pytest.mark.parametrize("shape", [(2, 6, 5), (1, 6, 2, 3), (2, 6, 2, 2, 2)])
@pytest.mark.parametrize(
    ("op_type", "opset", "options"),
    [
        ("InstanceNormalization", 7, {}),
        ("InstanceNormalization", 22, {}),
        ("GroupNormalization", 21, {"num_groups": 2}),
    ],
)
def test_normalization_of_channels(op_type, opset, options, shape):
    operands = [random_array(shape), *vectors([6], np.float32, np.float32)]
    assert_matches_oracle(
        *node_model(op_type, operands, opset=opset, dynamic=True, epsilon=0.1, **options)
    )


def test_the_first_group_normalization_scales_by_group():
    x, (scale, bias) = random_array((2, 6, 5)), vectors([2], np.float32, np.float32)
    y = standardized(x.reshape(2, 2, 15), 2) * scale[:, None] + bias[:, None]
    model, feeds = node_model("GroupNormalization", [x, scale, bias], opset=18, num_groups=2)
    assert_gives(model, feeds, [y.reshape(x.shape)])


def test_groups_must_divide_the_channels():
    operands = [random_array((2, 6, 5)), *vectors([6], np.float32, np.float32)]
    with pytest.raises(irimport.IRImportError, match="must divide"):
        irimport.convert(node_model("GroupNormalization", operands, opset=21, num_groups=4)[0])


@pytest.mark.parametrize(
    ("op_type", "opset", "options"),
    [
        ("LpNormalization", 7, {"p": 1, "axis": 1}),
        ("LpNormalization", 22, {}),
        ("MeanVarianceNormalization", 9, {}),
        ("MeanVarianceNormalization", 13, {"axes": [0, 1]}),
        ("LRN", 7, {"size": 3, "alpha": 0.5}),
        ("LRN", 13, {"size": 9, "alpha": 2.0, "beta": 0.3, "bias": 0.5}),
    ],
)
def test_normalization_without_weights(op_type, opset, options):
    x = random_array((2, 4, 3, 5))
    x[1, :, 0] = 0
    assert_matches_oracle(*node_model(op_type, [x], opset=opset, dynamic=True, **options))


def test_an_even_lrn_reaches_further_up():
    options = {"size": 2, "alpha": 2.0, "beta": 1.0, "bias": 0.0}
    model, feeds = node_model("LRN", [np.float32([[1, 2, 4]])], opset=13, **options)
    assert_gives(model, feeds, [np.float32([[1 / 5, 2 / 20, 4 / 16]])])
