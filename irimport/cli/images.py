"""Image files as the inputs of a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from irimport.cli.terminal import show_warning
from irimport.core.graph import CoreModel, Value
from irimport.core.state import as_called
from irimport.files import record_input
from irimport.ir import Array, Dim, DType
from irimport.ir.errors import FileError, InputError
from irimport.ir.quotes import quoted
from irimport.passes.layout.images import channel_axes
from irimport.passes.layout.sites import rank_of
from irimport.quantizer.samples import Sample

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


@attrs.frozen
class ImageFormat:
    """A float input gets `(pixels / 255 - mean) / std`. `size` serves where the model's is open."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    size: Sequence[int] = ()


def image_samples(paths: Sequence[Path], model: CoreModel, how: ImageFormat) -> Iterator[Sample]:
    """A sample for each image, or for as many as a fixed batch takes."""
    x, is_first = _image_input(model)
    batch, *shape = x.shape
    channels, *sizes = shape if is_first else (shape[-1], *shape[:-1])
    sizes = [d if isinstance(d, int) else n for d, n in zip(sizes, how.size or sizes, strict=True)]
    if {len(how.mean), len(how.std)} - {0, 1, channels} or (how.std and not all(how.std)):
        raise InputError(f"--mean and --std take 1 or {channels} numbers, and no deviation is 0")
    if x.dtype is DType.UINT8 and (how.mean or how.std):
        raise InputError(f"input {quoted(x.name)} takes pixels as they are, with no mean or std")
    if x.dtype.is_float and not (how.mean or how.std):
        show_warning("images are read as numbers from 0 to 1. For others, give --mean and --std")
    count = batch if isinstance(batch, int) and batch else 1
    for start in range(0, len(paths), count):
        group = [paths[index % len(paths)] for index in range(start, start + count)]
        images = [_pixels(path, channels == 1, sizes) for path in group]
        if len({image.shape for image in images}) > 1:
            raise InputError(f"{group[0]}: the images of a batch differ in size: give --image-size")
        array = np.stack(images)
        if x.dtype.is_float:
            array = (array / 255 - np.array(how.mean or 0)) / np.array(how.std or 1)
        yield Sample(str(group[0]), np.moveaxis(array, -1, 1) if is_first else array)


def _image_input(model: CoreModel) -> tuple[Value, bool]:
    """The one input, and whether its channels come first."""
    inputs = as_called(model).inputs
    if len(inputs) == 1 and rank_of(x := inputs[0]) == 4:
        told = channel_axes(model.graph).get(x)
        axes = [axis for axis in (1, 3) if x.shape[axis] in (1, 3) and told in (axis, None)]
        if len(axes) == 1 and (x.dtype.is_float or x.dtype is DType.UINT8):
            return x, axes[0] == 1
    types = ", ".join(str(value.type) for value in inputs)
    raise InputError(
        f"images suit one input of floats or uint8 with 1 or 3 channels, but the model takes "
        f"{types}. Give arrays"
    )


def _pixels(path: Path, is_gray: bool, sizes: Sequence[Dim]) -> Array:
    """[height, width, channels], upright, and scaled and cropped about the centre to `sizes`."""
    from PIL import Image, ImageOps

    record_input(path)
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, and not scale it.
                image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
            image = image.convert("L" if is_gray else "RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"{path}: cannot be read as an image: {error}") from error
    pairs = list(zip(sizes, (image.height, image.width), strict=True))
    factor = next((size / own for size, own in pairs if isinstance(size, int)), 1)
    height, width = (n if isinstance(n, int) else max(round(own * factor), 1) for n, own in pairs)
    return np.atleast_3d(np.array(ImageOps.fit(image, (width, height))))
