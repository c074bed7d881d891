"""Making up inputs for a model that comes without any."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from irimport.ir import Array, Dim, DType, IRValue, TensorType
from irimport.ir.errors import InputError
from irimport.ir.quoting import quoted

# The size of an open first axis, and of any other open axis. Text, images and sound differ.
_SIZES = [(2, 16), (1, 64), (1, 224), (1, 1024), (1, 1)]
_MAX_ELEMENTS = 2**27


def candidate_inputs(formals: Sequence[IRValue]) -> Iterator[dict[str, Array]]:
    """Seeded inputs at several sizes. Floats are normal, and integers 0 or 1: safe indices."""
    rng = np.random.default_rng(0)
    for first, other in _SIZES:
        sizes: dict[Dim, int] = {}
        inputs = {}
        for formal in formals:
            type_ = formal.type
            if not isinstance(type_, TensorType) or type_.shape is None:
                raise InputError(f"input {quoted(formal.name)} cannot be made up: give the inputs")
            shape = []
            for axis, dim in enumerate(type_.shape):
                size = dim if isinstance(dim, int) else other if axis else first
                shape.append(size if dim is None else sizes.setdefault(dim, size))
            if math.prod(shape) > _MAX_ELEMENTS:
                raise InputError(f"input {quoted(formal.name)} is too large to be made up")
            inputs[formal.name] = _elements(type_.dtype, shape, rng)
        yield inputs


def _elements(dtype: DType, shape: Sequence[int], rng: np.random.Generator) -> Array:
    if dtype is DType.STRING:
        return np.asarray(rng.choice(["a", "b", "c"], shape), object)
    drawn = rng.standard_normal(shape) if dtype.is_float else rng.integers(0, 2, shape)
    return np.asarray(drawn).astype(dtype.numpy)
