"""One token of SmolLM2-135M in PyTorch, beside transformers' own model in float32."""

import functools

import torch

import irimport
from tests.benchmarks.measuring import report, side_by_side
from tests.support import genai
from tests.support.corpus import needs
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


def peers_step(feeds):
    """The same step of transformers' own model, as a function that gives the logits."""
    transformers = needs("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(genai.smollm2(), dtype=torch.float32)
    tensors = {name: torch.from_numpy(array) for name, array in feeds.items()}
    cache = transformers.DynamicCache()
    past = [
        [tensors.pop(f"past_key_values.{layer}.{part}") for part in ("key", "value")]
        for layer in range(model.config.num_hidden_layers)
    ]
    for layer, pair in enumerate(past):
        cache.update(*pair, layer)

    def step():
        for layer, (keys, values) in zip(cache.layers, past, strict=True):
            layer.keys, layer.values = keys, values
        return model(**tensors, past_key_values=cache).logits

    return step


@torch.no_grad()
def decoding(folder):
    feeds, logits = step_after_the_prompt(genai.built("smollm2", "fp32"))
    peer = peers_step(feeds)
    assert_same(peer().numpy(), logits, rtol=0, atol=0.01)
    for row, (precision, passes, dtype, atol) in ROWS.items():
        path = genai.built("smollm2", precision)
        feeds, logits = step_after_the_prompt(path)
        tensors = {name: torch.from_numpy(array) for name, array in feeds.items()}
        tensors = {k: x.to(dtype) if x.is_floating_point() else x for k, x in tensors.items()}
        for target in ("torch.nn", "torch"):
            module = irimport.build(path, target, passes=passes).to(dtype)
            rivals = {"irimport": functools.partial(module, **tensors), "transformers": peer}
            assert_same(module(**tensors)[0].float().numpy(), logits, rtol=0, atol=atol)
            report(f"One token, {row}, {target}", side_by_side(rivals, 15, burst=3))


PARTS = (decoding,)
