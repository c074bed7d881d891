"""Quantized models: small ones in QDQ form, and those of onnxruntime's static quantizer."""

import types

import numpy as np
import onnxruntime
from onnx import numpy_helper

import irimport
from tests.support.codes import codes
from tests.support.corpus import cached
from tests.support.exports import resnet18
from tests.support.models import NUMPY_TARGETS, parse, random_array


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


def with_arrays(model, **arrays):
    """`model`, which gets these initializers."""
    tensors = (numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items())
    model.graph.initializer.extend(tensors)
    return model


def qdq_model(body, *, y_scale=0.05, y_zero=-5, dtype=np.int8):
    """From codes to codes, by way of `body`, which makes the floats `y` of the floats `x`.

    It may use filters `w`, a matrix `m`, a bias `b`, and the same with their scales along the
    other axis, `w_turned` and `m_turned`. Every size is 4 but the batch's and the window's.
    """
    kind = np.dtype(dtype).name
    model = parse(f"""g({kind}[N, 4, 4, 4] codes) => ({kind} result)
        <float one = {{1}}, float minus_one = {{-1}}, float[4] twice = {{1, 1, 2, 2}},
         int64[8] pads = {{0, 0, 1, 0, 0, 0, 0, 2}}> {{
        x = DequantizeLinear(codes, x_scale, x_zero)
        w = DequantizeLinear <axis = 0> (filters, scales)
        w_turned = DequantizeLinear <axis = 1> (filters, scales, zeros)
        m = DequantizeLinear <axis = 1> (matrix, scales, zeros)
        m_turned = DequantizeLinear <axis = 0> (matrix, scales, zeros)
        b = DequantizeLinear <axis = 0> (bias, bias_scales)
        {body}
        result = QuantizeLinear(y, y_scale, y_zero)
    }}""")
    scales = np.float32([0.001, 0.002, 0.003, 0.004])
    return with_arrays(
        model,
        x_scale=np.float32(0.02),
        x_zero=dtype(3),
        y_scale=np.float32(y_scale),
        y_zero=dtype(y_zero),
        filters=codes((4, 4, 3, 3), np.int8),
        matrix=codes((4, 4), np.int8, 1),
        scales=scales,
        zeros=np.int8([0, 9, -20, 1]),
        bias=codes(4, np.int16).astype(np.int32),
        bias_scales=np.float32(0.02) * scales,
        float_b=random_array(4),
    )


def assert_within_a_code(model, passes, codes_off=1):
    """A `qdq_model` after `passes`, which move few of its results, and none far."""
    before = irimport.convert(model)
    after = irimport.convert(before, passes=passes)
    x = codes((3, 4, 4, 4), np.int8).astype(before.graph.inputs[0].dtype.numpy)
    expected = irimport.build(before)(x)
    for target in NUMPY_TARGETS:
        actual = irimport.build(after, target)(x)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        errors = np.abs(actual.astype(int) - expected)
        assert errors.max() <= codes_off and errors.sum() <= 1 + errors.size / 8
    return after


def op_types(model):
    return [node.op_type for node in model.graph.nodes]
