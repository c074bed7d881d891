"""Models as onnxruntime's static quantizer writes them."""

import types

import numpy as np
import onnxruntime

from tests.support.corpus import cached
from tests.support.exports import resnet18


def images(seed, size=64):
    return np.random.default_rng(seed).standard_normal((1, 3, size, size)).astype(np.float32)


def quantize_statically(source, result, feeds, format_, **options):
    """`format_` is "QDQ" or "QOperator", and `feeds` are the inputs to calibrate on."""
    from onnxruntime.quantization import QuantFormat, quantize_static

    samples = iter(feeds)
    reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
    quantize_static(source, result, reader, QuantFormat[format_], **options)


def quantized_resnet18(format_):
    """ResNet-18 in int8, with a scale for each channel of a weight."""

    def write(folder):
        feeds = [{"image": images(seed)} for seed in range(2)]
        source = resnet18(dynamo=False)
        quantize_statically(source, folder / "model.onnx", feeds, format_, per_channel=True)

    name = f"resnet18-{format_}-onnxruntime-{onnxruntime.__version__}"
    return cached(name, write) / "model.onnx"
