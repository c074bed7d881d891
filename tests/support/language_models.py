"""Tiny untrained models of the transformers library, exported once into the cache."""

import warnings

from tests.support.corpus import cached, needs

_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
CONFIGS = {
    "llama": _LLAMA,
    "gemma2": _LLAMA | {"sliding_window": 4, "attn_logit_softcapping": 2.0},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "gptj": {"n_embd": 32, "n_layer": 2, "n_head": 4, "rotary_dim": 4, "n_positions": 64},
    "gpt_neox": _LLAMA | {"rotary_pct": 0.5},
    "deberta-v2": _LLAMA
    | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
}


def exported(family, dynamo, attention="eager"):
    """The path of a model of two layers, with the inputs `tokens` and `mask` [batch, length]."""
    torch, transformers = needs("torch"), needs("transformers")
    if dynamo:
        needs("onnxscript")

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
            config = transformers.AutoConfig.for_model(
                family, vocab_size=50, initializer_range=0.2, **special, **CONFIGS[family]
            )
            config.use_cache = False
            self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

        def forward(self, tokens, mask):
            return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state

    def export(folder):
        torch.manual_seed(0)
        axes, names = {0: "batch", 1: "length"}, ["tokens", "mask"]
        inputs = torch.randint(3, 50, (2, 7)), torch.ones(2, 7, dtype=torch.int64).triu()
        options = (
            {"dynamic_shapes": [axes, axes], "external_data": False, "verbose": False}
            if dynamo
            else {"dynamic_axes": dict.fromkeys(names, axes)}
        )
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                Wrapper().eval(),
                inputs,
                folder / "model.onnx",
                dynamo=dynamo,
                input_names=names,
                opset_version=18,
                **options,
            )

    return (
        cached(f"{family}-{attention}-{dynamo}-{transformers.__version__}", export) / "model.onnx"
    )
