"""Language models from onnxruntime-genai's builder, on a prompt and on the steps after it."""

import ast
import collections
import runpy
from pathlib import Path

import pytest

import irimport
from tests.support import genai
from tests.support.commands import command
from tests.support.corpus import needs
from tests.support.generated import generate, ruff_findings
from tests.support.models import assert_same, oracle

# The builder quantizes gpt-oss only from a checkpoint in MXFP4.
FILES = [(name, "fp32") for name in genai.FAMILIES]
FILES += [(name, "int4") for name in genai.FAMILIES if name != "gpt_oss"]


def assert_converses_as_the_oracle(path, target, *, batch, lengths, head_size, atol):
    """Each side goes on from its own caches."""
    model = irimport.convert(path)
    assert "read_dims" not in {node.op_type for node in model.graph.nodes}
    program = irimport.backend.prepare(model, target=target)
    ours, theirs = (genai.Dialogue(model, batch, head_size) for _ in range(2))
    exact = genai.without_rounded_activations(path)
    for step, length in enumerate(lengths, 1):
        actual, expected = program.run(ours.feeds(length)), oracle(exact, theirs.feeds(length))
        ours.keep(actual)
        theirs.keep(expected)
        # The rows of a sliding-window cache that no token has filled are unspecified.
        count = 1 if sum(lengths[:step]) < genai.WINDOW else len(expected)
        assert_same(list(actual)[:count], expected[:count], rtol=1e-3, atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["numpy", "primitives", "torch", "torch.nn"])
@pytest.mark.parametrize(("family", "precision"), FILES)
def test_a_family(family, precision, target):
    path = genai.built(family, precision)
    for batch, lengths in (1, [6, 1, 3]), (2, [3, 1, 1]):
        assert_converses_as_the_oracle(
            path, target, batch=batch, lengths=lengths, head_size=32, atol=1e-4
        )


@pytest.mark.slow
def test_the_docs_generate_the_tokens_of_a_run_without_a_cache():
    page, names = Path(__file__).parents[2] / "docs" / "decoders.md", {}
    exec(page.read_text("utf-8").split("```python")[1].split("```")[0], names)
    path = genai.built("llama", "fp32")
    tokens = names["generate"](path, [5, 9, 2], 6, head_size=32)
    feeds = genai.Dialogue(irimport.convert(path), 1, 32).feeds(8) | {"input_ids": [tokens[:-1]]}
    assert tokens[3:] == oracle(path, feeds)[0][0, 2:].argmax(-1).tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_generated_layers_are_one_class_that_can_be_traced(tmp_path):
    torch, path = needs("torch"), genai.built("llama", "fp32")
    assert command("generate", path, "-o", tmp_path).err == ""
    module = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    assert type(module.model.layers[0]) is type(module.model.layers[1])
    model = irimport.convert(path)
    first, second = (genai.Dialogue(model, batch, 32).feeds(2 + batch) for batch in (1, 2))
    traced = torch.jit.trace(module, tuple(map(torch.from_numpy, first.values())))
    logits = traced(*map(torch.from_numpy, second.values()))[0]
    assert_same(logits.detach().numpy(), oracle(path, second)[0], atol=1e-4)


@pytest.mark.slow
def test_generated_code_in_float16_has_one_attention_and_no_unused_conversion(tmp_path):
    needs("torch")
    assert command("generate", genai.built("llama", "fp16"), "-o", tmp_path).err == ""
    text = (tmp_path / "model.py").read_text()
    assert text.count("F.scaled_dot_product_attention") == 1
    statements = (n.value for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Expr))
    called = {ast.unparse(each.func) for each in statements if isinstance(each, ast.Call)}
    effects = {"super().__init__", "torch._assert_async", "load_model", "check_shape"}
    assert {name for name in called if not name.endswith(".append")} <= effects


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", genai.FAMILIES)
def test_generated_code_takes_the_cache_as_one_parameter(family, tmp_path):
    torch = needs("torch")
    path = genai.built(family, "fp32")
    code, feeds = generate(path, tmp_path), genai.Dialogue(irimport.convert(path), 2, 32).feeds(3)
    assert "past_key_values_1" not in code.text or family == "lfm2"  # It has one layer of a kind.
    assert not ruff_findings(tmp_path)
    logits, *_ = code.load()(*map(torch.from_numpy, feeds.values()))
    assert_same(logits.detach().numpy(), oracle(path, feeds)[0], atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["numpy", "torch", "torch.nn"])
@pytest.mark.parametrize(("precision", "atol"), [("fp32", 1e-3), ("int4", 1e-3), ("fp16", 0.25)])
def test_smollm2(precision, atol, target):
    path = genai.built("smollm2", precision)
    assert_converses_as_the_oracle(
        path, target, batch=1, lengths=[6, 1, 3], head_size=64, atol=atol
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_smollm2_is_made_of_the_composites(precision):
    nodes = irimport.convert(genai.built("smollm2", precision)).graph.nodes
    counts = collections.Counter(node.op_type for node in nodes)
    assert len(nodes) <= 900
    assert [counts[op] for op in ("attention", "rotary", "update_cache", "glu")] == [30, 60, 60, 30]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_step_never_waits_for_the_device(family):
    """Tensors on the device `meta` have no data, so any attempt to read one fails."""
    torch = needs("torch")
    model = irimport.convert(genai.built(family, "fp32"))
    feeds = genai.Dialogue(model, 2, 32).feeds(3)
    module = irimport.build(model, "torch").to("meta")
    logits, *_ = module(**{name: torch.from_numpy(x).to("meta") for name, x in feeds.items()})
    assert logits.shape == (2, 3, 96)
