"""What the released versions saved, after training, loads and gives the same results."""

import copy
import functools
import pickle
import runpy
import warnings
from pathlib import Path

import pytest

import irimport
from tests.support.cases import FAULTS
from tests.support.commands import command
from tests.support.models import with_weights

torch = pytest.importorskip("torch")

RELEASED = Path(__file__).with_name("released")
SAVED = {
    (release, *case): saved
    for release in ("first", "second")
    for case, saved in torch.load(RELEASED / f"{release}.pt").items()
}
TREES = [name for _, name, target in SAVED if target == "torch.nn"]
SQUARE = "conv1d_weight_transposed"

pytestmark = pytest.mark.filterwarnings("ignore:this state_dict has trained")


def source(name):
    own = RELEASED / f"{name}.onnx"
    return own if own.exists() else FAULTS / name / "model.onnx"


@functools.cache
def _built(name, target):
    return irimport.build(source(name), target)


def built(name, target="torch.nn"):
    return copy.deepcopy(_built(name, target))


def saved(name):
    state, inputs, expected = SAVED["second", name, "torch.nn"]
    return dict(state), inputs, expected


def assert_gives(module, inputs, expected):
    torch.testing.assert_close(module(*inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("release", "name", "target"), SAVED)
def test_a_released_state_dict_loads_and_so_does_the_one_saved_after_it(release, name, target):
    state, inputs, expected = SAVED[release, name, target]
    module, later = built(name, target), built(name, target)
    module.load_state_dict(state)
    assert_gives(module, inputs, expected)
    later.load_state_dict(module.state_dict())
    assert_gives(later, inputs, expected)


@pytest.mark.parametrize("name", TREES)
def test_the_order_of_keys_and_the_metadata_do_not_matter(name):
    """safetensors keeps neither."""
    state, inputs, expected = saved(name)
    module, later = built(name), built(name)
    module.load_state_dict(dict(sorted(state.items(), reverse=True)))
    later.load_state_dict(dict(module.state_dict()))
    assert_gives(later, inputs, expected)


@pytest.mark.parametrize("name", TREES)
def test_upgrade(name):
    state, inputs, expected = saved(name)
    upgraded = irimport.upgrade(source(name), state)
    assert_gives(irimport.build(upgraded, "torch.nn"), inputs, expected)


@pytest.mark.parametrize("kind", ["old.pt", "old.safetensors"])
def test_generate_upgrades(kind, tmp_path):
    state, inputs, expected = saved("stack")
    save = torch.save if kind == "old.pt" else pytest.importorskip("safetensors.torch").save_file
    save(state, tmp_path / kind)
    result = command("generate", source("stack"), "-o", tmp_path, "--upgrade", tmp_path / kind)
    assert result.err == ""
    assert_gives(runpy.run_path(str(tmp_path / "model.py"))["load"](), inputs, expected)


def test_generate_neither_replaces_the_old_weights_nor_unpickles_code(tmp_path):
    torch.save(torch.nn.Linear(1, 1), old := tmp_path / "model.safetensors")
    arguments = "generate", source("stack"), "--upgrade", old, "--force", "-o"
    assert "would be replaced" in command(*arguments, tmp_path).err
    assert "is no state_dict" in command(*arguments, tmp_path / "new").err


def test_upgrade_names_the_keys_that_do_not_fit():
    state = saved(SQUARE)[0]
    state["other.weight"] = state.pop("c_proj.weight")[:2]
    with pytest.raises(irimport.InputError, match=r'missing: "c_proj.weight"; unexpected: "other'):
        irimport.upgrade(source(SQUARE), state)


def test_inside_another_module_in_another_type_and_after_pickling():
    state, inputs, expected = saved("head")
    outer = torch.nn.Sequential(pickle.loads(pickle.dumps(built("head")))).double()
    outer.load_state_dict({f"0.{key}": tensor for key, tensor in state.items()})
    assert_gives(outer, [x.double() for x in inputs], expected.double())


def test_strict_loading_still_finds_missing_and_unexpected_keys():
    state = saved("stack")[0]
    state["other.weight"] = state.pop("rnn.lstm_1.weight_hh_l0")
    result = built("stack").load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["rnn.weight_hh_l1"], ["other.weight"])


def test_a_square_weight_of_the_original_is_not_turned():
    module = built(SQUARE)
    state = {k: v + 0.03 * torch.randn_like(v) for k, v in module.state_dict().items()}
    module.load_state_dict(state)
    torch.testing.assert_close(dict(module.state_dict()), state)


def test_a_square_weight_of_unknown_layout_is_refused():
    module, weight = built(SQUARE), torch.arange(64.0).reshape(8, 8)
    with pytest.raises(irimport.InputError, match=r'"c_proj.weight" had another layout'):
        module.load_state_dict({**module.state_dict(), "c_proj.weight": weight})
    marked = module.state_dict()
    marked["c_proj.weight"] = weight
    module.load_state_dict(marked)
    assert torch.equal(module.c_proj.weight, weight)


def test_another_weight_s_shape_tells_the_layout_of_a_square_one():
    text = """net (float[n, 3] x) => (y) {
        h = MatMul (x, "a.weight")
        y = MatMul (h, "b.weight")
    }"""
    module = irimport.build(
        with_weights(text, **{"a.weight": (3, 2), "b.weight": (2, 2)}), "torch.nn"
    )
    first, second = torch.arange(6.0).reshape(2, 3), torch.tensor([[50.0, 60], [70, 80]])
    module.load_state_dict({"a.weight": first, "b.weight": second})
    assert torch.equal(module.a.weight, first.T) and torch.equal(module.b.weight, second.T)


def test_a_head_stays_tied_unless_training_has_parted_it():
    module, state = built("tied_head_untied"), saved("tied_head_untied")[0]
    with warnings.catch_warnings(action="error"):
        module.load_state_dict(state | {"lm_head.weight": state["model.embed.weight"].clone()})
    assert module.lm_head.weight is module.model.embed.weight
    with pytest.warns(UserWarning, match='has trained "lm_head.weight"'):
        module.load_state_dict(state)
    assert module.lm_head.weight is not module.model.embed.weight


def test_statistics_that_were_apart_and_are_one_must_be_equal():
    state = saved("batchnorm_shared_statistics")[0]
    state["tower.bn.batch_norm_1.running_mean"] = torch.ones(3)
    with pytest.raises(irimport.InputError, match="are now one tensor"):
        built("batchnorm_shared_statistics").load_state_dict(state)


def test_generated_code_refuses_a_square_weight_in_the_old_layout(tmp_path):
    irimport.generate(source(SQUARE), tmp_path)
    load, state = runpy.run_path(str(tmp_path / "model.py"))["load"], saved(SQUARE)[0]
    pytest.importorskip("safetensors.torch").save_file(state, old := tmp_path / "old.safetensors")
    for attempt in (lambda: load(old), lambda: load().load_state_dict(state)):
        with pytest.raises(ValueError, match=r"c_proj\.weight is transposed"):
            attempt()
    load().load_state_dict(state | {"c_proj.weight": state["c_proj.weight"].T})


def test_a_trained_tensor_without_a_place_needs_upgrade():
    """A norm with a bias alone is no layer, so it cannot be given a weight."""
    text = """net (float[n, 2] x) => (y) {
        ones = Constant <value = float[2] {1, 1}> ()
        y = LayerNormalization (x, ones, "norm.bias")
    }"""
    model = with_weights(text, **{"norm.bias": (2,)})
    model.producer_name = "pytorch"
    module = irimport.build(model, "torch.nn")
    state = {"norm.weight": torch.ones(2), "norm.bias": torch.zeros(2)}
    module.load_state_dict(state)
    state["norm.weight"] = torch.tensor([2.0, 3.0])
    with pytest.raises(irimport.InputError, match=r'has changed "norm\.weight"'):
        module.load_state_dict(state)
    upgraded = irimport.build(irimport.upgrade(model, state), "torch.nn")
    assert_gives(upgraded, [torch.tensor([[-1.0, 1.0]])], torch.tensor([[-2.0, 3.0]]))
