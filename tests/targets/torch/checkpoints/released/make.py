"""Writes these files: `make.py models` exports the networks, and `make.py NAME TARGET...` saves
what the installed release of irimport makes of them and of some faults, after a step of training.

"first" is commit d3d8cc4, and "second" is 98d5c13.
"""

import sys
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from torch import nn

HERE = Path(__file__).parent
FAULTS = HERE.parents[3] / "conformance" / "faults"
NAMES = (
    *("affine_free_norms_trained", "batchnorm_momentum", "batchnorm_shared_statistics"),
    *("constants_trained", "conv1d_weight_transposed", "groupnorm_per_channel"),
    *("scalar_parameter_frozen", "tied_head_dynamo_small", "tied_head_untied"),
)


class Head(nn.Module):
    """A bias that is added outside the layer, a norm without one, and a folded weight."""

    def __init__(self):
        super().__init__()
        self.norm, self.lm_head = nn.LayerNorm(4, bias=False), nn.Linear(4, 4, bias=False)
        self.gain = nn.Parameter(torch.randn(4))
        self.register_buffer("final_logits_bias", torch.randn(1, 4))

    def forward(self, x):
        return self.lm_head(self.norm(x) * (1 + self.gain)) + self.final_logits_bias


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 2, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.rnn(x)[0]


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.MultiheadAttention(4, 2)
        self.cross = nn.MultiheadAttention(4, 2)

    def forward(self, x):
        y = self.own(x, x, x)[0]
        return self.cross(y, x, x)[0]


def normalized():
    """The norms are new, so the exporter merges their ones and their zeros."""
    return nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.LayerNorm(4), nn.BatchNorm1d(3))


def export_models():
    torch.manual_seed(0)
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    for name, (module, options) in {
        "head": (Head(), {}),
        "stack": (Stack(), {}),
        "attention": (Attending(), {}),
        "merged": (normalized(), {}),
        "training_mode": (normalized(), training),
    }.items():
        path = HERE / f"{name}.onnx"
        torch.onnx.export(module, (torch.ones(2, 3, 4),), path, dynamo=False, **options)


def save_states(release, targets):
    import irimport

    cases = {path.stem: (path, [torch.randn(2, 3, 4)]) for path in sorted(HERE.glob("*.onnx"))}
    for name in NAMES:
        files = sorted((FAULTS / name / "test_data_set_0").glob("input_*.pb"))
        inputs = [torch.tensor(numpy_helper.to_array(onnx.load_tensor(file))) for file in files]
        cases[name] = FAULTS / name / "model.onnx", inputs
    saved = {}
    for name, (path, inputs) in cases.items():
        for target in targets:
            module = irimport.build(path, target).eval()
            with torch.no_grad():
                for parameter in module.parameters():
                    parameter.add_(torch.randn_like(parameter), alpha=0.03)
                saved[name, target] = module.state_dict(), inputs, module(*inputs)
    torch.save(saved, HERE / f"{release}.pt")


if __name__ == "__main__":
    torch.manual_seed(0)
    export_models() if sys.argv[1] == "models" else save_states(sys.argv[1], sys.argv[2:])
