"""Decoding images."""

from typing import Literal

from irimport import Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("ImageDecoder")
def image_decoder(data: Value, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Value:
    image = ops.decode_image(data, gray=pixel_format == "Grayscale")
    return ops.flip(image, 2) if pixel_format == "BGR" else image
