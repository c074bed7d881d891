"""Operators that prepare numeric features."""

import math
from collections.abc import Sequence
from typing import Literal

from irimport import Array, DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.tables import one_of

rules = new_family()


def _as_real(x: Value) -> Value:
    return x if x.dtype is DType.FLOAT64 else ops.cast(x, dtype=DType.FLOAT32)


def _per_feature(numbers: Array, x: Value) -> Value:
    """One number for all of the last axis of `x`, or one for each of its elements."""
    if numbers.size == 1:
        return ops.constant(numbers.reshape(()), x.dtype)
    ops.require_equal(x.shape[-1], numbers.size, "there must be a number for each feature")
    return ops.constant(numbers, x.dtype)


@rules.lower("ai.onnx.ml::Scaler")
def scaler(x: Value, *, offset: Array | None = None, scale: Array | None = None) -> Value:
    x = _as_real(x)
    x = x if offset is None else x - _per_feature(offset, x)
    x = x if scale is None else x * _per_feature(scale, x)
    return ops.cast(x, dtype=DType.FLOAT32)


@rules.lower("ai.onnx.ml::Normalizer")
def normalizer(x: Value, *, norm: Literal["MAX", "L1", "L2"]) -> Value:
    x = _as_real(x)
    if norm == "MAX":
        divisor = ops.reduce_max(x, axes=[-1], keep=True)
    elif norm == "L1":
        divisor = ops.reduce_sum(ops.absolute(x), axes=[-1], keep=True)
    else:
        divisor = ops.sqrt(ops.reduce_sum(x * x, axes=[-1], keep=True))
    return ops.cast(x / ops.select(ops.equal(divisor, 0), 1, divisor), dtype=DType.FLOAT32)


@rules.lower("ai.onnx.ml::Binarizer")
def binarizer(x: Value, *, threshold: float) -> Value:
    real = x if x.dtype.is_float else ops.cast(x, dtype=DType.FLOAT64)
    return ops.cast(real > threshold, dtype=x.dtype)


@rules.lower("ai.onnx.ml::Imputer")
def imputer(
    x: Value,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Array | None = None,
    imputed_value_int64s: Array | None = None,
) -> Value:
    imputed = one_of("the imputed values", imputed_value_floats, imputed_value_int64s)
    if x.dtype.is_float != (imputed.dtype.kind == "f"):
        raise InvalidModelError(f"cannot impute {imputed.dtype} in {x.dtype}")
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    is_missing = ops.is_nan(x) if math.isnan(replaced) else ops.equal(x, replaced)
    return ops.select(is_missing, _per_feature(imputed, x), x)


@rules.lower("ai.onnx.ml::ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    """The indices count as one list whatever their shape, and a vector as a batch of one."""
    x = ops.unsqueeze(x, 0) if x.rank == 1 else x
    return ops.gather(x, ops.reshape(indices, shape=[indices.size]), axis=-1)


@rules.lower("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer(*xs: Value, inputdimensions: Sequence[int] | None = None) -> Value:
    """Each input is cut, or filled up with zeros, to its stated width."""
    if inputdimensions is not None and len(inputdimensions) != len(xs):
        raise InvalidModelError(f"has {len(xs)} inputs, but {len(inputdimensions)} widths")
    pieces = []
    for index, x in enumerate(xs):
        rows, width = (x.shape[0], dims.product(x.shape[1:])) if x.rank > 1 else (1, x.size)
        matrix = ops.cast(ops.reshape(x, shape=(rows, width)), dtype=DType.FLOAT32)
        wanted = width if inputdimensions is None else inputdimensions[index]
        kept = dims.minimum(width, wanted)
        pieces.append(ops.narrow(matrix, 1, 0, kept))
        if kept != wanted:
            pieces.append(ops.full((rows, wanted - kept), 0, DType.FLOAT32))
    return ops.concat(*pieces, axis=1)
