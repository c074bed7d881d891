"""The block formats of GGUF files, which DequantizePacked decodes."""

import math
from collections.abc import Sequence

from irimport import DType, InvalidModelError, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.gguf import lattices, scalars
from irimport_mappings.onnx.quantization.gguf.blocks import Format

rules = new_family()

_FORMATS = {
    f"gguf:{name}": member
    for name, member in (vars(scalars) | vars(lattices)).items()
    if isinstance(member, Format)
}


@rules.lower("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, output_dtype: DType, shape: Sequence[int]) -> Value:
    if format not in _FORMATS:
        raise InvalidModelError(f"{format!r} is not a packed format")
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidModelError(f"the shape {list(shape)} is not made of blocks of {elements}")
    if x.dtype is not DType.UINT8 or x.rank != 1:
        raise InvalidModelError(f"needs a vector of bytes, not {x.type}")
    blocks = ops.reshape(x, shape=[math.prod(shape) // elements, size])
    return ops.cast(ops.reshape(decode(blocks), shape=shape), dtype=output_dtype)
