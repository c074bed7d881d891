"""Writing .tflite files, beside onnx2tf. `ONNX2TF` names its program, in a venv of its own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.benchmarks.measuring import report, side_by_side
from tests.support.corpus import corpus_model, ocr_recognizer
from tests.support.exports import resnet18


def _models():
    """The first is there twice: one run of each converter compiles its bytecode."""
    yield None, corpus_model("ocr_cls"), {"x": (1, 3, 48, 192)}
    tokens = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (1, 128))
    yield "MiniLM", corpus_model("minilm"), tokens
    yield "Magika", corpus_model("magika"), {"bytes": (1, 2048)}
    yield "ResNet-18", resnet18(dynamo=False), {"image": (1, 3, 224, 224)}
    yield "OCR classifier", corpus_model("ocr_cls"), {"x": (1, 3, 48, 192)}
    yield "OCR recognizer", ocr_recognizer(), {"x": (1, 3, 48, 320)}


_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def _cost(*command, folder):
    """Seconds, seconds of CPU, and peak megabytes. Our own child would inherit our peak."""
    path = f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}"
    cached = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    command, start = [sys.executable, "-c", _MEASURE, *map(str, command)], time.perf_counter()
    output = subprocess.check_output(command, cwd=folder, env=os.environ | cached | {"PATH": path})
    cpu, kilobytes = map(float, output.split())
    return time.perf_counter() - start, cpu, kilobytes * 1024 / 1e6


def _ready(path):
    from tests.support.litert import litert

    interpreter = litert.Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], np.ones(each["shape"], each["dtype"]))
    return interpreter.invoke


def tflite_files(folder):
    """Both write NHWC images, at fixed sizes. onnx2tf gets a copy, which it overwrites."""
    from tests.support.litert import operators

    if not (peer := os.environ.get("ONNX2TF")):
        pytest.skip("set ONNX2TF to the program onnx2tf")
    for name, source, shapes in _models():
        sizes = {key: ",".join(map(str, shape)) for key, shape in shapes.items()}
        copy, ours = shutil.copyfile(source, folder / "model.onnx"), folder / "ours.tflite"
        pins = [word for key, shape in sizes.items() for word in ("--shape", f"{key}={shape}")]
        convert = ["-m", "irimport", "convert", source, "-o", ours, *pins]
        own = _cost(sys.executable, *convert, "--pass", "channels_last:ends=true", folder=folder)
        pins = [f"{key}:{shape}" for key, shape in sizes.items()]
        other = _cost(peer, "-i", copy, "-o", folder / "peer", "-ois", *pins, folder=folder)
        if name is None:
            continue
        report(f"Convert {name}", {"irimport": own[0], "onnx2tf": other[0]})
        report("  CPU time", {"irimport": own[1], "onnx2tf": other[1]})
        print(f"  memory: {own[2]:.0f} MB; onnx2tf {other[2]:.0f} MB ({own[2] / other[2]:.3g})")
        files = {"irimport": ours, "onnx2tf": folder / "peer" / "model_float32.tflite"}
        counts = [operators(path.read_bytes()).total() for path in files.values()]
        print("  operators: {}; onnx2tf {}".format(*counts))
        rivals = {key: _ready(path) for key, path in files.items()}
        report("  a call in LiteRT", side_by_side(rivals, 100, collect=False))


PARTS = [tflite_files]
