"""Nodes with drawn parameters give what NumPy does: at fixed sizes, at open ones, and in Micro."""

import contextlib

import numpy as np
import pytest

import irimport
from irimport import DType, Tensor, TensorType, UnsupportedError, dims, ops
from irimport.ir.errors import OperandError
from tests.support.litert import assert_runs_alike, made_up, run, traced, weight, written

INTEGERS = [DType.INT8, DType.UINT8, DType.INT32, DType.INT64]


class Draw:
    """Sizes from 5 on may be open. `sizes` has each one's value, and `larger` another."""

    def __init__(self, seed, is_open):
        self.rng, self.is_open, self.sizes = np.random.default_rng(seed), is_open, {}

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def one_of(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def size(self, low=6, high=9):
        size = self.int(low, high)
        if not (self.is_open and self.int(0, 2)):
            return size
        self.sizes[name := f"n{len(self.sizes)}"] = size
        return name

    def shape(self, rank):
        return [self.size(2, 3) if self.int(0, 3) else 1 for _ in range(rank)]

    def windows(self, count, most=2):
        how = {"strides": self.ints(count, 1, 3), "dilations": self.ints(count, 1, self.int(1, 2))}
        return how | {"before": self.ints(count, 0, most), "after": self.ints(count, 0, most)}

    def images(self, channels, count):
        return [self.size(1, 2), channels, *(self.size() for _ in range(count))]

    def stored(self, *shape):
        """A weight of floats, of float16, or of bytes with scales along some axis."""
        kind = self.one_of("float", "float", "half", np.int8, np.uint8)
        if kind in ("float", "half"):
            reals = self.rng.standard_normal(shape).astype("f4" if kind == "float" else "f2")
            return ops.cast(ops.weight(Tensor(reals), "w"), dtype=DType.FLOAT32)
        axis = self.int(0, len(shape))
        each = [size if index == axis else 1 for index, size in enumerate(shape)]
        steps = self.rng.integers(-128, 128, shape).astype(kind)
        scales = self.rng.uniform(0.005, 0.01, each).astype(np.float32)
        zeros = (self.rng.integers(0, 9, each) * self.int(0, 1)).astype(kind)
        return ops.dequantize(*(ops.weight(Tensor(x), "w") for x in (steps, scales, zeros)))


def convolution(draw):
    count, groups = draw.one_of(1, 2, 2, 3), draw.int(1, 3)
    depth, each, how = draw.int(1, 2), draw.int(1, 3), draw.windows(count)
    window, has_bias = draw.ints(count, 1, 3), draw.int(0, 1)

    def emit(x):
        bias = weight(groups * each) if has_bias else None
        y = ops.conv(x, draw.stored(groups * each, depth, *window), bias, groups=groups, **how)
        return ops.relu(y) if draw.int(0, 1) else y

    return emit, draw.images(groups * depth, count)


def transposed_convolution(draw):
    count, groups = draw.one_of(1, 2, 2, 3), draw.one_of(1, 1, 2)
    how, window = draw.windows(count) | {"after": draw.ints(count, -2, 2)}, draw.ints(count, 1, 4)

    def emit(x):
        filters, bias = draw.stored(2 * groups, 3, *window), weight(3 * groups)
        return ops.conv_transpose(
            x, filters, bias if draw.int(0, 1) else None, groups=groups, **how
        )

    return emit, draw.images(2 * groups, count)


def pool(draw):
    count = draw.one_of(1, 2, 2, 3)
    how = draw.windows(count, 1) | {"window": draw.ints(count, 2, 3)}

    def emit(x):
        if draw.int(0, 1):
            return ops.max_pool(ops.relu(x) if draw.int(0, 1) else x, **how)
        return ops.average_pool(x, count_padding=bool(draw.int(0, 1)), **how)

    return emit, draw.images(2, count)


def resize(draw):
    def emit(x):
        axes, is_factor = draw.one_of([2, 3], [3], [1, 2]), draw.int(0, 1)
        sizes = [x.shape[a] * draw.int(1, 3) if is_factor else draw.int(1, 20) for a in axes]
        mode = draw.one_of("floor", "half_up", "half_down", "linear", "linear")
        form = draw.one_of("half_pixel", "asymmetric", "align_corners")
        y = ops.resize(x, axes=axes, sizes=sizes, mode=mode, coordinates=form)
        return ops.max_pool(y, **draw.windows(2, 0), window=[1, 1]) if draw.int(0, 1) else y

    return emit, draw.images(3, 2)


def product(draw):
    rank, depth = draw.int(1, 5), draw.int(1, 5)
    lead, kind = draw.shape(rank - 1), draw.int(0, 2)
    if kind == 0:
        other = [draw.one_of(size, 1) for size in lead[draw.int(0, 2) : -1]]
        return (lambda x, y: x @ y), [*lead, depth], [*other, depth, draw.size(1, 3)]
    if kind == 1:
        return (lambda x: x @ draw.stored(depth, 4)), [*lead, depth]
    return (lambda x: ops.linear(x, draw.stored(4, depth), weight(4), transposed=True)), [
        *lead,
        depth,
    ]


def blocks(draw):
    bits, size, count = draw.one_of(2, 4, 4), draw.one_of(16, 32, 64), draw.int(1, 3)
    rows, depth = draw.int(3, 9), size * count - draw.one_of(0, 0, 5)

    def emit(x):
        packed = draw.rng.integers(0, 256, (rows, count, size * bits // 8)).astype(np.uint8)
        scales = draw.rng.choice([-3e-4, 0, 2e-4, 4e-4], (rows, count)).astype(np.float32)
        zeros = draw.rng.integers(0, 256, (rows, -(-count * bits // 8))).astype(np.uint8)
        stored = [ops.weight(Tensor(each), "w") for each in (packed, scales, zeros)]
        zero_points = stored[2] if draw.int(0, 1) else None
        y = ops.block_quantized_linear(
            x, *stored[:2], zero_points, weight(rows), bits=bits, depth=depth
        )
        return y * 0.1

    return emit, [*draw.shape(draw.int(0, 2)), depth]


def movement(draw):
    rank = draw.int(1, 7)

    def emit(x):
        axis, kind = draw.int(0, rank - 1), draw.int(0, 6)
        if kind == 0:
            return ops.transpose(x, perm=draw.rng.permutation(rank).tolist())
        if kind == 1:
            return ops.broadcast(x, shape=[2, *(3 if size == 1 else size for size in x.shape)])
        if kind == 2:
            return ops.concat(x, ops.flip(x, axis), x, axis=draw.int(0, rank - 1))
        if kind == 3:
            return ops.tile(x, axes=[axis], repeats=[2])
        if kind == 4:
            return ops.gather(x, ops.constant(draw.one_of(0, -1, [0, -1], [[-1]])), axis=axis)
        if kind == 5:
            return ops.split(
                ops.concat(x, x, axis=axis), axis=axis, sizes=[1, 2 * x.shape[axis] - 1]
            )
        return ops.reshape(x, shape=[dims.product(x.shape[:axis]), 1, *x.shape[axis:]])

    return emit, TensorType(draw.one_of(DType.FLOAT32, DType.BOOL, *INTEGERS), draw.shape(rank))


def window(draw):
    rank = draw.int(1, 5)

    def emit(x):
        axis, step = draw.int(0, rank - 1), draw.one_of(1, 1, 2, -1, -2)
        if draw.int(0, 1):
            first, spare = draw.int(0, 2), draw.int(0, 2)
            size = draw.one_of(2, dims.ceil_div(x.shape[axis] - first - spare, abs(step)))
            return ops.narrow(x, axis, first if step > 0 else x.shape[axis] - 1 - first, size, step)
        mode = draw.one_of("constant", "constant", "reflect", "edge", "wrap")
        fill = ops.constant(draw.int(0, 1), x.dtype) if mode == "constant" else None
        amounts = {side: draw.ints(rank, draw.int(-1, 0), 2) for side in ("before", "after")}
        return ops.pad(x, fill, mode=mode, **amounts)

    shape = [draw.size(6, 7) for _ in range(rank)]
    return emit, TensorType(draw.one_of(DType.FLOAT32, DType.FLOAT32, *INTEGERS), shape)


def arithmetic(draw):
    shape, dtype = draw.shape(draw.int(0, 6)), draw.one_of(DType.FLOAT32, *INTEGERS)
    on_bits = [ops.bit_and, ops.bit_or, ops.shift_left, ops.shift_right] * dtype.is_integer
    op = draw.one_of(
        ops.add, ops.sub, ops.mul, ops.maximum, ops.less, ops.div, ops.rem, ops.mod, *on_bits
    )

    def emit(x, y):
        return op(x, ops.select(ops.equal(y, 0), 3, y))

    shapes = ([draw.one_of(size, size, 1) for size in shape[skip:]] for skip in (0, draw.int(0, 2)))
    return emit, *(TensorType(dtype, each) for each in shapes)


def reduction(draw):
    rank = draw.int(1, 6)

    def emit(x):
        axes, keep = sorted({*draw.ints(2, 0, rank - 1)}), bool(draw.int(0, 1))
        if draw.int(0, 1):
            op = draw.one_of(ops.reduce_sum, ops.reduce_mean, ops.reduce_max, ops.reduce_min)
            return op(x, axes=axes, keep=keep)
        op = draw.one_of(
            ops.softmax, ops.log_softmax, ops.cumsum, ops.argmax, ops.argsort, ops.top_k
        )
        return op(x, axis=axes[0], **{"k": 1, "largest": keep} if op is ops.top_k else {})

    return emit, draw.shape(rank)


FAMILIES = [
    *(convolution, transposed_convolution, pool, resize, product, blocks),
    *(movement, window, arithmetic, reduction),
]


def check(family, mode, seed):
    """Whether the drawn node is valid, and the runtime has it."""
    draw = Draw(seed, mode == "open")
    try:
        model = traced(*family(draw))
    except OperandError:
        return False
    larger = {name: size + draw.int(0, 3) for name, size in draw.sizes.items()}
    calls = [made_up(model, **sizes) for sizes in (draw.sizes, larger)]
    with contextlib.suppress(*[UnsupportedError] * (mode == "micro")):
        assert_runs_alike(
            model, *calls, profile="micro" if mode == "micro" else None, tolerance=2e-4
        )
        return True
    return False


def activation(draw):
    functions = [ops.sigmoid, ops.tanh, ops.silu, ops.hard_swish, ops.hard_sigmoid, ops.gelu]
    functions += [ops.relu, ops.absolute, lambda x: x * 0.3 - 1, lambda x: 2 - x * x]
    functions += [lambda x: ops.leaky_relu(x, slope=0.1), lambda x: ops.prelu(x, weight(4))]
    functions += [lambda x: ops.clip(x, *draw.one_of((0, 6), (-1, 1), (-0.5, 2)))]
    functions += [lambda x: ops.softmax(x, axis=-1), lambda x: x + weight(4)]
    functions += [lambda x: ops.reduce_mean(x, axes=[1]), lambda x: ops.elu(x, alpha=1)]
    return draw.one_of(*functions), [2, draw.size(), 4]


def check_quantized(family, mode, seed):
    """The node lies between integers, whose scales fit its numbers."""
    draw, dtype = Draw(seed, False), (DType.INT8, DType.INT8, DType.UINT8, DType.INT16)[seed % 4]
    emit, *types = family(draw)
    (low, high), state = dtype.finite_range, draw.rng.bit_generator.state
    zero = 0 if dtype is DType.INT16 else low + 120

    def reals(*xs):
        draw.rng.bit_generator.state = state
        grid = ops.constant(8 / (high - low), DType.FLOAT32), ops.constant(zero, dtype)
        return emit(*(ops.dequantize(x, *grid) for x in xs))

    types = [TensorType(dtype, getattr(each, "shape", each)) for each in types]
    inputs = [draw.rng.integers(low, high + 1, each.shape).astype(dtype.numpy) for each in types]
    try:
        floats = irimport.build(traced(reals, *types))(*inputs)
    except OperandError:
        return False
    if isinstance(floats, tuple) or not floats.size or not np.isfinite(floats).all():
        return False
    scale = 2.2 * float(np.abs(floats).max() + 0.01) / (high - low)
    model = traced(
        lambda *xs: ops.quantize(
            reals(*xs), ops.constant(scale, DType.FLOAT32), ops.constant(zero, dtype), dtype=dtype
        ),
        *types,
    )
    with contextlib.suppress(*[UnsupportedError] * (mode == "micro")):
        data, expected = written(model, "micro" if mode == "micro" else None), irimport.build(model)
        for kernels in ["micro"] if mode == "micro" else ["xnnpack", "builtin"]:
            ((actual,),) = run(data, [inputs], kernels)
            steps = np.abs(actual.astype(int) - expected(*inputs)).max()
            assert steps <= 2 * 2 ** (dtype.bits - 8), f"{kernels}: {steps} steps in {dtype}"
        return True
    return False


each_count = pytest.mark.parametrize(
    "seeds",
    [range(4), pytest.param(range(4, 100), marks=pytest.mark.exhaustive)],
    ids=["few", "many"],
)


@each_count
@pytest.mark.parametrize("mode", ["fixed", "micro"])
@pytest.mark.parametrize("family", [*FAMILIES[:5], activation, movement, window])
def test_drawn_nodes_between_integers(family, mode, seeds):
    assert sum(check_quantized(family, mode, seed) for seed in seeds)


@each_count
@pytest.mark.parametrize("mode", ["fixed", "open", "micro"])
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_nodes(family, mode, seeds):
    assert sum(check(family, mode, seed) for seed in seeds)
