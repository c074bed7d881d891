"""irimport and its peers, measured in one run: `python -m tests.benchmarks.peers [PART...]`.

The parts are files, nodes, torch and numpy. docs/performance.md says how to install the peers.
"""

import functools
import os
import shutil
import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.reference
import onnx_ir
import onnxruntime

import irimport
from tests.benchmarks import synthetic
from tests.benchmarks.measuring import peak_private_megabytes, report, side_by_side
from tests.support.corpus import corpus_model
from tests.support.exports import resnet18
from tests.support.models import assert_same, oracle, random_array

GIGABYTE = 2**30


def files(folder):
    source, copy, converted = folder / "big.onnx", folder / "copy", folder / "big.irm"
    synthetic.write_inline(source, GIGABYTE)
    os.sync()
    opening = {
        "irimport": lambda: [node.op_type for node in irimport.load(source).graph.nodes],
        "onnx.load": lambda: [node.op_type for node in onnx.load(source).graph.node],
        "onnx_ir.load": lambda: [node.op_type for node in onnx_ir.load(source).graph],
    }
    report("Open 1 GB and list its nodes", side_by_side(opening, 3))

    def flushed_copy():
        shutil.copyfile(source, copy)
        with copy.open("rb+") as file:
            os.fsync(file.fileno())

    writing = {
        "irimport": lambda: irimport.save(irimport.convert(source), converted),
        "flushed copy": flushed_copy,
    }
    report("Convert 1 GB to .irm", side_by_side(writing, 5))
    print(f"  private memory: {peak_private_megabytes('convert', source):.0f} MB", flush=True)
    copy.unlink()
    synthetic.write_external(source, 5 * GIGABYTE)
    print(f"  for 5 GB of external data: {peak_private_megabytes('convert', source):.0f} MB")


def nodes(folder):
    small, large = folder / "small.onnx", folder / "large.onnx"
    rivals = {
        "irimport": lambda: irimport.convert(large),
        "onnx_ir.load": lambda: onnx_ir.load(large),
        "irimport on 10,000": lambda: irimport.convert(small),
    }
    for name, steps in synthetic.CHAINS.items():
        synthetic.write_chain(small, 10_000, steps)
        synthetic.write_chain(large, 100_000, steps)
        irimport.convert(small)
        times = side_by_side(rivals, 9)
        growth = times["irimport"] / times.pop("irimport on 10,000")
        report(f"Convert 100,000 nodes, {name}", times)
        print(f"  {growth:.1f} times the cost of 10,000")


def workloads():
    def tokens(*shape):
        words = np.random.default_rng(0).integers(1000, 20000, shape)
        ones = np.ones(shape, np.int64)
        return {"input_ids": words, "attention_mask": ones, "token_type_ids": 0 * ones}

    yield "MiniLM 1x16", corpus_model("minilm"), tokens(1, 16)
    yield "MiniLM 8x128", corpus_model("minilm"), tokens(8, 128)
    yield "ResNet-18 1x3x224x224", resnet18(False), {"image": random_array((1, 3, 224, 224))}


def torch(folder):
    import torch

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


def numpy(folder):
    for work, path, feeds in workloads():
        reference = onnx.reference.ReferenceEvaluator(str(path))
        rivals = {
            "irimport": functools.partial(irimport.build(path), **feeds),
            "onnx.reference": functools.partial(reference.run, None, feeds),
        }
        assert_same([rivals["irimport"]()], oracle(path, feeds), atol=1e-3)
        report(f"Run {work} in NumPy", side_by_side(rivals, 3, burst=2))


def main(names):
    warnings.simplefilter("ignore")
    packages = "numpy", "onnx", "onnx_ir", "onnxruntime", "torch", "onnx2pytorch", "onnx2fx"
    print(", ".join(f"{name} {metadata.version(name)}" for name in packages))
    parts = {part.__name__: part for part in (files, nodes, torch, numpy)}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
