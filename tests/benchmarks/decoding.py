"""One token of SmolLM2-135M in PyTorch, beside onnxruntime on the float32 file."""

import functools

import onnxruntime
import torch

import irimport
from tests.benchmarks.measuring import report, side_by_side
from tests.support import genai
from tests.support.models import assert_same, oracle

PROMPT = 256
ROWS = {
    "fp32": ("fp32", [], torch.float32, 0.01),
    "fp16": ("fp16", [], torch.float16, 0.25),
    "int4, dequantize": ("int4", ["dequantize"], torch.float32, 0.01),
    "int4, packed, bfloat16": ("int4", [], torch.bfloat16, 2),
}
"""The file, the passes, the type of the module, and how far its logits may be off."""


def step_after_the_prompt(path):
    """The inputs of that step, and its logits."""
    exact = genai.without_rounded_activations(path)
    dialogue = genai.Dialogue(irimport.convert(path), 1, 64)
    dialogue.keep(oracle(exact, dialogue.feeds(PROMPT)))
    feeds = dialogue.feeds(1)
    return feeds, oracle(exact, feeds)[0].astype("float32")


def products_alone(module):
    """A function that calls each `nn.Linear` of the module on one row, and does nothing else."""
    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    rows = [torch.randn(1, 1, layer.in_features) for layer in layers]
    return lambda: [layer(row) for layer, row in zip(layers, rows, strict=True)]


def decoding(folder):
    path = genai.built("smollm2", "fp32")
    session = onnxruntime.InferenceSession(path)
    peer = functools.partial(session.run, None, step_after_the_prompt(path)[0])
    rivals = {"irimport": products_alone(irimport.build(path, "torch.nn")), "onnxruntime": peer}
    with torch.no_grad():
        report("One token, fp32, the nn.Linear layers alone", side_by_side(rivals, 15, burst=3))
    for row, (precision, passes, dtype, atol) in ROWS.items():
        path = genai.built("smollm2", precision)
        feeds, logits = step_after_the_prompt(path)
        tensors = {name: torch.from_numpy(array) for name, array in feeds.items()}
        tensors = {k: x.to(dtype) if x.is_floating_point() else x for k, x in tensors.items()}
        for target in ("torch.nn", "torch"):
            module = irimport.build(path, target, passes=passes).to(dtype)
            rivals = {"irimport": functools.partial(module, **tensors), "onnxruntime": peer}
            with torch.no_grad():
                assert_same(module(**tensors)[0].float().numpy(), logits, rtol=0, atol=atol)
                report(f"One token, {row}, {target}", side_by_side(rivals, 15, burst=3))


PARTS = (decoding,)
