import math

import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.models import assert_same, random_array
from tests.support.simplifying import only, op_types, simplified

Q, K, V, BIAS = random_array((4, 2, 5, 5))
LOWEST = float(np.finfo(np.float32).min)
SHOWN = random_array((5, 5), bool) & (np.arange(5) != 2)[:, None]  # Query 2 sees nothing.


def dots(q, k):
    return q @ ops.move_axis(k, -1, -2)


def attend(scores, v, guard=False):
    weights = ops.softmax(scores, axis=-1)
    return (ops.select(ops.is_nan(weights), 0, weights) if guard else weights) @ v


def fused(scores, *masks, guard=False, dynamic=True):
    """The model of attention with `scores(q, k, *masks)`. Its decomposition must agree as well."""

    def function(q, k, v, *masks):
        return attend(scores(q, k, *masks), v, guard)

    model = simplified(function, Q, K, V, *masks, dynamic=dynamic)
    kernels, primitives = (irimport.build(model, target) for target in ("numpy", "primitives"))
    assert_same(primitives(Q, K, V, *masks), kernels(Q, K, V, *masks))
    return model


def additive(shown, fill):
    return ops.select(shown, ops.constant(0, DType.FLOAT32), fill)


@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k: dots(q, k) / 4,
        lambda q, k: 0.25 * dots(q, k),
        lambda q, k: dots(q * 0.25, k),
        lambda q, k: dots(q, k / 4),
        lambda q, k: (q * 0.5) @ (ops.move_axis(k, -1, -2) * 0.5),
        lambda q, k: dots(q * 0.5, k * 0.5),
    ],
)
def test_the_scale_on_any_side(scores):
    model = fused(scores)
    assert op_types(model) == ["attention"]
    assert only(model, "attention").params["scale"] == 0.25


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k, shown, bias: dots(q, k) / 2 + bias,
        lambda q, k, shown, bias: (bias + dots(q, k)) / 2,
        lambda q, k, shown, bias: dots(q, k) + additive(shown, -math.inf),
        lambda q, k, shown, bias: dots(q, k) + additive(shown, LOWEST),
        lambda q, k, shown, bias: dots(q, k) + additive(shown, -1e4),
        lambda q, k, shown, bias: dots(q, k) + bias + additive(shown, -math.inf),
        lambda q, k, shown, bias: ops.select(shown, dots(q, k), -math.inf) / 2,
        lambda q, k, shown, bias: ops.select(shown, -math.inf, dots(q, k)) + bias,
        lambda q, k, shown, bias: ops.select(shown, dots(q, k) + bias, LOWEST),
        lambda q, k, shown, bias: ops.select(shown, dots(q, k) + additive(shown, LOWEST), LOWEST),
    ],
)
def test_masks_with_a_row_that_is_fully_masked(scores, guard):
    node = only(fused(scores, SHOWN, BIAS, guard=guard), "attention")
    assert node.inputs[3] is not None
    assert (node.params["causal"], node.params["zero_masked_rows"]) == (False, guard)


@pytest.mark.parametrize(("dtype", "fuses"), [(np.float16, True), (np.float64, False)])
def test_a_softmax_in_float32_between_narrower_products(dtype, fuses):
    def function(q, k, v):
        weights = ops.softmax(ops.cast(dots(q, k), dtype=DType.FLOAT32), axis=-1)
        return ops.cast(weights, dtype=v.dtype) @ v

    model = simplified(function, *(x.astype(dtype) for x in (Q, K, V)), atol=4e-3)
    assert (op_types(model) == ["attention"]) == fuses


def positions(q):
    steps = ops.iota(size=q.shape[1])
    return ops.unsqueeze(steps, 1), steps


def buffer(q, array):
    size = irimport.dims.minimum(q.shape[1], len(array))
    return ops.narrow(ops.narrow(ops.constant(array), 0, 0, size), 1, 0, size)


def compared(compare):
    return lambda q: compare(*positions(q))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fill", [-math.inf, LOWEST])
@pytest.mark.parametrize(
    ("shown", "causal"),
    [
        (compared(lambda i, j: j <= i), True),
        (compared(lambda i, j: ~(i < j)), True),
        (compared(lambda i, j: j - i < 1), True),
        (lambda q: buffer(q, np.tri(40, dtype=bool)), True),
        (lambda q: ops.move_axis(ops.equal(buffer(q, np.tri(40, k=-1)), 0), 0, 1), True),
        (compared(lambda i, j: j < i), False),
        (compared(lambda i, j: i <= j), False),
        (compared(lambda i, j: j <= i + 1), False),
        (compared(lambda i, j: (j <= i + 1) & (i < j + 2)), False),
        (compared(lambda i, j: (j <= i) & ~ops.equal(i, j + 2)), False),
        (lambda q: buffer(q, np.tri(40, k=1, dtype=bool)), False),
        (lambda q: ops.narrow(buffer(q, np.tri(40, dtype=bool)), 0, 0, 1), False),
        (lambda q: ops.flip(buffer(q, np.tri(40, dtype=bool)), 0), False),
        (lambda q: ops.move_axis(buffer(q, np.tri(40, dtype=bool)), 0, 1), False),
    ],
)
def test_only_the_lower_triangle_is_causal(shown, causal, fill, dynamic):
    model = fused(lambda q, k: ops.select(shown(q), dots(q, k), fill), dynamic=dynamic)
    assert only(model, "attention").params["causal"] == causal
    assert op_types(model) == ["attention"] or not causal


@pytest.mark.parametrize(("fill", "causal"), [(-math.inf, True), (LOWEST, False)])
def test_a_finite_fill_is_not_causal_beside_a_mask_that_may_hide_a_row(fill, causal):
    def scores(q, k, shown):
        i, j = positions(q)
        return ops.select(j <= i, dots(q, k), fill) + additive(shown, LOWEST)

    assert only(fused(scores, SHOWN), "attention").params["causal"] == causal


def test_a_triangle_of_a_modest_number_is_a_plain_mask():
    def scores(q, k):
        i, j = positions(q)
        return dots(q, k) * 1e4 + additive(j <= i, -1e4)

    assert not only(fused(scores), "attention").params["causal"]


def test_a_mask_of_one_element_is_no_triangle_when_it_is_broadcast():
    def function(q, k, v, other):
        i, j = positions(other)
        return attend(dots(q, k) + additive(j <= i, -math.inf), v)

    model = simplified(function, Q, K, V, np.zeros((2, 1)), dynamic=True)
    assert not only(model, "attention").params["causal"]


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda q, k, v, shown: ops.softmax(dots(q, k), axis=1) @ v,
        lambda q, k, v, shown: v @ ops.softmax(dots(q, k), axis=2),
        lambda q, k, v, shown: attend(ops.tanh(dots(q, k) + v), v),
        lambda q, k, v, shown: attend(ops.select(shown, dots(q, k), -1e4), v),
        lambda q, k, v, shown: attend(ops.select(shown, dots(q, k), -math.inf) * -1, v),
        lambda q, k, v, shown: attend(dots(q, k) + ops.unsqueeze(v, 1), v),
        lambda q, k, v, shown: attend(dots(ops.narrow(q, 1, 0, 1), k) + v, v),
        lambda q, k, v, shown: [(weights := ops.softmax(dots(q, k), axis=2)) @ v, weights],
        lambda q, k, v, shown: [attend(scores := dots(q, k), v), scores],
    ],
)
def test_what_is_not_attention(near_miss):
    assert "attention" not in op_types(simplified(near_miss, Q, K, V, SHOWN))


def test_a_scaled_query_that_is_read_elsewhere_stays():
    model = simplified(lambda q, k, v: [attend(dots(half := q * 0.5, k), v), half], Q, K, V)
    assert op_types(model) == ["mul", "attention"]
    assert only(model, "attention").params["scale"] == 1


@pytest.mark.parametrize("fill", [-math.inf, LOWEST])
def test_a_bias_that_is_nan_only_where_it_is_hidden(fill):
    bias = np.where(np.tri(5, dtype=bool), BIAS, np.float32([math.nan, math.inf])[:, None, None])

    def scores(q, k, bias):
        i, j = positions(q)
        return ops.select(j <= i, dots(q, k) + bias, fill)

    model = fused(scores, bias)
    assert "attention" in op_types(model)
    assert np.isfinite(irimport.build(model)(Q, K, V, bias)).all()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "shown",
    [
        compared(lambda i, j: (j <= i) & (i < j + 2)),
        compared(lambda i, j: ~((j > i) | (j <= i - 2))),
        lambda q: buffer(q, np.tri(40, dtype=bool) ^ np.tri(40, k=-2, dtype=bool)),
    ],
)
def test_a_band_is_a_window(shown, dynamic):
    model = fused(lambda q, k: dots(q, k) + additive(shown(q), LOWEST), dynamic=dynamic)
    assert op_types(model) == ["attention"]
    assert only(model, "attention").params["window"] == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shift", "causal"), [(0, True), (-1, False)])
def test_queries_that_follow_a_past(shift, causal, dynamic):
    def function(q, past, new):
        k = ops.concat(past, new, axis=1)
        last = ops.unsqueeze(ops.iota(size=q.shape[1]), 1) + (past.shape[1] + shift)
        return attend(dots(q, k) + additive(ops.iota(size=k.shape[1]) <= last, LOWEST), k)

    params = only(simplified(function, Q, K[:, :3], V, dynamic=dynamic), "attention").params
    assert params["causal"] == params.get("lower_right", False) == causal


@pytest.mark.parametrize("cap", [2.0, -2.0])
def test_capped_scores(cap):
    model = fused(lambda q, k, bias: ops.tanh(dots(q, k) * 0.5 / cap) * cap + bias, BIAS)
    assert op_types(model) == ["attention"]
    assert only(model, "attention").params.items() >= {"scale": 0.5, "softcap": 2.0}.items()


@pytest.mark.parametrize(("axis", "grouped"), [(2, True), (1, False)])
def test_heads_that_are_copied_in_place_are_groups(axis, grouped):
    def function(q, k, v):
        copies = (ops.broadcast(ops.unsqueeze(x, axis), shape=[1, 2, 2, 5, 5]) for x in (k, v))
        k, v = (ops.reshape(x, shape=q.shape) for x in copies)
        return attend(dots(q, k), v)

    model = simplified(function, random_array((1, 4, 5, 5), seed=1), K[None], V[None])
    assert only(model, "attention").params.get("grouped", False) == grouped
    assert ("broadcast" in op_types(model)) != grouped


def by_head(x):
    return ops.reshape(x, shape=[2, 3, 5, 5])


def cleared(hidden, scores, clearing):
    return ops.select(clearing, 0, ops.softmax(ops.select(hidden, LOWEST, scores), axis=3))


@pytest.mark.parametrize("bias", [(), (5, 5), (6, 1, 5), (6, 5, 5)])
@pytest.mark.parametrize(
    ("weights", "fuses"),
    [
        (lambda x, mask: ops.softmax(by_head(x) + additive(mask, LOWEST), axis=3), True),
        (lambda x, mask: ops.softmax(ops.select(mask, by_head(x), LOWEST), axis=3), True),
        (lambda x, mask: cleared(~mask, by_head(x), ~mask), True),
        (lambda x, mask: cleared(mask, by_head(x), ops.flip(mask, 0)), False),
        (lambda x, mask: ops.softmax(ops.reshape(x, shape=[6, 1, 25]), axis=2), False),
    ],
)
def test_scores_that_are_masked_by_head_between_flat_products(weights, fuses, bias):
    def function(q, k, v, bias, mask):
        return ops.reshape(weights(dots(q, k) + bias, mask), shape=[6, 5, 5]) @ v

    masks = np.stack([SHOWN, SHOWN.T])[:, None]
    model = simplified(function, *random_array((3, 6, 5, 5)), random_array(bias), masks)
    assert ("attention" in op_types(model)) == fuses


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mask_operand_is_not_broadcast_first_and_goes_if_it_can(dynamic):
    def left(mask_of):
        def function(q, k, v, keys):
            mask = ops.broadcast(mask_of(keys, q.shape[-2]), shape=[*q.shape[:-1], k.shape[-2]])
            return ops.attention(q, k, v, mask, scale=0.5, zero_masked_rows=True)

        model = simplified(function, Q, K, V, SHOWN[0], dynamic=dynamic)
        assert op_types(model) == ["attention"]
        node = only(model, "attention")
        return node.inputs[3] and node.inputs[3].rank, node.params["causal"]

    assert left(lambda keys, n: keys) == (1, False)
    assert left(lambda keys, n: ops.constant(True)) == (None, False)
    assert left(lambda keys, n: ops.constant(0, DType.FLOAT32)) == (None, False)
    assert left(lambda keys, n: ops.iota(size=n) <= ops.unsqueeze(ops.iota(size=n), 1)) == (
        None,
        True,
    )
