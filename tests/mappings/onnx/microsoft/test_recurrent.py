import numpy as np
import pytest

from tests.support.models import assert_matches_oracle, node_model, random_array


@pytest.mark.parametrize("lengths", [None, [4, 1, 3]])
@pytest.mark.parametrize(
    ("direction", "dtype", "per_channel", "attributes"),
    [
        ("forward", np.uint8, False, {}),
        ("reverse", np.int8, False, {"clip": 0.8}),
        ("bidirectional", np.int8, True, {"input_forget": 1}),
    ],
)
def test_dynamic_quantize_lstm(direction, dtype, per_channel, attributes, lengths):
    count, size = 1 + (direction == "bidirectional"), 4
    each = (count, 4 * size) if per_channel else (count,)
    shapes = [(count, 8 * size), (count, 3, size), (count, 3, size), (count, 3 * size)]
    bias, *rest = (random_array(shape, seed=seed) for seed, shape in enumerate(shapes, 3))
    weights = [random_array((count, depth, 4 * size), dtype, depth) for depth in (6, size)]
    scale = np.abs(random_array(each, seed=8)) / 20
    zero = np.full(each, 9 * (dtype is np.uint8), dtype)
    x = random_array((5, 3, 6)) * np.arange(1, 6, dtype="f")[:, None, None]
    inputs = [x, *weights, bias, lengths and np.int32(lengths), *rest, scale, zero, scale / 2, zero]
    options = {"direction": direction, "hidden_size": size, "outputs": 3} | attributes
    options |= {"constants": (1, 2, 3, 8, 9, 10, 11), "dynamic": True}
    assert_matches_oracle(
        *node_model("com.microsoft::DynamicQuantizeLSTM", inputs, opset=1, **options)
    )
