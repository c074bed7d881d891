"""Making up inputs for a model that comes without any."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from irimport.ir import Array, DType, Expr, IRValue, TensorType
from irimport.ir.errors import InputError
from irimport.ir.quoting import quoted

# The size of an open first axis, and of any other open axis. Text, images and sound differ.
_SIZES = [(2, 16), (1, 64), (1, 224), (1, 1024), (1, 1)]
_MAX_ELEMENTS = 2**27
_FACTOR = r"\s*(?:[0-9]{1,9}|[^\W\d]\w*)\s*"
_FORMULA = re.compile(rf"{_FACTOR}(?:[-+*]{_FACTOR})+")


def candidate_inputs(
    formals: Sequence[IRValue], pinned: Mapping[str, int]
) -> Iterator[dict[str, Array]]:
    """Seeded inputs at several sizes. Floats are normal, and integers 0 or 1: safe indices.

    A dimension with a name such as `past + new` gets that size; `pinned` may tell its terms.
    """
    rng, types = np.random.default_rng(0), {}
    for formal in formals:
        if not isinstance(formal.type, TensorType) or formal.type.shape is None:
            raise InputError(f"input {quoted(formal.name)} cannot be made up: give the inputs")
        types[formal.name] = formal.type.dtype, formal.type.shape
    for first, other in _SIZES:
        sizes = dict(pinned)
        for _, declared in types.values():
            for axis, dim in enumerate(declared):
                if isinstance(dim, Expr):
                    sizes.setdefault(dim.name or str(dim), other if axis else first)
        sizes |= {name: _worked_out(name, sizes, other) or size for name, size in sizes.items()}
        inputs = {}
        for name, (dtype, declared) in types.items():
            shape = [other if axis else first for axis in range(len(declared))]
            for axis, dim in enumerate(declared):
                if dim is not None:
                    shape[axis] = dim if isinstance(dim, int) else sizes[dim.name or str(dim)]
            if math.prod(shape) > _MAX_ELEMENTS:
                raise InputError(f"input {quoted(name)} is too large to be made up")
            inputs[name] = _elements(dtype, shape, rng)
        yield inputs


def _worked_out(name: str, sizes: Mapping[str, int], default: int) -> int | None:
    """The positive size that `name` spells, if it is a formula over some of `sizes`."""
    if not _FORMULA.fullmatch(name) or sizes.keys().isdisjoint(re.findall(r"\w+", name)):
        return None
    total = 0
    for sign, term in re.findall(r"([-+]?)([^-+]+)", name):
        factors = (factor.strip() for factor in term.split("*"))
        size = math.prod(int(f) if f.isdecimal() else sizes.get(f, default) for f in factors)
        total += -size if sign == "-" else size
    return total if total > 0 else None


def _elements(dtype: DType, shape: Sequence[int], rng: np.random.Generator) -> Array:
    if dtype is DType.STRING:
        return np.asarray(rng.choice(["a", "b", "c"], shape), object)
    drawn = rng.standard_normal(shape) if dtype.is_float else rng.integers(0, 2, shape)
    return np.asarray(drawn).astype(dtype.numpy)
