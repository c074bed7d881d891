"""The passes keep the results of random graphs, which are rich in what they look for."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from irimport import DType, ops
from tests.support.models import random_array
from tests.support.simplifying import PASSES, simplified

SHAPE = (3, 3, 3)
NUMBERS = (1, 0, -0.0, -1, 2, 0.5, -math.inf)
PERMS = ((0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1))
DTYPES = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16, DType.BOOL)


def pick(options, choice):
    return options[choice % len(options)]


def reduce(op, x, choice):
    return op(x, axes=[choice % 3], keep=True)


def full(x, like):
    return ops.broadcast(x, shape=like.shape)


# Each step takes two earlier values and a number to choose by, and keeps dtype and shape.
EXACT_STEPS = [
    lambda a, b, n: pick((ops.add, ops.sub, ops.mul, ops.div, ops.maximum), n)(a, b),
    lambda a, b, n: pick((ops.add, ops.sub, ops.mul, ops.div, ops.maximum), n)(a, pick(NUMBERS, n)),
    lambda a, b, n: pick((ops.add, ops.sub, ops.mul, ops.div), n)(pick(NUMBERS, n), a),
    lambda a, b, n: pick((ops.neg, ops.relu, ops.absolute, ops.floor), n)(a),
    lambda a, b, n: ops.transpose(a, perm=pick(PERMS, n)),
    lambda a, b, n: ops.reshape(ops.reshape(a, shape=[a.size]), shape=a.shape),
    lambda a, b, n: ops.cast(ops.cast(a, dtype=pick(DTYPES, n)), dtype=a.dtype),
    lambda a, b, n: full(ops.narrow(a, n % 3, 1, 1), a),
    lambda a, b, n: ops.select(~(a < b) if n % 2 else a < b, a, b),
    lambda a, b, n: ops.cond(
        ops.reduce_sum(b, axes=range(3)) < 0, lambda: [-a * pick(NUMBERS, n)], lambda: [a + b]
    )[0],
    lambda a, b, n: ops.loop(n % 3, [a], lambda _, state: [ops.neg(-state) - (a + b)])[0],
]


def normalized(a, b, n):
    centred = a - reduce(ops.reduce_mean, pick((a, a, a, b), n), n)
    variance = reduce(ops.reduce_mean, centred * centred, n + (n % 5 == 0))
    return pick((centred, centred, a), n // 3) / ops.sqrt(variance + 0.1), centred


def attended(a, b, n):
    scores = (a * pick((1, 0.5), n)) @ ops.transpose(b, perm=pick(PERMS, n // 2)) / 2
    rows = ops.unsqueeze(ops.iota(size=a.shape[1]), 1) + n % 2
    masked = pick((scores, scores + b, ops.select(rows < ops.iota(size=3), -math.inf, scores)), n)
    return ops.softmax(masked, axis=pick((2, 2, 2, 1), n // 7)) @ a, scores


def activated(a, b, n):
    step = 1 + ops.erf(pick((a, a, b), n) / pick((math.sqrt(2), math.sqrt(2), 1.4), n // 3))
    return pick((a * step * 0.5, 0.5 * a * step, step * (a * 0.25)), n // 9), step


def exponentials(a, b, n):
    shifted = a - reduce(ops.reduce_max, pick((a, a, a, b), n), n)
    total = reduce(ops.reduce_sum, ops.exp(shifted), n + (n % 5 == 0))
    return shifted - ops.log(total) if n % 2 else ops.exp(shifted) / total, shifted


def row(x):
    return ops.reshape(ops.strided_slice(x, **ROW), shape=x.shape[2:])


ROW = {"axes": [0, 1], "starts": [0, 1], "sizes": [1, 1], "steps": [1, 1]}

# These give a value from inside too, which later steps may read.
SMOOTH_STEPS = [
    normalized,
    attended,
    activated,
    exponentials,
    lambda a, b, n: (a * (gate := ops.sigmoid(pick((a, b), n))), gate),
    lambda a, b, n: (pick((ops.mul, ops.add), n)(a, pick((row(b), b, 0.5), n)), a),
    lambda a, b, n: ((dots := a @ ops.reduce_mean(b, axes=[0])) + row(b), dots),
    lambda a, b, n: (ops.tanh(ops.transpose(a, perm=pick(PERMS, n))), a),
]


def programs(steps):
    earlier = st.integers(0, 3)
    step = st.tuples(st.sampled_from(steps), earlier, earlier, st.integers(0, 139))
    return st.lists(step, min_size=2, max_size=10)


def as_function(program):
    def function(*inputs):
        values = list(inputs)
        for step, first, second, choice in program:
            made = step(pick(values[::-1], first), pick(values[::-1], second), choice)
            values += made[::-1] if isinstance(made, tuple) else [made]
        return values[-1], values[len(values) // 2]

    return function


@given(programs(EXACT_STEPS), st.sets(st.sampled_from(PASSES), max_size=1), st.booleans())
def test_tidying_keeps_every_bit(program, skipped, dynamic):
    awkward = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 1, -2.5, 1e-3, 7e4])
    x, y = np.random.default_rng(0).choice(awkward, (2, *SHAPE))
    passes = set(PASSES) - skipped
    simplified(as_function(program), x, y, dynamic=dynamic, passes=passes, exact=True)


@given(programs(SMOOTH_STEPS), st.sets(st.sampled_from(PASSES), max_size=1), st.booleans())
def test_fusion_keeps_results(program, skipped, dynamic):
    x, y = random_array((2, *SHAPE), np.float64)
    passes = set(PASSES) - skipped
    simplified(as_function(program), x, y, dynamic=dynamic, passes=passes, rtol=1e-7, atol=1e-9)
