"""The built tree is called, copied and saved as any module is."""

import copy
import pickle
import subprocess
import sys

import pytest

import irimport
from tests.support.models import assert_same, oracle, random_array, with_weights

torch = pytest.importorskip("torch")

X = random_array((2, 3))


def tangled():
    """`block` runs before and after `other`, so it cannot be one call."""
    return with_weights(
        """net (float[n, 3] "x:0") => (y) {
            ["/block/first/MatMul"] a = MatMul ("x:0", u)
            ["/other/fc/MatMul"] b = MatMul (a, v)
            ["/other/Relu"] c = Relu (b)
            ["/block/second/MatMul"] d = MatMul (c, w)
            ["/block/Add"] y = Add (d, a)
        }""",
        **dict.fromkeys("uvw", (3, 3)),
    )


def test_a_module_that_cannot_be_one_call_still_holds_its_layers():
    module, seen = irimport.build(tangled(), "torch.nn"), []
    for name, each in module.named_modules():
        each.register_forward_hook(lambda *_, name=name: seen.append(name))
    assert_same(module(**{"x:0": X}).detach().numpy(), oracle(tangled(), {"x:0": X})[0])
    assert seen == ["block.first", "other.fc", "other", "block.second", "block", ""]


def test_modules_are_found_from_the_names_of_weights_alone():
    model = with_weights(
        """net (float[n, 3] x) => (y) {
            a = MatMul (x, "mlp.up.weight")
            b = Relu (a)
            y = MatMul (b, "mlp.down.weight")
        }""",
        **{"mlp.up.weight": (3, 4), "mlp.down.weight": (4, 3)},
    )
    y = irimport.build(model, "torch.nn").mlp(torch.from_numpy(X))
    assert_same(y.detach().numpy(), oracle(model, {"x": X})[0])


def test_building_draws_no_random_numbers():
    before = torch.get_rng_state()
    irimport.build(tangled(), "torch.nn")
    assert torch.equal(torch.get_rng_state(), before)


def test_errors_say_what_and_where():
    module = irimport.build(tangled(), "torch.nn")
    with pytest.raises(irimport.InputError, match=r"has shape \[3\]"):
        module(X[0])
    module.other.fc = torch.nn.Linear(4, 3)
    with pytest.raises(irimport.RunError, match=r'module "other" failed in `.*self\.fc'):
        module(X)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_duplicate_is_independent(duplicate):
    module = irimport.build(tangled(), "torch.nn")
    twin, expected = duplicate(module), module(X)
    module.other.fc.weight.data.zero_()
    assert torch.equal(twin(**{"x:0": X}), expected)


@pytest.mark.slow
def test_a_saved_module_loads_in_another_process(tmp_path):
    module = irimport.build(tangled(), "torch.nn")
    torch.save((module, X), tmp_path / "saved.pt")
    code = "import sys, torch; m, x = torch.load(sys.argv[1], weights_only=False)\n"
    code += "print(m(x).sum().item())"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "saved.pt"])
    assert float(printed) == pytest.approx(module(X).sum().item())
