"""Generated code refuses an input whose sizes are not those that it has built in."""

import runpy

import pytest

import irimport
from tests.support.models import with_weights

torch = pytest.importorskip("torch")


@pytest.fixture
def module(tmp_path):
    text = """net (float[n, 1, 8, 8] image, float[n, 16] shift) => (y) {
        c = Conv <strides = [2, 2]> (image, w)
        f = Flatten (c)
        y = Add (f, shift)
    }"""
    irimport.generate(with_weights(text, w=(1, 1, 2, 2)), tmp_path)
    return runpy.run_path(str(tmp_path / "model.py"))["load"]()


@pytest.mark.parametrize(
    ("image", "shift"),
    [
        ((2, 1, 9, 9), (2, 16)),
        ((2, 1, 8, 8), (2, 1)),
        ((1, 8, 8), (1, 16)),
    ],
)
def test_other_sizes_are_refused(module, image, shift):
    assert module(torch.ones(3, 1, 8, 8), torch.ones(3, 16)).shape == (3, 16)
    with pytest.raises(ValueError, match="expected a tensor of shape"):
        module(torch.ones(image), torch.ones(shift))


def test_the_checks_let_fx_trace(module):
    inputs = torch.rand(3, 1, 8, 8), torch.rand(3, 16)
    assert torch.equal(torch.fx.symbolic_trace(module)(*inputs), module(*inputs))
