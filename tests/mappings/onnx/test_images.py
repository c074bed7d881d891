import io
import sys

import numpy as np
import pytest
from PIL import Image

import irimport
from tests.support.models import assert_gives, node_model, random_array

PIXELS = random_array((4, 5, 3), np.uint8)


def decoding(pixels, format="PNG", end=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    data = np.frombuffer(file.getvalue()[:end], np.uint8)
    return node_model("ImageDecoder", [data], opset=20, **options)


def test_channel_orders():
    assert_gives(*decoding(PIXELS), [PIXELS])
    assert_gives(*decoding(PIXELS, pixel_format="BGR"), [PIXELS[..., ::-1]])
    assert_gives(*decoding(PIXELS[..., 0]), [PIXELS[..., [0, 0, 0]]])


def test_deep_gray_is_scaled():
    deep = np.array([[0, 0x1234, 0xFFFF]], np.uint16)
    expected = np.array([[[0], [0x12], [0xFF]]], np.uint8)
    assert_gives(*decoding(deep, pixel_format="Grayscale"), [expected])


@pytest.mark.parametrize("options", [{"format": "GIF"}, {"end": 50}, {"end": 0}])
def test_what_cannot_be_decoded_is_empty(options):
    assert_gives(*decoding(PIXELS, **options), [np.zeros((0, 0, 3), np.uint8)])


def test_missing_pillow_names_the_extra(monkeypatch):
    model, feeds = decoding(PIXELS)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(irimport.RunError, match=r"irimport\[image\]"):
        irimport.build(model)(**feeds)
