"""Keeping tensors whose channels lie last in memory from the kernels that crash on them."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import dims
from irimport.ops.channels import image_shape
from irimport.targets.torch.tracing import Traced, current_recorder


def with_standard_strides(images: Traced, x: Value, channels_last: bool = False) -> Traced:
    """`images`, which are `x` as [batch, channels, ...], in that order in memory too.

    They are copied only if they lie otherwise. Source code gets this call only at an input or
    behind a transpose, so that a plain run of layers stays an `nn.Sequential`.
    """
    _, channels, *spatial = image_shape(x, channels_last)
    if len(spatial) not in (2, 3):  # PyTorch has no second layout for the other ranks.
        return images
    recorder = current_recorder()
    # The state of a loop may have been transposed before it, or in an earlier iteration.
    is_inner = x.producer is not None and not channels_last and recorder.outer is None
    if recorder.store.is_for_source and is_inner and not _follows_transpose(x):
        return images
    if dims.at_most(2, channels) and any(dims.at_most(2, size) for size in spatial):
        return images.contiguous()
    # One channel or one pixel is contiguous either way, and PyTorch would still go by its strides.
    return images.flatten().view_as(images)


def _follows_transpose(x: Value) -> bool:
    """Whether any node behind `x` may reorder strides. Most kernels hand that order on."""
    found: dict[Value, bool] = current_recorder().once("behind a transpose", dict)
    pending = [x]
    while pending:
        value = pending.pop()
        if value in found:
            continue
        node = value.producer
        if node is None or _reorders(node):
            found[value] = node is not None
        elif unseen := [each for each in node.inputs if each and each not in found]:
            pending += [value, *unseen]
        else:
            found[value] = any(found[each] for each in node.inputs if each)
    return found[x]


def _reorders(node: CoreNode) -> bool:
    is_general = node.op is ops.einsum or bool(node.subgraphs)
    return node.op is ops.transpose or is_general or bool(node.params.get("channels_last"))
