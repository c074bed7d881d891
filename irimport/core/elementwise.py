"""Declaring ops that work on each element apart, and their kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from irimport.core.graph import Operand, Value
from irimport.core.op import AnyOp, Op, Tier
from irimport.core.signature import Signature
from irimport.core.traits import Traits
from irimport.core.type_rules import broadcast_type, common_dtype
from irimport.ir import DType, OperandDef, TensorType

Unary: TypeAlias = Op[[Value], Value]
Binary: TypeAlias = Op[[Operand, Operand], Value]
F = TypeVar("F", bound=Callable[..., Any])


def _is_narrow_float(array: Any) -> bool:
    return array is not None and array.itemsize < 4 and DType.from_numpy(array.dtype).is_float


def elementwise(
    tier: Tier,
    call: str,
    kernel: Callable[..., Any],
    among: Collection[DType],
    doc: str,
    *,
    result: DType | None = None,
    **traits: Any,
) -> AnyOp:
    """An op declared as `"add(x, y)"`, whose operands share a dtype and broadcast as in NumPy."""
    name, _, operands = call.rstrip(")").partition("(")

    def infer(*values: Value) -> TensorType:
        dtype = common_dtype(*values)
        return broadcast_type(result or dtype, values)

    signature = Signature(
        tuple(OperandDef(n, dtypes=frozenset(among)) for n in operands.split(", ")), {}
    )
    op: AnyOp = Op(name, tier, signature, infer, doc=doc, traits=Traits(elementwise=True, **traits))
    op.kernel(kernel)
    return op


def in_float32(kernel: F) -> F:
    """`kernel` with operands of narrower float types widened, so that it rounds only once."""

    @functools.wraps(kernel)
    def widened(*arrays: Any, **params: Any) -> Any:
        if _is_narrow_float(arrays[0]):
            arrays = tuple(a.astype(np.float32) if _is_narrow_float(a) else a for a in arrays)
        return kernel(*arrays, **params)

    return cast(F, widened)
