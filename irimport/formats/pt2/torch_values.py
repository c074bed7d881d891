"""The passage between PyTorch's objects and ours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from irimport.ir import Array, DType

_BITS = {1: DType.UINT8, 2: DType.INT16}


def dtype_of(dtype: torch.dtype) -> DType:
    """Ours of the same name."""
    return DType(str(dtype).removeprefix("torch."))


def array_of(tensor: torch.Tensor) -> Array:
    """The elements, without a copy if they are in the CPU's memory."""
    tensor, dtype = tensor.detach().cpu().resolve_conj().resolve_neg(), dtype_of(tensor.dtype)
    if dtype.numpy.isbuiltin != 1:
        tensor = tensor.view(getattr(torch, _BITS[tensor.element_size()].value))
    return np.asarray(tensor.numpy()).view(dtype.numpy)


def tensor_of(array: Array) -> torch.Tensor:
    """A copy, which an operator may write to."""
    array, dtype = np.array(array), DType.from_numpy(array.dtype)
    bits = array if array.dtype.isbuiltin == 1 else array.view(_BITS[array.itemsize].numpy)
    return torch.from_numpy(bits).view(getattr(torch, dtype.value))


def overload_of(operator: str) -> Any:
    """PyTorch's object for an operator, or None if none is registered."""
    domain, _, name = operator.partition("::")
    base, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, domain, None), base, None)
    found = getattr(packet, overload or "default", None)
    return found if isinstance(found, torch._ops.OpOverload) else None


def call_arguments(op: Any, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """What to call an overload with, by position and by keyword, for it to run on the CPU."""
    positional, keywords = [], {}
    for formal in op._schema.arguments:
        value, type_ = given.get(formal.name), str(formal.real_type)
        if value is None and formal.has_default_value():
            if formal.kwarg_only:
                continue
            value = formal.default_value
        elif isinstance(value, DType):
            value = getattr(torch, value.value)
        elif isinstance(value, str) and "str" not in type_:
            value = torch.device("cpu") if "Device" in type_ else getattr(torch, value)
        elif isinstance(value, list) and "bool" in type_:
            value = [*map(bool, value)]
        if formal.kwarg_only:
            keywords[formal.name] = value
        else:
            positional.append(value)
    return positional, keywords
