"""The ONNX nodes that onnxruntime may compute otherwise than the built-in rules do.

docs/limits.md lists those readings. `simplify` keeps such a node as it is, since rewriting it would
change what the file gives.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.core.folding import dims_of
from irimport.core.graph import Value
from irimport.ir import Dim, IRAttribute, IRGraph, IRNode, TensorType, Type, dims
from irimport.ir.quotes import qualified


class Divergence(enum.Enum):
    """What may differ in the results of a node."""

    ELEMENTS = enum.auto()
    SPATIAL_SIZES = enum.auto()
    SIZES = enum.auto()

    def certain_part(self, type_: Type) -> Type:
        """The type that a rule gives a result, without the sizes that may differ."""
        if self is Divergence.ELEMENTS or not isinstance(type_, TensorType) or not type_.shape:
            return type_
        same = type_.shape[: 2 if self is Divergence.SPATIAL_SIZES else 0]
        return TensorType(type_.dtype, [*same, *[None] * (len(type_.shape) - len(same))])


@attrs.frozen
class _Application:
    """A node that its rule has accepted, so its operands and attributes fit each other."""

    source: IRNode
    operands: Sequence[Value | None]
    attributes: Mapping[str, Any]
    version: int

    def operand(self, index: int) -> Value | None:
        return self.operands[index] if index < len(self.operands) else None

    def shape(self, index: int) -> Sequence[Dim] | None:
        value = self.operand(index)
        return value.shape if value is not None and value.has_rank else None

    def ints(self, name: str, count: int, default: int) -> Sequence[int]:
        return self.attributes.get(name) or [default] * count

    @property
    def has_same_padding(self) -> bool:
        return bool(self.attributes.get("auto_pad", "").startswith("SAME"))

    def spans(self, window: Sequence[Dim]) -> list[Dim]:
        dilations = self.ints("dilations", len(window), 1)
        return [(size - 1) * gap + 1 for size, gap in zip(window, dilations, strict=True)]

    def leaves_gaps(self, spans: Sequence[Dim]) -> bool:
        """Whether a stride may exceed its window, for which SAME padding comes out negative."""
        return not all(map(dims.at_most, self.ints("strides", len(spans), 1), spans))


def divergence(
    node: IRNode,
    operands: Sequence[Value | None],
    attributes: Mapping[str, IRAttribute],
    version: int,
) -> Divergence | None:
    """What may differ for `node` on `operands`, at some size or for some data. None if nothing."""
    if (check := _CHECKS.get(qualified(node.domain, node.op_type))) is None:
        return None
    values = {name: attribute.value for name, attribute in attributes.items()}
    return check(_Application(node, operands[: len(node.inputs)], values, version))


def _pool(node: _Application) -> Divergence | None:
    spans, shape = node.spans(node.attributes["kernel_shape"]), node.shape(0)
    rank = len(spans)
    if node.has_same_padding:
        differs = node.leaves_gaps(spans) or max(node.ints("dilations", rank, 1)) > 1
    elif shape is None or (
        node.attributes.get("auto_pad") == "VALID" and node.attributes.get("ceil_mode")
    ):
        differs = True
    else:
        # onnxruntime rounds the count of strides toward zero, also where that is negative.
        pads, strides = node.ints("pads", 2 * rank, 0), node.ints("strides", rank, 1)
        differs = any(
            stride > 1 and not dims.at_most(span, dims.maximum(size, 1) + before + after)
            for size, span, stride, before, after in zip(
                shape[2:], spans, strides, pads[:rank], pads[rank:], strict=True
            )
        )
    return Divergence.SPATIAL_SIZES if differs else None


def _conv(node: _Application) -> Divergence | None:
    weight = node.shape(1)
    if node.has_same_padding and (weight is None or node.leaves_gaps(node.spans(weight[2:]))):
        return Divergence.ELEMENTS
    return None


def _conv_transpose(node: _Application) -> Divergence | None:
    return _conv(node) and Divergence.SPATIAL_SIZES


_SLICE_TO_THE_END = (2**31 - 1, 2**63 - 1)


def _slice(node: _Application) -> Divergence | None:
    ends, steps = node.operand(2), node.operand(4)
    if ends is None or steps is None or (steps.known is not None and (steps.known > 0).all()):
        return None
    bounds = dims_of(ends)
    if bounds is None or any(end in _SLICE_TO_THE_END for end in bounds.flat):
        return Divergence.SIZES
    return None


def _loop(node: _Application) -> Divergence | None:
    if node.operand(1) is not None or _never_ends_itself(node.source.subgraphs[0]):
        return None
    return Divergence.SIZES


def _never_ends_itself(body: IRGraph) -> bool:
    condition = body.outputs[0]
    while (copy := condition.producer) and (copy.domain, copy.op_type) == ("", "Identity"):
        condition = copy.inputs[0] or condition
    constant = condition.initializer
    if condition.producer is not None and condition.producer.op_type == "Constant":
        held = condition.producer.attributes.get("value")
        constant = held.value if held else None
    return condition is body.inputs[1] if constant is None else bool(constant.numpy().all())


def _resize(node: _Application) -> Divergence | None:
    x, scales = node.operand(0), node.operand(2 if node.version >= 11 else 1)
    if x is not None and x.dtype.is_integer and node.attributes.get("mode", "nearest") != "nearest":
        return Divergence.ELEMENTS
    # Only a scale between 1 and 2 can leave a size as it is.
    if scales is None or (scales.known is not None and not _is_slight(scales.known).any()):
        return None
    return Divergence.ELEMENTS


def _is_slight(scales: Any) -> Any:
    return (scales > 1) & (scales < 2)


def _non_zero(node: _Application) -> Divergence | None:
    return None if node.shape(0) else Divergence.SIZES


def _one_hot(node: _Application) -> Divergence | None:
    return Divergence.ELEMENTS if node.version < 11 else None


def _reduce_mean(node: _Application) -> Divergence | None:
    """Where a size is 0 only at run time, ReduceMean is written again."""
    return Divergence.ELEMENTS if 0 in (node.shape(0) or ()) else None


def _where_nan_may_occur(found: Divergence) -> Callable[[_Application], Divergence | None]:
    def check(node: _Application) -> Divergence | None:
        x = node.operand(0)
        if x is None or not x.dtype.is_float:
            return None
        return found if x.constant is None or np.isnan(x.constant).any() else None

    return check


def _attention(node: _Application) -> Divergence | None:
    mask = node.operand(3)
    return Divergence.ELEMENTS if mask is not None and mask.dtype.is_float else None


_ALWAYS = (
    "QLinearConv",
    *(f"com.microsoft::{name}" for name in ("MatMulBnb4", "QGemm", "QLinearConv", "QMoE")),
    "com.microsoft::QLinearAveragePool",
    *(f"ai.onnx.ml::{kind}Classifier" for kind in ("Linear", "SVM", "TreeEnsemble")),
    *(f"ai.onnx.ml::{kind}Regressor" for kind in ("Linear", "SVM", "TreeEnsemble")),
    "ai.onnx.ml::TreeEnsemble",
)

_CHECKS: dict[str, Callable[[_Application], Divergence | None]] = {
    **dict.fromkeys(_ALWAYS, lambda _: Divergence.ELEMENTS),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("ArgMax", "ArgMin"), _where_nan_may_occur(Divergence.ELEMENTS)),
    **dict.fromkeys(("Conv", "ConvInteger"), _conv),
    "Attention": _attention,
    "ConvTranspose": _conv_transpose,
    "Loop": _loop,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "ReduceMean": _reduce_mean,
    "Resize": _resize,
    "Slice": _slice,
    "Unique": _where_nan_may_occur(Divergence.SIZES),
}
