"""Importing and running small models, beside other importers and runtimes."""

import functools
import sys
from unittest import mock

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import torch
import transformers

import irimport
from tests.benchmarks.measuring import report, side_by_side
from tests.support.corpus import corpus_model
from tests.support.exports import resnet18
from tests.support.models import assert_same, oracle, random_array


def workloads():
    def tokens(*shape):
        words = np.random.default_rng(0).integers(1000, 20000, shape)
        ones = np.ones(shape, np.int64)
        return {"input_ids": words, "attention_mask": ones, "token_type_ids": 0 * ones}

    yield "MiniLM 1x16", corpus_model("minilm"), tokens(1, 16)
    yield "MiniLM 8x128", corpus_model("minilm"), tokens(8, 128)
    yield "ResNet-18 1x3x224x224", resnet18(False), {"image": random_array((1, 3, 224, 224))}


def flat_module(folder):
    # onnx2pytorch imports torchvision for ops that these models do not have.
    for name in ("torchvision", "torchvision.io", "torchvision.ops"):
        sys.modules.setdefault(name, mock.Mock())
    import onnx2fx
    import onnx2pytorch

    builders = {
        "irimport": lambda path: irimport.build(path, "torch"),
        "onnx2pytorch": lambda path: onnx2pytorch.ConvertModel(onnx.load(path), experimental=True),
        "onnx2fx": lambda path: onnx2fx.convert(str(path)),
    }
    for work, path, feeds in workloads():
        tensors, expected = [torch.from_numpy(x) for x in feeds.values()], oracle(path, feeds)
        session = onnxruntime.InferenceSession(path)
        rivals = {"onnxruntime": functools.partial(session.run, None, feeds)}
        with torch.no_grad():
            for name, build in builders.items():
                try:
                    rivals[name] = functools.partial(build(path).eval(), *tensors)
                    assert_same([rivals[name]().numpy()], expected, atol=1e-3)
                except Exception as error:
                    if name == "irimport":
                        raise
                    rivals.pop(name, None)
                    print(f"  {name} fails on {work}: {str(error).splitlines()[0][:80]}")
            report(f"Run {work} in torch", side_by_side(rivals, 21, burst=3))
    for name, rounds in (("minilm", 7), ("piper", 3)):
        rivals = {key: functools.partial(b, corpus_model(name)) for key, b in builders.items()}
        slow = side_by_side({"onnx2fx": rivals.pop("onnx2fx")}, 1) if name == "piper" else {}
        report(f"{name} to a torch module", side_by_side(rivals, rounds) | slow)


def numpy_target(folder):
    for work, path, feeds in workloads():
        reference = onnx.reference.ReferenceEvaluator(str(path))
        rivals = {
            "irimport": functools.partial(irimport.build(path), **feeds),
            "onnx.reference": functools.partial(reference.run, None, feeds),
        }
        assert_same([rivals["irimport"]()], oracle(path, feeds), atol=1e-3)
        report(f"Run {work} in NumPy", side_by_side(rivals, 3, burst=2))


def module_tree(folder):
    module = irimport.build(corpus_model("minilm"), "torch.nn")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    bert = transformers.BertModel.from_pretrained(name, add_pooling_layer=False).eval()
    for work, _, feeds in list(workloads())[:2]:
        tensors = {key: torch.from_numpy(x) for key, x in feeds.items()}
        rivals = {
            "irimport": functools.partial(module, **tensors),
            "transformers": lambda tensors=tensors: bert(**tensors).last_hidden_state,
        }
        with torch.no_grad():
            assert_same(*(run().numpy() for run in rivals.values()), atol=1e-3)
            report(f"Run {work} in torch.nn", side_by_side(rivals, 21, burst=3))


PARTS = (flat_module, module_tree, numpy_target)
