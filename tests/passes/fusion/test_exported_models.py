"""What is recovered from the output of real exporters."""

import collections

import numpy as np
import pytest

import irimport
from tests.support import language_models
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.models import assert_gives, oracle, random_array
from tests.support.simplifying import only, op_types
from tests.support.torch_exports import exported

EXPORTERS = [("script", 14), ("dynamo", 18)]


def assert_has(model, **expected):
    counts = collections.Counter(op_types(model))
    assert {op_type: counts[op_type] for op_type in expected} == expected


def test_minilm():
    model = irimport.convert(corpus_model("minilm"))
    assert len(op_types(model)) <= 160
    assert_has(model, layer_norm=13, gelu=6, attention=6, linear=36, from_dims=0)
    assert str(model.graph.outputs[0].type) == "float32[batch_size, sequence_length, 384]"
    feeds = corpus_inputs("minilm")[1]
    assert_gives(model, feeds, oracle(corpus_model("minilm"), feeds), targets=["numpy"])


def test_magika():
    model = irimport.convert(corpus_model("magika"))
    assert_has(model, layer_norm=2, gelu=2, linear=2, softmax=1)
    feeds = corpus_inputs("magika")[1]
    assert_gives(model, feeds, oracle(corpus_model("magika"), feeds), targets=["numpy"])


def converted_block(*export):
    path = exported(*export)
    model = irimport.convert(path)
    for shape in [(1, 3, 32), (3, 11, 32)]:
        feeds = {"x": random_array(shape)}
        assert_gives(model, feeds, oracle(path, feeds), atol=1e-4)
    return model


@pytest.mark.parametrize(("exporter", "opset"), [*EXPORTERS, ("script", 20), ("dynamo", 23)])
@pytest.mark.parametrize("style", ["eager", "sdpa", "padded"])
def test_a_gpt_block(style, exporter, opset):
    model = converted_block("gpt", style, exporter, opset)
    assert_has(model, layer_norm=2, gelu=1, attention=1, linear=4, mul=0, transpose=4)
    assert only(model, "attention").params["causal"] == (style != "padded")
    assert str(model.graph.outputs[0].type) == "float32[batch, length, 32]"


@pytest.mark.parametrize("style", ["eager", "sdpa"])
def test_blocks_of_the_transformers_library(style):
    assert_has(converted_block("gpt2", style, "dynamo", 18), layer_norm=3, gelu=1, attention=1)
    assert_has(
        converted_block("llama", style, "dynamo", 18), rms_norm=3, glu=1, rotary=2, attention=1
    )


@pytest.mark.parametrize(("exporter", "opset"), EXPORTERS)
@pytest.mark.parametrize("style", ["eager", "sdpa"])
def test_the_encoder_of_whisper(style, exporter, opset):
    path = exported("whisper", style, exporter, opset)
    model = irimport.convert(path)
    assert_has(model, layer_norm=9, gelu=6, attention=4, linear=20)
    assert str(model.graph.outputs[0].type) == "float32[batch, 1500, 384]"
    feeds = {"x": random_array((1, 80, 3000)) * 0.5}
    assert_gives(model, feeds, oracle(path, feeds), targets=["numpy"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("family", "style", "variants", "counts"),
    [
        ("llama", "eager", {"grouped"}, {"rotary": 4, "glu": 2}),
        ("llama", "sdpa", {"grouped"}, {"rotary": 4, "glu": 2}),
        ("gemma2", "eager", {"grouped", "softcap"}, {"rotary": 4, "glu": 2}),
        ("gptj", "eager", set(), {"rotary": 4}),
        ("gpt_neox", "eager", set(), {"rotary": 4}),
        ("bloom", "eager", set(), {}),
        ("deberta-v2", "eager", set(), {}),
    ],
)
def test_language_models(family, style, variants, counts, dynamo):
    path = language_models.exported(family, dynamo, style)
    model = irimport.convert(path)
    assert_has(model, attention=2, softmax=0, **counts)
    for node in model.graph.nodes:
        if node.op_type == "attention":
            assert {name for name in node.op.traits.variants if node.params[name]} == variants
    mask = (np.arange(11) < [[11], [9], [4]]).astype(np.int64)
    feeds = {"tokens": random_array((3, 11), np.uint8) * mask, "mask": mask}
    assert_gives(model, feeds, oracle(path, feeds), targets=["numpy", "torch"], atol=1e-4)
