"""Products that stay in float32 under autocast, since their terms are positions or integers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from irimport.targets.torch.kernels.windows import padded
from irimport.targets.torch.mixed_precision import is_autocast, wide_conv, wide_matmul
from irimport.targets.torch.recorder import Operand, Size, Traced, call
from irimport.targets.torch.target import TORCH


def without_autocast(x: Any) -> Any:
    """A context in which autocast is off for the device of `x`."""
    if is_autocast(x):
        return torch.autocast(x.device.type, enabled=False)
    return contextlib.nullcontext()


def exact_matmul(x: Any, y: Any) -> Any:
    """A product that autocast leaves alone."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    with without_autocast(x):
        return x.to(dtype) @ y.to(dtype)


def exact_conv(
    x: Any, weight: Any, stride: Any, dilation: Any, transposed: Any, groups: Any
) -> Any:
    """A convolution that autocast leaves alone."""
    none = [0] * len(stride)
    with without_autocast(x):
        filters = weight.type_as(x)
        return torch.convolution(x, filters, None, stride, none, dilation, transposed, none, groups)


TORCH.implement(wide_matmul, functools.partial(call, exact_matmul))


@TORCH.implement(wide_conv)
def _(
    x: Operand,
    weight: Operand,
    *,
    transposed: bool,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
) -> Traced:
    source = x if transposed else padded(x, before, after)
    y = call(exact_conv, source, weight, strides, dilations, transposed, groups)
    return padded(y, [-low for low in before], [-high for high in after]) if transposed else y
