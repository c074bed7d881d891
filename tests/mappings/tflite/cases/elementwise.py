"""Activations, arithmetic, casts and quantization, in each type."""

import numpy as np

from tests.support.tflite_files import (
    Case,
    Net,
    Op,
    T,
    coded,
    coded_result,
    drawn,
    one,
    result,
    scale_of,
    stored,
    zero_of,
)

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


def every_code(dtype, reach=4, positive=False):
    """All the codes of a type, or those from a 64th of the range above 0."""
    info = np.iinfo(dtype)
    zero = (0 if dtype == "int16" else info.min) if positive else zero_of(dtype)
    first = zero + info.max // 64 if positive else info.min
    return T(np.arange(first, info.max + 1).astype(dtype), scale_of(dtype, reach), zero)


def unary():
    plain = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
    for op in [*plain.split(), "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "LOG_SOFTMAX", "GELU"]:
        yield one(op, [np.append(4 * drawn("float32", 20), np.float32([0, 0.5, 1.5, -2.5]))])
    for op in ("LOG", "SQRT", "RSQRT"):
        yield one(op, [drawn("float32", 9, low=0.01, high=9)])
    for op, dtype in [
        ("ABS", "int32"),
        ("NEG", "int32"),
        ("NEG", "int64"),
        ("SIGN", "int32"),
        ("SIGN", "float64"),
        ("SIN", "float16"),
        ("COS", "float16"),
        ("LOGICAL_NOT", "bool"),
    ]:
        yield one(op, [drawn(dtype, 2, 5)])
    yield one("ABS", [drawn("int16", 9, low=-999, high=999)])
    yield one("GELU", [3 * drawn("float32", 30)], approximate=True)
    yield one("LEAKY_RELU", [drawn("float32", 9)], alpha=0.3)
    yield one("PRELU", [drawn("float32", 2, 3, 4), stored(drawn("float32", 1, 4))])
    yield one("SOFTMAX", [drawn("float32", 2, 3, 7)], beta=0.7)
    yield one("L2_NORMALIZATION", [drawn("float32", 3, 5) * np.float32([[1], [0], [1e-8]])])


def unary_on_codes():
    for dtype in ("int8", "uint8", "int16"):
        full = 32768 if dtype == "int16" else 256
        for op in (
            ("RELU", "RELU6")
            if dtype == "int16"
            else ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")
        ):
            yield one(op, [every_code(dtype, 8)], coded_result(dtype, 7))
        yield one("LEAKY_RELU", [every_code(dtype)], coded_result(dtype), alpha=0.2)
        unit = result(dtype, 1 / full, -128 * (dtype == "int8"))
        signed = result(
            dtype, 1 / min(full, 32768 if full > 256 else 128), 128 * (dtype == "uint8")
        )
        for x in every_code(dtype, 3), every_code(dtype, 12), T(every_code(dtype).data, 8 / full):
            yield one("LOGISTIC", [x], unit, steps=1)
            yield one("TANH", [x], signed, steps=1)
        yield one("SOFTMAX", [coded(dtype, 200, 10)], unit, beta=1.0, steps=dtype != "int16")
        if dtype != "int16":
            logs = result(dtype, 1 / 16, np.iinfo(dtype).max)
            yield one("LOG_SOFTMAX", [coded(dtype, 50, 10)], logs, steps=1)
            yield one("L2_NORMALIZATION", [coded(dtype, 50, 10)], signed, steps=1)
            yield one("HARD_SWISH", [every_code(dtype, 90)], coded_result(dtype, 80))
            alpha = stored(drawn(dtype, 8), scale_of(dtype, 0.5), zero_of(dtype))
            yield one("PRELU", [coded(dtype, 60, 8), alpha], coded_result(dtype))
        if dtype != "uint8":
            yield one("ABS", [every_code(dtype)], coded_result(dtype))
            yield one("EXP", [every_code(dtype, 2)], coded_result(dtype, 9), steps=1)
            yield one("GELU", [every_code(dtype)], coded_result(dtype), steps=1)
            yield one("GELU", [every_code(dtype)], coded_result(dtype), approximate=True, steps=1)
            for op in ("LOG", "RSQRT", "SQRT"):
                yield one(op, [every_code(dtype, positive=True)], coded_result(dtype), steps=1)
    yield one("ELU", [every_code("int8")], coded_result("int8"), steps=1)


def binary():
    types = {
        "ADD": "float32 float16 int32 int64",
        "SUB": "float32 int32 int64",
        "MUL": "float32 float16 int16 int32 int64 uint32 complex64",
        "DIV": "float32 int32",
        "FLOOR_DIV": "float32 int8 int16 int32",
        "FLOOR_MOD": "float32 int8 int16 int32 int64",
        "MAXIMUM": "float32 int8 uint8 int16 int32 int64",
        "MINIMUM": "float32 int8 uint8 int16 int32 int64",
        "SQUARED_DIFFERENCE": "float32 int32",
        "LOGICAL_AND": "bool",
        "LOGICAL_OR": "bool",
        "BITWISE_XOR": "int8 uint8 int16 uint16 int32 uint32",
    }
    for op, names in types.items():
        for dtype in names.split():
            small = {"low": -99, "high": 99} if dtype == "int16" else {}
            x, y = drawn(dtype, 3, 1, 4, **small), drawn(dtype, 5, 1, **small)
            yield one(op, [x, y if dtype == "bool" else np.where(y == 0, y + 7, y)])
    for op in ("ADD", "SUB", "MUL", "DIV"):
        for activation in ACTIVATIONS[1:]:
            yield one(
                op,
                [4 * drawn("float32", 20), drawn("float32", 20)],
                fused_activation_function=activation,
            )
        yield one(op, [drawn("int32", 20), np.int32([3])], fused_activation_function="RELU6")
    for dtype in ("float32", "float64"):
        yield one("ATAN2", [drawn(dtype, 9), drawn(dtype, 9)])
    yield one("POW", [drawn("float32", 9, low=0.1, high=3), drawn("float32", 9)])
    yield one("POW", [drawn("int32", 9), drawn("int32", 9, low=0, high=3)])
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        yield one("RIGHT_SHIFT", [drawn(dtype, 40), np.arange(-2, 38).astype(dtype)])
    for dtype in ("float32", "int32"):
        yield one("ADD_N", [drawn(dtype, 2, 3) for _ in range(3)])
    for dtype in ("float32", "float64", "int32", "int64"):
        yield one(
            "BUCKETIZE", [np.arange(-3, 9).astype(dtype)], "int32", boundaries=[-1.0, 2.5, 4.0]
        )
    for dtype in ("float32", "bool", "uint8", "int8", "int16", "int32", "uint32", "int64"):
        yield one("SELECT", [drawn("bool", 4), drawn(dtype, 4, 4), drawn(dtype, 4, 4)], dtype)
        yield one("SELECT_V2", [drawn("bool", 4), drawn(dtype, 3, 1), drawn(dtype, 1, 4)], dtype)


def comparisons():
    for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        for dtype in ("float32", "int32", "int64"):
            yield one(op, [np.arange(4).astype(dtype), np.arange(3).astype(dtype)[:, None]], "bool")
        for dtype in ("int8", "uint8"):
            yield one(op, [coded(dtype, 90, reach=0.3), coded(dtype, 90, 1, reach=0.2)], "bool")
    for op in ("EQUAL", "NOT_EQUAL"):
        yield one(op, [drawn("bool", 9), drawn("bool", 9)], "bool")
        yield one(op, [np.array(["a", "bc"], object), stored(np.array(["bc"], object))], "bool")


def binary_on_codes():
    for dtype in ("int8", "uint8", "int16"):
        for activation in ACTIVATIONS:
            for op in ("ADD", "SUB", "MUL"):
                inputs = [coded(dtype, 200, 1), coded(dtype, 200, reach=3)]
                yield one(op, inputs, coded_result(dtype, 7), fused_activation_function=activation)
        yield one("ADD", [coded(dtype, 999), coded(dtype, 999)], coded_result(dtype))
        yield one("MUL", [coded(dtype, 999), coded(dtype, 999)], coded_result(dtype))
        if dtype != "int16":
            divisor = T(drawn(dtype, 99, low=30, high=120), 0.02)
            yield one("DIV", [coded(dtype, 99), divisor], coded_result(dtype), steps=1)
    yield one("MUL", [coded("int16", 99), coded("int16", 99)], coded_result("int8", 9))
    for op in ("ADD", "SUB"):
        for is_power in (True, False):
            inputs = [T(drawn("int16", 999), 2.0**-12), T(drawn("int16", 999), 2.0**-14)]
            yield one(op, inputs, result("int16", 2.0**-12), pot_scale_int16=is_power)
    yield one(
        "SQUARED_DIFFERENCE", [coded("int8", 99, 1), coded("int8", 99)], coded_result("int8", 30)
    )


def casts():
    types = [
        "float32",
        "float16",
        "float64",
        "bool",
        "uint8",
        "int8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "complex64",
    ]
    for dtype in types:
        yield one("CAST", [drawn("float32", 9, low=0, high=99)], dtype)
        yield one("CAST", [drawn(dtype, 9)], "float32")
    yield one("CAST", [drawn("int32", 9, low=-999, high=999)], "uint8")
    yield one("CAST", [stored(drawn("int4", 3, 3))], "float32")
    for source, target, shape in [
        ("float32", "int32", [5]),
        ("uint32", "int16", [5]),
        ("uint8", "uint32", [5, 4]),
        ("int16", "int64", [4]),
    ]:
        yield one("BITCAST", [drawn(source, *shape)], target)


def quantization():
    ties = np.arange(-300, 300, dtype=np.float32) / 4
    for dtype in ("int8", "uint8", "int16"):
        yield one("QUANTIZE", [ties], result(dtype, 0.5, zero_of(dtype)))
        yield one("QUANTIZE", [4 * drawn("float32", 999)], coded_result(dtype))
        yield one("DEQUANTIZE", [coded(dtype, 99)], "float32")
    for source, target in [
        ("int8", "uint8"),
        ("uint8", "int8"),
        ("int8", "int8"),
        ("uint8", "uint8"),
        ("int8", "int16"),
        ("int16", "int8"),
        ("int16", "int16"),
    ]:
        yield one("QUANTIZE", [every_code(source)], coded_result(target))
    yield one("QUANTIZE", [every_code("int16")], result("int32", 1e-5))
    yield one("QUANTIZE", [T(drawn("int32", 99), 0.1)], coded_result("int8", 9))
    scales = [0.1, 0.02, 0.5]
    yield one(
        "QUANTIZE",
        [drawn("float32", 2, 3, 4)],
        T(np.zeros((2, 3, 4), np.int8), scales, [1, 2, 3], 1),
    )
    for dtype in ("int8", "int4"):
        yield one("DEQUANTIZE", [stored(drawn(dtype, 2, 3, 5), scales, [1, 2, 3], 1)], "float32")
    yield one("DEQUANTIZE", [stored(drawn("float16", 2, 3))], "float32")
    for bits in (8, 16, 4):
        yield one("FAKE_QUANT", [3 * drawn("float32", 99)], min=-1.3, max=2.9, num_bits=bits)


def complex_numbers():
    for op in ("REAL", "IMAG", "COMPLEX_ABS"):
        yield one(op, [drawn("complex64", 2, 3)], "float32")
    for shape, lengths in [((2, 4, 8), [4, 8]), ((3, 5), [4, 4]), ((2, 1, 20), [1, 32])]:
        yield one("RFFT2D", [drawn("float32", *shape), lengths], "complex64")
    x, spectrum, rows, size = (
        T(drawn("float32", 3, 1, 16)),
        result("complex64"),
        result("complex64"),
        result("float32"),
    )
    nodes = [
        Op("RFFT2D", [x, [1, 16]], [spectrum]),
        Op("RESHAPE", [spectrum, [3, 9]], [rows]),
        Op("COMPLEX_ABS", [rows], [size]),
    ]
    yield Case(Net([x], [size], nodes))


CASES = [
    *unary(),
    *unary_on_codes(),
    *binary(),
    *comparisons(),
    *binary_on_codes(),
    *casts(),
    *quantization(),
    *complex_numbers(),
]
