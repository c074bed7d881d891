"""The passes `quantized`, `qdq` and `dequantize`. docs/quantization.md says what each does."""

from __future__ import annotations

from irimport.core.graph import CoreModel
from irimport.passes.definition import Pass, with_graph
from irimport.passes.quantization import blocks, bounds
from irimport.passes.quantization.ends import with_integer_ends
from irimport.passes.quantization.floats import dequantize_weights
from irimport.passes.quantization.integers import fuse_integer_ops
from irimport.passes.quantization.qdq import lower_to_qdq
from irimport.passes.rewrite.precedence import apply_patterns


def _quantized(model: CoreModel, *, ends: bool = False) -> CoreModel:
    model = with_integer_ends(model) if ends else model
    patterns = (*bounds.PATTERNS, blocks.with_blocks)
    return with_graph(model, apply_patterns(fuse_integer_ops(model.graph), patterns))


QUANTIZED = Pass(
    "quantized",
    _quantized,
    needs="quantize and dequantize nodes. To quantize a float model, use `irimport quantize`",
)
QDQ = Pass("qdq", lambda model: with_graph(model, lower_to_qdq(model.graph)))
DEQUANTIZE = Pass("dequantize", lambda model: with_graph(model, dequantize_weights(model.graph)))
