"""The NumPy targets, which run each op's reference kernel, or a tuned one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode
from irimport.core.op import AnyOp, Tier
from irimport.ir import Array, TensorType
from irimport.passes.training import TRAINING_OPS
from irimport.targets.numpy import convolution
from irimport.targets.program import Program
from irimport.targets.target import Target
from irimport.targets.walk import Frame


def _around(op: AnyOp, convolve: Callable[..., Array]) -> Callable[..., Any]:
    """The reference of a convolution of quantized values, with a tuned one for its sums."""
    assert op.compute is not None
    return functools.partial(op.compute, convolve=convolve)


_TUNED: Mapping[AnyOp, Callable[..., Any]] = {
    ops.conv: convolution.conv,
    ops.conv_transpose: convolution.conv_transpose,
    ops.integer_conv: _around(ops.integer_conv, convolution.conv),
    ops.quantized_conv: _around(ops.quantized_conv, convolution.conv),
    ops.quantized_conv_transpose: _around(ops.quantized_conv_transpose, convolution.conv_transpose),
}


def _aligned(array: Array) -> Array:
    """NumPy copies an unaligned operand on every use, so a weight is copied once instead."""
    return array if array.flags.aligned else array.copy()


class NumpyProgram(Program):
    """A model built for NumPy."""

    def _call(self, frame: Frame, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return super()._call(frame, args, named)


class NumpyTarget(Target):
    """Takes every op of `tiers` that has a NumPy reference."""

    def __init__(self, name: str, tiers: Collection[Tier]) -> None:
        super().__init__(name, from_numpy=_aligned)
        for op in ops.core_ops().values():
            if op.tier in tiers and op.compute is not None and op not in TRAINING_OPS:
                self.implement(op, _TUNED.get(op, op.compute))

    def accepts(self, node: CoreNode) -> bool:
        """Whether the target takes `node` as it is."""
        return self._untyped_kernel(node) is not None or super().accepts(node)

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The op's reference, with its results as arrays of the inferred dtypes."""
        compute = self._untyped_kernel(node)
        if compute is None:
            return None
        if node.op.traits.random and node.op.tier is not Tier.CUSTOM:
            compute = _with_own_stream(compute, node.params["seed"])
        dtypes = [v.dtype.numpy if isinstance(v.type, TensorType) else None for v in node.outputs]
        if node.op.signature.returns_tuple:
            return lambda *args, **params: list(map(_typed, compute(*args, **params), dtypes))
        return lambda *args, **params: _typed(compute(*args, **params), dtypes[0])

    def _untyped_kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        own = node.op.compute if node.op.tier is Tier.CUSTOM else None
        return super().kernel(node) or own

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """The model as a function on arrays."""
        return NumpyProgram(model.graph, self)


def _with_own_stream(draw: Callable[..., Array], seed: int | None) -> Callable[..., Array]:
    """`draw`, going on from call to call. The generator has a lock, so threads can share it."""
    generator = np.random.RandomState(seed)
    return lambda **params: draw(**params | {"seed": generator})


def _typed(result: Any, dtype: np.dtype[Any] | None) -> Any:
    return result if dtype is None else np.asarray(result, dtype)


NUMPY = NumpyTarget("numpy", {Tier.PRIMITIVE, Tier.COMPOSITE, Tier.EXTENSION})
PRIMITIVES = NumpyTarget("primitives", {Tier.PRIMITIVE, Tier.EXTENSION})
