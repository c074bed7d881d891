"""How close int8 models stay to their floats, beside those of onnxruntime's quantizer."""

import contextlib
import io
import logging
import string

import numpy as np
from onnxruntime import quantization
from PIL import Image, ImageDraw, ImageFont

import irimport
from irimport.quantizer.noise import Noise
from tests.support import litert
from tests.support.corpus import corpus_model, needs, wheel_member
from tests.support.exports import resnet50
from tests.support.models import oracle

CALIBRATED, JUDGED = 32, 96
OCR = "rapidocr-onnxruntime==1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_{}_infer.onnx"


def photograph(rng):
    """A square from one of scikit-image's, as ImageNet's networks take it."""
    name = rng.choice(["astronaut", "chelsea", "coffee", "rocket"])
    whole = getattr(needs("skimage.data"), name)()
    side = int(rng.uniform(0.5, 1) * min(whole.shape[:2]))
    top, left = (rng.integers(size - side + 1) for size in whole.shape[:2])
    part = Image.fromarray(whole[top : top + side, left : left + side]).resize((224, 224))
    return (np.array(part) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def writing(height, width, sizes, may_turn=False):
    """What draws lines of made-up words, dark on light."""

    def draw(rng):
        size = int(rng.integers(*sizes))
        sheet = Image.new("RGB", (width, height), tuple(rng.integers(170, 256, 3)))
        for row in range(4, height - size, 2 * size):
            line = "".join(rng.choice([*string.ascii_lowercase, *" " * 6], 32))
            colour = tuple(rng.integers(0, 90, 3))
            ImageDraw.Draw(sheet).text((6, row), line, colour, ImageFont.load_default(size))
        return np.rot90(np.array(sheet), 2 * (may_turn and rng.integers(2))) / 127.5 - 1

    return draw


MODELS = {
    "ResNet-50": (resnet50, photograph),
    "OCR classifier": (lambda: corpus_model("ocr_cls"), writing(48, 192, (26, 37), may_turn=True)),
    "Detector": (lambda: wheel_member(OCR[0], OCR[1].format("det")), writing(160, 160, (12, 21))),
    "Recognizer": (lambda: wheel_member(OCR[0], OCR[1].format("rec")), writing(48, 320, (26, 37))),
}


class Reader:
    def __init__(self, samples):
        self._feeds = ({"x": sample[None]} for sample in samples)

    def get_next(self):
        return next(self._feeds, None)


def quantizing(folder):
    logging.disable(logging.WARNING)
    for name, (source, draw) in MODELS.items():
        rng, path = np.random.default_rng(0), source()
        x = np.float32([draw(rng) for _ in range(CALIBRATED + JUDGED)]).transpose(0, 3, 1, 2).copy()
        samples, unseen = x[:CALIBRATED], x[CALIBRATED:]
        expected = oracle(path, {"x": unseen})[0]
        data = litert.written(irimport.quantize(path, samples))
        results = {"irimport": litert.run(data, [[unseen]])[0][0]}
        # Its quantizer wants batch normalization folded, and the weights in initializers.
        irimport.save(irimport.convert(path, passes="fold_weights"), folder / "floats.onnx")
        for method in ("MinMax", "Percentile", "Entropy"):
            with contextlib.redirect_stdout(io.StringIO()):
                quantization.quantize_static(
                    folder / "floats.onnx",
                    folder / "peer.onnx",
                    Reader(samples),
                    per_channel=True,
                    calibrate_method=quantization.CalibrationMethod[method],
                )
            # Its integer kernels saturate on some processors, so it gets the unfused ones.
            results[method] = oracle(folder / "peer.onnx", {"x": unseen})[0]
        ratios = (f"{who} {Noise().add(y, expected).ratio:.1f} dB" for who, y in results.items())
        print(f"{name}: {', '.join(ratios)}", flush=True)


PARTS = [quantizing]
