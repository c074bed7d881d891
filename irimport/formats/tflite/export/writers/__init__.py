"""The functions that write core ops as TFLite's operators, in a file for each family."""

from irimport.formats.tflite.export.writers import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    integers,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    reductions,
    resize,
    transcendental,
)
