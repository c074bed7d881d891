"""Padding."""

from collections.abc import Sequence
from typing import Any, Literal

from irimport import Dim, RuleSet, Value, dims, ops
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted, is_literal

rules = RuleSet("pt2")

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _padded(x: Value, amounts: Sequence[Dim], mode: Any, fill: Value | None = None) -> Value:
    """The amounts come in pairs, from the last axis on."""
    whole = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    before, after = whole[-2::-2], whole[::-2]
    if mode in ("reflect", "edge") and any(isinstance(n, int) and n < 0 for n in amounts):
        # Here PyTorch crops last, so it may copy what it crops.
        grown = _padded(x, [dims.maximum(n, 0) for n in amounts], mode)
        return _padded(grown, [dims.minimum(n, 0) for n in amounts], "constant")
    return ops.pad(x, fill, before=before, after=after, mode=mode)


@lower(rules, "constant_pad_nd")
def constant_pad(x: Value, value: Number, *, pad: Sequence[Dim]) -> Value:
    return _padded(x, pad, "constant", None if is_literal(value, 0) else converted(value, x.dtype))


@lower(rules, "pad")
def pad(
    x: Value,
    *,
    pad: Sequence[Dim],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float | None = None,
) -> Value:
    fill = converted(ops.constant(value), x.dtype) if value else None
    return _padded(x, pad, _MODES[mode], fill)


@lower(rules, "reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Value, *, padding: Sequence[Dim]) -> Value:
    return _padded(x, padding, "reflect")


@lower(rules, "replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Value, *, padding: Sequence[Dim]) -> Value:
    return _padded(x, padding, "edge")
