"""Operators between maps and tensors."""

from typing import Literal

from irimport import Array, DType, MapType, OperandError, TensorType, Value, ops
from irimport_mappings.onnx.casts import converted
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.tables import find, one_of

rules = new_family()

_CASTS = {"TO_FLOAT": DType.FLOAT32, "TO_INT64": DType.INT64, "TO_STRING": DType.STRING}


def _items(x: Value) -> tuple[Value, Value]:
    if not isinstance(x.type, MapType) or not isinstance(x.type.element, TensorType):
        raise OperandError(f"expected a map of scalars, not {x.type}")
    keys, values = ops.map_items(x, key=x.type.key, element=x.type.element.dtype)
    return keys, ops.reshape(values, shape=keys.shape)


def _spread(values: Value, positions: Value, width: int, blank: object) -> Value:
    """A row of `width` with `values` at `positions`. Those at -1 fall into a spare element."""
    row = ops.scatter(ops.full([width + 1], blank, values.dtype), positions, values)
    return ops.unsqueeze(ops.narrow(row, 0, 0, width), 0)


@rules.lower("ai.onnx.ml::ZipMap")
def zip_map(
    x: Value, *, classlabels_int64s: Array | None = None, classlabels_strings: Array | None = None
) -> Value:
    labels = one_of("the labels", classlabels_int64s, classlabels_strings)
    return ops.zip_maps(ops.constant(labels), ops.unsqueeze(x, 0) if x.rank == 1 else x)


@rules.lower("ai.onnx.ml::DictVectorizer")
def dict_vectorizer(
    x: Value, *, int64_vocabulary: Array | None = None, string_vocabulary: Array | None = None
) -> Value:
    """A key outside the vocabulary is passed over, as in scikit-learn."""
    vocabulary = one_of("the vocabulary", int64_vocabulary, string_vocabulary)
    keys, values = _items(x)
    blank = "" if values.dtype is DType.STRING else 0
    return _spread(values, find(keys, vocabulary), len(vocabulary), blank)


@rules.lower("ai.onnx.ml::CastMap")
def cast_map(
    x: Value,
    *,
    cast_to: Literal["TO_FLOAT", "TO_INT64", "TO_STRING"],
    map_form: Literal["DENSE", "SPARSE"],
    max_map: int,
) -> Value:
    keys, values = _items(x)
    values = converted(values, _CASTS[cast_to])
    if map_form == "DENSE":
        return ops.unsqueeze(ops.gather(values, ops.argsort(keys, axis=0), axis=0), 0)
    ops.require((keys >= 0) & (keys < max_map), "a key of the map is not below max_map")
    return _spread(values, keys, max_map, "0" if cast_to == "TO_STRING" else 0)
