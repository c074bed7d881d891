"""Every figure in the docs: `python -m tests.benchmarks [PART...]`. See docs/performance.md."""

import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import pytest

from tests.benchmarks import (
    converting,
    counting,
    decoding,
    exported_programs,
    partitioning,
    quantizing,
    running,
    simplifying,
    tflite_output,
)

FILES = (
    counting,
    converting,
    exported_programs,
    running,
    decoding,
    simplifying,
    quantizing,
    partitioning,
    tflite_output,
)
PARTS = {part.__name__: part for file in FILES for part in file.PARTS}
PACKAGES = (
    "numpy onnx onnx_ir onnxruntime torch transformers jax onnx2pytorch onnx2fx onnxsim onnxslim "
    "onnxscript"
)


def main(names):
    if not PARTS.keys() >= set(names):
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    warnings.simplefilter("ignore")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES.split()))
    unfinished = []
    for name in names or PARTS:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                PARTS[name](Path(folder))
            except pytest.skip.Exception as missing:
                print(missing.msg)
                unfinished.append(name)
    if unfinished:
        sys.exit(f"A model or a package was missing in {', '.join(unfinished)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
