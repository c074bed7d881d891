"""What convolutions and pools share: images of rank 4 with their channels last, and padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.writers.movement import padded
from irimport.ir import Dim, dims


def is_image(node: Any, rank: int = 4) -> bool:
    """Whether the node's data has the layout and the rank that kernels take."""
    return bool(node.params["channels_last"]) and node.inputs[0].rank == rank


def is_near_image(node: Any) -> bool:
    """Whether `as_image` has something to do."""
    return not node.params["channels_last"] or node.inputs[0].rank == 3


def as_image(op: AnyOp) -> Callable[..., Value]:
    """A lowering to the same op with its channels last, and on one row if it has one axis."""

    def lower(x: Value, *others: Any, channels_last: bool, **params: Any) -> Value:
        if not channels_last:
            y = op(ops.move_axis(x, 1, -1), *others, channels_last=True, **params)
            return ops.move_axis(y, -1, 1)
        neutral = {"window": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}
        params |= {name: (n, *params[name]) for name, n in neutral.items() if name in params}
        others = (ops.unsqueeze(others[0], 2), *others[1:]) if others else ()
        return ops.squeeze(op(ops.unsqueeze(x, 1), *others, channels_last=True, **params), 1)

    return lower


def is_same_padding(sizes: Sequence[Dim], window: Sequence[Dim], how: Any) -> bool:
    """Whether the padding is what SAME gives, at any size."""
    columns = (how[name] for name in ("strides", "dilations", "before", "after"))
    for size, taps, stride, gap, before, after in zip(sizes, window, *columns, strict=True):
        span, count = (taps - 1) * gap + 1, dims.ceil_div(size, stride)
        total = (count - 1) * stride + span - size
        total = total if dims.at_most(stride, span) else dims.maximum(total, 0)
        # Padding at the end that no window reaches makes no difference.
        has_count = (before + size + after - span) // stride + 1 == count
        if not (has_count and before == (0 if span == 1 else total // 2)):
            return False
    return True


def with_padding(
    out: Writer, x: Term, window: Sequence[Dim], how: Any, fill: Term | None = None
) -> tuple[Term, str]:
    """`x`, padded unless an option can do that, and the option."""
    before, after = how["before"], how["after"]
    is_padded = any(amount != 0 for amount in (*before, *after))
    if is_padded and is_same_padding(x.shape[1:-1], window, how):
        return x, "SAME"
    return padded(out, x, fill, before=(0, *before, 0), after=(0, *after, 0)), "VALID"


def by_axis(pattern: str, numbers: Sequence[int]) -> dict[str, int]:
    """The options for depth, height and width, such as `stride_h`."""
    return dict(zip(map(pattern.format, "dhw"[-len(numbers) :]), numbers, strict=True))
