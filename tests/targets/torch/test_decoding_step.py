"""A decoding step is made of calls so small that their number decides its time."""

import pytest

import irimport
from tests.support import genai

torch = pytest.importorskip("torch")


@pytest.mark.slow
def test_the_layers_share_the_work_on_their_caches():
    module = irimport.build(genai.built("llama", "fp32"), "torch")
    calls = [node.target for node in module.graph.nodes]
    assert calls.count("index_select") == 4
    assert calls.count(torch.where) == 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["torch", "torch.nn"])
def test_a_float16_file_runs_in_either_16_bit_type(target):
    converted = irimport.convert(genai.built("llama", "fp16"))
    feeds = genai.Dialogue(converted, 1, 32).feeds(5)
    expected = torch.from_numpy(irimport.build(converted)(**feeds)[0]).float()
    for dtype in (torch.float16, torch.bfloat16):
        tensors = {name: torch.from_numpy(x) for name, x in feeds.items()}
        tensors = {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}
        logits = irimport.build(converted, target).to(dtype)(**tensors)[0]
        assert (logits - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()
