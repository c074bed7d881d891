"""Checking the sizes of a model's inputs that its code has built in, or takes to be equal."""

from __future__ import annotations

import ast
import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import Dim, TensorType
from irimport.modules import Layer, ModuleTree
from irimport.targets.torch.recorder import Traced, call
from irimport.targets.torch.source.recorder import SourceRecorder


def check_shape(x: Any, *sizes: Any) -> None:
    """Fail unless an input has the sizes that the code relies on."""
    if isinstance(x, torch.Tensor) and not torch.jit.is_tracing() and x.shape != sizes:
        raise ValueError(f"expected a tensor of shape {sizes}, not {tuple(x.shape)}")


def record_checks(
    out: SourceRecorder, inputs: Sequence[Value], lists: Mapping[tuple[Value, ...], Traced]
) -> None:
    """Record a check of each tensor that has a fixed size, or one that an earlier axis has.

    The inputs in one of `lists` are checked in a loop if they are alike. A list may hold another.
    """
    tensors = [v for v in inputs if isinstance(v.type, TensorType) and v.has_rank]
    counts = collections.Counter(dim for value in tensors for dim in value.shape)
    pending = dict.fromkeys(tensors)

    def tied(value: Value) -> tuple[Dim | None, ...]:
        return tuple(d if isinstance(d, int) or counts[d] > 1 else None for d in value.shape)

    for values, items in lists.items():
        if pending.keys() >= set(values) and len(shapes := set(map(tied, values))) == 1:
            pairs = zip(shapes.pop(), out.sizes_of(values[0]), strict=True)
            loop = ast.For((item := out.variable("cached")).node, items.node, [], [], lineno=0)
            out.statements.append(loop)
            with out.nested(loop.body):
                own = (item.size(i) if d is None else size for i, (d, size) in enumerate(pairs))
                _check(out, item, list(own))
            pending = {value: None for value in pending if value not in values}
    seen: set[Dim] = set()
    for value in tensors:
        first = {dim for dim in value.shape if not isinstance(dim, int)} - seen
        left = value.rank - len(first) - _is_checked_by_layers(value, out.context.tree)
        if value in pending and left:
            _check(out, out.proxy_of(value), out.sizes_of(value))
        seen |= first


def _is_checked_by_layers(value: Value, tree: ModuleTree) -> bool:
    """Whether images of any size go to a convolution, which checks their channels."""
    if value.rank < 3 or [isinstance(d, int) for d in value.shape[:3]] != [False, True, False]:
        return False
    layers = (each.node for each in tree.modules.values() if isinstance(each, Layer))
    readers = [node for node in layers if node.op is ops.conv and node.inputs[0] is value]
    return any(node in tree.graph.nodes for node in readers)


def _check(out: SourceRecorder, x: Traced, sizes: Sequence[Any]) -> None:
    call(check_shape, x, *sizes)
    out.keep_last()
