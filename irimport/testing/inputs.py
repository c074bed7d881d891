"""Making up inputs for a model that comes without any."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from irimport.ir import Array, DType, Expr, IRValue, TensorType
from irimport.ir.errors import InputError
from irimport.ir.polynomial import declared_name
from irimport.ir.quotes import quoted

# The size of an open first axis, and of any other open axis. Text, images and sound differ.
_SIZES = [(2, 16), (1, 64), (1, 224), (1, 1024), (1, 1)]
_MAX_ELEMENTS = 2**27
_MAX_UNEQUAL = 6
"""So many sets of axes are given other sizes, since each takes two more runs."""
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
                    sizes.setdefault(_name(dim), other if axis else first)
        sizes |= {name: _worked_out(name, sizes, other) or size for name, size in sizes.items()}
        inputs = {}
        for name, (dtype, declared) in types.items():
            shape = [other if axis else first for axis in range(len(declared))]
            for axis, dim in enumerate(declared):
                if dim is not None:
                    shape[axis] = dim if isinstance(dim, int) else sizes[_name(dim)]
            if math.prod(shape) > _MAX_ELEMENTS:
                raise InputError(f"input {quoted(name)} is too large to be made up")
            inputs[name] = _elements(dtype, shape, rng)
        yield inputs


def unequal_inputs(
    formals: Sequence[IRValue], inputs: Mapping[str, Array], *, tied: bool = False
) -> Iterator[dict[str, Array]]:
    """Inputs like the made-up `inputs`, in which axes of one name differ in size.

    Those differ that have symbols of their own, or with `tied` those that share one.
    """
    places: dict[str, list[tuple[str, int, Expr]]] = collections.defaultdict(list)
    types = {v.name: v.type for v in formals if isinstance(v.type, TensorType)}
    for name, type_ in types.items():
        for axis, dim in enumerate(type_.shape or ()):
            if isinstance(dim, Expr):
                places[_name(dim)].append((name, axis, dim))

    def choices(axes: Sequence[tuple[str, int, Expr]]) -> list[list[tuple[str, int]]]:
        """The sets of axes that change together."""
        if tied:
            counts = collections.Counter(dim for *_, dim in axes)
            return [[(name, axis)] for name, axis, dim in axes if counts[dim] > 1]
        symbols = [*dict.fromkeys(dim for *_, dim in axes)]
        groups = [[(name, axis) for name, axis, dim in axes if dim == each] for each in symbols]
        return groups if len(groups) > 1 else []

    rng = np.random.default_rng(1)
    # Each name gets its turn before any gets a second one.
    turns = itertools.zip_longest(*(choices(axes)[::-1] for axes in places.values()))
    for axes in itertools.islice(filter(None, itertools.chain(*turns)), _MAX_UNEQUAL):
        size = inputs[axes[0][0]].shape[axes[0][1]]
        for other in (2 * size, 1) if size > 1 else (2,):
            changed = dict(inputs)
            for name, axis in axes:
                shape = [other if i == axis else n for i, n in enumerate(changed[name].shape)]
                changed[name] = _elements(types[name].dtype, shape, rng)
            yield changed


def _name(dim: Expr) -> str:
    return declared_name(dim.name or str(dim))


def _worked_out(name: str, sizes: Mapping[str, int], default: int) -> int | None:
    """The positive size that `name` gives, if it is a formula over some of `sizes`."""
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
