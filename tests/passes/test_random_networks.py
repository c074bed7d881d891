"""The passes for hardware keep the results of random networks, in any order."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import DType, Tensor, ops
from tests.passes.test_random_graphs import as_function, pick, programs
from tests.support.graphs import traced
from tests.support.models import random_array
from tests.support.simplifying import OPTIONAL_PASSES, op_types, transformed

SHAPE = (4, 4, 4, 4)
PERMS = ((0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (2, 0, 3, 1))
VECTORS = ((4, 1, 1), (4,), (1,), (1, 4, 1, 1), (4, 4), SHAPE)
SAME = {"strides": (1, 1), "dilations": (1, 1), "before": (1, 0), "after": (0, 1)}
EXAMPLES = settings(max_examples=max(settings().max_examples // 3, 1))


def weight(shape, n, dtype=np.float64):
    return ops.weight(Tensor(random_array(shape, dtype, n)), f"w{n}")


def convolved(x, n, kernel=None):
    op, groups = pick((ops.conv, ops.conv, ops.conv_transpose), n), pick((1, 2), n // 3)
    kernel = kernel or ops.transpose(weight((4, 2, 2, 4 // groups), n), perm=(0, 3, 1, 2))
    return op(x, kernel, weight([4], n + 1) if n % 5 else None, groups=4 // kernel.shape[1], **SAME)


def normalized(x, n):
    scale, bias, mean, root = (weight([4], n + i) for i in range(4))
    return ops.batch_norm(x, scale, bias, mean, root * root, epsilon=0.5)


def rounded(x, n):
    """Its steps are no simple fractions, so that no sum lands on a tie."""
    scale, zero = ops.constant(0.1 + n**0.5 / 77, x.dtype), ops.constant(n % 3, DType.INT8)
    return ops.dequantize(ops.quantize(x, scale, zero, dtype=DType.INT8), scale, zero)


def quantized_layer(x, n):
    scales = ops.constant(np.linspace(0.03, 0.05, 4).reshape(4, 1, 1, 1) ** 1.1, x.dtype)
    kernel = ops.dequantize(weight((4, 4, 2, 2), n, np.int8), scales)
    return rounded(ops.relu(ops.conv(rounded(x, n), kernel, **SAME)), n + 1)


def regrouped(x, n):
    rows, side = x.shape[0] * x.shape[1], x.shape[2]
    shape = pick(([rows, side, side], [side, side, rows], [side, rows, 1, side], [rows * rows]), n)
    return ops.reshape(ops.softmax(ops.reshape(x, shape=shape), axis=n % len(shape)), shape=x.shape)


def padded(x, n):
    before = [2 * (axis == n % 4) for axis in range(4)]
    wider = ops.pad(x, before=before, after=[0, 0, 0, 0], mode=pick(("edge", "constant"), n // 4))
    return ops.narrow(wider, n % 4, 1, x.shape[0])


def looped(a, b, n):
    return ops.loop(n % 3, [a], lambda _, state: [ops.tanh(convolved(state, n)) + b])[0]


def branched(a, b, n):
    holds = ops.reduce_sum(b, axes=range(4)) < 0.123
    return ops.cond(holds, lambda: [normalized(convolved(a, n), n)], lambda: [a * b])[0]


# Each step takes two earlier values and a number to choose by, and keeps dtype and shape.
STEPS = [
    *[lambda a, b, n: convolved(a, n)] * 3,
    *[lambda a, b, n: ops.transpose(a, perm=pick(PERMS, n))] * 3,
    *[lambda a, b, n: pick((ops.add, ops.mul, ops.sub), n)(a, weight(pick(VECTORS, n // 3), n))]
    * 2,
    lambda a, b, n: normalized(a, n),
    lambda a, b, n: pick((ops.max_pool, ops.average_pool), n)(a, window=(2, 2), **SAME),
    lambda a, b, n: pick((ops.add, ops.sub, ops.maximum), n)(ops.tanh(a), b),
    lambda a, b, n: a + ops.reduce_mean(b, axes=pick(([1], [2, 3], [0, 2]), n), keep=n % 2 == 0),
    lambda a, b, n: a + ops.gather(b, ops.constant(pick((1, [3, 1, 0, 0]), n // 4)), axis=n % 4),
    lambda a, b, n: ops.narrow(ops.concat(a, b, axis=n % 4), n % 4, 2, a.shape[0]),
    lambda a, b, n: ops.cumsum(a, axis=n % 4),
    lambda a, b, n: a @ weight((4, 4), n),
    lambda a, b, n: ops.layer_norm(a, axis=1 + n % 3, epsilon=0.1),
    lambda a, b, n: quantized_layer(a, n),
    lambda a, b, n: rounded(rounded(a, n) + rounded(b, n + 1), n + 2),
    lambda a, b, n: regrouped(a, n),
    lambda a, b, n: padded(a, n),
    looped,
    branched,
]
X, Y = random_array((2, *SHAPE), np.float64)


@EXAMPLES
@given(programs(STEPS), st.permutations(OPTIONAL_PASSES), st.integers(1, 5), st.booleans())
def test_results_are_kept(program, passes, count, dynamic):
    model = irimport.convert(
        traced(as_function(program), X, Y, dynamic=dynamic), passes="dead_code"
    )
    transformed(model, passes[:count], {"x0": X, "x1": Y}, targets=["numpy"], rtol=1e-6, atol=1e-6)


@EXAMPLES
@given(programs(STEPS), st.booleans())
def test_the_order_of_folding_and_layout_does_not_matter(program, dynamic):
    model = traced(as_function(program), X, Y, dynamic=dynamic)
    model = irimport.convert(model, passes=["dead_code", "common_subexpressions", "identities"])
    both = ["fold_weights", "channels_last"]
    first, second = (irimport.convert(model, passes=each) for each in (both, both[::-1]))
    assert sorted(op_types(first)) == sorted(op_types(second))
