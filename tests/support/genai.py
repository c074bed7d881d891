"""Language models as onnxruntime-genai's builder writes them, and feeding them step by step."""

import importlib.util
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from tests.support.corpus import cached, needs, unavailable

WINDOW = 4
_WINDOWED = {"sliding_window": WINDOW, "head_dim": 32}
FAMILIES = {
    "llama": {},
    "mistral": _WINDOWED,
    "gemma2": _WINDOWED,
    "phi3": {"sliding_window": WINDOW, "original_max_position_embeddings": 64},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "granite": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
}


def built(name, precision):
    """The path of "smollm2", or of a tiny untrained model of one of `FAMILIES`."""

    def build(folder):
        needs("transformers")
        needs("onnxruntime.transformers")  # It adds to sys.path, which is restored below.
        if (package := importlib.util.find_spec("onnxruntime_genai")) is None:
            unavailable("onnxruntime-genai is not installed")
        scripts = str(Path(package.origin).with_name("models"))
        with mock.patch("sys.path", [scripts, *sys.path]), tempfile.TemporaryDirectory() as scratch:
            builder = importlib.import_module("builder")
            source = smollm2() if name == "smollm2" else _untrained(name, f"{scratch}/source")
            provider = "cuda" if precision == "fp16" else "cpu"
            arguments = None, source, str(folder), precision, provider, f"{scratch}/cache"
            options = builder.parse_extra_options(*arguments, ["hf_token=false"])
            builder.create_model(*arguments, **options)

    return cached(f"genai-{name}-{precision}", build) / "model.onnx"


def smollm2():
    """The folder of its checkpoint."""
    from huggingface_hub import snapshot_download

    wanted = ["config.json", "model.safetensors", "tokenizer*.json"]
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    except Exception as error:
        return unavailable(f"SmolLM2 cannot be downloaded: {error}")


def _untrained(family, folder):
    import tokenizers
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=96,
        hidden_size=128,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        initializer_range=0.1,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0),
        **FAMILIES[family],
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, "end"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
    tokenizer.save_pretrained(folder)
    return folder


def without_rounded_activations(path):
    """A copy beside `path` in which onnxruntime does not quantize the inputs of MatMulNBits."""
    model = onnx.load(path, load_external_data=False)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(model, copy := path.with_name("unrounded.onnx"))
    return copy


class Dialogue:
    """The feeds of one step after another, for a model whose heads have `head_size` features."""

    def __init__(self, model, batch, head_size):
        sizes = {"batch_size": batch, "kv_cache_dim": head_size, "past_sliding_length": WINDOW}
        self._outputs = [value.name for value in model.graph.outputs]
        self._batch, self._total = batch, 0
        self._caches = {
            value.name: np.zeros(
                [d if isinstance(d, int) else sizes.get(str(d), 0) for d in value.shape],
                value.dtype.numpy,
            )
            for value in model.graph.inputs
            if value.name.startswith("past")
        }

    def feeds(self, length):
        """The inputs for `length` more tokens."""
        self._total += length
        tokens = np.random.default_rng(self._total).integers(0, 96, (self._batch, length))
        mask = np.ones((self._batch, self._total), np.int64)
        return {"input_ids": tokens, "attention_mask": mask, **self._caches}

    def keep(self, outputs):
        """Take the caches from the outputs of a step."""
        by_ending = {n.partition(".")[2]: x for n, x in zip(self._outputs, outputs, strict=True)}
        self._caches = {name: by_ending[name.partition(".")[2]] for name in self._caches}
