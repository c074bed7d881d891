"""Ops on images whose channels may come first or last, written once for channels first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport.core.graph import Value
from irimport.ir import Dim, DType, TensorType
from irimport.ops.layout import move_axis


def image_shape(x: Value, channels_last: bool) -> tuple[Dim, ...]:
    """The shape of `x` as [batch, channels, ...]."""
    return (x.shape[0], x.shape[-1], *x.shape[1:-1]) if channels_last else x.shape


def image_type(dtype: DType, shape: Sequence[Dim], channels_last: bool) -> TensorType:
    """The type of images whose shape would be `shape` with their channels first."""
    return TensorType(dtype, (shape[0], *shape[2:], shape[1]) if channels_last else shape)


def in_either_layout(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel or a decomposition that takes `channels_last`, from one for channels first."""

    @functools.wraps(function)
    def moved(x: Any, *others: Any, channels_last: bool, **params: Any) -> Any:
        if not channels_last:
            return function(x, *others, **params)
        move: Any = move_axis if isinstance(x, Value) else np.moveaxis
        return move(function(move(x, -1, 1), *others, **params), 1, -1)

    return moved
