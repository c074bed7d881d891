"""Ops on images whose channels may come first or last, written once for channels first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport.core.graph import Value
from irimport.ir import Dim, DType, TensorType
from irimport.ops.tensor.movement import move_axis


def image_shape(x: Value, channels_last: bool) -> tuple[Dim, ...]:
    """The shape of `x` as [batch, channels, ...]."""
    return (x.shape[0], x.shape[-1], *x.shape[1:-1]) if channels_last else x.shape


def image_type(dtype: DType, shape: Sequence[Dim], channels_last: bool) -> TensorType:
    """The type of images whose shape would be `shape` with their channels first."""
    return TensorType(dtype, (shape[0], *shape[2:], shape[1]) if channels_last else shape)


def as_channels_first(x: Value, channels_last: bool) -> Value:
    """For inference: a stand-in for `x` that has the type of its form [batch, channels, ...]."""
    is_same = not channels_last or x.rank < 3
    return x if is_same else Value(TensorType(x.dtype, image_shape(x, channels_last)))


def in_either_layout(
    function: Callable[..., Any], *, op: Callable[..., Value] | None = None
) -> Callable[..., Any]:
    """A kernel or a decomposition that takes `channels_last`, from one for channels first.

    With `op`, channels last become that op between transposes, for a target that has it so.
    """

    @functools.wraps(function)
    def moved(x: Any, *others: Any, channels_last: bool = False, **params: Any) -> Any:
        if not channels_last:
            return function(x, *others, **params)
        move: Any = move_axis if isinstance(x, Value) else np.moveaxis
        return move((op or function)(move(x, -1, 1), *others, **params), 1, -1)

    del moved.__wrapped__  # A target looks for the parameter in the signature.
    return moved


def without_channels_last(op: Callable[..., Value]) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a decomposition, whose first step then puts the channels first."""
    return functools.partial(in_either_layout, op=op)
