"""The architectures of the zoo, with a width of 32 and two layers wherever they allow it."""

import functools
from collections.abc import Callable, Mapping

import attrs
import torch
from torch import nn

from tests.support.corpus import needs

SIZES = (
    {"batch": 2, "length": 7, "target": 5, "past": 4, "total": 11}
    | {"height": 32, "width": 64, "samples": 400},
    {"batch": 3, "length": 12, "target": 4, "past": 5, "total": 17}
    | {"height": 64, "width": 32, "samples": 650},
)


def _by_keyword(forward, inputs):
    return forward(**inputs)


@attrs.frozen
class Architecture:
    """`inputs` has a function that makes a tensor of a shape, and the shape, for each name."""

    make: Callable
    inputs: Mapping
    outputs: tuple = ("logits",)
    exporter: str = "torchscript"
    call: Callable = _by_keyword

    def original(self):
        """The module in eval mode. It takes its inputs by position. All its weights differ."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            module = self.make().eval()
            for key, tensor in module.state_dict().items():
                _randomize(key, tensor)
        inner = module.forward

        # A module around it would put its own name before every key.
        def forward(*tensors):
            result = self.call(inner, dict(zip(self.inputs, tensors, strict=True)))
            if isinstance(result, Mapping):
                names = self.outputs if self.outputs[0] in result else result
                return tuple(result[name] for name in names)
            return result if isinstance(result, tuple) else (result,)

        module.forward = forward
        return module

    def examples(self):
        """The inputs by name, for each of `SIZES`."""
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return [
                {
                    name: make([sizes.get(dim, dim) for dim in shape])
                    for name, (make, *shape) in self.inputs.items()
                }
                for sizes in SIZES
            ]

    def open_axes(self):
        """For each input, the names of its open dimensions by axis."""
        return {
            name: {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, str)}
            for name, (_, *shape) in self.inputs.items()
        }

    def export(self, module, path, exporter):
        needs("onnxscript")
        if exporter == "dynamo":
            shapes = (tuple(self.open_axes().values()),)
            options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
        else:
            options = {"dynamic_axes": self.open_axes(), "opset_version": 17}
        torch.onnx.export(
            module,
            tuple(self.examples()[0].values()),
            path,
            input_names=list(self.inputs),
            output_names=list(self.outputs),
            dynamo=exporter == "dynamo",
            **options,
        )


def _randomize(key, tensor):
    if not tensor.is_floating_point():
        return
    if tensor.ndim > 1:
        tensor.normal_(std=min(0.25, (len(tensor) / tensor.numel()) ** 0.5))
    elif key.endswith(("weight", "running_var", "scale")):
        tensor.uniform_(0.5, 1.5)
    else:
        tensor.uniform_(-0.3, 0.3)


def _ids(shape):
    return torch.randint(3, 50, shape)


def _mask(shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, -2:] = 0
    return mask


def _transformers(class_name, *settings, **more):
    """A setting that is a function makes a nested configuration of the library."""

    def make():
        library = needs("transformers")
        merged = functools.reduce(dict.__or__, settings, {}) | more
        class_ = getattr(library, class_name)
        return class_(
            class_.config_class(**{k: v(library) if callable(v) else v for k, v in merged.items()})
        )

    return make


def _diffusers(class_name, **settings):
    return lambda: getattr(needs("diffusers"), class_name)(**settings)


_CACHE = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]


def _with_cache(forward, inputs):
    cache = needs("transformers").DynamicCache()
    past = [inputs.pop(f"past_key_values.{name}") for name in _CACHE]
    for layer in range(2):
        cache.update(*past[2 * layer :][:2], layer)
    logits = forward(**inputs, past_key_values=cache, use_cache=True).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class Tagger(nn.Module):
    def __init__(self, class_, layers, directions):
        super().__init__()
        self.embed = nn.Embedding(99, 24)
        self.rnn = class_(24, 32, layers, batch_first=True, bidirectional=directions == 2)
        self.head = nn.Linear(directions * 32, 5)

    def forward(self, input_ids):
        states, _ = self.rnn(self.embed(input_ids))
        return self.head(states)


def _unit(before, after, size=3, stride=1):
    conv = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after), nn.SiLU())


class PartialStage(nn.Module):
    """Half of the channels go through residual units, and every step is kept."""

    def __init__(self, before, width):
        super().__init__()
        self.down, self.join = _unit(before, width, stride=2), _unit(2 * width, width, 1)
        self.units = nn.ModuleList([_unit(width // 2, width // 2), _unit(width // 2, width // 2)])

    def forward(self, x):
        kept = [*self.down(x).chunk(2, dim=1)]
        for unit in self.units:
            kept += [unit(kept[-1]) + kept[-1]]
        return self.join(torch.cat(kept, dim=1))


class Detector(nn.Module):
    """Boxes around the cells of two grids, from a distribution over 8 distances for each side."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([PartialStage(3, 16), PartialStage(16, 16)])
        self.heads = nn.ModuleList([nn.Conv2d(16, 37, 1), nn.Conv2d(16, 37, 1)])

    def forward(self, pixel_values):
        x, levels = pixel_values, []
        for level, (stage, head) in enumerate(zip(self.stages, self.heads, strict=True)):
            x = stage(x)
            batch, _, height, width = x.shape
            cells = head(x).flatten(2)
            odds = cells[:, :32].reshape(batch, 4, 8, -1).softmax(dim=2)
            sides = (odds * torch.arange(8.0).view(8, 1)).sum(dim=2)
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            centres = torch.stack([columns, rows]).flatten(1) + 0.5
            boxes = torch.cat([centres - sides[:, :2], centres + sides[:, 2:]], dim=1)
            levels.append(torch.cat([boxes * 2 ** (level + 1), cells[:, 32:].sigmoid()], dim=1))
        return torch.cat(levels, dim=2)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleList([self.block(3, 8), self.block(8, 16)])
        self.bottom = self.block(16, 32)
        self.up = nn.ModuleList([nn.ConvTranspose2d(32, 16, 2, 2), nn.ConvTranspose2d(16, 8, 2, 2)])
        self.decoder = nn.ModuleList([self.block(32, 16), self.block(16, 8)])
        self.head = nn.Conv2d(8, 3, 1)

    @staticmethod
    def block(before, after):
        norm = nn.InstanceNorm2d(after, affine=True)
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), norm, nn.PReLU())

    def forward(self, pixel_values):
        x, skipped = pixel_values, []
        for block in self.encoder:
            x = block(x)
            skipped.insert(0, x)
            x = nn.functional.max_pool2d(x, 2)
        x = self.bottom(x)
        for up, block, skip in zip(self.up, self.decoder, skipped, strict=True):
            x = block(torch.cat([up(x), skip], dim=1))
        return self.head(x)


_IDS, _MASK = (_ids, "batch", "length"), (_mask, "batch", "length")
_TEXT = {"input_ids": _IDS, "attention_mask": _MASK}
_PAIR = _TEXT | {"decoder_input_ids": (_ids, "batch", "target")}
_IMAGE = {"pixel_values": (torch.randn, "batch", 3, 32, 32)}
_OPEN_IMAGE = {"pixel_values": (torch.randn, "batch", 3, "height", "width")}
_AUDIO = {"input_values": (torch.randn, "batch", "samples")}
_LATENTS, _STEPS = (torch.randn, "batch", 4, 8, 8), (_ids, "batch")

_STACK = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_BLOCKS = _STACK | {"intermediate_size": 48}
_TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_ENCODER = _BLOCKS | _TOKENS | {"max_position_embeddings": 64}
_DECODER = _ENCODER | {"use_cache": False}
_GROUPED = _DECODER | {"num_key_value_heads": 2, "head_dim": 8}
_PATCHES = _BLOCKS | {"image_size": 32, "patch_size": 8}
_TWO_STACKS = {"d_model": 32} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 2, "ffn_dim": 48, "attention_heads": 4}.items()
}
_TRANSLATOR = _TWO_STACKS | _TOKENS | {"decoder_start_token_id": 1, "use_cache": False}
_WAVES = _BLOCKS | {
    "conv_dim": (16, 16),
    "conv_kernel": (10, 4),
    "conv_stride": (5, 4),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_STAGES = {"hidden_sizes": [16, 32], "depths": [2, 2]}
_RESNET = _STAGES | {"embedding_size": 8}
_TOWERS = {"text_config": _ENCODER, "vision_config": _PATCHES}
_SIMILARITIES = ("logits_per_image", "text_embeds", "image_embeds")
_BOXES = ("logits", "pred_boxes")


def _text(class_name, *settings, **more):
    return Architecture(_transformers(class_name, *settings, **more), _TEXT)


def _dynamo(architecture):
    return attrs.evolve(architecture, exporter="dynamo")


ARCHITECTURES = {
    "albert": _text(
        "AlbertForSequenceClassification", _ENCODER, embedding_size=16, num_hidden_layers=3
    ),
    "bert": Architecture(
        _transformers("BertForSequenceClassification", _ENCODER),
        _TEXT | {"token_type_ids": _MASK},
    ),
    "deberta_v2": _text(
        "DebertaV2ForTokenClassification",
        _ENCODER,
        relative_attention=True,
        position_buckets=8,
        position_biased_input=False,
        pos_att_type=["c2p", "p2c"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    ),
    "distilbert": _text(
        "DistilBertForMaskedLM", _TOKENS, dim=32, n_layers=2, n_heads=4, hidden_dim=48
    ),
    "electra": _text("ElectraForMaskedLM", _ENCODER, embedding_size=16),
    "modernbert": _text(
        "ModernBertForSequenceClassification",
        _ENCODER,
        num_hidden_layers=3,
        local_attention=8,
        cls_token_id=1,
        sep_token_id=2,
    ),
    "mpnet": _text("MPNetForSequenceClassification", _ENCODER),
    "roberta": _text("RobertaForMaskedLM", _ENCODER),
    "bloom": _text("BloomForCausalLM", _STACK, _TOKENS, use_cache=False),
    "falcon": _text("FalconForCausalLM", _DECODER),
    "gemma2": _text("Gemma2ForCausalLM", _GROUPED, sliding_window=4, attn_implementation="eager"),
    "gpt2": _text("GPT2LMHeadModel", _STACK, _TOKENS, n_positions=64, use_cache=False),
    "gpt_neox": _text("GPTNeoXForCausalLM", _DECODER),
    "llama": _text("LlamaForCausalLM", _GROUPED),
    "llama_cache": Architecture(
        _transformers("LlamaForCausalLM", _GROUPED),
        _TEXT
        | {"attention_mask": (_mask, "batch", "total"), "position_ids": _IDS}
        | {f"past_key_values.{name}": (torch.randn, "batch", 2, "past", 8) for name in _CACHE},
        ("logits", *(f"present.{name}" for name in _CACHE)),
        "dynamo",
        _with_cache,
    ),
    "mixtral": _dynamo(
        _text(
            "MixtralForCausalLM", _GROUPED, num_local_experts=4, experts_implementation="batched_mm"
        )
    ),
    "opt": _text("OPTForCausalLM", _DECODER, ffn_dim=48, word_embed_proj_dim=32),
    "phi": _text("PhiForCausalLM", _DECODER),
    "qwen3": _text("Qwen3ForCausalLM", _GROUPED, tie_word_embeddings=True),
    "bart": Architecture(
        _transformers("BartForConditionalGeneration", _TRANSLATOR, max_position_embeddings=64),
        _PAIR,
    ),
    "marian": Architecture(
        _transformers("MarianMTModel", _TRANSLATOR, max_position_embeddings=64), _PAIR
    ),
    "t5": Architecture(
        _transformers(
            "T5ForConditionalGeneration", _STACK, vocab_size=99, d_kv=8, d_ff=48, use_cache=False
        ),
        _PAIR,
    ),
    "whisper": Architecture(
        _transformers(
            "WhisperForConditionalGeneration",
            _TRANSLATOR,
            num_mel_bins=16,
            max_source_positions=20,
            max_target_positions=32,
        ),
        {
            "input_features": (torch.randn, "batch", 16, 40),
            "decoder_input_ids": _IDS,
            "decoder_attention_mask": _MASK,
        },
    ),
    "encodec": Architecture(
        _transformers(
            "EncodecModel",
            hidden_size=16,
            codebook_size=16,
            num_filters=4,
            sampling_rate=1000,
            target_bandwidths=[2.0],
            upsampling_ratios=[5, 2],
        ),
        {"input_values": (torch.randn, "batch", 1, "samples")},
        ("audio_values",),
    ),
    "hubert": Architecture(_transformers("HubertForCTC", _WAVES), _AUDIO),
    "vits": Architecture(
        _transformers(
            "VitsModel",
            _ENCODER,
            {"ffn_dim": 48, "flow_size": 16, "spectrogram_bins": 9},
            {"noise_scale": 0.0, "noise_scale_duration": 0.0},
            {"upsample_initial_channel": 16, "upsample_rates": [2], "upsample_kernel_sizes": [4]},
            {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3]]},
            {"prior_encoder_num_flows": 2, "prior_encoder_num_wavenet_layers": 2},
            {"duration_predictor_num_flows": 2, "depth_separable_num_layers": 2},
        ),
        _TEXT,
        ("waveform",),
    ),
    "wav2vec2": Architecture(_transformers("Wav2Vec2ForCTC", _WAVES), _AUDIO),
    "beit": Architecture(
        _transformers("BeitForImageClassification", _PATCHES, use_relative_position_bias=True),
        _IMAGE,
    ),
    "clip": Architecture(
        _transformers("CLIPModel", _TOWERS, projection_dim=16), _TEXT | _IMAGE, _SIMILARITIES
    ),
    "convnext": Architecture(
        _transformers("ConvNextForImageClassification", _STAGES, num_stages=2), _OPEN_IMAGE
    ),
    "detr": Architecture(
        _transformers(
            "DetrForObjectDetection",
            _TWO_STACKS,
            num_queries=6,
            backbone_config=lambda library: library.ResNetConfig(**_RESNET, out_indices=[2]),
        ),
        _OPEN_IMAGE,
        _BOXES,
    ),
    "dinov2": Architecture(
        _transformers("Dinov2Model", _PATCHES), _OPEN_IMAGE, ("last_hidden_state", "pooler_output")
    ),
    "mobilenet_v2": Architecture(
        _transformers(
            "MobileNetV2ForImageClassification", depth_multiplier=0.1, finegrained_output=False
        ),
        _IMAGE,
    ),
    "resnet": Architecture(_transformers("ResNetForImageClassification", _RESNET), _OPEN_IMAGE),
    "rt_detr": Architecture(
        _transformers(
            "RTDetrForObjectDetection",
            {"d_model": 32, "num_queries": 6, "num_feature_levels": 2, "feat_strides": [4, 8]},
            {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 32], "encoder_ffn_dim": 48},
            {"decoder_layers": 2, "decoder_in_channels": [32, 32], "decoder_ffn_dim": 48},
            encode_proj_layers=[1],
            backbone_config=lambda library: library.RTDetrResNetConfig(
                **_RESNET | {"depths": [1, 1]}, out_indices=[1, 2]
            ),
        ),
        {"pixel_values": (torch.randn, "batch", 3, 64, 64)},
        _BOXES,
    ),
    "segformer": Architecture(
        _transformers(
            "SegformerForSemanticSegmentation",
            _STAGES,
            {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "decoder_hidden_size": 16},
            {"patch_sizes": [7, 3], "strides": [4, 2], "sr_ratios": [2, 1], "mlp_ratios": [2, 2]},
        ),
        _IMAGE,
    ),
    "siglip": Architecture(_transformers("SiglipModel", _TOWERS), _TEXT | _IMAGE, _SIMILARITIES),
    "swin": Architecture(
        _transformers(
            "SwinForImageClassification",
            {"image_size": 32, "patch_size": 2, "window_size": 4},
            {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4]},
        ),
        _IMAGE,
    ),
    "vit": Architecture(_transformers("ViTForImageClassification", _PATCHES), _IMAGE),
    "dit": Architecture(
        _diffusers(
            "DiTTransformer2DModel",
            num_attention_heads=4,
            attention_head_dim=8,
            num_layers=2,
            sample_size=8,
            num_embeds_ada_norm=99,
        ),
        {"hidden_states": _LATENTS, "timestep": _STEPS, "class_labels": _STEPS},
        ("sample",),
        "dynamo",
    ),
    "unet2d_condition": Architecture(
        _diffusers(
            "UNet2DConditionModel",
            sample_size=8,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            block_out_channels=(16, 32),
            layers_per_block=1,
            attention_head_dim=2,
            cross_attention_dim=24,
            norm_num_groups=4,
        ),
        {
            "sample": _LATENTS,
            "timestep": _STEPS,
            "encoder_hidden_states": (torch.randn, "batch", "length", 24),
        },
        ("noise",),
    ),
    "vae": Architecture(
        _diffusers("AutoencoderKL", block_out_channels=(16,), norm_num_groups=4),
        {"sample": (torch.randn, "batch", 3, 8, 8)},
        ("decoded",),
    ),
    "gru": Architecture(lambda: Tagger(nn.GRU, 3, 1), {"input_ids": _IDS}),
    "lstm": Architecture(lambda: Tagger(nn.LSTM, 2, 2), {"input_ids": _IDS}),
    "nn_transformer": Architecture(
        lambda: nn.Transformer(32, 4, 2, 2, 48, batch_first=True),
        {"src": (torch.randn, "batch", "length", 32), "tgt": (torch.randn, "batch", "target", 32)},
        ("decoded",),
        "dynamo",
    ),
    "unet": Architecture(UNet, _OPEN_IMAGE, exporter="dynamo"),
    "yolo": Architecture(Detector, _OPEN_IMAGE),
}
