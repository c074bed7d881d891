"""Standing in for the calls that `torch.onnx.export(dynamo=False)` has no translation of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport.targets.torch.traced_sizes import TracedSizes


def _rms_norm(
    x: Any, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Any:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.pow(2).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    y = (wide * torch.rsqrt(mean + (torch.finfo(wide.dtype).eps if eps is None else eps))).to(
        x.dtype
    )
    return y if weight is None else weight * y


def _attention(
    query: Any, key: Any, value: Any, *args: Any, enable_gqa: bool = False, **kwargs: Any
) -> Any:
    if enable_gqa:
        count = int(query.size(-3) // key.size(-3))
        key, value = (
            torch.stack([x] * count, x.ndim - 2).flatten(x.ndim - 3, x.ndim - 2)
            for x in (key, value)
        )
    return functional.scaled_dot_product_attention(query, key, value, *args, **kwargs)


def _xor(x: Any, y: Any) -> Any:
    return torch.logical_xor(x, y) if x.dtype is torch.bool else torch.bitwise_xor(x, y)


_STAND_INS: Mapping[Any, Callable[..., Any]] = {
    functional.rms_norm: _rms_norm,
    functional.scaled_dot_product_attention: _attention,
    torch.erfc: lambda x: 1 - torch.erf(x),
    torch.expm1: lambda x: torch.exp(x) - 1,
    torch.bitwise_xor: _xor,
    torch.Tensor.__xor__: _xor,
}


class Tracing(TracedSizes):
    """What a built module runs under while `torch.jit.trace` records it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.onnx.is_in_onnx_export():
            function = _STAND_INS.get(function, function)
        return super().__torch_function__(function, types, args, kwargs)
