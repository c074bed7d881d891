"""Without gradients a module takes shortcuts. Nothing but the time and the rounding shows them."""

import concurrent.futures
import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import irimport
from irimport import RunError
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.nn.utils import parametrize, prune  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from irimport.targets.torch import substitutes  # noqa: E402


@pytest.fixture(autouse=True)
def _shortcuts_on_any_machine(monkeypatch):
    monkeypatch.setattr(substitutes, "panels_pay", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with torch.no_grad():
        yield


def tensor(*shape, seed=7):
    return torch.from_numpy(random_array(shape, seed=seed))


def dense():
    model = with_weights(
        """net (float[n, 512] x) => (float[n, 512] y) {
            y = Gemm (x, "fc.weight", "fc.bias")
        }""",
        **{"fc.weight": (512, 512), "fc.bias": (512,)},
    )
    return irimport.build(model, "torch")


X = tensor(8, 512)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def assert_is_current(module):
    assert_close(module(X), X @ module.fc.weight + module.fc.bias)


def operators_of(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.key for event in profile.key_averages()}


@pytest.mark.parametrize(
    ("shape", "in_panels"),
    [
        ((4, 384), True),
        ((1, 64, 384), True),
        ((2, 3, 5, 384), True),
        ((384,), False),
        ((0, 384), False),
        ((3, 384), False),
        ((5, 13, 384), False),
    ],
)
@pytest.mark.parametrize(
    ("nodes", "weight"),
    [
        ("y = MatMul (x, w)", (384, 448)),
        ("p = MatMul (x, w) y = Add (p, b)", (384, 448)),
        ("t = Transpose (w) p = MatMul (x, t) y = Add (p, b)", (448, 384)),
    ],
)
def test_products(nodes, weight, shape, in_panels):
    sizes = ", ".join([*"abc"[: len(shape) - 1], "384"])
    model = with_weights(f"net (float[{sizes}] x) => (y) {{ {nodes} }}", w=weight, b=(448,))
    module, x = irimport.build(model, "torch"), tensor(*shape)
    expected = torch.from_numpy(irimport.build(model)(x.numpy()))
    shifted = torch.cat([torch.zeros(5), x.flatten()])[5:].view(shape)
    for same in (x, shifted, x.transpose(0, -1).contiguous().transpose(0, -1)):
        assert_close(module(same), expected)
    assert ("aten::bmm" in operators_of(lambda: module(x))) == in_panels


@pytest.mark.parametrize(
    ("weight", "bias"), [((384, 450), (450,)), ((384, 448), (1,)), ((384, 448), (8, 1))]
)
def test_products_that_do_not_suit_panels(weight, bias):
    model = with_weights("net (float[8, 384] x) => (y) { y = Gemm (x, w, b) }", w=weight, b=bias)
    x = random_array((8, 384))
    assert_same(irimport.build(model, "torch")(x).numpy(), oracle(model, {"x": x})[0], atol=1e-3)


@pytest.mark.parametrize(
    "options", ["strides = [2, 2]", "pads = [1, 1, 1, 1]", "dilations = [2, 3]"]
)
def test_max_pooling(options):
    model = parse(f"""net (float[n, 24, h, w] x) => (y) {{
        y = MaxPool <kernel_shape = [3, 3], {options}> (x)
    }}""")
    module, x = irimport.build(model, "torch"), tensor(2, 24, 41, 37)
    x[0, 0], x[0, 1, 5, 5], x[1, 23, 6, 6] = -torch.inf, torch.nan, torch.inf
    torch.testing.assert_close(module(x), module.forward(x), rtol=0, atol=0, equal_nan=True)
    assert module(x).is_contiguous()


def test_minilm():
    path, rng = corpus_model("minilm"), np.random.default_rng(0)
    module, names = irimport.build(path, "torch"), corpus_inputs("minilm")[0]
    for shape in [(1, 16), (3, 7), (1, 16)]:
        feeds = {
            name: rng.integers(0, 20000 if name == "input_ids" else 2, shape) for name in names
        }
        assert_same(module(**feeds).numpy(), oracle(path, feeds)[0], atol=1e-4)
    assert module.code.count("torch.isneginf(") == 1


def test_products_in_loops_and_branches():
    model = with_weights(
        """net (float[n, 384] x, int64 count, bool flag) => (float[n, 384] y) {
            y = Loop (count, "", x) <body = step (int64 i, bool c, float[n, 384] s) => (go, t) {
                go = Identity (c)
                t = If (flag) <
                    then_branch = a () => (float[n, 384] r) { r = MatMul (s, w) },
                    else_branch = b () => (float[n, 384] r) { r = Neg (s) }
                >
            }>
        }""",
        w=(384, 384),
    )
    module, x = irimport.build(model, "torch"), tensor(8, 384).abs()
    assert_close(module(x, 2, True), x @ module.w @ module.w)
    assert_close(module(x, 3, False), -x)
    assert "aten::bmm" in operators_of(lambda: module(x, 2, True))


class Doubled(torch.nn.Module):
    def forward(self, weight):
        return 2 * weight


CHANGES = {
    "in place": lambda m: m.fc.weight.mul_(2),
    "behind autograd's back": lambda m: m.fc.weight.data.mul_(2),
    "new data": lambda m: setattr(m.fc.weight, "data", tensor(512, 512)),
    "the same data, transposed": lambda m: setattr(m.fc.weight, "data", m.fc.weight.data.t()),
    "a new parameter": lambda m: setattr(m.fc, "weight", torch.nn.Parameter(tensor(512, 512))),
    "a new submodule": lambda m: m.add_module("fc", torch.nn.Linear(512, 512)),
    "assigned": lambda m: m.load_state_dict(
        {key: -x for key, x in m.state_dict().items()}, assign=True
    ),
    "swapped": lambda m: torch.utils.swap_tensors(
        m.fc.weight, torch.nn.Parameter(tensor(512, 512))
    ),
    "pruned": lambda m: prune.l1_unstructured(m.fc, "weight", 0.5),
    "parametrized": lambda m: parametrize.register_parametrization(m.fc, "weight", Doubled()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_weight_shows_in_the_next_call(change):
    module = dense()
    before = module(X)
    change(module)
    assert_is_current(module)
    assert not torch.allclose(module(X), before)


def test_training_between_calls_in_inference_mode():
    module = dense()
    for _ in range(2):
        with torch.inference_mode():
            assert_is_current(module)
        with torch.enable_grad():
            module(X).sum().backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        assert_is_current(module)


def test_another_device_gets_the_plain_calls():
    module, x = dense().to("meta"), X.to("meta")
    assert module(x).shape == (8, 512)
    assert "aten::bmm" not in operators_of(lambda: module(x))


def test_a_converted_module_lets_go_of_its_old_weights():
    module = dense()
    module(X)
    old = weakref.ref(module.fc.weight.untyped_storage())
    module.double()
    gc.collect()
    assert old() is None
    assert_close(module(X.double()), X.double() @ module.fc.weight + module.fc.bias)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_used_module_is_duplicated_with_each_weight_once(duplicate):
    module = dense()
    size = len(pickle.dumps(module))
    module(X)
    assert len(pickle.dumps(module)) < 1.1 * size
    twin = duplicate(module)
    module.fc.weight.zero_()
    assert_is_current(twin)


def test_an_edited_graph_runs():
    module = dense()
    before = module(X)
    output = module.graph.output_node()
    with module.graph.inserting_before(output):
        output.args = (module.graph.call_function(torch.neg, output.args),)
    module.recompile()
    assert_close(module(X), -before)


def replace_forward(module):
    forward = module.forward
    module.forward = lambda x: -forward(x)


@pytest.mark.parametrize(
    "negate",
    [
        lambda module: module.register_forward_hook(lambda _, __, y: -y),
        lambda module: module.register_forward_pre_hook(lambda _, args: -args[0]),
        lambda _: torch.nn.modules.module.register_module_forward_hook(lambda _, __, y: -y),
        lambda module: module.compile(backend=lambda graph, _: lambda *args: [-graph(*args)[0]]),
        replace_forward,
    ],
)
def test_hooks_and_replacements_take_effect(negate):
    module = dense()
    module.fc.bias.zero_()
    before, handle = module(X), negate(module)
    try:
        assert_close(module(X), -before)
    finally:
        if handle is not None:
            handle.remove()


def test_transforms():
    module = dense()
    assert_close(torch.vmap(module)(torch.stack([X, -X]))[0], module(X))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(module(forward_ad.make_dual(X, -X))).tangent
    assert_close(tangent, -X @ module.fc.weight)
    with torch.autocast("cpu"):
        assert module(X).dtype is torch.bfloat16


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_what_records_calls_sees_the_native_ones():
    module, seen = dense(), []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    module(X)
    with Recorder():
        module(X)
    assert torch.nn.functional.linear in seen
    with FlopCounterMode(display=False) as counter:
        module(X)
    assert list(counter.get_flop_counts()["Global"]) == [torch.ops.aten.addmm]
    outer = torch.nn.Sequential(module)
    assert "aten.linear" in str(torch.export.export(outer, (X,)).graph)
    assert_close(torch.compile(outer, backend="eager", fullgraph=True)(X), module(X))
    assert_close(torch.jit.trace(outer, X)(X[:5]), module(X[:5]))


def test_threads_share_a_module():
    module, inputs = dense(), [tensor(rows, 512, seed=rows) for rows in range(1, 13)] * 8

    def infer(x):
        with torch.no_grad():
            return module(x)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(infer, inputs), strict=True):
            assert_close(y, module.forward(x))


def test_an_error_names_the_source_node():
    model = with_weights(
        """net (float[n, k] x, bool flag) => (float[n, 384] y) {
            y = If (flag) <
                then_branch = a () => (float[n, 384] r) { [inner] r = MatMul (x, w) },
                else_branch = b () => (float[n, 384] r) { r = Neg (x) }
            >
        }""",
        w=(384, 384),
    )
    module = irimport.build(model, "torch")
    module(tensor(8, 384), True)
    with pytest.raises(RunError, match='MatMul node "[^"]*inner" failed'):
        module(tensor(8, 768), True)
