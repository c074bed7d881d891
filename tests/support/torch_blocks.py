"""Transformer blocks as people write them in PyTorch. Each maker gives a module and an input."""

import math

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, CONTEXT = 32, 4, 16


class Attention(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style = style
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("seen", torch.ones(1, 1, CONTEXT, CONTEXT).tril())

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = (
            part.view(batch, length, HEADS, -1).transpose(1, 2)
            for part in self.project(x).split(WIDTH, dim=2)
        )
        if self.style == "sdpa":
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        elif self.style == "padded":  # Some rows of this mask hide every key.
            mask = (x[:, None, :, :1] > -1) & (x[:, None, None, :, 1] > -1)
            mixed = functional.scaled_dot_product_attention(q, k, v, mask)
        else:
            scores = q @ k.transpose(-2, -1) * (1 / math.sqrt(WIDTH // HEADS))
            scores = scores.masked_fill(self.seen[:, :, :length, :length] == 0, -math.inf)
            mixed = scores.softmax(-1) @ v
        return self.merge(mixed.transpose(1, 2).reshape(batch, length, WIDTH))


class GPTBlock(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention(style))
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU("tanh"),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed(x)


class Hidden(nn.Module):
    """The last hidden state of a model of the transformers library."""

    def __init__(self, model, keyword, **options):
        super().__init__()
        self.model, self.keyword, self.options = model, keyword, options

    def forward(self, x):
        return self.model(**{self.keyword: x}, **self.options).last_hidden_state


def _randomized(module):
    """Scales of 1 and biases of 0 would hide a mistake, and exporters drop or merge them."""
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.3)
    return module, torch.randn(2, 7, WIDTH)


def gpt(style):
    return _randomized(GPTBlock(style))


def gpt2(style):
    import transformers

    config = transformers.GPT2Config(
        n_embd=WIDTH, n_head=HEADS, n_layer=1, n_positions=CONTEXT, attn_implementation=style
    )
    return _randomized(Hidden(transformers.GPT2Model(config), "inputs_embeds", use_cache=False))


def llama(style):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_attention_heads=HEADS,
        num_key_value_heads=HEADS // 2,
        num_hidden_layers=1,
        attn_implementation=style,
    )
    return _randomized(Hidden(transformers.LlamaModel(config), "inputs_embeds", use_cache=False))


def whisper(style):
    import transformers

    model = transformers.WhisperModel.from_pretrained(
        "openai/whisper-tiny", attn_implementation=style
    )
    return Hidden(model.encoder, "input_features"), torch.randn(2, 80, 3000)
