"""SmolLM2-135M in PyTorch and in onnxruntime: `python -m tests.benchmarks.decoding`."""

import functools

import onnxruntime
import torch

import irimport
from tests.benchmarks.measuring import report, side_by_side
from tests.support import genai
from tests.support.models import assert_same

PROMPT = 256


def decoding(folder=None):
    path = genai.built("smollm2", "fp32")
    model, session = irimport.convert(path), onnxruntime.InferenceSession(path)
    module, dialogue = irimport.build(model, "torch"), genai.Dialogue(model, 1, 64)
    steps = [(f"a prompt of {PROMPT} tokens", PROMPT, 3), (f"one token after {PROMPT}", 1, 15)]
    for work, length, rounds in steps:
        feeds = dialogue.feeds(length)
        tensors = {name: torch.from_numpy(array) for name, array in feeds.items()}
        rivals = {
            "irimport": functools.partial(module, **tensors),
            "onnxruntime": functools.partial(session.run, None, feeds),
        }
        dialogue.keep(expected := rivals["onnxruntime"]())
        with torch.no_grad():
            assert_same(rivals["irimport"]()[0].numpy(), expected[0], rtol=1e-3, atol=1e-2)
            report(f"Run SmolLM2-135M in torch on {work}", side_by_side(rivals, rounds, burst=3))


if __name__ == "__main__":
    decoding()
