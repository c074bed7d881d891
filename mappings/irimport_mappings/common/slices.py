"""Slices with Python's meaning, of sizes that may be symbolic."""

from irimport import Dim, OperandError, dims
from irimport_mappings.common.axes import from_start

FAR = 2**62
"""An index this far from 0, such as the largest or smallest int64, is beyond any tensor's end."""


def python_slice(length: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    """The first position and the number of elements of `start:end:step`, clamped as ONNX does."""
    if (start, end, step) == (0, FAR, 1):  # Most axes of a Slice are whole.
        return 0, length
    if type(length) is type(start) is type(end) is type(step) is int and step > 0:
        taken = range(length)[start:end:step]
        return taken.start, len(taken)

    def is_far(index: Dim) -> bool:
        return isinstance(index, int) and abs(index) >= FAR

    def clamped(index: Dim, low: Dim, high: Dim) -> Dim:
        if is_far(index):
            return high if dims.at_most(0, index) else dims.minimum(low, high)
        return dims.minimum(dims.maximum(from_start(index, length), low), high)

    def forward() -> tuple[Dim, Dim]:
        first = clamped(start, 0, length)
        # The count needs each end clamped on one side only, which leaves less to cancel.
        low = first if is_far(start) else dims.maximum(from_start(start, length), 0)
        high = dims.minimum(from_start(end, length), length)
        count = dims.simplified((clamped(end, 0, length) if is_far(end) else high) - low)
        return first, dims.ceil_div(dims.maximum(count, 0), step)

    def backward() -> tuple[Dim, Dim]:
        first = clamped(start, 0, length - 1)
        return first, dims.ceil_div(dims.maximum(first - clamped(end, -1, length - 1), 0), -step)

    if isinstance(step, int):
        if step == 0:
            raise OperandError("a step is 0")
        return forward() if step > 0 else backward()
    first, size = (dims.if_negative(step, b, f) for b, f in zip(backward(), forward(), strict=True))
    return first, size
