"""`.half()`, `.bfloat16()` and autocast are about as accurate as on the original module."""

import copy
import io
import runpy

import numpy as np
import pytest

import irimport
from tests.support import sixteen_bits, zoo
from tests.support.models import parse, random_array, with_weights
from tests.support.sixteen_bits import MODELS, error_of

torch = pytest.importorskip("torch")

each_target = pytest.mark.parametrize("target", ["torch", "torch.nn"])
MODES = [(dtype, casts) for dtype in (torch.float16, torch.bfloat16) for casts in (False, True)]


def run_in(module, inputs, dtype, autocasts):
    """The results of `module` as float32, after `.to(dtype)` or else under autocast."""
    inputs = [torch.as_tensor(x) for x in inputs]
    if not autocasts:
        module = module.to(dtype)
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    with torch.no_grad(), torch.autocast("cpu", dtype, enabled=autocasts):
        results = module(*inputs)
    return [y.float() for y in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("form", ["torch", "torch.nn", "code"])
@pytest.mark.parametrize("make", MODELS)
def test_what_16_bits_cannot_hold_stays_in_float32(make, form, tmp_path):
    model, inputs = make()
    inputs = [np.array(x) for x in inputs]
    expected = irimport.build(model)(*inputs)
    if form == "code":
        irimport.generate(model, tmp_path)
        load = runpy.run_path(tmp_path / "model.py")["load"]
    else:
        module = irimport.build(model, form)
        load = lambda: copy.deepcopy(module)  # noqa: E731
    for dtype, autocasts in [(torch.float32, False), (torch.float64, False), *MODES]:
        if autocasts or dtype.itemsize == 2:
            (y,) = run_in(load(), inputs, dtype, autocasts)
            assert error_of(y, expected) < 3 * torch.finfo(dtype).eps, (dtype, autocasts)
        else:
            tensors = [torch.from_numpy(x) for x in inputs]
            y = load().to(dtype)(*[x.to(dtype) if x.is_floating_point() else x for x in tensors])
            assert y.dtype is dtype
            assert error_of(y.detach(), expected) < 1e-3, dtype


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [sixteen_bits.padded_attention, sixteen_bits.dynamic_range_conv, sixteen_bits.rotary_angles],
)
def test_the_casts_compile_into_one_graph(make):
    model, inputs = make()
    module = torch.compile(irimport.build(model, "torch.nn"), backend="eager", fullgraph=True)
    (y,) = run_in(module, inputs, torch.float16, True)
    assert error_of(y, irimport.build(model)(*inputs)) < 3e-3


@each_target
def test_a_kept_table_follows_the_device_and_survives_saving(target):
    model, inputs = sixteen_bits.rotary_angles()
    torch.save(irimport.build(model, target), file := io.BytesIO())
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False).to("meta", torch.float16)
    tensors = [*module.parameters(), *module.buffers()]
    assert [(t.dtype, t.device.type) for t in tensors] == [(torch.float32, "meta")]
    x, positions = (torch.from_numpy(x).to("meta") for x in inputs)
    assert module(x.half(), positions).dtype is torch.float16


@each_target
def test_a_time_step_may_stay_float32(target):
    model = with_weights(
        """net (float[n, 1] t, float[n, 2] x) => (y) {
            frequencies = Constant <value_floats = [1.0, 0.1]> ()
            angles = Mul (t, frequencies)
            waves = Sin (angles)
            both = Add (x, waves)
            y = MatMul (both, w)
        }""",
        w=(2, 2),
    )
    t, x = torch.tensor([[981.3]]), torch.ones(1, 2)
    expected = irimport.build(model)(t.numpy(), x.numpy())
    module = irimport.build(model, target).bfloat16()
    assert error_of(module(t, x.bfloat16()).detach().float(), expected) < 0.02
    with pytest.raises(irimport.InputError, match="is float32, but must be bfloat16"):
        module(t, x)


@each_target
def test_autocast_lets_an_input_come_in_its_type(target):
    model = with_weights("net (float[n, 2] x) => (y) { y = MatMul (x, w) }", w=(2, 2))
    module, x = irimport.build(model, target), torch.ones(1, 2, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert module(x).dtype is torch.bfloat16
    with pytest.raises(irimport.InputError):
        module(x)


@each_target
def test_the_items_of_a_sequence_follow_the_module(target):
    model = parse("net (seq(float[2]) s) => (y) { y = ConcatFromSequence <axis = 0> (s) }")
    assert irimport.build(model, target).half()([torch.ones(2).half()]).dtype is torch.float16


@each_target
@pytest.mark.parametrize("make", [sixteen_bits.positions, sixteen_bits.padded_attention])
def test_a_weight_or_an_input_takes_the_place_of_an_anchor(target, make):
    buffers = dict(irimport.build(make()[0], target).named_buffers())
    assert all(tensor.numel() for tensor in buffers.values())


@pytest.mark.parametrize("rows", [0, 1, 3, 40])
def test_the_flat_module_multiplies_float16_without_the_slow_product(rows):
    weight, x = random_array((64, 8), np.float16), random_array((1, rows, 64), np.float16, 1)
    model = sixteen_bits.holding("net (float16[1, n, 64] x) => (y) { y = MatMul (x, w) }", w=weight)
    module = irimport.build(model, "torch")
    with torch.no_grad(), torch.profiler.profile() as profile:
        y = module(torch.from_numpy(x))
    assert ("aten::embedding_bag" in {event.name for event in profile.events()}) == (0 < rows < 40)
    exact = x.astype(np.float32) @ weight.astype(np.float32)
    np.testing.assert_allclose(y.numpy(), exact, rtol=1e-3, atol=1e-4)
    module(torch.from_numpy(x)).sum().backward()
    np.testing.assert_allclose(module.w.grad[:, 0], x[0].sum(0, np.float32), rtol=2e-3, atol=1e-3)


def distance(results, expected):
    pairs = zip(results, expected, strict=True)
    return max(float((y - exact).norm() / exact.norm()) for y, exact in pairs)


@each_target
@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_zoo_is_as_accurate_as_its_originals(name, target):
    """A choice of the best boxes is a coin toss in 16 bits, so they only have to be finite."""
    given = zoo.architecture(name).examples()[1]
    for key in given.keys() & {"attention_mask"}:
        given[key][0, :3] = 0
    converted = irimport.convert(zoo.zoo_model(name))
    inputs = [given[value.name.removesuffix(".1")] for value in converted.graph.inputs]
    module = irimport.build(converted, target)
    sides = (module, inputs), (zoo.original(name), given.values())
    exact = [run_in(*side, torch.float32, False) for side in sides]
    for dtype, autocasts in MODES:
        try:
            theirs = distance(
                run_in(zoo.original(name), given.values(), dtype, autocasts), exact[1]
            )
        except RuntimeError:
            assert (name, autocasts) == ("lstm", True)  # On some processors oneDNN lacks it.
            continue
        ours = distance(run_in(copy.deepcopy(module), inputs, dtype, autocasts), exact[0])
        limit = np.inf if name == "rt_detr" else 2 * theirs + torch.finfo(dtype).eps
        assert ours < limit, (dtype, autocasts)


@pytest.mark.exhaustive
@each_target
def test_a_llama_at_2048_tokens(target):
    tokens = torch.randint(3, 50, (1, 2048), generator=torch.Generator().manual_seed(0))
    inputs = tokens, torch.ones_like(tokens)
    errors = []
    for module in (irimport.build(zoo.zoo_model("llama"), target), zoo.original("llama")):
        exact = run_in(module, inputs, torch.float32, False)
        errors.append(distance(run_in(module, inputs, torch.bfloat16, False), exact))
    assert errors[0] <= errors[1]
