"""Weights that are computed from other weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.core.builder import stored_like
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Array, DType, IRTensor, Tensor, TensorType
from irimport.ir.errors import InvalidModelError
from irimport.ir.quotes import quoted

_SUFFIX = "_folded"

_MAX_STEPS = 64
"""A tensor that would take more kernels is kept in memory. That bounds the depth of the recursion,
and the work that is repeated where one result is read twice."""


@attrs.frozen(eq=False)
class _ComputedTensor(IRTensor):
    """It holds no data, so a writer that goes from tensor to tensor holds one at a time."""

    _function: Callable[..., Any]
    _operands: Sequence[IRTensor | None]
    dtype: DType
    shape: tuple[int, ...]
    name: str
    steps: int

    def numpy(self) -> Array:
        """The data, computed anew."""
        arrays = [None if operand is None else operand.numpy() for operand in self._operands]
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._function(*arrays), self.dtype.numpy, order="C")
        except (ValueError, IndexError, ArithmeticError) as error:
            raise InvalidModelError(f"{quoted(self.name)} cannot be computed: {error}") from error


def computed(
    function: Callable[..., Any], operands: Sequence[IRTensor | None], type_: TensorType, name: str
) -> IRTensor:
    """The tensor of the static `type_` that `function` gives on the arrays of `operands`."""
    steps = 1 + sum(each.steps for each in operands if isinstance(each, _ComputedTensor))
    shape: Any = type_.shape
    tensor = _ComputedTensor(function, operands, type_.dtype, shape, name, steps)
    return tensor if steps <= _MAX_STEPS else Tensor(tensor.numpy(), name)


def kernel_of(op: AnyOp, params: Mapping[str, Any], index: int = 0) -> Callable[..., Any]:
    """The function from the arrays of an op's operands to that of one result."""
    compute = op.compute
    assert compute is not None
    if op.signature.returns_tuple:
        return lambda *arrays: compute(*arrays, **params)[index]
    return lambda *arrays: compute(*arrays, **params)


def folded_name(origin: Value) -> str:
    """The name of a weight that is made of `origin`. It stays in the same module."""
    return origin.name if _SUFFIX in origin.name else origin.name + _SUFFIX


def folded(origin: Value, function: Callable[[Array], Any], type_: TensorType) -> Value:
    """A stored value that holds `function` of the stored value `origin`."""
    name = folded_name(origin)
    tensor = computed(function, [origin.initializer], type_, name)
    return stored_like(origin, tensor, name)
