"""Attention."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.ir import DType, TensorType
from irimport.targets.onnx.emitter import Term
from irimport.targets.onnx.table import writes
from irimport.targets.onnx.writer import Writer
from irimport.targets.onnx.writers.layout import expanded, reshaped, transposed, unreshaped

_HEADS_FIRST = (0, 2, 1, 3)


def _is_native(node: CoreNode, _: int) -> bool:
    """The operator has a batch and heads, which do not broadcast, and takes a root of the scale."""
    query, key, value = (x for x in node.inputs[:3] if x is not None)
    if not query.rank == key.rank == value.rank == 4 or query.dtype is DType.FLOAT64:
        return False
    return query.shape[:2] == key.shape[:2] == value.shape[:2] and node.params["scale"] > 0


def _packed(x: Term) -> Term | None:
    """The tensor [batch, length, heads * size] that `x` is cut from, if it is."""
    node = x.made_by("Transpose")
    if not node or node.attributes["perm"].value != _HEADS_FIRST or not isinstance(x.shape[1], int):
        return None
    batch, heads, length, size = x.shape
    whole = unreshaped(node.inputs[0])
    return whole if whole.shape == (batch, length, heads * size) else None


@writes(ops.attention, since=23, when=_is_native)
def _(
    out: Writer,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,  # noqa: ARG001 (the operator gives zeros; docs/onnx-output.md)
) -> Term:
    batch, heads, length, size = out.result.shape
    if mask is not None:  # Runtimes broadcast a mask only over the batch and the heads.
        scores = (*mask.shape[:-2], length, key.shape[2])
        mask = mask if mask.shape == scores else expanded(out, mask, scores)
    packed = [_packed(x) for x in (query, key, value)]
    if not all(packed):
        return out.op("Attention", query, key, value, mask, scale=scale, is_causal=causal)
    counts = {"q_num_heads": heads, "kv_num_heads": key.shape[1]}
    type_ = TensorType(query.dtype, (batch, length, heads * size))
    y = out.emit("Attention", type_, *packed, mask, scale=scale, is_causal=causal, **counts)
    return transposed(out, reshaped(out, y, (batch, length, heads, size)), perm=_HEADS_FIRST)
