"""Standing in for the calls that `torch.onnx.export(dynamo=False)` has no translation of."""

from __future__ import annotations

from collections.abc import Sequence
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


class Tracing(TracedSizes):
    """What a built module runs under while `torch.jit.trace` records it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.rms_norm and torch.onnx.is_in_onnx_export():
            function = _rms_norm
        return super().__torch_function__(function, types, args, kwargs)
