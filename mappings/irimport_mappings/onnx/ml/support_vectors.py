"""Support vector machines, laid out as in LIBSVM."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from irimport import Array, DType, InvalidModelError, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.scores import (
    Transform,
    best_label,
    both_classes,
    rows_of,
    transformed,
)
from irimport_mappings.onnx.ml.tables import dense_table, one_of

rules = new_family()

Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

_MAX_SWEEPS = 100


def _similarities(x: Value, vectors: Array, kernel: str, params: Sequence[float] | None) -> Value:
    """The kernel function of each row with each vector."""
    gamma, offset, degree = params or (0, 0, 0)
    if kernel == "RBF":
        # Distances come from one matrix product, whose terms would cancel badly in float32.
        x, vectors = ops.cast(x, dtype=DType.FLOAT64), vectors.astype(np.float64)
        squares = ops.reduce_sum(x * x, axes=[1], keep=True) + ops.constant((vectors**2).sum(1))
        distances = squares - 2 * (x @ ops.constant(vectors.T))
        return ops.exp(ops.cast(distances, dtype=DType.FLOAT32) * -gamma)
    products = ops.linear(x, ops.constant(vectors), transposed=True)
    if kernel == "LINEAR":
        return products
    products = products * gamma + offset
    return ops.power(products, degree) if kernel == "POLY" else ops.tanh(products)


@rules.lower("ai.onnx.ml::SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    coefficients: Array,
    rho: Sequence[float],
    n_supports: int,
    one_class: bool,
    kernel_type: Kernel,
    post_transform: Transform,
    kernel_params: Sequence[float] | None = None,
    support_vectors: Array | None = None,
) -> Value:
    """Without support vectors, the coefficients are those of a linear model."""
    x = rows_of(x)
    if n_supports:
        vectors = one_of("the support vectors", support_vectors).reshape(n_supports, -1)
        x = _similarities(x, vectors, kernel_type, kernel_params)
    score = x @ ops.constant(coefficients.reshape(-1, 1)) + rho[0]
    if one_class:
        score = ops.cast(score > 0, dtype=score.dtype) * 2 - 1
    return transformed(score, post_transform)


@rules.lower("ai.onnx.ml::SVMClassifier")
def svm_classifier(
    x: Value,
    *,
    coefficients: Array,
    rho: Array,
    kernel_type: Kernel,
    post_transform: Transform,
    kernel_params: Sequence[float] | None = None,
    support_vectors: Array | None = None,
    vectors_per_class: Sequence[int] | None = None,
    prob_a: Array | None = None,
    prob_b: Array | None = None,
    classlabels_ints: Array | None = None,
    classlabels_strings: Array | None = None,
) -> tuple[Value, Value]:
    """Each pair of classes holds a contest. The label goes by wins, even with probabilities."""
    x, labels = rows_of(x), one_of("the labels", classlabels_ints, classlabels_strings)
    count = len(labels)
    if not vectors_per_class or not any(vectors_per_class):
        scores = x @ ops.constant(coefficients.reshape(count, -1).T) + float(rho[0])
        return best_label(scores, labels), transformed(scores, post_transform)
    if len(vectors_per_class) != count or count < 2 or len(rho) != count * (count - 1) // 2:
        raise InvalidModelError(f"rho and vectors_per_class do not fit {count} classes")
    vectors = one_of("the support vectors", support_vectors).reshape(sum(vectors_per_class), -1)
    weights = _contest_weights(coefficients.reshape(count - 1, len(vectors)), vectors_per_class)
    similarities = _similarities(x, vectors, kernel_type, kernel_params)
    margins = ops.linear(similarities, ops.constant(weights), ops.constant(rho))

    won = ops.cast(margins > 0, dtype=DType.FLOAT32)
    winners = best_label(ops.reduce_sum(_by_opponent(won, count), axes=[2]), labels)
    if prob_a is not None and prob_a.size:
        shifts = one_of("prob_b", prob_b).reshape(rho.shape)
        logits = margins * ops.constant(prob_a.reshape(rho.shape)) + ops.constant(shifts)
        chances = ops.clip(ops.sigmoid(-logits), 1e-7, 1 - 1e-7)
        return winners, transformed(_coupled(_by_opponent(chances, count)), post_transform)
    if count == 2:
        is_probability = post_transform != "NONE"
        return winners, both_classes(margins, post_transform, is_probability=is_probability)
    return winners, transformed(margins, post_transform)


def _contest_weights(coefficients: Array, vectors_per_class: Sequence[int]) -> Array:
    """[vectors, contests], from each vector's weights against the other classes in their order."""
    count = len(vectors_per_class)
    starts = np.cumsum([0, *vectors_per_class])
    weights = dense_table((coefficients.shape[1], count * (count - 1) // 2), 0, DType.FLOAT32)
    for contest, (first, second) in enumerate(zip(*np.triu_indices(count, 1), strict=True)):
        for owner, row in ((first, second - 1), (second, first)):
            owned = slice(starts[owner], starts[owner + 1])
            weights[owned, contest] = coefficients[row, owned]
    return weights


def _by_opponent(shares: Value, count: int) -> Value:
    """[rows, class, opponent], from what the first class of each contest takes out of 1."""
    first, second = np.triu_indices(count, 1)
    places = np.full((count, count), -1, np.int64)
    places[first, second] = np.arange(len(first))
    places[second, first] = np.arange(len(first)) + len(first)
    sides = ops.concat(shares, 1 - shares, ops.full((shares.shape[0], 1), 0, shares.dtype), axis=1)
    return ops.gather(sides, ops.constant(places), axis=1)


def _coupled(chances: Value) -> Value:
    """The probabilities of the classes that best explain pairwise ones (Wu, Lin and Weng, 2004).

    They minimize `p' Q p`. The search stops as early as LIBSVM's, so that the results agree.
    """
    rows, count, _ = chances.shape
    classes = ops.iota(size=count)
    eye = ops.cast(ops.equal(ops.unsqueeze(classes, 1), classes), dtype=chances.dtype)
    diagonal = ops.reduce_sum(chances * chances, axes=[1])
    q = eye * ops.unsqueeze(diagonal, 1) - chances * ops.transpose(chances, perm=(0, 2, 1))

    def residual(p: Value) -> Value:
        gradient = ops.squeeze(q @ ops.unsqueeze(p, 2), 2)
        return ops.reduce_sum(p * gradient, axes=[1], keep=True) - gradient

    def improve(index: Value, p: Value) -> list[Value]:
        change = residual(p) / diagonal * ops.gather(eye, index, axis=0)
        return [(p + change) / (1 + ops.reduce_sum(change, axes=[1], keep=True))]

    def sweep(done: Value, p: Value) -> list[Value]:
        error = ops.reduce_max(ops.absolute(residual(p)), axes=[1], keep=True)
        is_open = error * count >= 0.005
        (improved,) = ops.loop(count, [p], improve)
        again = ops.reduce_max(is_open, axes=[0, 1]) & (done + 1 < _MAX_SWEEPS)
        return [again, done + 1, ops.select(is_open, improved, p)]

    even = ops.full((rows, count), 1, chances.dtype) / count
    return ops.repeat(ops.constant(True), [ops.constant(0), even], sweep)[1]
