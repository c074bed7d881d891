"""Tensors that PyTorch's own kernels refuse or crash on: empty, of one pixel, or transposed."""

import numpy as np
import pytest

import irimport
from tests.support.cases import FAULTS, read_case
from tests.support.corpus import needs
from tests.support.models import assert_same, parse, random_array, with_weights

torch = needs("torch")

both_targets = pytest.mark.parametrize("target", ["torch", "torch.nn"])


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("edge_pad_empty_batch", "torch"),
        ("edge_pad_empty_batch", "torch.nn"),
        ("group_norm_one_pixel", "torch"),
        ("group_norm_one_pixel", "torch.nn"),
    ],
)
def test_faults(name, target):
    case = read_case(FAULTS / name)
    for inputs, (expected,) in case.data_sets:
        y = irimport.build(FAULTS / name / "model.onnx", target)(*map(torch.tensor, inputs))
        assert_same(y.detach().numpy(), expected, rtol=1e-4, atol=1e-4)


@both_targets
@pytest.mark.parametrize("mode", ["edge", "reflect"])
@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        ("n, 3", [0, 2]),
        ("n, 3, 2", [0, 1, 0]),
        ("n, 3, 3, 2", [0, 1, 1, 0]),
        ("n, 2, 3, 3", [0, 0, 1, 1]),
        ("2, n, 3, 3", [0, 0, 1, 1]),
        ("2, 2, 3, n", [0, 0, 1, 0]),
    ],
)
def test_padding_beside_an_empty_axis(target, mode, shape, amounts):
    model = parse(f"""g (float[{shape}] x) => (y) {{
        pads = Constant <value_ints = {amounts * 2}> ()  y = Pad <mode = "{mode}"> (x, pads) }}""")
    module = irimport.build(model, target)
    for n in "012":
        x = random_array([int(size) for size in shape.replace("n", n).split(",")])
        expected = np.pad(x, [(amount, amount) for amount in amounts], mode)
        np.testing.assert_array_equal(module(torch.tensor(x)).numpy(), expected, strict=True)


def layer_of(kind, channels, rank):
    ones, strides = (1,) * rank, [2] * rank
    return {
        "groups": ("GroupNormalization <num_groups = 1>", (channels,), (channels,)),
        "instances": ("InstanceNormalization", (channels,), (channels,)),
        "conv": (f"Conv <strides = {strides}>", (8, channels, *ones), (8,)),
        "transposed": (f"ConvTranspose <strides = {strides}>", (channels, 3, *ones), (3,)),
    }[kind]


@both_targets
@pytest.mark.parametrize("kind", ["groups", "instances", "conv", "transposed"])
@pytest.mark.parametrize("shape", [(32, 32, 3), (32, 32, 1), (1, 1, 4), (8, 8, 8, 4), (64, 3)])
def test_gradients_behind_images_whose_channels_lie_last(target, kind, shape):
    rank = len(shape) - 1
    layer, weight, bias = layer_of(kind, shape[-1], rank)
    perm = [0, rank + 1, *range(1, rank + 1)]
    text = f"""g (float[n, {", ".join(map(str, shape))}] x) => (y) {{
        t = Transpose <perm = {perm}> (x)  r = Tanh (t)  y = {layer} (r, w, b) }}"""
    model, x = with_weights(text, w=weight, b=bias), torch.tensor(random_array((2, *shape)))

    def gradients(module, x):
        module(x).square().mean().backward()
        return [each.grad.double().numpy() for each in module.parameters()]

    # In float64, and with a gradient for the input, PyTorch takes other kernels.
    expected = gradients(irimport.build(model, target).double(), x.double().requires_grad_())
    assert len(expected) == 2
    assert_same(gradients(irimport.build(model, target), x), expected, rtol=1e-3, atol=1e-3)


@both_targets
@pytest.mark.parametrize("kind", ["groups", "conv"])
def test_gradients_behind_an_input_that_the_caller_transposed(target, kind):
    layer, weight, bias = layer_of(kind, 3, 2)
    text = f"g (float[n, 3, h, w] x) => (y) {{ y = {layer} (x, weight, bias) }}"
    module = irimport.build(with_weights(text, weight=weight, bias=bias), target)
    x = torch.tensor(random_array((2, 32, 32, 3))).permute(0, 3, 1, 2)
    actual, expected = (
        torch.autograd.grad(module(each).square().mean(), list(module.parameters()))
        for each in (x, x.contiguous())
    )
    torch.testing.assert_close(actual, expected)
