"""`irimport generate`, and the code that it writes."""

import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irimport
from tests.support.cases import FAULTS, read_case
from tests.support.commands import command
from tests.support.corpus import corpus_inputs, corpus_model, needs
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

torch = pytest.importorskip("torch")


def generated(model, folder, *options):
    """The text of the code, and the module that it loads."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "source.onnx")
        model = folder / "source.onnx"
    assert command("generate", model, "-o", folder / "out", *options).err == ""
    path = folder / "out" / "model.py"
    return path.read_text(), runpy.run_path(str(path))["load"]()


def assert_passes_ruff(folder):
    needs("ruff")
    arguments = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", folder / "out"]
    checked = subprocess.run(arguments, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def results(module, *arrays):
    returned = module(*map(torch.as_tensor, arrays))
    return [y.detach().numpy() for y in (returned if isinstance(returned, tuple) else [returned])]


def dense():
    text = 'net (float[n, 3] x) => (y) { y = Gemm <transB = 1> (x, "fc.weight", "fc.bias") }'
    return with_weights(text, **{"fc.weight": (2, 3), "fc.bias": (2,)})


def test_minilm(tmp_path):
    path, feeds = corpus_model("minilm"), corpus_inputs("minilm")[-1]
    text, module = generated(path, tmp_path)
    assert text.count("\n") <= 250
    assert "batch_size, sequence_length = input_ids.shape" in text
    assert "for layer in self.layer:" in text
    assert text.count("self.query = ") == 1
    assert_passes_ruff(tmp_path)
    assert_same(results(module, *feeds.values()), oracle(path, feeds), atol=1e-4)
    assert not module.training


@pytest.mark.slow
def test_it_runs_without_irimport(tmp_path):
    generated(dense(), tmp_path)
    code = "import sys; sys.modules.update(irimport=None, onnx=None)\n"
    code += "import model, torch; print(model.load()(torch.ones(1, 3)).sum().item())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "out")
    expected = oracle(dense(), {"x": np.ones((1, 3), np.float32)})[0].sum()
    assert float(printed) == pytest.approx(expected)


def test_it_has_only_the_helpers_that_it_uses(tmp_path):
    text, _ = generated(dense(), tmp_path)
    defined = [line for line in text.split("\n") if line.startswith(("def ", "class "))]
    assert [line.partition("(")[0] for line in defined] == [
        "def check_shape",
        "class Model",
        "def load",
    ]


def test_branches_and_loops_are_statements(tmp_path):
    model = with_weights(
        """net (float[n, 2] x, int64 count, bool flag) => (y, z, all) {
            y, z, all = Loop (count, "", x, x)
            <body = step (int64 i, bool c, a, b) => (go, t, a, u) {
                go = Identity (c)
                t = If (flag) <
                    then_branch = one () => (r) { r = MatMul (b, w) },
                    else_branch = other () => (r) { r = Add (b, x) }
                >
                u = Sub (t, a)
            }>
        }""",
        w=(2, 2),
    )
    text, module = generated(model, tmp_path)
    assert "for _ in range(count):" in text
    assert "if flag:" in text
    assert_passes_ruff(tmp_path)
    for count, flag in [(3, True), (2, False), (0, True)]:
        arrays = random_array((4, 2)), np.array(count), np.array(flag)
        assert_same(results(module, *arrays), irimport.build(model)(*arrays))


def test_layers_with_caches_are_a_loop_and_ties_are_kept(tmp_path):
    layers = "".join(
        f"""["/blocks.{i}/fc/MatMul"] a{i} = MatMul (h{i}, w)
            ["/blocks.{i}/Concat"] new{i} = Concat <axis = 0> (old{i}, a{i})
            ["/blocks.{i}/Tanh"] h{i + 1} = Tanh (a{i})
        """
        for i in range(3)
    )
    caches = ", ".join(f"float[m, 2] old{i}" for i in range(3))
    model = with_weights(
        f"net (float[n, 2] h0, {caches}) => (h3, new0, new1, new2) {{ {layers} }}", w=(2, 2)
    )
    text, module = generated(model, tmp_path)
    assert "in zip(self.blocks, " in text
    assert module.blocks[0].fc.weight is module.blocks[2].fc.weight
    arrays = [random_array((3, 2), seed=seed) for seed in range(4)]
    assert_same(results(module, *arrays), irimport.build(model)(*arrays))


NAMES = [
    *("input", "self", "torch", "nn", "F", "class", "None", "getattr", "range", "0", "l", "load"),
    *("a.b", "a", "a.b.c", "a_b", "a/b", "a..b", ".", "forward", "training", "to", "0.weight"),
    *("_modules", "__class__", "anchor", "x.forward", "x.class", "x.0", "x.1.w", "x.007.w", "ﬁ"),
    *("名前", "a." * 2000, '"); raise SystemExit; ("', "x\nraise SystemExit", '"""', "\\", "*args"),
]


@pytest.mark.parametrize("role", ["inputs", "weights", "layers"])
def test_names_stay_text(tmp_path, role):
    arrays = {name: np.full((1, 1), index, np.float32) for index, name in enumerate(NAMES)}
    inputs, weights = (arrays, {}) if role == "inputs" else ({"one": np.ones((1, 1), "f")}, arrays)
    products = [
        helper.make_node("MatMul", ["one", name], [f"p{i}"], f"/{name}/{NAMES[-i]}/", name)
        for i, name in enumerate(NAMES * (role == "layers"))
    ]
    parts = [node.output[0] for node in products] or NAMES
    graph = helper.make_graph(
        [*products, helper.make_node("Concat", parts, [NAMES[-4] * 2], axis=1)],
        NAMES[-4],
        [helper.make_tensor_value_info(name, 1, [name, 1]) for name in inputs],
        [onnx.ValueInfoProto(name=NAMES[-4] * 2)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
        NAMES[-3] + NAMES[-4],
    )
    model = helper.make_model(graph, doc_string=NAMES[-3] + NAMES[-4])
    _, module = generated(model, tmp_path)
    expected = [list(range(len(NAMES)))]
    assert results(module, *inputs.values())[0].tolist() == expected
    assert len(list(module.parameters())) == len(weights)
    assert irimport.build(model, "torch.nn")(**inputs).tolist() == expected
    assert_passes_ruff(tmp_path)


@pytest.mark.parametrize("name", ["model.py", "model.safetensors"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_work_of_others_is_replaced_only_on_request(tmp_path, name, is_ours):
    for _ in range(2):
        generated(dense(), tmp_path)
    path = tmp_path / "out" / name
    content = (path.read_bytes() if is_ours else b"") + b"# mine\n"
    if not is_ours:
        for each in path.parent.iterdir():
            each.unlink()
    path.write_bytes(content)
    refused = command("generate", tmp_path / "source.onnx", "-o", path.parent)
    assert (refused.code, path.read_bytes()) == (1, content)
    assert "--force" in refused.err
    generated(dense(), tmp_path, "--force")
    assert path.read_bytes() != content


@pytest.mark.parametrize("step", [1, 2])
def test_a_write_that_was_stopped_does_not_load_and_needs_no_force(tmp_path, monkeypatch, step):
    generated(dense(), tmp_path)
    steps, replace = iter(range(9)), type(tmp_path).replace

    def stopping(*paths):
        if next(steps) == step:
            raise KeyboardInterrupt
        return replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "replace", stopping)
        assert command("generate", tmp_path / "source.onnx", "-o", tmp_path / "out").code != 0
    assert (tmp_path / "out/model.py").read_text().startswith("raise ImportError")
    generated(dense(), tmp_path)


def test_a_weight_that_safetensors_cannot_store_is_refused(tmp_path):
    model = parse("net (complex128[99] x) => (y) { y = Concat <axis = 0> (x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(99, np.complex128), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    result = command("generate", tmp_path / "m.onnx", "-o", tmp_path / "out")
    assert result.code == 1 and '"w" is complex128' in result.err
    assert not (tmp_path / "out").exists()


def test_an_input_may_be_called_super(tmp_path):
    path = FAULTS / "input_named_super" / "model.onnx"
    ((inputs, expected), *_) = read_case(path.parent).data_sets
    for module in (generated(path, tmp_path)[1], irimport.build(path, "torch.nn")):
        assert_same(results(module, *inputs), expected)


def test_a_kernel_that_needs_irimport_is_built_but_not_written(tmp_path, monkeypatch):
    from irimport.targets.torch import TORCH
    from irimport.targets.torch.old_pickles import container_op
    from irimport.targets.torch.recorder import call

    monkeypatch.setitem(TORCH._implementations, irimport.ops.neg.full_name, [])
    TORCH.implement(irimport.ops.neg, lambda x: call(container_op, "present_value", -x))
    onnx.save(model := parse("net (float[1] x) => (y) { y = Neg (x) }"), tmp_path / "m.onnx")
    assert irimport.build(model, "torch.nn")(torch.ones(1)).item() == -1
    assert "container_op" in command("generate", tmp_path / "m.onnx", "-o", tmp_path / "out").err
    assert not (tmp_path / "out").exists()
