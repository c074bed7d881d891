"""Optionals: at run time the value itself, or None. Any value passes for one that is present."""

from __future__ import annotations

from typing import Any

from irimport.core.declaration import extension
from irimport.core.graph import Value
from irimport.ir import DType, OptionalType, TensorType, Type
from irimport.ir.types import map_dims
from irimport.ops.tensor.constants import constant

__all__ = ["absent", "is_present", "present_value"]


@extension
def absent(*, element: Type) -> OptionalType:
    """An optional that holds no `element`."""
    return OptionalType(map_dims(element, lambda dim: dim if isinstance(dim, int) else None))


@absent.kernel
def _(*, element: Type) -> None:
    return None


@extension
def is_present(x: Value) -> TensorType:
    """Whether the optional `x` holds a value, as a bool scalar."""
    return TensorType(DType.BOOL, ())


is_present.kernel(lambda x: x is not None)


@is_present.simplification
def _(x: Value) -> Value | None:
    if not isinstance(x.type, OptionalType):
        return constant(True)
    return constant(False) if x.producer and x.producer.op is absent else None


@extension
def present_value(x: Value) -> Type:
    """The value that the optional `x` must hold."""
    return x.type.element if isinstance(x.type, OptionalType) else x.type


@present_value.kernel
def _(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x


present_value.simplification(lambda x: None if isinstance(x.type, OptionalType) else x)
