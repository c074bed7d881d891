import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model

INF, NAN = math.inf, math.nan


def cast(x, dtype, opset=25, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return node_model("Cast", [x], opset=opset, to=to, **attributes)


def assert_casts(x, expected, **options):
    assert_gives(*cast(x, expected.dtype, **options), [expected], rtol=0, atol=0)


def test_the_first_version_names_the_type():
    model = node_model("Cast", [np.float32([1.9, -2.9])], opset=1, to="INT32")
    assert_gives(*model, [np.int32([1, -2])])


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (ml_dtypes.float8_e4m3fn, {}, [448, -448, 448, NAN]),
        (ml_dtypes.float8_e4m3fn, {"saturate": 0}, [NAN] * 4),
        (ml_dtypes.float8_e5m2, {"saturate": 0}, [INF, -INF, INF, NAN]),
        (ml_dtypes.float8_e4m3fnuz, {}, [240, -240, 240, NAN]),
        (ml_dtypes.float8_e4m3fnuz, {"opset": 23}, [240, -240, NAN, NAN]),
        (ml_dtypes.float8_e5m2fnuz, {"opset": 19}, [57344, -57344, NAN, NAN]),
        (np.float16, {}, [INF, -INF, INF, NAN]),
    ],
)
def test_overflow(dtype, options, expected):
    assert_casts(np.float32([1e6, -1e6, INF, NAN]), np.array(expected, dtype), **options)


@pytest.mark.parametrize(
    ("dtype", "greatest"),
    [(ml_dtypes.float4_e2m1fn, 6), (ml_dtypes.float6_e2m3fn, 7.5), (ml_dtypes.float6_e3m2fn, 28)],
)
def test_floats_without_infinity_always_saturate(dtype, greatest):
    expected = np.array([greatest, -greatest, 3], dtype)
    assert_casts(np.int64([1000, -1000, 3]), expected, opset=28, saturate=0)


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [("up", [1, 2, 2, 2**-126]), ("nearest", [1, 1, 2, 2**-127]), ("down", [1, 1, 1, 2**-127])],
)
def test_rounding_to_a_power_of_two(round_mode, expected):
    x = np.float32([1, 1.49, 1.5, 1.25 * 2**-127])
    assert_casts(x, np.array(expected, ml_dtypes.float8_e8m0fnu), round_mode=round_mode)


@pytest.mark.parametrize(("saturate", "codes"), [(1, [0, 0, 254, 254, 255]), (0, [255] * 5)])
def test_beyond_the_powers_of_two(saturate, codes):
    expected = np.uint8(codes).view(ml_dtypes.float8_e8m0fnu)
    assert_casts(np.float64([0, 1e-60, 1e60, INF, NAN]), expected, saturate=saturate)


def test_narrow_integers_drop_the_high_bits():
    assert_casts(np.int32([7, 8, -9, 200]), np.array([7, -8, 7, -8], ml_dtypes.int4))
    assert_casts(np.array([7, -3], ml_dtypes.int4), np.array([3, 1], ml_dtypes.uint2))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0.1, 1, -314.15926, 1e20, 1e-7, INF, -INF, NAN]),
        np.float64([[1 / 3], [-0.0]]),
        np.float16([0.1]),
        np.array(-(2**63)),
        np.uint64([2**64 - 1]),
        np.array([True, False]),
        np.zeros((0, 2), np.int8),
    ],
)
def test_numbers_to_strings(x):
    assert_matches_oracle(*cast(x, object, opset=21))


@pytest.mark.parametrize(
    ("texts", "dtype"),
    [
        (["3.14", "1E8", "-1e-5", "+INF", "-inf", "nAn", "1000"], np.float32),
        (["9007199254740993", "-7", "100.5"], np.int64),
        (["18446744073709551615"], np.uint64),
        (["0", "2"], np.bool_),
    ],
)
def test_strings_to_numbers(texts, dtype):
    assert_matches_oracle(*cast(np.array(texts, object), dtype, opset=21))


@pytest.mark.parametrize("text", ["Hello", "1_000", ""])
def test_other_text_is_an_error(text):
    model, feeds = cast(np.array([text], object), np.float32)
    with pytest.raises(irimport.RunError):
        irimport.backend.prepare(model).run(feeds)


def test_bits_keep_their_width():
    x = np.float32([1, -2])
    assert_gives(*node_model("BitCast", [x], opset=26, to=TensorProto.INT32), [x.view(np.int32)])
    with pytest.raises(irimport.OperandError, match="width"):
        irimport.convert(node_model("BitCast", [x], opset=26, to=TensorProto.INT64)[0])
