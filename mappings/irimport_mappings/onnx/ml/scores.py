"""What all predictors share: their rows of features, and the way from scores to results."""

import math
from typing import Literal

from irimport import Array, DType, OperandError, Value, ops
from irimport_mappings.onnx.ml.tables import take

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def rows_of(x: Value, dtype: DType = DType.FLOAT32) -> Value:
    """The features as a matrix of `dtype`. A vector is one row."""
    if x.rank not in (1, 2):
        raise OperandError(f"the features must be a vector or a matrix, not {x.type}")
    return ops.cast(ops.unsqueeze(x, 0) if x.rank == 1 else x, dtype=dtype)


def transformed(scores: Value, transform: str) -> Value:
    """Scores [rows, classes] after a `post_transform`."""
    if transform == "LOGISTIC":
        return ops.sigmoid(scores)
    if transform == "SOFTMAX":
        return ops.softmax(scores, axis=1)
    if transform == "SOFTMAX_ZERO":  # A score of 0 stays 0, and takes no share.
        return ops.softmax(ops.select(ops.absolute(scores) > 1e-7, scores, -math.inf), axis=1)
    return _probit(scores) if transform == "PROBIT" else scores


def _probit(p: Value) -> Value:
    """The normal quantile by Winitzki's formula, as in onnxruntime. It is good to about 0.2%."""
    centred = 2 * p - 1
    log = ops.log((1 - centred) * (1 + centred))
    shift = 2 / (math.pi * 0.147) + log / 2
    return ops.sign(centred) * ops.sqrt(2 * (ops.sqrt(shift * shift - log / 0.147) - shift))


def both_classes(score: Value, transform: str, *, is_probability: bool) -> Value:
    """The transformed scores of two classes, from a column with that of the second.

    The first is the complement of a probability, and the opposite of a margin. Only the logistic
    and the probit transform apply, and the former always takes the score for a margin.
    """
    other = 1 - score if is_probability and transform != "LOGISTIC" else -score
    scores = ops.concat(other, score, axis=1)
    return transformed(scores, transform) if transform in ("LOGISTIC", "PROBIT") else scores


def best_label(scores: Value, labels: Array) -> Value:
    """The label of each row's highest score, and of equal ones the first."""
    ops.require_equal(scores.shape[1], len(labels), "each class needs one label")
    return take(labels, ops.argmax(scores, axis=1))


def label_above(score: Value, threshold: float, labels: Array) -> Value:
    """The second of two labels where a column of scores exceeds `threshold`, else the first."""
    return take(labels, ops.cast(ops.squeeze(score, 1) > threshold, dtype=DType.INT64))
