"""Image models after onnxruntime's optimizers, which write operators with channels last."""

import pytest

from tests.support.corpus import needs
from tests.support.models import assert_gives, oracle, random_array


def diffusion_block(torch):
    nn, functional = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.GroupNorm(32, 64), nn.GroupNorm(32, 64)
            self.conv1, self.conv2 = nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, (3, 1))

        def forward(self, x, time):
            x = self.conv1(functional.silu(self.norm1(x))) + time[:, :, None, None]
            return self.conv2(functional.silu(self.norm2(x)))

    block = Block()
    for seed, parameter in enumerate(block.parameters()):
        parameter.data = torch.tensor(random_array(parameter.shape, seed=seed) / 8)
    return block


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_block_of_stable_diffusion_gives_what_it_did_before(tmp_path):
    torch = needs("torch")
    from onnxruntime.transformers.optimizer import optimize_model

    feeds = {"x": random_array((2, 64, 5, 6)), "time": random_array((2, 64), seed=1)}
    path, example = tmp_path / "block.onnx", tuple(map(torch.tensor, feeds.values()))
    options = {"input_names": [*feeds], "dynamic_axes": {"x": {0: "n"}, "time": {0: "n"}}}
    torch.onnx.export(diffusion_block(torch), example, path, dynamo=False, **options)
    fused = optimize_model(str(path), "unet", opt_level=0).model
    assert {"GroupNorm", "SkipGroupNorm", "NhwcConv"} <= {node.op_type for node in fused.graph.node}
    assert_gives(fused, feeds, oracle(path, feeds), targets=["numpy", "primitives", "torch"])
