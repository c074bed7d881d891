"""Small models that each hold something which 16 bits cannot, with their inputs."""

import numpy as np
from onnx import numpy_helper

import irimport
from irimport import DType, ops
from tests.support import tflite_files as tflite
from tests.support.cases import FAULTS, read_case
from tests.support.graphs import traced
from tests.support.models import parse, random_array, with_weights

LOWEST = DType.FLOAT32.finite_range[0]


def _fault(name):
    case = read_case(FAULTS / name)
    return case.model, case.data_sets[0][0]


def holding(text, opset=21, **arrays):
    model = parse(text, opset)
    for name, array in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def _frequencies(*shape):
    return (10000 ** -np.linspace(0, 0.9, 20)).astype(np.float32).reshape(shape)


def positions():
    return _fault("positions_in_bfloat16")


def lowest_mask():
    return _fault("mask_min_nan_in_bfloat16")


def rotary_angles():
    text = """net (float[1, 2, n, 40] x, int64[1, n] positions) => (y) {
        axis = Constant <value_ints = [2]> ()
        column = Unsqueeze (positions, axis)
        reals = Cast <to = 1> (column)
        angles = MatMul (reals, frequencies)
        cos = Cos (angles)
        sin = Sin (angles)
        y = RotaryEmbedding (x, cos, sin)
    }"""
    model = holding(text, 23, frequencies=_frequencies(1, 20))
    return model, [random_array((1, 2, 5, 40)), np.array([[0, 257, 2049, 4097, 70001]])]


def angles_by_einsum():
    text = """net (int64[n] positions) => (y) {
        reals = Cast <to = 1> (positions)
        angles = Einsum <equation = "i,j->ij"> (reals, frequencies)
        y = Sin (angles)
    }"""
    return holding(text, frequencies=_frequencies(20)), [np.array([3, 2049, 9001])]


def counted_pixels():
    text = """net (bool[n] shown) => (y) {
        axis = Constant <value_int = 0> ()
        ones = Cast <to = 1> (shown)
        places = CumSum (ones, axis)
        y = Sin (places)
    }"""
    return parse(text), [np.ones(2100, bool)]


def size_as_float():
    text = """net (float[n] x) => (y) {
        size = Shape (x)
        real = Cast <to = 1> (size)
        ratio = Constant <value_float = 0.7> ()
        part = Mul (real, ratio)
        whole = Ceil (part)
        end = Cast <to = 7> (whole)
        start = Constant <value_ints = [0]> ()
        y = Slice (x, start, end)
    }"""
    return parse(text), [random_array((9001,))]


def mean_of_many():
    text = """net (float[n] x) => (y) {
        size = Shape (x)
        count = Cast <to = 1> (size)
        total = ReduceSum (x)
        y = Div (total, count)
    }"""
    return parse(text), [random_array((70000,)) + 3]


def norm_of_large_numbers():
    text = """net (float[2, 8] x) => (y) {
        axes = Constant <value_ints = [1]> ()
        norm = ReduceL2 (x, axes)
        y = Div (x, norm)
    }"""
    return parse(text), [random_array((2, 8)) * 500]


def _padded_attention(causal):
    def emit(x, shown):
        mask = ops.select(shown, ops.constant(np.float32(0)), LOWEST)
        return ops.attention(x, x, x * 0.5, mask, scale=0.5, causal=causal)

    shown = np.ones((2, 1, 4, 4), bool)
    shown[0, ..., :2] = shown[1, :, 3] = False
    inputs = [random_array((2, 2, 4, 8)), shown]
    return traced(emit, *inputs), inputs


def padded_attention():
    return _padded_attention(causal=False)


def left_padded_attention():
    return _padded_attention(causal=True)


def mask_from_a_branch():
    text = """net (float[2, 3] x, bool[2, 3] shown, bool masks) => (y) {
        mask = If (masks) <
            then_branch = a () => (m) {
                zero = Constant <value_float = 0.0> ()
                lowest = Constant <value_float = -3.4e38> ()
                m = Where (shown, zero, lowest)
            },
            else_branch = b () => (m) { m = Neg (x) }
        >
        scores = Add (x, mask)
        y = Softmax (scores)
    }"""
    shown = np.array([[True, False, True], [False] * 3])
    return parse(text), [random_array((2, 3)), shown, np.array(True)]


def mask_into_a_layer():
    text = """net (float[2, 3] x, bool[2, 3] shown) => (y) {
        lowest = Constant <value_float = -1e9> ()
        masked = Where (shown, x, lowest)
        sums = MatMul (masked, w)
        y = Relu (sums)
    }"""
    model = holding(text, w=np.eye(3, dtype=np.float32))
    return model, [random_array((2, 3)), np.array([[True, False, True]] * 2)]


def float_counter():
    text = """net (int64 count, float[2] x) => (y) {
        zero = Constant <value_float = 0.0> ()
        total = Loop (count, "", zero) <body = b (i, go, t) => (again, next) {
            again = Identity (go)
            step = Constant <value_float = 8.0> ()
            next = Add (t, step)
        }>
        ripple = Cos (total)
        y = Mul (x, ripple)
    }"""
    return parse(text), [np.array(300), random_array((2,))]


def table_in_float64():
    text = """net (float[20] x) => (y) {
        angles = Mul (places, frequencies)
        sines = Sin (angles)
        table = Cast <to = 1> (sines)
        y = Add (x, table)
    }"""
    places = np.arange(3001.0, 3061)[:, None]
    model = holding(text, places=places, frequencies=_frequencies(20).astype(float))
    return model, [random_array((20,))]


def sampled_image():
    text = "net (float[1, 1, 4, 4] x, float[1, 2, 2, 2] grid) => (y) { y = GridSample (x, grid) }"
    return parse(text), [random_array((1, 1, 4, 4)), random_array((1, 2, 2, 2)) / 2]


def ops_that_the_cpu_lacks():
    text = """net (float[1, 3, 3, 3, 3] x) => (y) {
        pooled = AveragePool <kernel_shape = [2, 2, 2]> (x)
        scaled = Mul (pooled, w)
        dets = Det (scaled)
        shape = Constant <value_ints = [1, 3, 2, 1]> ()
        images = Reshape (dets, shape)
        y = LRN <size = 3> (images)
    }"""
    return with_weights(text, w=(2, 2)), [random_array((1, 3, 3, 3, 3)) + 2 * np.eye(3, dtype="f")]


def integer_product():
    text = """net (uint8[2, 600] x) => (y) {
        sums = MatMulInteger (x, w)
        reals = Cast <to = 1> (sums)
        y = Mul (reals, scale)
    }"""
    weight = np.full((600, 2), 127, np.int8)
    model = holding(text, w=weight, scale=np.float32([1e-7, 3e-8]))
    return model, [np.full((2, 600), 255, np.uint8)]


def _dynamic_range(operator, x_shape, weight_shape, **options):
    weight = tflite.stored(np.full(weight_shape, 120, np.int8), np.float32([2e-6]), 0)
    x = np.abs(random_array(x_shape)) * 3
    bias = tflite.stored(np.zeros(weight_shape[0], np.float32))
    case = tflite.one(operator, [x, weight, bias], tflite.result("float32"), **options)
    return irimport.load(tflite.file_of(case.net)), [x]


def dynamic_range_linear():
    return _dynamic_range("FULLY_CONNECTED", (2, 600), (4, 600))


def dynamic_range_conv():
    window = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    return _dynamic_range("CONV_2D", (1, 4, 4, 32), (2, 3, 3, 32), **window)


MODELS = (
    *(positions, rotary_angles, angles_by_einsum, counted_pixels, size_as_float, float_counter),
    *(lowest_mask, padded_attention, left_padded_attention, mask_from_a_branch, mask_into_a_layer),
    *(mean_of_many, norm_of_large_numbers, table_in_float64, sampled_image, ops_that_the_cpu_lacks),
    *(integer_product, dynamic_range_linear, dynamic_range_conv),
)


def error_of(actual, expected):
    """The largest difference, over the largest element that is expected."""
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()
