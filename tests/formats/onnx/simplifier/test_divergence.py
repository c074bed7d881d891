"""Where onnxruntime reads an operator otherwise than the rules do, `simplify` changes nothing."""

import math

import numpy as np
import pytest

import irimport
from tests.support.cases import FAULTS, read_case
from tests.support.models import assert_same, default_session, oracle, parse, random_array
from tests.support.writing import assert_runs, checked, counts


def around(nodes, shape, *, stored="", dtype="float", result="float", rank=None, opset=18):
    """`nodes` from x to y. The sizes of y are read, and a needless node forces a rewrite."""
    sizes = ", ".join(["?"] * (len(shape) if rank is None else rank))
    given = f"[{', '.join(map(str, shape))}]" if shape else ""
    return parse(
        f"""g ({dtype}{given} x0) => ({result}[{sizes}] y, int64[?] size) {stored} {{
            x1 = Identity(x0)
            x2 = Identity(x1)
            x = Identity(x2)
            {nodes}
            size = Shape(y)
        }}""",
        opset=opset,
    )


def assert_kept(source, x, **options):
    """Each kind of session gives what it did. They may differ, as one trusts ONNX's inference."""
    proto = checked(irimport.simplify(source, **options))
    for run in oracle, default_session:
        assert_same(run(proto, {"x0": x}), run(source, {"x0": x}))
    assert "Identity" not in counts(proto)
    return proto


POOL = "kernel_shape = [3, 3], strides = [2, 2]"


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(
    ("node", "size"),
    [
        (f"MaxPool<{POOL}>(x)", 2),
        (f"AveragePool<{POOL}>(x)", 2),
        (f"LpPool<{POOL}>(x)", 2),
        (f'MaxPool<{POOL}, auto_pad = "VALID", ceil_mode = 1>(x)', 6),
        (f'MaxPool<{POOL}, auto_pad = "SAME_UPPER", dilations = [2, 2]>(x)', 9),
        ('ConvTranspose<auto_pad = "SAME_UPPER", strides = [3, 3]>(x, w)', 3),
        ('Conv<auto_pad = "SAME_UPPER", strides = [6, 6]>(x, w)', 12),
        ('Resize<mode = "linear">(x, "", scales)', 3),
    ],
)
def test_windows(node, size, is_fixed):
    stored = "<float[1, 1, 2, 2] w = {1, 2, 3, 4}, float[4] scales = {1, 1, 1.25, 1.25}>"
    shape = (1, 1, size, size)
    source = around(f"y = {node}", shape if is_fixed else (1, 1, "h", "w"), stored=stored)
    assert_kept(source, random_array(shape))


def test_a_pool_that_always_fits_keeps_its_sizes_known():
    source = around(f"y = MaxPool<{POOL}>(x)", (1, 1, 7, 7))
    assert counts(assert_kept(source, random_array((1, 1, 7, 7)))) == {"MaxPool": 1}


def test_pinning_a_size_that_fits_makes_them_known():
    source = around(f"y = MaxPool<{POOL}>(x)", (1, 1, "n", "n"))
    proto = assert_kept(source, random_array((1, 1, 7, 7)), dims={"n": 7})
    assert counts(proto) == {"MaxPool": 1}


@pytest.mark.parametrize("opset", [None, 13, 22])
def test_a_transposed_convolution_at_any_opset(opset):
    case = read_case(FAULTS / "simplify_conv_transpose_same")
    proto = checked(irimport.simplify(case.model, opset=opset))
    assert counts(proto) == {"ConvTranspose": 1}
    for (x,), expected in case.data_sets:
        assert_runs(proto, {"x": x}, expected)


def test_a_backward_slice_to_the_greatest_index():
    stored = f"<int64[1] last = {{-1}}, int64[1] end = {{{2**63 - 1}}}, int64[1] axis = {{0}}>"
    source = around("y = Slice(x, last, end, axis, last)", [5], stored=stored)
    assert_kept(source, random_array([5]))


def test_a_counted_loop_whose_body_ends_it():
    nodes = """y = Loop<body = b (int64 i, bool c) => (bool more, float[2] row) {
        more = Less(i, one)
        row = Neg(x)
    }>(five, "")"""
    source = around(nodes, [2], stored="<int64 one = {1}, int64 five = {5}>", rank=2)
    assert_kept(source, random_array([2]))


def test_linear_resizing_of_integers():
    stored = "<float[4] scales = {1, 1, 2, 2}>"
    nodes = 'y = Resize<mode = "linear">(x, "", scales)'
    source = around(nodes, (1, 1, 3, 3), stored=stored, dtype="uint8", result="uint8")
    assert_kept(source, random_array((1, 1, 3, 3), "uint8"))


def test_the_nonzero_of_a_scalar():
    source = around("y = NonZero(x)", (), result="int64", rank=2)
    assert_kept(source, np.array(3, np.float32))


def test_a_negative_index_of_the_first_one_hot():
    stored = "<int64 depth = {3}, float[2] values = {0, 1}>"
    source = around(
        "y = OneHot(x, depth, values)", [2], stored=stored, dtype="int64", rank=2, opset=9
    )
    assert_kept(source, np.array([-1, 1]))


@pytest.mark.parametrize("shape", [(1, 2, 0, 3), (1, 2, "h", "w")])
def test_the_mean_of_nothing(shape):
    source = around("y = ReduceMean<axes = [2, 3]>(x)", shape, opset=13)
    assert_kept(source, np.zeros((1, 2, 0, 3), np.float32))


def test_the_argmax_of_a_constant_with_nan():
    stored = f"<float[3] c = {{1, {math.nan}, 2}}>"
    nodes = "top = ArgMax(c)\n y = Add(x, top)"
    source = around(nodes, [1], stored=stored, dtype="int64", result="int64")
    assert_kept(source, np.array([0]))


def test_the_attention_operator_with_a_row_of_the_lowest_number():
    lowest = np.finfo(np.float32).min
    stored = f"<float[2, 2] mask = {{0, 0, {lowest}, {lowest}}}>"
    source = around("y = Attention(x, x, x, mask)", (1, 1, 2, 4), stored=stored, opset=23)
    assert_kept(source, random_array((1, 1, 2, 4)))
