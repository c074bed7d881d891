"""A built model behaves as a PyTorch user expects a module to."""

import concurrent.futures
import copy
import importlib
import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irimport
from irimport import InputError, RunError, UnsupportedError
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.models import (
    assert_gives,
    assert_same,
    oracle,
    parse,
    random_array,
    with_weights,
)

torch = pytest.importorskip("torch")


def network():
    return with_weights(
        """net (float[batch, 2, length] x) => (float[batch, ?] y) {
            c = Conv <pads = [1, 1]> (x, "layers.0.weight")
            n = BatchNormalization (c, "norm.weight", "norm.bias", "norm.mean", "norm.var")
            half = Constant <value_float = 0.5> ()
            p = Div (n, half)
            shape = Constant <value_ints = [0, -1]> ()
            flat = Reshape (p, shape)
            sizes = Shape <start = 2> (x)
            length = Cast <to = 1> (sizes)
            y = Div (flat, length)
        }""",
        **{"layers.0.weight": (4, 2, 3)},
        **{f"norm.{name}": (4,) for name in ("weight", "bias", "mean", "var")},
    )


def control_flow():
    return with_weights(
        """net (float[n] x, int64 count, bool flag) => (float[n] y, float[?, n] all) {
            y, all = Loop (count, "", x) <body = step (int64 i, bool c, float[n] s) => (go, t, u) {
                go = Identity (c)
                t = If (flag) <
                    then_branch = a () => (float[n] r) { r = Mul (s, w) },
                    else_branch = b () => (float[n] r) { r = Add (s, x) }
                >
                u = Neg (t)
            }>
        }""",
        w=(1,),
    )


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def expected_for(model, x):
    return torch.from_numpy(oracle(model, {"x": x.numpy()})[0])


X = torch.from_numpy(random_array((3, 2, 5)))


def test_it_is_a_graph_module_of_torch_calls():
    module = irimport.build(network(), "torch")
    assert isinstance(module, torch.fx.GraphModule)
    module.graph.lint()
    called = {n.target.__module__ for n in module.graph.nodes if n.op == "call_function"}
    assert {name.split(".")[0] for name in called} <= {"torch", "_operator", "builtins"}
    torch.testing.assert_close(module(X), expected_for(network(), X))


def test_weights_are_parameters_and_statistics_are_buffers():
    module = irimport.build(network(), "torch")
    parameters = {"layers.0.weight", "norm.weight", "norm.bias"}
    assert dict(module.named_parameters()).keys() == parameters
    assert module.state_dict().keys() == parameters | {"norm.mean", "norm.var"}


@pytest.mark.parametrize("suffix", [".onnx", ".irm"])
def test_training_changes_neither_the_file_nor_the_converted_model(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    irimport.save(
        irimport.convert(network()) if suffix == ".irm" else irimport.load(network()), path
    )
    before, converted = path.read_bytes(), irimport.convert(path)
    module = irimport.build(converted, "torch").train()
    optimizer, losses = torch.optim.Adam(module.parameters(), 0.05), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(module(X).square().mean())
        losses[-1].backward()
        assert all(parameter.grad.abs().sum() > 0 for parameter in module.parameters())
        optimizer.step()
    assert losses[-1] < losses[0]
    assert path.read_bytes() == before
    torch.testing.assert_close(irimport.build(converted, "torch")(X), expected_for(network(), X))


def test_gradients_are_right_in_float64():
    module = irimport.build(network(), "torch").double()
    assert torch.autograd.gradcheck(module, X.double().requires_grad_())


def test_gradients_flow_through_loops_and_branches():
    module = irimport.build(control_flow(), "torch")
    module(torch.tensor([1.0, 2.0]), torch.tensor(3), torch.tensor(True))[0].sum().backward()
    torch.testing.assert_close(module.w.grad, 3 * 3 * module.w.detach() ** 2)


def test_the_backend_keeps_nothing_for_gradients():
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        irimport.backend.prepare(network(), target="torch").run([X.numpy()])
        assert not kept
        irimport.build(network(), "torch")(X)
    assert kept


def test_a_state_dict_loads():
    trained, fresh = (irimport.build(network(), "torch") for _ in range(2))
    for tensor in trained.state_dict().values():
        tensor.mul_(2)
    assert not torch.equal(fresh(X), trained(X))
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(X), trained(X))


def test_everything_moves_to_the_device():
    model = parse("""net (float[n, 3] x) => (float[?] y, int64[2] shape, float[2] c) {
        shape = Shape (x)
        size = Size (x)
        zero = Constant <value_int = 0> ()
        one = Constant <value_int = 1> ()
        steps = Range (zero, size, one)
        y = Cast <to = 1> (steps)
        c = Constant <value_floats = [1.0, 2.0]> ()
    }""")
    outputs = irimport.build(model, "torch").to("meta")(torch.empty(4, 3, device="meta"))
    assert [(y.device.type, *y.shape) for y in outputs] == [("meta", 12), ("meta", 2), ("meta", 2)]
    assert irimport.build(network(), "torch").to("meta")(X.to("meta")).shape == (3, 20)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_duplicate_is_whole_and_independent(duplicate):
    module = irimport.build(control_flow(), "torch")
    twin = duplicate(duplicate(module))
    module.w.data.zero_()
    assert twin.state_dict().keys() == {"w"}
    for count, flag in [(3, True), (2, False), (0, True)]:
        feeds = {"x": random_array(4), "count": np.array(count), "flag": np.array(flag)}
        expected = irimport.build(control_flow())(**feeds)
        assert_same([y.detach().numpy() for y in twin(**feeds)], expected)
    with pytest.raises(InputError, match="missing"):
        twin(x=torch.ones(4))


def test_a_shallow_copy_shares_its_weights():
    module = irimport.build(network(), "torch")
    twin = copy.copy(module)
    assert twin.norm.weight is module.norm.weight
    assert torch.equal(twin(x=X), module(X))


def test_a_saved_module_loads_in_another_process(tmp_path):
    torch.save((irimport.build(network(), "torch"), X), tmp_path / "saved.pt")
    code = "import sys, torch; m, x = torch.load(sys.argv[1], weights_only=False)\n"
    code += "print(m(x).sum().item())"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "saved.pt"])
    assert float(printed) == pytest.approx(expected_for(network(), X).sum().item(), rel=1e-4)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_open_sizes(strict):
    sizes = {"x": {0: torch.export.Dim("batch"), 2: torch.export.Dim("length")}}
    module = irimport.build(network(), "torch")
    exported = torch.export.export(module, (X,), dynamic_shapes=sizes, strict=strict).module()
    x = torch.from_numpy(random_array((5, 2, 9)))
    torch.testing.assert_close(exported(x), expected_for(network(), x))


def test_branches_are_exported():
    model = with_weights(
        """net (float[n, 2] x, bool flag) => (float[n, 2] y) {
            rows = Shape <end = 1> (x)
            one = Constant <value_ints = [1]> ()
            is_single = Equal (rows, one)
            t = If (is_single) <
                then_branch = a () => (r) { r = Neg (x) },
                else_branch = b () => (float[n, 2] r) { r = Relu (x) }
            >
            y = If (flag) <
                then_branch = c () => (r) { s = Shape (x) e = Expand (w, s) r = Mul (t, e) },
                else_branch = d () => (float[n, 2] r) { r = Identity (t) }
            >
        }""",
        w=(2,),
    )
    module, sizes = irimport.build(model, "torch"), [{0: torch.export.Dim.DYNAMIC}, None]
    example = torch.ones(3, 2), torch.tensor(True)
    exported = torch.export.export(module, example, dynamic_shapes=sizes).module()
    x = torch.from_numpy(random_array((5, 2)))
    torch.testing.assert_close(exported(x, torch.tensor(True)), x.relu() * module.w)
    torch.testing.assert_close(exported(x, torch.tensor(False)), x.relu())
    torch.testing.assert_close(module(x[:1], torch.tensor(False)), -x[:1])


@pytest.mark.parametrize("is_open", [False, True])
def test_counted_loops_are_exported(is_open):
    model = with_weights(
        """net (float[time, batch, 3] x) => (y, last) {
            y, last = GRU <hidden_size = 2, linear_before_reset = 0> (x, w, r)
        }""",
        w=(1, 6, 3),
        r=(1, 6, 2),
    )
    sizes = [{0: torch.export.Dim("time"), 1: torch.export.Dim("batch")} if is_open else None]
    module = irimport.build(model, "torch")
    exported = torch.export.export(module, (torch.ones(5, 4, 3),), dynamic_shapes=sizes).module()
    x = random_array((7, 2, 3) if is_open else (5, 4, 3))
    assert_same(
        [y.detach().numpy() for y in exported(torch.from_numpy(x))], oracle(model, {"x": x})
    )


def test_it_can_be_part_of_a_traced_or_compiled_model():
    outer = torch.nn.Sequential(irimport.build(network(), "torch"), torch.nn.Tanh())
    expected = expected_for(network(), X).tanh()
    torch.testing.assert_close(torch.export.export(outer, (X,)).module()(X), expected)
    torch.testing.assert_close(torch.compile(outer, backend="eager", fullgraph=True)(X), expected)


def test_minilm_exports_with_open_batch_and_length():
    path, (_, feeds) = corpus_model("minilm"), corpus_inputs("minilm")
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    example = {name: torch.from_numpy(x) for name, x in feeds.items()}
    module = irimport.build(path, "torch")
    exported = torch.export.export(module, (), example, dynamic_shapes=dict.fromkeys(feeds, sizes))
    feeds = {name: np.tile(x, (2, 2))[:3] for name, x in feeds.items()}
    result = exported.module()(**{name: torch.from_numpy(x) for name, x in feeds.items()})
    assert_same(result.detach().numpy(), oracle(path, feeds)[0], atol=1e-4)


def test_threads_share_a_module():
    module = irimport.build(network(), "torch")
    inputs = [torch.from_numpy(random_array((n, 2, n + 2))) for n in range(1, 9)] * 8
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(module, inputs), strict=True):
            torch.testing.assert_close(y, module(x))


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((), {}, 'input "x" is missing'),
        ((X, X), {}, "2 inputs were given"),
        ((), {"z": X}, 'no input "z"'),
        ((X.double(),), {}, "is float64, but must be float32"),
        ((X[0],), {}, r"has shape \[2, 5\]"),
        (("text",), {}, "is string"),
    ],
)
def test_wrong_inputs(args, named, message):
    with pytest.raises(InputError, match=message):
        irimport.build(network(), "torch")(*args, **named)


@pytest.mark.parametrize("duplicate", [lambda module: module, copy.deepcopy, saved_and_loaded])
def test_an_error_names_the_source_node(duplicate, capsys):
    model = parse("""net (float[3] x, int64[1] i, bool flag) => (float[1] y) {
        [outer] first = Gather (x, i)
        y = If (flag) <
            then_branch = a () => (float[1] r) { [inner] r = Gather (first, i) },
            else_branch = b () => (float[1] r) { r = Neg (first) }
        >
    }""")
    module = duplicate(irimport.build(model, "torch"))
    for index, name in [(7, "outer"), (2, "inner")]:
        with pytest.raises(RunError, match=f'Gather node "[^"]*{name}" failed in gather'):
            module(torch.ones(3), torch.tensor([index]), torch.tensor(True))
    assert not capsys.readouterr().err


NAMES = [
    *("input", "input_1", "self", "obj", "torch", "class", "None", "getattr", "slice", "add", "0"),
    *("a.b", "a", "a.b.c", "a_b", "a/b", "a..b", ".", "forward", "graph", "code", "training", "to"),
    *("_modules", "__class__", "_anchor", "x.forward", "x.class", "ﬁ", "fi", "名前", "a." * 2000),
    *('"); raise SystemExit; ("', "x\nraise SystemExit", "# COUNTER: 1", "*args", "x=1"),
]


@pytest.mark.parametrize("role", ["inputs", "weights"])
def test_names_never_become_code(role):
    arrays = {name: np.full((1, 1), index, np.float32) for index, name in enumerate(NAMES)}
    inputs, weights = (arrays, {}) if role == "inputs" else ({}, arrays)
    graph = helper.make_graph(
        [helper.make_node("Concat", NAMES, ["y"], name=NAMES[-4], axis=1)],
        "net",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "n"]) for name in inputs],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    module = saved_and_loaded(irimport.build(helper.make_model(graph), "torch"))
    assert module(**inputs).tolist() == [list(range(len(NAMES)))]
    assert len(list(module.parameters())) == len(weights)


def test_changing_an_output_leaves_the_module_alone():
    model = with_weights("net () => (float[3, 2] y) { y = Transpose (w) }", w=(2, 3))
    module = irimport.build(model, "torch").requires_grad_(False)
    expected = module().clone()
    module().zero_()
    assert torch.equal(module(), expected)


def test_sizes_inside_sequences_and_optionals():
    model = parse("""net (seq(float[n]) s, optional(float[m]) o) => (int64[1] y, int64[1] z) {
        first = Constant <value_int = 0> ()
        item = SequenceAt (s, first)
        y = Shape (item)
        present = OptionalHasElement (o)
        z = If (present) <
            then_branch = a () => (int64[1] r) { v = OptionalGetElement (o) r = Shape (v) },
            else_branch = b () => (int64[1] r) { r = Constant <value_ints = [-1]> () }
        >
    }""")
    for held, size in [(random_array(2), 2), (None, -1)]:
        expected = [np.array([5]), np.array([size])]
        assert_gives(model, [[random_array(5)], held], expected, targets=["torch"])
    module = saved_and_loaded(irimport.build(model, "torch"))
    assert [y.item() for y in module([torch.ones(4)])] == [4, -1]


def test_four_bit_integers_travel_as_bytes():
    module = irimport.build(
        parse("net (float[2] x) => (int4[2] y) { y = Cast <to = 22> (x) }"), "torch"
    )
    torch.testing.assert_close(module(torch.tensor([-8.0, 7])), torch.tensor([-8, 7]).char())


@pytest.mark.parametrize("text", ["(bool[1] y) { y = Equal (x, x) }", "(string[1] x) {}"])
def test_strings_are_refused(text):
    with pytest.raises(UnsupportedError, match="string"):
        irimport.build(parse(f"net (string[1] x) => {text}"), "torch")


def test_without_torch_the_error_names_the_extra():
    code = "import sys, irimport; sys.modules['torch'] = None; irimport.build(b'', 'torch')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "irimport[torch]" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("model", [network, control_flow])
def test_to_folder_writes_a_package_that_loads_anywhere(model, tmp_path, monkeypatch):
    module, name = irimport.build(model(), "torch"), f"package_of_{model.__name__}"
    module.to_folder(tmp_path / "written", "Net")
    (tmp_path / "written").rename(tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path)
    twin = importlib.import_module(name).Net()
    inputs = [X] if model is network else [X[0, 0], torch.tensor(2), torch.tensor(True)]
    torch.testing.assert_close(twin(*inputs), module(*inputs))
    assert twin.state_dict().keys() == module.state_dict().keys()
