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
from tests.support.windows import AUTO_PADS, attributes, windows


@st.composite
def pools(draw, opsets, *, ceil_since, dilations_since, dtype=np.float32):
    """An input, and the arguments of `node_model` for a pool on which onnxruntime is right."""
    opset, auto_pad = draw(st.sampled_from(opsets)), draw(st.sampled_from(AUTO_PADS))
    is_same = auto_pad.startswith("SAME")
    sizes, window, how = draw(windows(dilated=opset >= dilations_since and not is_same))
    if is_same:  # Otherwise onnxruntime pads by a negative amount.
        how["strides"] = list(map(min, how["strides"], window))
    options = attributes(how, auto_pad) | {"kernel_shape": window, "dynamic": draw(st.booleans())}
    if opset >= ceil_since and auto_pad != "VALID":
        options["ceil_mode"] = draw(st.integers(0, 1))
    return random_array((draw(st.integers(0, 2)), 2, *sizes), dtype), options | {"opset": opset}


@given(pools([7, 8, 10, 12, 22], ceil_since=10, dilations_since=10), st.sampled_from([None, 0, 1]))
def test_max_pool(case, storage_order):
    x, options = case
    if options["opset"] >= 8 and storage_order is not None:
        options |= {"storage_order": storage_order, "outputs": 2}
    assert_matches_oracle(*node_model("MaxPool", [x.round()], **options))


@given(st.sampled_from([np.float16, np.float64, np.int8, np.uint8]), st.data())
def test_max_pool_of_other_types(dtype, data):
    x, options = data.draw(pools([12], ceil_since=10, dilations_since=10, dtype=dtype))
    assert_matches_oracle(*node_model("MaxPool", [x], **options))


@given(pools([7, 10, 11, 19, 22], ceil_since=10, dilations_since=19), st.integers(0, 1))
def test_average_pool(case, counted):
    x, options = case
    assume(not (counted and options.get("ceil_mode") and "dilations" in options))
    assert_matches_oracle(*node_model("AveragePool", [x], count_include_pad=counted, **options))


@given(pools([7, 11, 18, 22], ceil_since=18, dilations_since=18), st.integers(1, 3))
def test_lp_pool(case, p):
    x, options = case
    assert_matches_oracle(*node_model("LpPool", [x], p=p, **options))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op_type", "options", "expected"),
    [
        ("MaxPool", {"auto_pad": "SAME_UPPER", "dilations": [2]}, [2, 3, 4, 5, 6, 5]),
        ("MaxPool", {"auto_pad": "SAME_LOWER", "strides": [6]}, [2]),
        ("MaxPool", {"auto_pad": "VALID", "strides": [3], "dilations": [3], "ceil_mode": 1}, [4]),
        ("MaxPool", {"pads": [0, 5], "strides": [2], "ceil_mode": 1}, [2, 4, 6]),
        ("AveragePool", {"auto_pad": "SAME_LOWER", "dilations": [3]}, [2, 3, 2.5, 3.5, 4.5, 4]),
    ],
)
def test_padding_as_the_specification_has_it(op_type, options, expected, dynamic):
    x = np.float32([[[1, 2, 3, 4, 5, 6]]])
    model, feeds = node_model(op_type, [x], opset=22, dynamic=dynamic, kernel_shape=[2], **options)
    assert_gives(model, feeds, [np.float32([[expected]])])


def test_a_dilated_overhang_is_refused_only_where_there_is_one():
    def model(length, dynamic):
        options = {"strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
        x = np.arange(length, dtype=np.float32)[None, None]
        return node_model(
            "AveragePool", [x], opset=22, dynamic=dynamic, kernel_shape=[2], **options
        )

    for dynamic in (False, True):
        assert_gives(*model(5, dynamic), [np.float32([[[1, 3]]])])
        refused, feeds = model(6, dynamic)
        with pytest.raises(irimport.IRImportError, match="runtimes disagree"):
            irimport.build(refused)(**feeds)


def test_an_index_is_never_that_of_the_padding():
    x = np.float32([[[-np.inf, 0, np.nan]], [[0, -1, 0]]])
    model, feeds = node_model("MaxPool", [x], opset=22, outputs=2, kernel_shape=[2], pads=[1, 1])
    values = np.float32([[[-np.inf, 0, np.nan, np.nan]], [[0, 0, 0, 0]]])
    assert_gives(model, feeds, [values, np.int64([[[0, 1, 2, 2]], [[3, 3, 5, 5]]])])


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4, 5), (1, 2, 3, 4, 5)])
@pytest.mark.parametrize(
    ("op_type", "options"),
    [("GlobalAveragePool", {}), ("GlobalMaxPool", {}), ("GlobalLpPool", {"p": 3})],
)
def test_global_pools(op_type, options, shape):
    assert_matches_oracle(
        *node_model(op_type, [random_array(shape)], opset=7, dynamic=True, **options)
    )


@pytest.mark.parametrize(
    ("op_type", "options"), [("GlobalLpPool", {}), ("LpPool", {"kernel_shape": [2]})]
)
def test_the_first_lp_pools_take_a_real_power(op_type, options):
    model, feeds = node_model(op_type, [np.float32([[[-4, 9]]])], opset=1, p=0.5, **options)
    assert_gives(model, feeds, [np.float32([[[25]]])])


@pytest.mark.parametrize(("size", "shape"), [(6, ""), (7, ", shape")])
def test_max_unpool_puts_each_maximum_back(size, shape):
    model = parse(f"""
        g (float[n, 2, h, w] x) => (float[] y) {{
            shape = Shape (x)
            top, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 0, 1, 0]> (x)
            y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 0, 1, 0]>
                (top, at{shape})
        }}""")
    assert_matches_oracle(model, {"x": random_array((2, 2, size, size))})
