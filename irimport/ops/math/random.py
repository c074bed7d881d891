"""Random numbers.

Each node has a stream of its own, which starts when the model is built: from `seed`, if it has
one. Every run of the node, in a later call or a later pass of a loop, draws the next numbers. So a
target makes one generator for each node, where `Target.kernel` is asked for it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irimport.core.declaration import extension
from irimport.core.type_rules import expect
from irimport.ir import Array, Dim, DType, TensorType

__all__ = ["random_normal", "random_uniform"]

_random = extension.having(random=True)


def _drawn(shape: Sequence[Dim], dtype: DType, seed: int | None) -> TensorType:
    expect(dtype in (DType.FLOAT32, DType.FLOAT64), f"draws float32 or float64, not {dtype}")
    expect(seed is None or 0 <= seed < 2**32, "the seed must fit in 32 bits")
    return TensorType(dtype, shape)


def _generator(seed: int | np.random.RandomState | None) -> np.random.RandomState:
    """A kernel starts a stream from a seed, and goes on with a generator given in its place."""
    return seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)


@_random
def random_uniform(*, shape: Sequence[Dim], dtype: DType, seed: int | None = None) -> TensorType:
    """The node's next float32 or float64 numbers, uniform from 0 up to but not including 1."""
    return _drawn(shape, dtype, seed)


@random_uniform.kernel
def _(*, shape: Sequence[int], dtype: DType, seed: int | np.random.RandomState | None) -> Array:
    below_one = 1 - float(np.finfo(dtype.numpy).epsneg)  # Rounding to float32 must not reach 1.
    return np.asarray(np.minimum(_generator(seed).uniform(size=shape), below_one))


@_random
def random_normal(*, shape: Sequence[Dim], dtype: DType, seed: int | None = None) -> TensorType:
    """The node's next float32 or float64 numbers, normal with mean 0 and variance 1."""
    return _drawn(shape, dtype, seed)


@random_normal.kernel
def _(*, shape: Sequence[int], dtype: DType, seed: int | np.random.RandomState | None) -> Array:
    return _generator(seed).standard_normal(shape)
