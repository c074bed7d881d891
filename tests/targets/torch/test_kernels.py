"""Each op gives on PyTorch what its NumPy reference gives, in the corners too."""

import itertools
import math
import pickle

import numpy as np
import pytest

import irimport
from irimport import DType, RunError, dims, ops
from irimport.core.type_rules import FLOATS, INTEGERS
from tests.support.graphs import traced
from tests.support.models import assert_same, random_array

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTS = sorted(INTEGERS, key=str)
REALS = sorted(FLOATS, key=str)
USUAL_FLOATS = [DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.FLOAT64]
NARROW_FLOATS = [dtype for dtype in REALS if dtype.bits <= 8]


def run(model, target, *arrays):
    return irimport.backend.prepare(model, target=target).run(list(arrays))


def assert_as_numpy(function, *arrays, calls=None, rtol=1e-4, atol=1e-5):
    """At fixed and at open sizes. `calls` names a function that the generated code must use."""
    for dynamic in (False, True):
        model = traced(function, *arrays, dynamic=dynamic)
        expected = run(model, "numpy", *arrays)
        assert_same(run(model, "torch", *arrays), expected, rtol=rtol, atol=atol)
    saved = pickle.dumps(irimport.build(model, "torch"))
    assert calls is None or calls in pickle.loads(saved).code


def corners(dtype):
    low, high = dtype.finite_range
    if dtype.is_float:
        values = [0, -0.0, 0.5, 1, -1, 1.5, 2, -2.5, 3, 30, -100, low, high]
        return np.array([*values, math.inf, -math.inf, math.nan]).astype(dtype.numpy)
    bits = dtype.bits
    values = {0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, bits + 1, low, low + 1, high - 1, high}
    values |= {high // 2, high // 2 + 1, high // 2 + 2, high // 3}
    return np.array(sorted(v for v in values if low <= v <= high), dtype.numpy)


def tolerance(dtype):
    return {
        "rtol": 1e-12 if dtype.bits == 64 else 1e-5 if dtype.bits == 32 else 1e-2,
        "atol": 1e-30,
    }


def applied(*functions):
    return lambda *operands: [function(*operands) for function in functions]


ORDER = (ops.equal, ops.less, ops.less_equal, ops.maximum, ops.minimum)


@pytest.mark.parametrize("dtype", INTS, ids=str)
def test_integer_arithmetic(dtype):
    x = corners(dtype)
    bits = (ops.bit_and, ops.bit_or, ops.bit_xor, ops.shift_left, ops.shift_right)
    assert_as_numpy(applied(ops.add, ops.sub, ops.mul, *ORDER), x[:, None], x)
    if dtype.bits >= 8:  # NumPy has none of these for narrower integers.
        assert_as_numpy(applied(*bits, ops.power), x[:, None], x)
        assert_as_numpy(applied(ops.div, ops.rem, ops.mod), x[:, None], x[x != 0])
        assert_as_numpy(applied(ops.neg, ops.absolute, ops.sign, ops.bit_not, ops.relu), x)


@pytest.mark.parametrize("dtype", [DType.INT32, DType.INT64, DType.UINT32, DType.UINT64], ids=str)
def test_integer_constants(dtype):
    for number in corners(dtype)[[0, 3, -1]].tolist() + [-1] * (not dtype.is_unsigned):
        functions = (ops.add, ops.less, ops.clip, *[ops.div, ops.mod] * (number != 0))
        assert_as_numpy(lambda x: applied(*functions)(x, number), corners(dtype))  # noqa: B023


@pytest.mark.parametrize("op", [ops.div, ops.rem, ops.mod])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_integer_division_by_zero_fails(op, dtype):
    x = np.array([1, 0], dtype)
    with pytest.raises(RunError, match="ZeroDivision"):
        run(traced(op, x, x), "torch", x, x)


@pytest.mark.parametrize("dtype", USUAL_FLOATS, ids=str)
def test_float_arithmetic(dtype):
    x = np.tile(corners(dtype), 3)  # Long enough for the vectorized loops.
    binary = (ops.add, ops.sub, ops.mul, ops.div, ops.rem, ops.power, ops.atan2, *ORDER)
    assert_as_numpy(applied(*binary), x[:, None], x, **tolerance(dtype))
    names = """floor ceil round_even neg absolute sign is_nan relu sqrt exp expm1 log log1p erf tanh
        asin acos atan sinh cosh asinh acosh atanh sigmoid softplus sin cos"""
    assert_as_numpy(applied(*(getattr(ops, name) for name in names.split())), x, **tolerance(dtype))
    assert_as_numpy(lambda x: [ops.power(x, n) for n in (2, 3, -1)], x, **tolerance(dtype))
    assert_as_numpy(lambda x: [ops.clip(x, 2, 1), ops.clip(x, None, 1), ops.clip(x, -x, 2)], x)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_rounding_to_narrow_floats(dtype):
    every = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    exact = np.unique(every.astype(np.float32))
    ties = exact[:-1] / 2 + exact[1:] / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([exact, ties, *near, exact * 1.04, exact * 1.3, corners(DType.FLOAT32)])
    x = x[~((abs(x) > 0) & (abs(x) < np.finfo(np.float32).tiny))]
    assert_as_numpy(lambda x: ops.cast(x, dtype=dtype), x, rtol=0, atol=0)
    assert_as_numpy(lambda x: ops.cast(x, dtype=DType.FLOAT32), every, rtol=0, atol=0)


@pytest.mark.parametrize("source", [*INTS, DType.BOOL, DType.FLOAT32], ids=str)
def test_casts(source):
    x = np.array([0, 1, 1.9, 3, 7, 7.5, 100]) if source is DType.FLOAT32 else np.array([0, 1])
    x = corners(source) if source.is_integer else x.astype(source.numpy)
    targets = [*INTS, DType.BOOL, DType.FLOAT32, DType.FLOAT64]
    assert_as_numpy(lambda x: [ops.cast(x, dtype=dtype) for dtype in targets], x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [d for d in DType if d is not DType.STRING], ids=str)
def test_every_dtype_can_be_moved(dtype):
    def moved(x, indices, mask):
        return [
            x,
            ops.flip(ops.transpose(x, perm=[1, 0]), 0),
            ops.broadcast(x, shape=[2, *x.shape]),
            ops.concat(x, x, axis=1),
            ops.gather(x, indices, axis=1),
            ops.scatter(x, indices, ops.flip(x, 0)),
            ops.select(mask, x, ops.flip(x, 1)),
            ops.pad(x, before=[1, 0], after=[0, 2], mode="edge"),
            ops.loop(2, [], lambda _: [x])[0],
        ]

    x = np.array([[1, 0, 1], [0, 1, 1]]).astype(dtype.numpy)
    assert_as_numpy(moved, x, np.array([-1, 0]), np.array([True, False, True]), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [d for d in INTS if d.bits >= 8] + USUAL_FLOATS, ids=str)
def test_reductions_and_searches(dtype):
    def reduced(x):
        extremes = [op(x, axes=[1]) for op in (ops.reduce_max, ops.reduce_min)]
        positions = [op(x, axis=1) for op in (ops.argmax, ops.argmin, ops.argsort)]
        tops = [v for largest in (True, False) for v in ops.top_k(x, k=3, axis=1, largest=largest)]
        return [*extremes, *positions, *tops]

    def totalled(x):
        totals = [op(x, axes=[0, 1], keep=True) for op in (ops.reduce_sum, ops.reduce_prod)]
        return [*totals, ops.cumsum(x, axis=1), ops.cumprod(x, axis=0), x @ ops.move_axis(x, 0, 1)]

    x = np.random.default_rng(0).choice(corners(dtype), (6, 40))
    x[0] = x[0, :2].repeat(20)
    assert_as_numpy(reduced, x, rtol=0, atol=0)
    x = random_array((2, 3), dtype.numpy) if dtype.is_float else x
    assert_as_numpy(totalled, x, **tolerance(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint16, np.uint64, np.bool_])
def test_reductions_over_an_axis_that_turns_out_empty(dtype):
    reductions = [ops.reduce_max, ops.reduce_min]
    reductions += [ops.reduce_sum, ops.reduce_prod] * (dtype is not np.bool_)
    reduced = applied(*(lambda x, op=op: op(x, axes=[1]) for op in reductions))
    empty = np.zeros((2, 0), dtype)
    assert_as_numpy(reduced, empty)
    model = traced(reduced, np.zeros((2, 3), dtype), dynamic=True)
    assert_same(run(model, "torch", empty), run(model, "numpy", empty))


def test_rank_zero_keeps_its_dtype():
    def function(x, row, index):
        return [x + 1, x * row, ops.gather(row, index, axis=0), ops.select(x < 3, x, 0), x / x]

    for dtype in (np.float16, np.int8, np.uint32):
        assert_as_numpy(function, np.array(2, dtype), np.array([1, 5], dtype), np.array(-1))


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ops.gather(x, i, axis=0),
        lambda x, i: ops.gather(x, ops.reshape(i, shape=()), axis=0),
        lambda x, i: ops.gather_along(x, i, axis=0),
        lambda x, i: ops.scatter(x, i, ops.narrow(x, 0, 0, 1)),
        lambda x, i: ops.scatter_add(x, i, ops.narrow(x, 0, 0, 1)),
        lambda x, i: ops.scatter_reduce(x, i, ops.narrow(x, 0, 0, 1), reduction="mul"),
        lambda x, i: ops.narrow(x, 0, ops.as_dim(i), 1),
    ],
)
def test_an_index_out_of_range_fails(function, index):
    arrays = np.ones(3, np.float32), np.array([index])
    with pytest.raises(RunError):
        run(traced(function, *arrays), "torch", *arrays)


def test_scatters_with_repeated_and_negative_indices():
    def scattered(x, indices, updates):
        kinds = ("mul", "maximum", "minimum")
        combined = [ops.scatter_reduce(x, indices, updates, reduction=kind) for kind in kinds]
        return [*combined, ops.scatter_add(x, indices, updates)]

    updates = random_array((4, 2), seed=1)
    updates[1, 0] = np.nan
    assert_as_numpy(scattered, random_array((3, 2)), np.array([0, -1, 2, 0], np.int32), updates)


def test_slices_that_are_read_at_run_time():
    def sliced(x, numbers):
        start, size, step = ops.as_dims(ops.reshape(numbers, shape=[3]))
        return ops.narrow(x, 1, start, size, step if fixed is None else fixed)

    x = random_array((2, 7))
    for start, size, step in [
        (1, 3, 2),
        (6, 3, -3),
        (3, 4, -1),
        (20, 0, 1),
        (-9, 0, -2),
        (6, 1, 5),
    ]:
        for fixed in (None, step):  # noqa: B007
            assert_as_numpy(sliced, x, np.array([start, size, step]))


def test_a_size_of_minus_one_is_not_inferred():
    arrays = np.ones(4, np.float32), np.array([2, -1])
    model = traced(lambda x, shape: ops.reshape(x, shape=ops.as_dims(shape)), *arrays)
    with pytest.raises(RunError):
        run(model, "torch", *arrays)


def test_dimension_arithmetic():
    def computed(numbers):
        a, b = ops.as_dims(numbers)
        sizes = [a * b - 3 * a + 1, a // 2, dims.minimum(a, b, 1), dims.maximum(a, -b)]
        sizes += [dims.if_zero(b, 7, a // b), dims.if_negative(a, a + b, 2)]
        return ops.as_value(sizes)

    module = irimport.build(traced(computed, np.array([0, 0])), "torch")
    for a, b in itertools.product([-5, 0, 1, 4], [-2, 0, 3]):
        expected = [a * b - 3 * a + 1, a // 2, min(a, b, 1), max(a, -b)]
        expected += [a // b if b else 7, a + b if a < 0 else 2]
        assert module(torch.tensor([a, b])).tolist() == expected


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("low", "high", "dilation"), [(1, 1, 1), (0, 1, 1), (2, 2, 2), (2, 1, 1)])
def test_windows(rank, low, high, dilation):
    rows = {"strides": 2, "dilations": dilation, "before": low, "after": high}
    params = {name: [number] * rank for name, number in rows.items()}
    x, weight = random_array((2, 4, *[5] * rank)), random_array((4, 2, *[3] * rank), seed=1)
    for op in (ops.conv, ops.conv_transpose):

        def layer(x, bias, op=op):
            return op(x, ops.constant(weight), bias, groups=2, **params)

        assert_as_numpy(layer, x, random_array(4), calls=f"{op.name}{rank}d")

    def pooled(x):
        window = [3] * rank
        means = [ops.average_pool(x, window=window, count_padding=c, **params) for c in (0, 1)]
        return [*means, ops.max_pool(x, window=window, **params)]

    x.flat[7] = np.nan
    assert_as_numpy(pooled, x, calls=f"max_pool{rank}d")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize(("low", "high"), [(1, 2), (6, 0), (-1, 2)])
def test_pad(mode, low, high):
    def padded(x):
        return ops.pad(x, before=[0, 0, low], after=[0, 1, high], mode=mode)

    assert_as_numpy(padded, random_array((2, 3, 4)))


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_resize(coordinates):
    def resized(x):
        height, width = x.shape[2:]
        return [
            ops.resize(x, axes=[2, 3], mode=mode, coordinates=coordinates, **how)
            for mode in ("floor", "half_down", "half_up", "linear", "cubic")
            for how in (
                {"sizes": [height * 2, width * 4], "scales": [2, 4]},
                {"sizes": [height * 3 // 2, width // 2], "scales": [1.5, 0.5]},
                {"sizes": [1, 9]},
            )
        ]

    calls = None if coordinates == "asymmetric" else "bicubic"
    assert_as_numpy(resized, random_array((2, 3, 5, 7)), calls=calls)


@pytest.mark.parametrize(
    ("op", "gates", "states"), [(ops.rnn, 1, 1), (ops.gru, 3, 1), (ops.lstm, 4, 2)]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_layers(op, gates, states, reverse):
    def layer(*operands):
        *required, bias, other = operands
        choices = [(bias, other), (None, other), (bias, None), (None, None)]
        return [value for biases in choices for value in op(*required, *biases, reverse=reverse)]

    rows = gates * 5
    shapes = [(6, 2, 3), (rows, 3), (rows, 5), *[(2, 5)] * states, (rows,), (rows,)]
    arrays = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_as_numpy(layer, *arrays, calls=f"torch.{op.name}")


@pytest.mark.parametrize("shape", [(4, 6), (6,), (2, 1, 1, 6), (4, 1)])
@pytest.mark.parametrize("kind", [bool, float])
def test_attention(shape, kind):
    def attended(query, key, value, mask):
        return [
            ops.attention(query, key, value, m, scale=0.3, causal=causal, zero_masked_rows=zero)
            for m, causal, zero in itertools.product([mask, None], [False, True], [False, True])
        ]

    mask = random_array(shape, bool)
    mask[0] = False
    mask = mask if kind is bool else np.where(mask, random_array(shape), np.float32(-np.inf))
    for heads in (3, 1):
        key, value = (random_array((2, heads, 6, 8), seed=seed) for seed in (1, 2))
        query = random_array((2, 3, 4, 8))
        assert_as_numpy(attended, query, key, value, mask, calls="scaled_dot_product_attention")


def test_fft():
    def transformed(real, pairs):
        return [
            ops.fft(x, axis=1, length=length, inverse=inverse, onesided=onesided)
            for x, length, inverse, onesided in itertools.product(
                [real, pairs], [4, 7], [False, True], [False, True]
            )
            if inverse or not onesided or x is real
        ]

    arrays = random_array((3, 5, 1)), random_array((3, 5, 2))
    model = traced(transformed, *arrays)
    assert_same(run(model, "torch", *arrays), run(model, "numpy", *arrays))


def test_the_faint_bins_of_a_steady_signal_do_not_cancel():
    window = (np.hanning(21)[:20] * 0.0195).astype(np.float32)
    model = traced(lambda x: ops.fft(x, axis=0, length=20, onesided=True), window[:, None])
    (spectrum,) = run(model, "torch", window[:, None])
    assert_same(
        spectrum[:, 0], np.fft.rfft(window.astype(float)).real.astype(np.float32), atol=1e-15
    )


def test_a_seeded_stream_is_numpys_and_goes_on():
    model = traced(lambda: ops.random_normal(shape=[5], dtype=DType.FLOAT32, seed=3))
    ours, reference = irimport.build(model, "torch"), irimport.build(model, "numpy")
    for _ in range(2):
        assert_same(ours().numpy(), reference(), rtol=0, atol=0)


def test_an_unseeded_stream_follows_manual_seed():
    model = traced(lambda: ops.random_uniform(shape=[5], dtype=DType.FLOAT32))
    module = irimport.build(model, "torch")
    torch.manual_seed(1)
    expected = torch.rand(5)
    torch.manual_seed(1)
    assert torch.equal(module(), expected)
