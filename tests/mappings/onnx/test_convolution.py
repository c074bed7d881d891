import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import irimport
from irimport import IRImportError, dims
from tests.support.models import (
    NUMPY_TARGETS,
    assert_gives,
    assert_matches_oracle,
    node_model,
    parse,
    random_array,
)
from tests.support.windows import (
    AUTO_PADS,
    attributes,
    counts,
    per_axis,
    plain_conv,
    visits,
    windows,
)

OPSETS = st.sampled_from([7, 11, 22])
DTYPES = st.sampled_from([np.float32, np.float32, np.float16])
TOLERANCE = {np.float32: {}, np.float16: {"rtol": 2e-3, "atol": 2e-3}}


@given(windows(), per_axis(4, 1, 3), st.sampled_from(AUTO_PADS), OPSETS, DTYPES, st.data())
def test_conv(case, channels, auto_pad, opset, dtype, data):
    (sizes, window, how), (batch, groups, inputs, outputs) = case, channels
    if auto_pad.startswith("SAME"):  # onnxruntime refuses to dilate these.
        how["dilations"] = [1] * len(window)
    operands = [
        random_array((batch - 1, groups * inputs, *sizes), dtype),
        random_array((groups * outputs, inputs, *window), dtype, seed=1),
        random_array([groups * outputs], dtype, seed=2),
    ][: data.draw(st.integers(2, 3))]
    model, feeds = node_model(
        "Conv",
        operands,
        opset=opset,
        dynamic=data.draw(st.booleans()),
        group=groups,
        kernel_shape=data.draw(st.sampled_from([None, window])),
        **attributes(how, auto_pad),
    )
    assert_matches_oracle(model, feeds, **TOLERANCE[dtype])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("auto_pad", "before"), [("SAME_UPPER", 1), ("SAME_LOWER", 2)])
def test_same_padding_covers_the_dilated_window(auto_pad, before, dynamic):
    x, weight = random_array((2, 2, 8), np.float64), random_array((3, 2, 3), np.float64, seed=1)
    how = {"strides": [2], "dilations": [2]}
    model, feeds = node_model(
        "Conv", [x, weight], opset=1, dynamic=dynamic, auto_pad=auto_pad, **how
    )
    assert_gives(model, feeds, [plain_conv(x, weight, before=[before], after=[3 - before], **how)])


def test_same_padding_gives_a_plain_symbolic_size():
    model = parse("""
        g (float[n, 1, h, w] x, float[1, 1, 3, 1] k) => (float[] y) {
            y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, k)
        }""")
    h, w = dims.symbol("h"), dims.symbol("w")
    assert irimport.convert(model).graph.outputs[0].shape[2:] == ((h + 1) // 2, (w + 1) // 2)


@given(windows(), per_axis(4, 1, 3), st.sampled_from(AUTO_PADS), OPSETS, DTYPES, st.data())
def test_conv_transpose(case, channels, auto_pad, opset, dtype, data):
    (sizes, window, how), (batch, groups, inputs, outputs) = case, channels
    extra = [data.draw(st.integers(0, stride - 1)) for stride in how["strides"]]
    spans = [(size - 1) * gap + 1 for size, gap in zip(window, how["dilations"], strict=True)]
    given_ = attributes(how, auto_pad) | {"output_padding": extra}
    if data.draw(st.booleans()):
        rows = zip(sizes, how["strides"], spans, extra, how["before"], strict=True)
        given_["output_shape"] = [(n - 1) * s + span + e - cut for n, s, span, e, cut in rows]
    elif auto_pad.startswith("SAME"):  # onnxruntime's result is too short for a shorter window.
        assume(all(span >= stride for span, stride in zip(spans, how["strides"], strict=True)))
    operands = [
        random_array((batch - 1, groups * inputs, *sizes), dtype),
        random_array((groups * inputs, outputs, *window), dtype, seed=1),
        random_array([groups * outputs], dtype, seed=2),
    ][: data.draw(st.integers(2, 3))]
    dynamic = data.draw(st.booleans())
    model, feeds = node_model(
        "ConvTranspose", operands, opset=opset, dynamic=dynamic, group=groups, **given_
    )
    assert_matches_oracle(model, feeds, **TOLERANCE[dtype])


def test_conv_transpose_with_same_padding_multiplies_the_size_by_the_stride():
    operands = [np.float32([[[1, 2]]]), np.float32([[[3]]]), np.float32([10])]
    model, feeds = node_model(
        "ConvTranspose", operands, opset=22, auto_pad="SAME_UPPER", strides=[3]
    )
    assert_gives(model, feeds, [np.float32([[[13, 10, 10, 16, 10, 10]]])])


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"kernel_shape": [2]}, "kernel_shape"),
        ({"pads": [1]}, "pads has 1 entries"),
        ({"pads": [-1, 0]}, "none may be below 0"),
        ({"strides": [0]}, "none may be below 1"),
        ({"pads": [2, 0], "auto_pad": "SAME_UPPER"}, "both pads and auto_pad"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"group": -1}, "groups"),
    ],
)
def test_wrong_attributes_are_named(op_type, wrong, problem):
    operands = [random_array((1, 1, 5)), random_array((1, 1, 3))]
    with pytest.raises(IRImportError, match=problem):
        irimport.convert(node_model(op_type, operands, opset=22, **wrong)[0])


@pytest.mark.parametrize("target", NUMPY_TARGETS)
@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 4, 9)])
def test_an_input_that_does_not_fit_fails_at_run_time(shape, target):
    operands = [random_array(shape), random_array((2, 2, 5))]
    model, feeds = node_model("Conv", operands, opset=22, dynamic=True)
    with pytest.raises(irimport.RunError):
        irimport.build(model, target)(**feeds)


@given(windows(), st.booleans())
def test_col2im(case, constant):
    sizes, window, how = case
    x = random_array((2, 3 * np.prod(window), np.prod(counts(sizes, window, **how))))
    model, feeds = node_model(
        "Col2Im",
        [x, np.int64(sizes), np.int64(window)],
        opset=18,
        constants=(1, 2) if constant else (),
        dynamic=True,
        **attributes(how),
    )
    blocks = x.reshape(2, 3, *window, *counts(sizes, window, **how))
    image = np.zeros((2, 3, *sizes), np.float32)
    for index, tap, place in visits(sizes, window, **how):
        image[..., *place] += blocks[..., *tap, *index]
    assert_gives(model, feeds, [image])


@pytest.mark.parametrize("channels", ["3", "c"])
@pytest.mark.parametrize("cut", [0, 2, 7])
def test_causal_conv_carries_on_from_its_state(cut, channels):
    model = parse(
        f"""
        g (float[2, {channels}, m] a, float[2, {channels}, n] b, float[{channels}, 1, 3] w)
            => (float[] y, float[] last) {{
            first, state = CausalConvWithState <dilation = 2> (a, w)
            second, last = CausalConvWithState <dilation = 2> (b, w, "", state)
            y = Concat <axis = 2> (first, second)
        }}""",
        opset=29,
    )
    x, w = random_array((2, 3, 7)), random_array((3, 1, 3), seed=1)
    y = plain_conv(x, w, 3, strides=[1], dilations=[2], before=[4], after=[0])
    assert_gives(model, {"a": x[..., :cut], "b": x[..., cut:], "w": w}, [y, x[..., 3:]])


def codes(shape, dtype, seed):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@given(windows(), st.sampled_from([np.uint8, np.int8]), st.sampled_from([None, (), (4,)]))
def test_conv_integer(case, dtype, zero_shape):
    sizes, window, how = case
    x, x_zero = codes((2, 6, *sizes), np.uint8, 0), np.uint8(131)
    w = codes((4, 3, *window), dtype, 1)
    w_zero = None if zero_shape is None else codes(zero_shape, dtype, 2)
    offsets = 0 if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
    expected = plain_conv(x.astype(np.int32) - x_zero, w.astype(np.int32) - offsets, 2, **how)
    model, feeds = node_model(
        "ConvInteger", [x, w, x_zero, w_zero], opset=10, dynamic=True, group=2, **attributes(how)
    )
    assert_gives(model, feeds, [expected], rtol=0, atol=0)


@given(windows(), st.sampled_from([(), (4,)]), st.booleans())
def test_quantized_conv(case, scale_shape, biased):
    sizes, window, how = case
    operands = [
        *(codes((2, 6, *sizes), np.uint8, 0), np.float32(0.02), np.uint8(120)),
        codes((4, 3, *window), np.uint8, 1),
        np.asarray(np.abs(random_array(scale_shape)) / 50 + np.float32(0.01)),
        np.full(scale_shape, 125, np.uint8),
        *(np.float32(0.07), np.uint8(100)),
        np.int32([-900, 0, 33, 4000]) if biased else None,
    ]
    model, feeds = node_model("QLinearConv", operands, opset=10, group=2, **attributes(how))
    assert_matches_oracle(model, feeds, rtol=0, atol=0)
