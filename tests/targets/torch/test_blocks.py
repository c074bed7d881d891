"""Products with a weight that stays packed."""

import copy
import io
import runpy

import numpy as np
import onnx
import pytest

import irimport
from tests.support.commands import command
from tests.support.decoding import contrib
from tests.support.models import assert_same, oracle, random_array

torch = pytest.importorskip("torch")

ROWS = 32
each_target = pytest.mark.parametrize("target", ["torch", "torch.nn"])


def product(bits=4, zeros=None, depth=64, seed=0):
    rng, blocks = np.random.default_rng(seed), -(-depth // 32)
    inputs = [
        random_array((2, 3, depth)),
        rng.integers(0, 256, (ROWS, blocks, 4 * bits), np.uint8),
        rng.uniform(0.01, 0.02, ROWS * blocks).astype(np.float32),
        {
            None: None,
            "packed": rng.integers(0, 256, (ROWS, -(-blocks * bits // 8)), np.uint8),
            "float": random_array((ROWS, blocks)) + 8,
        }[zeros],
        None,
        random_array(ROWS),
    ]
    options = {"K": depth, "N": ROWS, "bits": bits, "block_size": 32}
    return contrib("MatMulNBits", inputs, constants=range(1, 6), dynamic=True, **options)


def calls_of(module, x):
    """The result of inference, and the names of the PyTorch operators that gave it."""
    with torch.no_grad(), torch.profiler.profile() as profile:
        y = module(x)
    return y.float().numpy(), {event.name for event in profile.events()}


@each_target
@pytest.mark.parametrize("depth", [64, 40])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, None), (2, "packed"), (4, None), (4, "float"), (8, "packed")]
)
def test_a_product_matches_onnxruntime(target, bits, zeros, depth):
    model, feeds = product(bits, zeros, depth)
    y = irimport.build(model, target)(torch.from_numpy(feeds["x0"]))
    assert_same(y.detach().numpy(), oracle(model, feeds)[0], atol=1e-4)


@each_target
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_bfloat16_uses_the_packed_product(target, zeros):
    model, feeds = product(zeros=zeros)
    module = irimport.build(model, target).bfloat16()
    y, calls = calls_of(module, torch.from_numpy(feeds["x0"]).bfloat16())
    assert "aten::_weight_int4pack_mm_for_cpu" in calls
    assert_same(y, oracle(model, feeds)[0], rtol=0.02, atol=0.03)


@each_target
@pytest.mark.parametrize("how", ["load", "edit", "copy", "pickle"])
def test_the_packed_product_follows_its_weights(target, how):
    module, other = (irimport.build(product(seed=n)[0], target).bfloat16() for n in (0, 1))
    x = torch.from_numpy(random_array((1, 1, 64))).bfloat16()
    before, _ = calls_of(module, x)
    if how == "copy":
        module = copy.deepcopy(module)
    if how == "pickle":
        torch.save(module, file := io.BytesIO())
        module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    if how == "load":
        module.load_state_dict(other.state_dict())
    else:
        for name, tensor in module.state_dict().items():
            tensor.copy_(other.state_dict()[name])
    after, _ = calls_of(module, x)
    assert np.array_equal(after, calls_of(other, x)[0]) and not np.array_equal(after, before)


@each_target
@pytest.mark.parametrize("how", ["data", "swap", "inference", "numpy", "shared"])
def test_the_packed_product_sees_a_write_that_autograd_does_not(target, how):
    with torch.inference_mode(how == "inference"):
        module, other = (irimport.build(product(seed=n)[0], target).bfloat16() for n in (0, 1))
        x = torch.from_numpy(random_array((1, 1, 64))).bfloat16()
        tensors = (module.share_memory() if how == "shared" else module).state_dict(keep_vars=True)
        arrays = {
            k: t.detach().view(torch.uint8).numpy() for k, t in tensors.items() if how == "numpy"
        }
        calls_of(module, x)
        assert "aten::_convert_weight_to_int4pack_for_cpu" not in calls_of(module, x)[1]
        for name, new in other.state_dict().items():
            if how == "numpy":
                arrays[name][:] = new.view(torch.uint8).numpy()
            elif how == "swap":
                tensors[name].data = new.clone()
            else:
                tensors[name].data.copy_(new)
        assert np.array_equal(calls_of(module, x)[0], calls_of(other, x)[0])


@each_target
def test_the_backward_pass_keeps_no_decoded_weight(target):
    model, feeds = product(zeros="packed")
    x, kept = torch.from_numpy(feeds["x0"]).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y = irimport.build(model, target)(x)
    assert 0 < max(t.numel() for t in kept if t.is_floating_point()) < ROWS * 64
    decoded = irimport.build(model, target, passes=["dequantize"])(x)
    ours, plain = (torch.autograd.grad(each.square().sum(), x)[0] for each in (y, decoded))
    assert_same(ours.numpy(), plain.numpy())


@each_target
@pytest.mark.filterwarnings("ignore")
def test_it_can_be_traced_exported_and_compiled(target):
    model, feeds = product()
    module, x = irimport.build(model, target), torch.from_numpy(feeds["x0"])
    for made in (
        torch.jit.trace(module, x),
        torch.export.export(module, (x,)).module(),
        torch.compile(module, backend="eager", fullgraph=True),
    ):
        assert_same(made(x).detach().numpy(), oracle(model, feeds)[0], atol=1e-4)


def test_generated_code_has_the_layer(tmp_path):
    model, feeds = product(zeros="packed")
    onnx.save(model, tmp_path / "packed.onnx")
    assert command("generate", tmp_path / "packed.onnx", "-o", tmp_path / "out").err == ""
    module = runpy.run_path(str(tmp_path / "out" / "model.py"))["load"]()
    assert [type(child).__name__ for child in module.children()] == ["BlockLinear"]
    y, _ = calls_of(module, torch.from_numpy(feeds["x0"]))
    assert_same(y, oracle(model, feeds)[0], atol=1e-4)
