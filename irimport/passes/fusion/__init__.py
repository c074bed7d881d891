"""Recovering the ops that exporters took apart.

A fused op is the same function of real numbers as the nodes that it replaces, and may round
differently. Where two patterns match one node, the first wins.
"""

from irimport.passes.fusion import (
    activations,
    attention,
    decoder,
    gates,
    images,
    linear,
    normalization,
    quantized,
)

FUSIONS = (
    *linear.PATTERNS,
    *normalization.PATTERNS,
    *activations.PATTERNS,
    *gates.PATTERNS,
    *images.PATTERNS,
    *attention.PATTERNS,
    *decoder.PATTERNS,
    *quantized.PATTERNS,
)
