"""MiniLM as onnxruntime's own optimizers and quantizers rewrite it, with their fused operators."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import irimport
from tests.support.corpus import cached, corpus_inputs, corpus_model
from tests.support.models import (
    NUMPY_TARGETS,
    assert_matches_oracle,
    assert_same,
    node_model,
    oracle,
)
from tests.support.quantizing import quantize_statically


def by_session(source, result):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    onnxruntime.InferenceSession(str(source), options)


def by_transformers(source, result, *, multi_head=False):
    from onnxruntime.transformers import fusion_options, optimizer

    options = fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = multi_head
    options.enable_gelu_approximation = multi_head
    model = optimizer.optimize_model(str(source), "bert", 12, 384, options, opt_level=0)
    model.save_model_to_file(str(result))


def dynamically(source, result):
    from onnxruntime.quantization import quantize_dynamic

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, result, extra_options=options)


def statically(source, result):
    quantize_statically(source, result, corpus_inputs("minilm")[:1], "QOperator")


def to_bits(source, result, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source)
    if "op_types_to_quantize" in options:  # The quantizer raises the opset, and converts nothing.
        model = onnx.version_converter.convert_version(model, 21)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(result))


RECIPES = {
    "session": ("minilm", by_session),
    "transformers": ("minilm", by_transformers),
    "multi_head": ("minilm", functools.partial(by_transformers, multi_head=True)),
    "four_bits": ("minilm", to_bits),
    "four_bit_embeddings": (
        "minilm",
        functools.partial(to_bits, op_types_to_quantize=("MatMul", "Gather"), is_symmetric=True),
    ),
    "quantized_session": ("minilm_quantized", by_session),
    "quantized_transformers": ("transformers", dynamically),
    "quantized_statically": ("minilm", statically),
}


def rewritten(name):
    if name not in RECIPES:
        return corpus_model(name)
    origin, rewrite = RECIPES[name]
    folder = cached(
        f"minilm-{name}-onnxruntime-{onnxruntime.__version__}",
        lambda folder: rewrite(rewritten(origin), folder / "model.onnx"),
    )
    return folder / "model.onnx"


FUSED = {
    "session": {"LayerNormalization", "FusedMatMul", "BiasGelu"},
    "transformers": {"EmbedLayerNormalization", "Attention", "SkipLayerNormalization"},
    "multi_head": {"MultiHeadAttention", "FastGelu"},
    "four_bits": {"MatMulNBits"},
    "four_bit_embeddings": {"GatherBlockQuantized", "MatMulNBits"},
    "quantized_session": {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "Gelu"},
    "quantized_transformers": {"QEmbedLayerNormalization", "QAttention"},
    "quantized_statically": {"QLinearAdd", "QLinearMul", "QLinearSoftmax"},
}
QUANTIZES_ACTIVATIONS = [name for name in RECIPES if name.startswith("quantized")]


def assert_close_codes(actual, expected):
    """Floats match. Of 8-bit codes, the few that lie on the edge between two may differ by one."""
    if expected.dtype.itemsize > 1:
        assert_same(actual, expected, rtol=0, atol=1e-3)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01


def model_of(name):
    model = onnx.load(rewritten(name))
    assert FUSED[name] <= {node.op_type for node in model.graph.node}
    return model


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in QUANTIZES_ACTIVATIONS])
def test_matches_onnxruntime(name):
    model = model_of(name)
    for feeds in corpus_inputs("minilm"):
        assert_matches_oracle(model, feeds, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("name", "most"), [("minilm_quantized", 300), ("four_bits", 170)])
def test_quantized_layers_stay_whole(name, most):
    assert len(irimport.convert(rewritten(name)).graph.nodes) <= most


@pytest.mark.parametrize("name", QUANTIZES_ACTIVATIONS)
def test_each_fused_node_matches_onnxruntime(name):
    """One code that rounds the other way changes all that follows, so nodes are fed one by one."""
    model = model_of(name)
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type in FUSED[name]]
    feeds = corpus_inputs("minilm")[1]
    names = sorted({v for n in nodes for v in [*n.input, *n.output]} - {"", *values, *feeds})
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=value) for value in names)
    values |= feeds | dict(zip(names, oracle(model, feeds), strict=True))
    for node in nodes:
        alone, given = node_model(
            f"{node.domain}::{node.op_type}",
            [values.get(value) for value in node.input],
            opset=1,
            outputs=len(node.output),
        )
        alone.graph.node[0].attribute.extend(node.attribute)
        for target in NUMPY_TARGETS:
            results = irimport.backend.prepare(alone, target=target).run(given)
            for result, value in zip(results, node.output, strict=True):
                assert_close_codes(result, values[value])
