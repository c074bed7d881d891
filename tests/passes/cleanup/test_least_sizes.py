"""Cases that no input can reach are settled, and the results stay those of onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport.testing import run_case
from tests.support.cases import FAULTS, read_case
from tests.support.models import (
    assert_matches_oracle,
    parse,
    random_array,
    run_written,
    with_weights,
)
from tests.support.simplifying import op_types


def recomputed(window, stride):
    """A convolution, reshaped to the length that PyTorch's exporter computes for it."""
    return with_weights(
        f"""g (float[1, 1, n] x) => (y) {{
            frames = Conv <strides = [{stride}]> (x, w)
            length = Shape <start = 2> (x)
            window = Constant <value = int64 {{{window}}}> ()
            stride = Constant <value = int64 {{{stride}}}> ()
            one = Constant <value = int64 {{1}}> ()
            room = Sub(length, window)
            steps = Div(room, stride)
            count = Add(steps, one)
            y = Reshape <allowzero = 1> (frames, count)
        }}""",
        w=(1, 1, window),
    )


@pytest.mark.parametrize(("window", "stride"), [(10, 5), (3, 2), (4, 4)])
def test_a_window_is_assumed_to_fit_where_that_settles_a_division(window, stride):
    source = recomputed(window, stride)
    model = irimport.convert(source)
    assert model.graph.outputs[0].shape == ((irimport.dims.symbol("n") - window) // stride + 1,)
    for n in range(window, window + 2 * stride):
        assert_matches_oracle(source, {"x": random_array((1, 1, n))})
    with pytest.raises(irimport.RunError, match=f"n must be at least {window}"):
        irimport.build(model)(random_array((1, 1, window - 1)))


def test_one_settled_size_tells_of_the_next():
    source = with_weights(
        """g (float[1, 1, n] x) => (y)
        <int64 one = {1}, int64 two = {2}, int64 three = {3}, int64[2] lead = {1, 1}> {
            first = Conv <strides = [2]> (x, w)
            length = Shape <start = 2> (x)
            room = Sub(length, three)
            steps = Div(room, two)
            count = Add(steps, one)
            vector = Reshape <allowzero = 1> (first, count)
            measured = Shape(vector)
            shape = Concat <axis = 0> (lead, measured)
            signal = Reshape <allowzero = 1> (vector, shape)
            second = Conv <strides = [2]> (signal, w)
            rest = Sub(count, three)
            more = Div(rest, two)
            total = Add(more, one)
            y = Reshape <allowzero = 1> (second, total)
        }""",
        w=(1, 1, 3),
    )
    model = irimport.convert(source)
    assert str(model.graph.outputs[0].type) == "float32[(n + 1) // 4 - 1]"
    assert op_types(model).count("check") == 1
    for n in range(7, 12):
        assert_matches_oracle(source, {"x": random_array((1, 1, n))})


def test_a_last_row_leaves_the_length_as_it_is():
    case = read_case(FAULTS / "last_row_sizes")
    model = irimport.convert(case.model)
    assert str(model.graph.outputs[0].type) == "float32[batch, 2, (n + 1) // 2, 1]"
    assert "check" not in op_types(model)
    assert run_case(case).status == "passed"


def sliced(crop, cuts):
    lines = [f"p = Constant <value = int64[2] {{0, {-crop}}}> ()", "v0 = Pad(x, p)"]
    for k, cut in enumerate(cuts):
        lines += [
            f"{n}{k} = Constant <value = int64[1] {{{v}}}> ()"
            for n, v in zip("sead", cut, strict=True)
        ]
        lines.append(f"v{k + 1} = Slice(v{k}, s{k}, e{k}, a{k}, d{k})")
    return parse(f"g (float[n] x) => (y) {{ {' '.join(lines)} y = Neg(v{len(cuts)}) }}")


def test_a_size_that_cannot_be_negative_settles_a_slice():
    model = irimport.convert(sliced(2, [(0, 2**63 - 1, 0, 1)]))
    assert str(model.graph.outputs[0].type) == "float32[n - 2]"
    model = irimport.convert(sliced(-2, [(1, -1, 0, 1)]))
    assert str(model.graph.outputs[0].type) == "float32[n]"


ENDS = st.integers(-4, 4) | st.just(2**63 - 1)
CUTS = st.tuples(st.integers(-4, 4), ENDS, st.just(0), st.sampled_from([1, 1, 2, 3]))


@given(st.integers(-1, 3), st.lists(CUTS, min_size=1, max_size=3))
def test_slices_of_slices_at_every_size(crop, cuts):
    model = irimport.convert(sliced(crop, cuts))
    run, proto = irimport.build(model), irimport.to_onnx(model)
    for n in range(max(crop + 1, 0), 12):
        x = np.arange(1, n + 1, dtype=np.float32)
        expected = np.pad(x, (0, 1))[: n - crop]
        for start, end, _, step in cuts:
            expected = expected[start:end:step]
        np.testing.assert_array_equal(run(x), -expected, strict=True)
        if n % 3 == 1:
            np.testing.assert_array_equal(run_written(proto, {"x": x})[0], -expected, strict=True)
