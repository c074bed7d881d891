"""The small operators of `com.microsoft`. Those that onnxruntime has only on a GPU are held
against the standard operators that its optimizer fuses into them."""

import ml_dtypes
import numpy as np
import pytest

import irimport
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    assert_same,
    node_model,
    oracle,
    parse,
    random_array,
)

X, Y = random_array((2, 3, 8)), random_array((2, 3, 8), seed=1)
VECTOR, MATRIX = random_array([8], seed=2), random_array((8, 8), seed=3)
IMAGES = random_array((2, 3, 4, 8))
TEXTS = np.array([["", "a", "four"], ["seven 7", "naïve 日本 🙂", "\x00\n"]], object)


def microsoft(op_type, *inputs, **options):
    return node_model(f"com.microsoft::{op_type}", inputs, opset=1, dynamic=True, **options)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("CDist", [X[0], MATRIX], {"metric": "sqeuclidean"}),
        ("CDist", [X[0].astype("d"), MATRIX.astype("d")], {"metric": "euclidean"}),
        ("ExpandDims", [X, np.int32(-2)], {}),
        ("GatedAdd", [X, Y, X[..., :1]], {}),
        ("GatedRMSNorm", [X, VECTOR[:4], Y], {}),
        ("GatedRMSNorm", [X, VECTOR, Y], {"activation": "sigmoid", "epsilon": 0.1}),
        ("GatherND", [X, np.int32([[1, 2], [0, 1]])], {}),
        ("GridSample", [IMAGES, random_array((2, 3, 3, 2))], {"padding_mode": "border"}),
        ("Inverse", [np.stack([MATRIX, np.eye(8, dtype="f")[::-1]])], {}),
        ("MurmurHash3", [TEXTS], {"positive": 0}),
        ("MurmurHash3", [TEXTS[:1, :1]], {"seed": 42}),
        *[("MurmurHash3", [(9 * X).astype(dtype)], {"seed": 7}) for dtype in "iqfd"],
        ("Pad", [X, np.array([[0, 1, 2, 0, 0, -1]]), np.float32([4])], {}),
        ("Range", [np.int32([2]), np.int32([7])], {}),
        ("ScaledSiLU", [X], {"alpha": 0.3}),
        ("ScaledSiLU", [X, np.float32(2)], {"alpha": 0.3}),
        ("TransposeMatMul", [X, Y], {"transA": 1, "alpha": 0.5}),
        ("Trilu", [X, np.array(1)], {}),
        ("UnfoldTensor", [IMAGES], {"dim": 2, "size": 3}),
        ("UnfoldTensor", [IMAGES], {"size": 3, "step": 2}),
        ("Unique", [np.float32([2, 1, 1, 3, 4, 3])], {"outputs": 3}),
    ],
)
def test_against_onnxruntime(op_type, inputs, options):
    assert_matches_oracle(*microsoft(op_type, *inputs, **options))


def test_a_hash_of_text_survives_a_converted_file(tmp_path):
    model, feeds = microsoft("MurmurHash3", TEXTS)
    irimport.save(irimport.convert(model), tmp_path / "hash.irm")
    assert_same([irimport.build(tmp_path / "hash.irm")(**feeds)], oracle(model, feeds))


def test_close_rows_are_no_distance_apart():
    rows = 100 + MATRIX
    distances = np.linalg.norm(rows[:, None] - rows, axis=2)
    assert_gives(*microsoft("CDist", rows, rows, metric="euclidean"), [distances], atol=1e-4)


GROUP_NORM = """
    first = Transpose<perm = [0, 3, 1, 2]>(total)
    normal = GroupNormalization<num_groups = 2>(first, x1, x2)
    last = Transpose<perm = [0, 2, 3, 1]>(normal)
    gate = Sigmoid(last)
    y = Mul(last, gate)
"""
SWISH = "gate = Sigmoid(g) swish = Mul(g, gate) y = Mul(swish, up)"


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "body"),
    [
        ("BiasAdd", [X, VECTOR, Y], {}, "y = Sum(x0, x1, x2)"),
        ("BiasDropout", [X, VECTOR, Y], {}, "y = Sum(x0, x1, x2)"),
        (
            "BiasSplitGelu",
            [X, VECTOR],
            {},
            "s = Add(x0, x1) a, b = Split<axis = -1, num_outputs = 2>(s) g = Gelu(b) y = Mul(a, g)",
        ),
        *[
            (
                "BiasSoftmax",
                [X, bias],
                {"axis": 2, "is_inner_broadcast": inner},
                "s = Add(x0, x1) y = Softmax(s)",
            )
            for bias, inner in ((Y[:, :1], 1), (Y[0], 0))
        ],
        (
            "FusedMatMulActivation",
            [X, MATRIX],
            {"activation": "Softmax"},
            "p = MatMul(x0, x1) y = Softmax(p)",
        ),
        (
            "GemmFastGelu",
            [X, MATRIX, VECTOR],
            {},
            'p = MatMul(x0, x1) s = Add(p, x2) y = Gelu<approximate = "tanh">(s)',
        ),
        (
            "GroupNorm",
            [IMAGES, VECTOR, MATRIX[0]],
            {"groups": 2, "activation": 1},
            "total = Identity(x0)" + GROUP_NORM,
        ),
        (
            "SkipGroupNorm",
            [IMAGES, VECTOR, MATRIX[0], MATRIX[:2], MATRIX[3]],
            {"groups": 2, "activation": 1},
            "axes = Constant<value_ints = [1, 2]>() skip = Unsqueeze(x3, axes) "
            "total = Sum(x0, skip, x4)" + GROUP_NORM,
        ),
        ("SwiGLU", [X], {}, "g, up = Split<axis = -1, num_outputs = 2>(x0) " + SWISH),
        (
            "SwiGLU",
            [X, Y],
            {"limit": 0.5},
            "top = Constant<value_float = 0.5>() low = Neg(top) g = Min(x0, top) "
            "up = Clip(x1, low, top) " + SWISH,
        ),
    ],
)
def test_against_what_was_fused(op_type, inputs, options, body):
    model, feeds = microsoft(op_type, *inputs, **options)
    formals = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    assert_gives(model, feeds, oracle(parse(f"g ({formals}) => (y) {{ {body} }}"), feeds))


def test_a_float16_group_norm_has_a_float32_scale():
    options = {"groups": 2, "activation": 0, "channels_last": 0}
    x = IMAGES.swapaxes(1, 3).astype(np.float16)
    inputs = [x.astype("f"), VECTOR, MATRIX[0]]
    (y,) = oracle(*node_model("GroupNormalization", inputs, opset=21, num_groups=2))
    assert_gives(*microsoft("GroupNorm", x, *inputs[1:], **options), [y.astype("e")], rtol=1e-3)


def test_weights_of_8_bit_floats():
    a, codes = X.astype(np.float16), MATRIX.astype(ml_dtypes.float8_e4m3fn)
    scales, step = np.abs(random_array((8, 3))), np.float32(0.5)
    seen = (a.astype("f") / step).astype(codes.dtype).astype("f") * step
    weight = (codes.astype("f") * scales.repeat(3, 1)[:, :8]).astype(np.float16)
    node = microsoft("MatMulBlockQuantizedFp8Weight", a, codes, scales, step, block_size=3)
    assert_gives(*node, [(seen @ weight.T).astype(np.float16)], rtol=2e-3)


def test_weights_of_4_bit_floats():
    a, codes = X.astype(np.float16), (3 * MATRIX).astype(ml_dtypes.float4_e2m1fn)
    nibbles, scales = codes.view(np.uint8), np.abs(MATRIX[:, :2]).astype(ml_dtypes.float8_e4m3fn)
    packed = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    weight = codes.astype("f") * scales.astype("f").repeat(4, 1) / 4
    inputs = [a, packed, scales.view(np.uint8), np.float32(0.25)]
    node = microsoft("MatMulBlockQuantizedFp4Weight", *inputs, block_size=4)
    assert_gives(*node, [(a @ weight.T).astype(np.float16)], rtol=2e-3)
