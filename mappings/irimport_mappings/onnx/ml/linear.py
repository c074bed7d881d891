"""Linear predictors."""

from irimport import Array, InvalidModelError, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.scores import (
    Transform,
    best_label,
    both_classes,
    label_above,
    rows_of,
    transformed,
)
from irimport_mappings.onnx.ml.tables import one_of

rules = new_family()


def _scores(x: Value, coefficients: Array, intercepts: Array | None, count: int) -> Value:
    if count < 1 or coefficients.size % count:
        raise InvalidModelError(f"{coefficients.size} coefficients do not make {count} rows")
    weight = ops.constant(coefficients.reshape(count, -1))
    bias = None if intercepts is None or not intercepts.size else ops.constant(intercepts)
    return ops.linear(rows_of(x), weight, bias, transposed=True)


@rules.lower("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Array,
    targets: int,
    post_transform: Transform,
    intercepts: Array | None = None,
) -> Value:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


# `multi_class` tells how the model was trained; `post_transform` holds what follows from that.
@rules.lower("ai.onnx.ml::LinearClassifier", ignore=["multi_class"])
def linear_classifier(
    x: Value,
    *,
    coefficients: Array,
    post_transform: Transform,
    intercepts: Array | None = None,
    classlabels_ints: Array | None = None,
    classlabels_strings: Array | None = None,
) -> tuple[Value, Value]:
    labels = one_of("the labels", classlabels_ints, classlabels_strings)
    if intercepts is not None and intercepts.size:
        count = intercepts.size
    else:
        count = 1 if coefficients.size == x.shape[-1] else len(labels)
    scores = _scores(x, coefficients, intercepts, count)
    if count == 1 and len(labels) == 2:
        both = both_classes(scores, post_transform, is_probability=True)
        return label_above(scores, 0, labels), both
    return best_label(scores, labels), transformed(scores, post_transform)
