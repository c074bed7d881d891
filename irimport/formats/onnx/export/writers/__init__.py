"""The functions that write core ops as ONNX nodes, in a file for each family."""

from irimport.formats.onnx.export.writers import (  # noqa: F401
    attention,
    containers,
    control,
    elementwise,
    indexing,
    integers,
    layers,
    movement,
    quantization,
    slices,
    strings,
    vision,
    windows,
)
