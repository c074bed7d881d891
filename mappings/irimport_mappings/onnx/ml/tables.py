"""The tables that these operators keep in attributes, and finding keys in them."""

import math

import numpy as np

from irimport import Array, DType, InvalidModelError, LimitError, Value, ops

MAX_TABLE = 2**28
"""A dense table may be far larger than the lists that describe it, so its elements are limited."""


def one_of(what: str, *choices: Array | None) -> Array:
    """The one of several attributes that a node has. An empty one counts only if it is alone."""
    given = [choice for choice in choices if choice is not None]
    given = [choice for choice in given if choice.size] or given[:1]
    if len(given) != 1:
        raise InvalidModelError(f"must have one attribute for {what}, and has {len(given)}")
    return given[0].reshape(-1)


def dense_table(shape: tuple[int, ...], fill: float, dtype: DType) -> Array:
    """An array to be filled in, unless it would be unreasonably large."""
    if math.prod(shape) > MAX_TABLE:
        raise LimitError(f"a table of shape {list(shape)} has more than {MAX_TABLE} elements")
    return np.full(shape, fill, dtype.numpy)


def take(table: Array, indices: Value) -> Value:
    """The rows of `table` at `indices`."""
    return ops.gather(ops.constant(table), indices, axis=0)


def find(x: Value, keys: Array) -> Value:
    """The position of each element in `keys`: the last of several, and -1 of none. NaN is a key."""
    if (x.dtype is DType.STRING) != (keys.dtype == object):
        raise InvalidModelError(f"has no keys to look {x.dtype} up in")
    if x.dtype is DType.STRING:
        return ops.look_up(x, keys=keys.tolist())
    x = ops.cast(x, dtype=DType.from_numpy(np.result_type(x.dtype.numpy, keys.dtype)))
    keys = keys.astype(x.dtype.numpy)
    order, nans = np.argsort(keys, kind="stable"), np.flatnonzero(np.isnan(keys))
    order = order[: len(keys) - len(nans)]  # NaN sorts last.
    found = ops.full(x.shape, -1, DType.INT64)
    if len(order):
        # A binary search, in a list that its last key fills up to a power of two.
        bits = (len(order) - 1).bit_length()
        order = np.pad(order, (0, 2**bits - len(order)), "edge").astype(np.int64)
        ascending, low = ops.constant(keys[order]), ops.constant(0)
        for bit in reversed(range(bits)):
            middle = low + 2**bit
            low = ops.select(ops.gather(ascending, middle, axis=0) <= x, middle, low)
        found = ops.select(ops.equal(ops.gather(ascending, low, axis=0), x), take(order, low), -1)
    return ops.select(ops.is_nan(x), int(nans[-1]), found) if len(nans) else found
