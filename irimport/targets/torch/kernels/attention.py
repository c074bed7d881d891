"""Attention, rotary embeddings and the update of a cache.

A model's layers share their masks, angles and positions, so what follows from those is recorded
once: a decoding step is made of calls so small that their number decides its time.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import Value
from irimport.core.type_rules import replaced
from irimport.ir import dims
from irimport.targets.torch.kernels.conditions import given
from irimport.targets.torch.kernels.precision import in_float32_on_cpu
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tensors import TORCH_DTYPES
from irimport.targets.torch.tracing import Operand, Size, Traced, call, create, current_recorder

_LEAST_SCALE = torch.finfo(torch.float32).tiny


def _has_one_batch(
    query: Value, key: Value, value: Value, *_: Value | None, grouped: bool = False, **__: Any
) -> bool:
    """PyTorch's shortcuts take the result's leading axes from the query."""
    end = -3 if grouped else -2
    pairs = (
        zip(reversed(query.shape[:end]), reversed(x.shape[:end]), strict=False)
        for x in (key, value)
    )
    fits = all(other in (1, own) for pair in pairs for own, other in pair)
    return fits and query.rank >= max(key.rank, value.rank)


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
    grouped: bool = False,
    lower_right: bool = False,
    window: int = 0,
) -> Traced:
    attend, once = functional.scaled_dot_product_attention, current_recorder().once
    options: dict[str, Any] = {"scale": scale} | ({"enable_gqa": True} if grouped else {})
    if mask is None and not (lower_right or window):
        if causal and scale < _LEAST_SCALE:  # PyTorch scales the -inf of a hidden key as well.
            options["scale"] = 1.0
            return attend(query * scale, key, value, is_causal=True, **options)
        return attend(query, key, value, is_causal=causal, **options)
    is_bool = mask is None or mask.dtype is torch.bool

    def whole_mask() -> Traced:
        shown = mask
        if causal:
            rows, columns = query.size(-2), key.size(-2)
            diagonal = columns - rows if lower_right else 0
            shown = create(torch.ones, (rows, columns), dtype=torch.bool).tril(diagonal)
            shown = shown.triu(diagonal - window + 1) if window else shown
            if mask is not None:
                shown = shown & mask if is_bool else torch.where(shown, mask, -math.inf)
        rank = max(0 if mask is None else mask.ndim, 2 * causal)
        return shown if rank == query.ndim else shown[(None,) * (query.ndim - rank)]  # type: ignore[index]

    def nan_in_blind_rows() -> Traced:
        is_blind = (~full if is_bool else full.eq(-math.inf)).all(-1, True)
        if not dims.at_most(1, key.value.shape[-2]):  # With no key at all the result is 0.
            is_blind = is_blind & create(torch.full, (), key.size(-2), dtype=torch.int64).bool()
        return torch.where(is_blind, math.nan, 0.0).to(TORCH_DTYPES[query.value.dtype])

    band = (query.value.shape[-2], lower_right, window) if causal else None
    masking = None if mask is None else mask.value, key.value.shape[-2], band
    role = *masking, query.ndim, query.value.dtype
    full = once(("mask", *role), whole_mask)
    result = attend(query, key, value, full, **options)
    all_see_a_key = mask is None and dims.at_most(query.value.shape[-2], key.value.shape[-2])
    if zero_masked_rows or all_see_a_key:
        return result
    # PyTorch gives such a row zeros. A sum keeps the result's layout, which `masked_fill` does not.
    return result + once(("blind rows", *role), nan_in_blind_rows)


@TORCH.implement(ops.rotary)
@in_float32_on_cpu
def _(x: Operand, cos: Operand, sin: Operand, *, interleaved: bool) -> Traced:
    def for_each_feature(first: Traced, second: Traced) -> Traced:
        if interleaved:
            return call(torch.stack, (first, second), -1).flatten(-2)
        return call(torch.cat, (first, second), -1)

    once, pairs = current_recorder().once, cos.size(-1)
    cosines = once(("cosines", cos.value, interleaved), lambda: for_each_feature(cos, cos))
    sines = once(("sines", sin.value, interleaved), lambda: for_each_feature(-sin, sin))
    is_whole = x.value.shape[-1] == 2 * cos.value.shape[-1]
    part = x if is_whole else x.narrow(-1, 0, 2 * pairs)
    if interleaved:
        partners = part.unflatten(-1, (pairs, 2)).flip(-1).flatten(-2)
    else:
        partners = part.roll(pairs, -1)
    turned = torch.addcmul(part * cosines, partners, sines)
    if is_whole:
        return turned
    return call(torch.cat, (turned, x.narrow(-1, 2 * pairs, x.size(-1) - 2 * pairs)), -1)


@TORCH.implement(ops.update_cache, when=lambda node: node.params["size"] is not None)
def _(cache: Operand, update: Operand, starts: Operand, *, axis: int, size: Size) -> Traced:
    """As the decomposition. No start is read on the host, so the device is never waited for."""
    recorder, shape = current_recorder(), update.value.shape
    sizes = [recorder.size(dim) for dim in shape]

    def pool_rows() -> Traced:
        cached, count = cache.size(axis), sizes[axis]
        first, slots = starts.reshape(sizes[0], 1, 1), create(torch.arange, size)
        rows = torch.where(slots < first, slots, (slots - first).clamp(max=count) + cached)
        per_item = recorder.size(dims.product(shape[1:axis]))
        lanes = create(torch.arange, sizes[0] * per_item).reshape(sizes[0], per_item, 1)
        return (lanes * (cached + count + 1) + rows).flatten()

    layout = shape[: axis + 1], cache.value.shape[axis], recorder.params["size"]
    rows = recorder.once(("rows of a cache", starts.value, layout), pool_rows)
    zeros = recorder.once(
        ("row of zeros", replaced(shape, axis, 1), update.value.dtype),
        lambda: create(torch.zeros, replaced(sizes, axis, 1), dtype=update.dtype),
    )
    pool = call(torch.cat, (cache, update, zeros), axis).flatten(0, axis)
    return pool.index_select(0, rows).view(replaced(sizes, axis, size))
