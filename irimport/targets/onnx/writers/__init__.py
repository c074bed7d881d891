"""The functions that write core ops as ONNX nodes, in a file for each family."""

from irimport.targets.onnx.writers import (  # noqa: F401
    attention,
    containers,
    control,
    elementwise,
    indexing,
    integers,
    layers,
    layout,
    quantization,
    slicing,
    strings,
    vision,
    windows,
)
