import numpy as np
import pytest

from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    oracle,
    random_array,
)

IMAGES, WEIGHT, BIAS = random_array((2, 4, 5, 6)), random_array((6, 2, 3, 2)), random_array([6])
WINDOW = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}


def last(x):
    return np.moveaxis(x, 1, -1).copy()


def microsoft(op_type, inputs, **options):
    return node_model(f"com.microsoft::{op_type}", inputs, opset=1, dynamic=True, **options)


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize(
    ("shape", "past", "attributes"),
    [
        ((2, 6, 5), (2, 6, 2), {"activation": "silu"}),
        ((2, 6, 1), (2, 6, 4), {"dilation": 2}),
        ((2, 5, 3, 2), (2, 2, 3, 2), {"channels_last": 1}),
    ],
)
def test_causal_conv(shape, past, attributes, has_past):
    state = random_array(past, seed=1) if has_past else None
    inputs = [random_array(shape), random_array((6, 1, 3), seed=2), BIAS, state]
    assert_matches_oracle(*microsoft("CausalConvWithState", inputs, outputs=2, **attributes))


def test_a_window_holds_the_state_after_each_of_the_last_positions():
    x, weight, past = random_array((2, 6, 2)), random_array((6, 1, 3)), random_array((3, 2, 6, 2))
    (_, early), (y, late) = (
        oracle(*microsoft("CausalConvWithState", [part, weight, None, past[-1]], outputs=2))
        for part in (x[..., :1], x)
    )
    node = microsoft("CausalConvWithState", [x, weight, None, past], outputs=2, state_window=3)
    assert_gives(*node, [y, np.stack([0 * late, early, late])])


def test_convolutions_with_channels_last():
    (y,) = oracle(*node_model("Conv", [IMAGES, WEIGHT, BIAS], opset=21, group=2, **WINDOW))
    plain = microsoft("NhwcConv", [last(IMAGES), last(WEIGHT), BIAS], group=2, **WINDOW)
    assert_gives(*plain, [last(y)])
    z = random_array(last(y).shape)
    options = WINDOW | {"group": 2, "activation": "Relu"}
    fused = microsoft("NhwcFusedConv", [last(IMAGES), WEIGHT, BIAS, z], **options)
    assert_gives(*fused, [(last(y) + z).clip(0)])


def test_quantized_windows_with_channels_last():
    x, scale, zero = random_array((2, 5, 6, 4), np.uint8), np.float32(0.1), np.uint8(7)
    inputs = [x, scale, zero, random_array(WEIGHT.shape, np.uint8), scale, zero, scale * 1.37, zero]
    assert_matches_oracle(*microsoft("QLinearConv", inputs, channels_last=1, group=2, **WINDOW))
    assert_matches_oracle(*microsoft("NhwcMaxPool", [x], kernel_shape=[3, 2], **WINDOW))
