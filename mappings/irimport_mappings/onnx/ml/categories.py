"""Operators that translate labels and categories."""

import numpy as np

from irimport import Array, DType, InvalidModelError, NodeContext, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.tables import find, one_of, take

rules = new_family()


def _translated(x: Value, keys: Array, values: Array, default: object) -> Value:
    if len(keys) != len(values):
        raise InvalidModelError(f"has {len(keys)} keys, but {len(values)} values")
    # The default comes last, where the -1 of a missing key points.
    return take(np.append(values, np.array(default, values.dtype)), find(x, keys))


@rules.lower("ai.onnx.ml::CategoryMapper")
def category_mapper(
    x: Value, *, cats_strings: Array, cats_int64s: Array, default_string: str, default_int64: int
) -> Value:
    if x.dtype is DType.STRING:
        return _translated(x, cats_strings, cats_int64s, default_int64)
    return _translated(x, cats_int64s, cats_strings, default_string)


@rules.lower("ai.onnx.ml::LabelEncoder", until=1)
def label_positions(
    x: Value, *, classes_strings: Array, default_string: str, default_int64: int
) -> Value:
    return category_mapper(
        x,
        cats_strings=classes_strings,
        cats_int64s=np.arange(len(classes_strings), dtype=np.int64),
        default_string=default_string,
        default_int64=default_int64,
    )


@rules.lower("ai.onnx.ml::LabelEncoder", since=2)
def label_encoder(
    x: Value,
    *,
    node: NodeContext,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Array | None = None,
    keys_floats: Array | None = None,
    keys_int64s: Array | None = None,
    keys_strings: Array | None = None,
    keys_tensor: Array | None = None,
    values_floats: Array | None = None,
    values_int64s: Array | None = None,
    values_strings: Array | None = None,
    values_tensor: Array | None = None,
) -> Value:
    """Of a repeated key, version 4 takes the last. Before that, onnxruntime takes the first."""
    keys = one_of("the keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = one_of("the values", values_floats, values_int64s, values_strings, values_tensor)
    if node.version < 4:
        keys, values = keys[::-1], values[::-1]
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return _translated(
        x, keys, values, default if default_tensor is None else default_tensor.item()
    )


@rules.lower("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(
    x: Value, *, zeros: bool, cats_int64s: Array | None = None, cats_strings: Array | None = None
) -> Value:
    categories = one_of("the categories", cats_int64s, cats_strings)
    positions = find(x if x.dtype is DType.STRING else ops.cast(x, dtype=DType.INT64), categories)
    if x.dtype.is_float:  # What NaN becomes as an integer differs between machines.
        positions = ops.select(ops.is_nan(x), -1, positions)
    if not zeros:
        ops.require(positions >= 0, "a category is unknown")
    is_hot = ops.equal(ops.unsqueeze(positions, -1), ops.iota(size=len(categories)))
    return ops.cast(is_hot, dtype=DType.FLOAT32)
