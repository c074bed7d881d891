"""Decoding images."""

from __future__ import annotations

import io

import numpy as np

from irimport.core.declaration import extension
from irimport.core.type_rules import Bytes
from irimport.ir import Array, TensorType
from irimport.ir.errors import RunError

__all__ = ["decode_image"]

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
"""Pillow knows more, some of which it hands to other programs."""


@extension
def decode_image(data: Bytes, *, gray: bool = False) -> TensorType:
    """The uint8 pixels [height, width, 3] in RGB, or [height, width, 1], of an image file's bytes.

    The file is BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP. Anything else gives 0 by 0 pixels.
    """
    return TensorType(data.dtype, [None, None, 1 if gray else 3])


@decode_image.kernel
def _(data: Array, *, gray: bool) -> Array:
    try:
        from PIL import Image
    except ImportError as error:
        raise RunError('decoding an image needs Pillow: pip install "irimport[image]"') from error
    try:
        with Image.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as image:
            # Pillow would clip 16-bit gray to 8 bits, and not scale it.
            is_deep = image.mode.startswith("I;16")
            source = Image.fromarray((np.array(image) >> 8).astype(np.uint8)) if is_deep else image
            return np.atleast_3d(np.array(source.convert("L" if gray else "RGB")))
    except (OSError, SyntaxError, ValueError, EOFError):
        return np.empty((0, 0, 1 if gray else 3), np.uint8)
