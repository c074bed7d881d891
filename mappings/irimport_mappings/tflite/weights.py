"""Weights in the layout and the type that core ops take. Each is made when it is read."""

from collections.abc import Sequence

import attrs
import numpy as np

from irimport import Array, Dim, DType, IRTensor, Value, ops


@attrs.frozen(eq=False)
class _Recast(IRTensor):
    """A stored tensor with its axes in another order, or its elements in a wider type."""

    _source: IRTensor
    _perm: tuple[int, ...]
    dtype: DType

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._source.shape[axis] for axis in self._perm)

    def numpy(self) -> Array:
        return np.asarray(self._source.numpy().transpose(self._perm), self.dtype.numpy, order="C")

    def check(self) -> None:
        self._source.check()


def permuted(weight: Value, perm: Sequence[int]) -> Value:
    """`weight` transposed. One that is stored stays a weight of its name, so a layer can own it."""
    if weight.initializer is None or weight.rank != len(perm):
        return ops.transpose(weight, perm=perm)
    return ops.weight(_Recast(weight.initializer, tuple(perm), weight.dtype), weight.name)


def widened(weight: Value, dtype: DType) -> Value:
    """`weight` cast to a type that holds all its numbers. One that is stored stays a weight."""
    if weight.initializer is None or weight.dtype is dtype:
        return ops.cast(weight, dtype=dtype)
    return ops.weight(_Recast(weight.initializer, tuple(range(weight.rank)), dtype), weight.name)


@attrs.frozen(eq=False)
class _Unsigned(IRTensor):
    """The bytes of a signed tensor, with each element counted from the least of its type."""

    _source: IRTensor
    shape: tuple[int, ...]
    dtype: DType = DType.UINT8

    @property
    def name(self) -> str:
        return self._source.name

    def numpy(self) -> Array:
        signs = {2: 0xAA, 4: 0x88, 8: 0x80}[self._source.dtype.bits]
        return (self._source.packed() ^ np.uint8(signs)).reshape(self.shape)

    def check(self) -> None:
        self._source.check()


def in_unsigned_blocks(weight: Value, count: Dim) -> Value:
    """A stored matrix as `block_quantized_linear` takes it, with `count` blocks in a row."""
    tensor = weight.initializer
    assert tensor is not None and isinstance(count, int)
    shape = tensor.shape[0], count, tensor.nbytes // (tensor.shape[0] * count)
    return ops.weight(_Unsigned(tensor, shape), weight.name)
