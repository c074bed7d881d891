"""Attention, rotary embeddings and the update of a cache. Layers share part of this work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import Value
from irimport.core.type_rules import broadcast_shapes, replaced
from irimport.ir import Dim, DType, Role, TensorType, dims
from irimport.passes.precision.needs import SWAMPING, is_float
from irimport.targets.torch.kernels.conditions import given
from irimport.targets.torch.kernels.precision import in_float32_on_cpu
from irimport.targets.torch.mixed_precision import HANDING_ON, is_autocast, is_wide, rotary_table
from irimport.targets.torch.recorder import (
    Operand,
    Size,
    Traced,
    call,
    create,
    current_recorder,
    named,
)
from irimport.targets.torch.shared_work import SPLITTERS, Once
from irimport.targets.torch.target import TORCH, torch_op
from irimport.targets.torch.tensors import TORCH_DTYPES

_LEAST_SCALE = torch.finfo(torch.float32).tiny


def _has_one_batch(
    query: Value, key: Value, value: Value, *_: Value | None, grouped: bool, **__: Any
) -> bool:
    """PyTorch's shortcuts take the result's leading axes from the query."""
    end = -3 if grouped else -2
    pairs = (
        zip(reversed(query.shape[:end]), reversed(x.shape[:end]), strict=False)
        for x in (key, value)
    )
    fits = all(other in (1, own) for pair in pairs for own, other in pair)
    return fits and query.rank >= max(key.rank, value.rank)


def _is_default(scale: float, query: Value) -> bool:
    """Exporters round the factor, or its root, to float32."""
    size = query.shape[-1]
    tolerance = 0 if query.dtype is DType.FLOAT64 else 2.0**-22
    return isinstance(size, int) and size > 0 and math.isclose(scale, size**-0.5, rel_tol=tolerance)


def _has_gradient(mask: Value) -> bool:
    """Whether floats lead to `mask` from a parameter."""
    pending, seen = [mask], {mask}
    while pending:
        if is_float(value := pending.pop()):
            if value.role is Role.PARAMETER:
                return True
            operands = value.producer.inputs if value.producer else ()
            pending += (found := {v for v in operands if v is not None} - seen)
            seen |= found
    return False


def exportable(x: Any) -> Any:
    """After attention with a trained mask, `torch.onnx.export` is unsure of the strides."""
    return x.clone(memory_format=torch.contiguous_format) if torch.compiler.is_exporting() else x


def fit_mask(query: Any, mask: Any) -> Any:
    """In 16 bits, keeps a row of the lowest float32 from being -inf. It attends to all alike."""
    if isinstance(query, torch.Tensor) and (query.dtype.itemsize < 4 or is_autocast(query)):
        top = mask.amax(-1, keepdim=True).clamp(min=torch.finfo(mask.dtype).min)
        query, mask = query * (top > SWAMPING), mask - top
    return query, mask.to(query.dtype)


@TORCH.implement(ops.attention, when=given(_has_one_batch))
@in_float32_on_cpu
def _(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
    grouped: bool,
    lower_right: bool,
    window: int,
) -> Traced:
    """The splitter has put any other band into the mask, and gives rows without a key their NaN."""
    assert not (lower_right or window) and (mask is None or (zero_masked_rows and not causal))
    attend = functional.scaled_dot_product_attention
    options: dict[str, Any] = {} if _is_default(scale, query.value) else {"scale": scale}
    options |= {"enable_gqa": True} if grouped else {}
    is_trained = mask is not None and _has_gradient(mask.value)
    if mask is not None and is_wide(mask.value):
        fitted = call(fit_mask, query, mask)
        query, mask = fitted[0], fitted[1]
    if mask is not None:
        result = attend(query, key, value, mask, **options)
        return call(exportable, result) if is_trained else result
    if causal and scale < _LEAST_SCALE:  # PyTorch scales the -inf of a hidden key as well.
        options["scale"] = 1.0
        return attend(query * scale, key, value, is_causal=True, **options)
    return attend(query, key, value, is_causal=causal, **options)


def _split_attention(
    once: Once, query: Value, key: Value, value: Value, mask: Value | None, **params: Any
) -> Value | None:
    band = {name: params[name] for name in ("lower_right", "window")}
    if mask is None and not any(band.values()):
        return None
    rows, columns, whole = query.shape[-2], key.shape[-2], mask
    if params["causal"]:
        whole = once(causal_mask, mask, rows=rows, columns=columns, **band)
    if whole is not None:
        whole = once(ops.unsqueeze, whole, *range(query.rank - whole.rank))
    plain = {name: params[name] for name in ("scale", "grouped")}
    result = ops.attention(query, key, value, whole, zero_masked_rows=True, **plain)
    if params["zero_masked_rows"] or whole is None or (not mask and dims.at_most(rows, columns)):
        return result
    # A sum keeps the result's layout, which `masked_fill` does not.
    return plus_rows(result, once(nan_where_masked, whole, columns=columns, dtype=query.dtype))


@torch_op
def causal_mask(
    mask: Value | None, *, rows: Dim, columns: Dim, lower_right: bool, window: int
) -> TensorType:
    """`mask`, which also hides the keys that causal attention does not see."""
    shape = broadcast_shapes((rows, columns), mask.shape if mask else ())
    return TensorType(mask.dtype if mask else DType.BOOL, shape)


@TORCH.implement(causal_mask)
def _(mask: Operand | None, *, rows: Size, columns: Size, lower_right: bool, window: int) -> Traced:
    diagonal = columns - rows if lower_right else 0
    shown = create(torch.ones, (rows, columns), dtype=torch.bool).tril(diagonal)
    shown = shown.triu(diagonal - window + 1) if window else shown
    if mask is None:
        return shown
    return shown & mask if mask.dtype is torch.bool else torch.where(shown, mask, -math.inf)


@torch_op
def nan_where_masked(mask: Value, *, columns: Dim, dtype: DType) -> TensorType:
    """NaN for each query whose keys are all masked, where PyTorch gives zeros; else 0."""
    return TensorType(dtype, (*mask.shape[:-1], 1))


@TORCH.implement(nan_where_masked)
def _(mask: Operand, *, columns: Size, dtype: DType) -> Traced:
    is_masked = (~mask if mask.dtype is torch.bool else mask.eq(-math.inf)).all(-1, True)
    if not dims.at_most(1, current_recorder().node.params["columns"]):  # With no key it is 0.
        is_masked = is_masked & create(torch.full, (), columns, dtype=torch.int64).bool()
    return torch.where(is_masked, math.nan, 0.0).to(TORCH_DTYPES[dtype])


@torch_op
def plus_rows(x: Value, masked_rows: Value) -> TensorType:
    """`x + masked_rows`, which is known to have the shape of `x`."""
    return x.tensor_type


TORCH.implement(plus_rows, lambda x, masked_rows: x + masked_rows)


@named
def rotary(x: Traced, cos: Traced, sin: Traced) -> Traced:
    """Rotary embedding of the first features, of which one half pairs with the other."""
    pairs = cos.size(-1)
    a, b, rest = x.split([pairs, pairs, x.size(-1) - 2 * pairs], -1)
    turned = torch.addcmul(a * cos, b, sin, value=-1), torch.addcmul(b * cos, a, sin)
    return torch.cat((*turned, rest), -1).type_as(x)


@named
def interleaved_rotary(x: Traced, cos: Traced, sin: Traced) -> Traced:
    """Rotary embedding of the first features, each of which pairs with its neighbour."""
    end = 2 * cos.size(-1)
    a, b = x[..., :end:2], x[..., 1:end:2]
    turned = torch.addcmul(a * cos, b, sin, value=-1), torch.addcmul(b * cos, a, sin)
    return torch.cat((torch.stack(turned, -1).flatten(-2), x[..., end:]), -1).type_as(x)


@TORCH.implement(ops.rotary)
def _(x: Operand, cos: Operand, sin: Operand, *, interleaved: bool) -> Traced:
    return (interleaved_rotary if interleaved else rotary)(x, cos, sin)


def _split_rotary(
    once: Once, x: Value, cos: Value, sin: Value, *, interleaved: bool
) -> Value | None:
    """In 16 bits, tables of float32 have a result rounded only once."""
    if x.dtype.bits != 16:
        return None
    return ops.rotary(x, once(rotary_table, cos), once(rotary_table, sin), interleaved=interleaved)


@torch_op
def cache_rows(starts: Value, *, lanes: Dim, cached: Dim, count: Dim, size: Dim) -> TensorType:
    """Where each row of an updated cache lies among the old rows, the new ones and one of zeros."""
    return TensorType(DType.INT64, [starts.shape[0] * lanes * size])


@TORCH.implement(cache_rows)
def _(starts: Operand, *, lanes: Size, cached: Size, count: Size, size: Size) -> Traced:
    """No start is read on the host, so the device is never waited for."""
    batch = starts.size(0)
    first, slots = starts.reshape(batch, 1, 1), create(torch.arange, size)
    rows = torch.where(slots < first, slots, (slots - first).clamp(max=count) + cached)
    offsets = create(torch.arange, batch * lanes).reshape(batch, lanes, 1)
    return (offsets * (cached + count + 1) + rows).flatten()


@torch_op
def updated_cache(
    cache: Value, update: Value, zeros: Value, rows: Value, *, axis: int, shape: Sequence[Dim]
) -> TensorType:
    """`update_cache`, with what `cache_rows` gives."""
    return TensorType(cache.dtype, shape)


@TORCH.implement(updated_cache)
def _(*operands: Operand, axis: int, shape: Sequence[Size]) -> Traced:
    pool = call(torch.cat, operands[:3], axis).flatten(0, axis)
    return pool.index_select(0, operands[3]).view(shape)


def _split_update(
    once: Once, cache: Value, update: Value, starts: Value, *, axis: int, size: Dim
) -> Value:
    shape: Any = update.shape
    counts = {"cached": cache.shape[axis], "count": shape[axis], "size": size}
    rows = once(cache_rows, starts, lanes=dims.product(shape[1:axis]), **counts)
    zeros = once(ops.full, replaced(shape, axis, 1), 0, update.dtype)
    return updated_cache(cache, update, zeros, rows, axis=axis, shape=replaced(shape, axis, size))  # type: ignore[arg-type]


HANDING_ON.add(causal_mask)
TORCH.declare(ops.update_cache, when=lambda node: node.params["size"] is not None)
SPLITTERS.update(
    {ops.attention: _split_attention, ops.rotary: _split_rotary, ops.update_cache: _split_update}
)
