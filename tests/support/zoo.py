"""Tiny models of many architectures, each exported from PyTorch once into the cache.

A name is one of `NAMES`. "NAME.dynamo" and "NAME.torchscript" choose the exporter. Parametrize a
test with `ZOO`: `SAMPLE` runs with the slow tests, and the others are exhaustive.
"""

import importlib
import warnings

import onnx
import pytest
from onnx import numpy_helper

from tests.support.cases import read_case
from tests.support.corpus import cached, needs

SAMPLE = ("gpt2", "bart", "lstm", "yolo")
NAMES = (
    *SAMPLE,
    *("albert", "bert", "deberta_v2", "distilbert", "electra", "modernbert", "mpnet", "roberta"),
    *("bloom", "falcon", "gemma2", "gpt_neox", "llama", "llama_cache", "mixtral", "opt", "phi"),
    *("qwen3", "marian", "t5", "whisper", "encodec", "hubert", "vits", "wav2vec2"),
    *("beit", "clip", "convnext", "detr", "dinov2", "mobilenet_v2", "resnet", "rt_detr"),
    *("segformer", "siglip", "swin", "vit", "dit", "unet2d_condition", "vae"),
    *("gru", "nn_transformer", "unet"),
)
FOLDED = (
    *("gemma2", "whisper", "encodec", "hubert", "vits", "wav2vec2", "beit", "detr", "dinov2"),
    *("mobilenet_v2", "resnet", "rt_detr", "segformer", "siglip", "swin", "yolo"),
)
"""The exporter has folded some of their weights, so the file cannot give the `state_dict` back."""
ZOO = [
    pytest.param(name, marks=pytest.mark.slow if name in SAMPLE else pytest.mark.exhaustive)
    for name in NAMES
]


def architecture(name):
    """How the model is made and called: see `architectures.Architecture`."""
    needs("torch")
    catalogue = importlib.import_module("tests.support.architectures").ARCHITECTURES
    return catalogue[name.partition(".")[0]]


def zoo_model(name):
    """The path of the ONNX file."""
    found, exporter = architecture(name), name.partition(".")[2]

    def make(folder):
        with warnings.catch_warnings(action="ignore"):
            module = found.original()
            found.export(module, folder / "model.onnx", exporter or found.exporter)
        read = {value.name for value in onnx.load(folder / "model.onnx").graph.input}
        for number, inputs in enumerate(found.examples()):
            given = [tensor for key, tensor in inputs.items() if key in read]
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for role, tensors in (("input", given), ("output", module(*inputs.values()))):
                for index, tensor in enumerate(tensors):
                    proto = numpy_helper.from_array(tensor.detach().numpy())
                    onnx.save_tensor(proto, data / f"{role}_{index}.pb")

    return cached(f"zoo-1-{name}", make) / "model.onnx"


def zoo_case(name, rtol=1e-3, atol=1e-4):
    """The model with the original's results at two sizes. The exporter saw the first."""
    return read_case(zoo_model(name).parent, rtol, atol)


def original(name):
    """A new module of the original class, with the file's weights. It returns a tuple."""
    return architecture(name).original()
