"""The attributes that describe a sliding window, brought into the explicit form of the core ops."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from irimport import Dim, InvalidModelError, OperandError
from irimport_mappings.common.windows import Sliding, ceil_padding, same_padding

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
"""Some exporters write "" for "NOTSET"."""

Ints: TypeAlias = Sequence[int] | None


def per_axis(name: str, values: Ints, length: int, default: int) -> Sequence[int]:
    """An attribute of `length` entries, whose default is also the least that it allows."""
    if not values:
        return (default,) * length
    if len(values) != length:
        raise OperandError(f"{name} has {len(values)} entries, but needs {length}")
    if min(values) < default:
        raise InvalidModelError(f"{name} is {list(values)}, but none may be below {default}")
    return values


def explicit(window: Sequence[Dim], pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    """The parameters that the attributes state, with their defaults."""
    rank = len(window)
    amounts = per_axis("pads", pads, 2 * rank, 0)
    return Sliding(
        strides=per_axis("strides", strides, rank, 1),
        dilations=per_axis("dilations", dilations, rank, 1),
        before=amounts[:rank],
        after=amounts[rank:],
    )


def spans(window: Sequence[Dim], how: Sliding) -> list[Dim]:
    """How many elements a dilated window reaches over, along each axis."""
    return [(size - 1) * gap + 1 for size, gap in zip(window, how["dilations"], strict=True)]


def sliding(
    sizes: Sequence[Dim],
    window: Sequence[Dim],
    auto_pad: AutoPad,
    pads: Ints,
    strides: Ints,
    dilations: Ints,
    *,
    ceil_mode: bool = False,
) -> Sliding:
    """The parameters for `window` over `sizes`, with `auto_pad` and `ceil_mode` resolved."""
    if len(window) != len(sizes):
        raise OperandError(f"the kernel has {len(window)} spatial axes, and the input {len(sizes)}")
    how = explicit(window, pads, strides, dilations)
    axes = list(zip(sizes, spans(window, how), how["strides"], strict=True))
    if auto_pad in ("NOTSET", ""):
        if ceil_mode:
            rows = zip(axes, how["before"], how["after"], strict=True)
            how["after"] = [ceil_padding(*axis, before, after) for axis, before, after in rows]
        return how
    # With `auto_pad`, the specification's two formulas for `ceil_mode` give the same size.
    totals = [0 if auto_pad == "VALID" else same_padding(*axis) for axis in axes]
    before = [(total + int(auto_pad == "SAME_LOWER")) // 2 for total in totals]
    after = [total - low for total, low in zip(totals, before, strict=True)]
    if pads and any(pads) and list(pads) != before + after:
        raise InvalidModelError(f"has both pads and auto_pad {auto_pad}")
    how["before"], how["after"] = before, after
    return how
