"""One small use of each op from codes to codes."""

import ml_dtypes
import numpy as np

import irimport
from irimport import DType, ops
from irimport.backend import prepare
from tests.support.graphs import traced

ROUNDINGS = ("even", "away", "fixed32", "fixed16")
WINDOW = {"strides": [2, 1], "dilations": [1, 2], "before": [1, 2], "after": [0, 1]}


def codes(shape, dtype, seed=0):
    """Integers from the whole range of `dtype`."""
    low, high = DType.from_numpy(dtype).finite_range
    return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape)).astype(dtype)


def described(scale, zero):
    return ops.constant(np.float32(scale)), ops.constant(zero)


def _case(op, shapes, y_scale, weight=None, **params):
    """A function of a dtype and a rounding, which gives what emits `op`, and its inputs."""

    def make(dtype, rounding):
        middle = 128 if dtype is np.uint8 else 0

        def emit(*xs):
            operands = []
            for index, x in enumerate(xs):
                operands += [x, *described(0.02 + index / 99, dtype(middle + 3 - index))]
            ends = [*described(y_scale, dtype(middle - 5))]
            if weight:
                shape, channels, weight_dtype = weight
                zeros = codes(channels, weight_dtype, 2)
                operands += [ops.constant(codes(shape, weight_dtype, 1))]
                operands += described(np.linspace(0.01, 0.02, channels), zeros)
                ends.append(ops.constant(codes(channels, np.int16).astype(np.int32)))
            low = int(np.iinfo(dtype).min) + 9
            return op(*operands, *ends, rounding=rounding, low=low, **params)

        return emit, [codes(shape, dtype, seed) for seed, shape in enumerate(shapes)]

    return make


_IMAGES = [(2, 6, 7, 4)]
_LAST = {"channels_last": True, **WINDOW}
CASES = {
    "conv": _case(ops.quantized_conv, _IMAGES, 0.3, ((6, 2, 3, 2), 6, np.int8), groups=2, **_LAST),
    "depthwise": _case(
        ops.quantized_conv, _IMAGES, 0.01, ((6, 1, 3, 2), 6, ml_dtypes.int4), groups=6, **WINDOW
    ),
    "conv_transpose": _case(
        ops.quantized_conv_transpose, _IMAGES, 0.3, ((4, 3, 3, 2), 6, np.uint8), groups=2, **_LAST
    ),
    "matmul": _case(ops.quantized_matmul, [(3, 600)], 3, ((5, 600), 5, np.int8), transposed=True),
    "add": _case(ops.quantized_add, [(9, 40), (40,)], 0.04),
    "sub": _case(ops.quantized_sub, [(9, 1), (9, 40)], 0.04),
    "mul": _case(ops.quantized_mul, [(9, 40), (40,)], 0.1),
    "pool": _case(ops.quantized_average_pool, _IMAGES, 0.02, window=[2, 3], **_LAST),
    "padded_pool": _case(
        ops.quantized_average_pool, _IMAGES, 0.015, window=[2, 2], count_padding=True, **WINDOW
    ),
    "mean": _case(ops.quantized_mean, _IMAGES, 0.005, axes=[1, 2]),
    "requantize": _case(ops.requantize, [(300,)], 0.008),
}


def assert_exact(emit, inputs, *, target, dynamic=False):
    """`target` gives the integers of the NumPy kernels, and those are not all alike."""
    model = traced(emit, *inputs, dynamic=dynamic)
    (actual,), expected = prepare(model, target=target).run(inputs), irimport.build(model)(*inputs)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert len(np.unique(expected)) > 5
