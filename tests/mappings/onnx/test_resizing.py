import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import irimport
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    parse,
    random_array,
)

SCALES = st.sampled_from([0.3, 1 / 3, 0.5, 0.6, 0.7, 0.9, 1, 1.1, 1.3, 1.5, 2, 2.37, 3])
LENGTHS = st.integers(1, 10)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def floats(*numbers):
    return np.array(numbers, np.float32)


def changes_size(lengths, scales):
    """onnxruntime copies an input whose shape stays, whatever the scales and the region are."""
    sizes = (floats(*lengths) * floats(*scales)).astype(int)
    return sizes.all() and list(sizes) != list(lengths)


@st.composite
def resizes(draw, mode):
    opset = draw(st.sampled_from([11, 13, 18, 19]))
    lengths, scales = draw(st.tuples(LENGTHS, LENGTHS)), draw(st.tuples(SCALES, SCALES))
    assume(changes_size(lengths, scales))
    extra = {11: ["tf_half_pixel_for_nn"] * (mode == "nearest"), 19: ["half_pixel_symmetric"]}
    coordinates = draw(st.sampled_from([*COORDINATES, "tf_crop_and_resize", *extra.get(opset, [])]))
    options = {"mode": mode, "coordinate_transformation_mode": coordinates}
    dtype = np.float32
    if mode == "nearest":
        # onnxruntime has this one mode in float64, where a whole position may come out just short.
        assume(coordinates != "half_pixel_symmetric")
        options["nearest_mode"] = draw(st.sampled_from(ROUNDINGS))
        dtype = draw(st.sampled_from([np.float32, np.int32, np.uint8]))
    elif opset >= 18 and coordinates in ("half_pixel", "asymmetric"):
        # With it, onnxruntime passes over each axis whose size stays, whatever its scale is.
        each = all(changes_size([n], [s]) or s == 1 for n, s in zip(lengths, scales, strict=True))
        options["antialias"] = draw(st.integers(0, int(each)))
    if mode == "cubic":
        options["cubic_coeff_a"] = draw(st.sampled_from([-0.5, -0.75]))
    if mode == "cubic" or options.get("antialias"):
        options["exclude_outside"] = draw(st.integers(0, 1))
    x = random_array((2, 3, *lengths), dtype)
    kept = 0 if opset >= 18 and draw(st.booleans()) else 2
    if not kept:
        options["axes"] = [2, 3]
    absent = floats() if opset == 11 else None
    roi = absent
    if coordinates == "tf_crop_and_resize":
        assume(1 not in scales)
        roi = floats(*[0] * kept, 0.13, -0.21, *[1] * kept, 0.83, 1.17)
        options["extrapolation_value"] = 7.0
    if draw(st.booleans()):
        inputs = [x, roi, floats(*[1] * kept, *scales)]
    else:
        sizes = (floats(*lengths) * floats(*scales)).astype(np.int64)
        assume(roi is absent or all(sizes != lengths))
        inputs = [x, roi, absent, np.array([*x.shape[:kept], *sizes])]
        if not kept and roi is absent:
            policies = ["stretch", "not_smaller"] if all(sizes > lengths) else ["stretch"]
            policies += ["not_larger"] * all(sizes > lengths)
            options["keep_aspect_ratio_policy"] = draw(st.sampled_from(policies))
    constants = draw(st.sampled_from([(), (1, 2, 3)]))
    dynamic = draw(st.booleans())
    return node_model(
        "Resize", inputs, opset=opset, constants=constants, dynamic=dynamic, **options
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@given(data=st.data())
def test_resize_matches_onnxruntime(mode, data):
    assert_matches_oracle(*data.draw(resizes(mode)))


@given(
    version=st.sampled_from([("Resize", 10), ("Upsample", 9), ("Upsample", 7)]),
    mode=st.sampled_from(["nearest", "linear"]),
    lengths=st.tuples(LENGTHS, LENGTHS),
    scales=st.tuples(SCALES, SCALES),
    constants=st.sampled_from([(), (1,)]),
    dynamic=st.booleans(),
)
def test_old_versions_match_onnxruntime(version, mode, lengths, scales, constants, dynamic):
    operator, opset = version
    scales = scales if operator == "Resize" else [max(scale, 1 / scale) for scale in scales]
    assume(changes_size(lengths, scales))
    inputs, options = [random_array((1, 2, *lengths)), floats(1, 1, *scales)], {"mode": mode}
    if opset == 7:
        options["scales"] = inputs.pop().tolist()
    assert_matches_oracle(
        *node_model(operator, inputs, opset=opset, constants=constants, dynamic=dynamic, **options)
    )


def test_first_upsample_has_a_scale_for_each_side():
    x = floats(0, 4).reshape(1, 1, 1, 2)
    options = {"height_scale": 2.0, "width_scale": 2.0, "mode": "bilinear"}
    expected = floats(0, 2, 4, 4, 0, 2, 4, 4).reshape(1, 1, 2, 4)
    assert_gives(*node_model("Upsample", [x], opset=1, **options), [expected])


@pytest.mark.parametrize("scale", [1 / 300, 0.1, 1 / 3, 0.35, 0.7, 0.9, 1.3, 2.1, 300])
def test_open_sizes_round_as_float32_does(scale):
    inputs = [floats(0), None, floats(scale)]
    model, _ = node_model("Resize", inputs, opset=19, constants=[2], dynamic=True)
    run = irimport.build(model)
    for length in [*range(1, 200), 600, 3000]:
        assert len(run(np.zeros(length, np.float32))) == int(np.float32(length) * np.float32(scale))


def test_a_common_resize_is_one_op_with_symbolic_sizes():
    model = parse("""
        g (float[n, 3, h, w] x) => (y) <float[4] scales = {1, 1, 2, 0.5}> {
            y = Resize<mode = "linear">(x, , scales)
        }""")
    graph = irimport.convert(model).graph
    assert [node.op_type for node in graph.nodes] == ["resize"]
    h, w = graph.inputs[0].shape[2:]
    assert graph.outputs[0].shape[2:] == (2 * h, w // 2)


def test_the_symmetric_mode_centres_what_is_left():
    options = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "floor"}
    model, feeds = node_model("Resize", [floats(1, 2, 3), None, floats(0.5)], opset=19, **options)
    assert_gives(model, feeds, [floats(2)])


def test_a_scale_counts_even_where_the_size_stays():
    inputs = [floats(0, 10, 20), None, floats(1.25)]
    options = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    assert_gives(*node_model("Resize", inputs, opset=19, **options), [floats(0, 8, 16)])


def test_integers_are_rounded_and_saturate():
    inputs = [np.array([0, 0, 255, 255], np.uint8), None, floats(2)]
    expected = np.array([0, 0, 0, 58, 197, 255, 255, 255], np.uint8)
    assert_gives(*node_model("Resize", inputs, opset=19, mode="cubic"), [expected])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_empty_batch(mode):
    inputs = [np.zeros((0, 4), np.float32), None, None, np.array([0, 6])]
    model, feeds = node_model("Resize", inputs, opset=19, mode=mode, dynamic=True)
    assert_gives(model, feeds, [np.zeros((0, 6), np.float32)])


def test_a_scale_must_be_positive():
    model, feeds = node_model("Resize", [floats(1, 2), None, floats(0)], opset=19)
    with pytest.raises(irimport.RunError, match="not positive"):
        irimport.build(model)(**feeds)
