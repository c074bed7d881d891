"""The passes `quantized` and `dequantize`. docs/quantization.md says what each does."""

from irimport.passes.definition import Pass, with_graph
from irimport.passes.quantization.blocks import pack_blocks
from irimport.passes.quantization.floats import dequantize_weights
from irimport.passes.quantization.integers import fuse_integer_ops

QUANTIZED = Pass(
    "quantized", lambda model: with_graph(model, pack_blocks(fuse_integer_ops(model.graph)))
)
DEQUANTIZE = Pass("dequantize", lambda model: with_graph(model, dequantize_weights(model.graph)))
