"""MiniLM, as someone would use it who has only its ONNX file."""

import copy
import io

import numpy as np
import pytest

import irimport
from tests.support.corpus import corpus_inputs, corpus_model, needs
from tests.support.models import assert_same, oracle

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def built():
    return irimport.build(corpus_model("minilm"), "torch.nn")


@pytest.fixture
def module(built):
    return copy.deepcopy(built)


def batch(rows, length):
    feeds = corpus_inputs("minilm")[-1]
    feeds = {name: np.resize(x, (rows, length)) for name, x in feeds.items()}
    feeds["attention_mask"][0, length // 2 :] = 0
    return {name: torch.from_numpy(x) for name, x in feeds.items()}


def assert_is_minilm(function, atol=1e-4):
    feeds = batch(3, 7)
    expected = oracle(corpus_model("minilm"), {name: x.numpy() for name, x in feeds.items()})[0]
    assert_same(function(**feeds).detach().float().numpy(), expected, atol=atol)


def test_its_state_dict_is_that_of_bert(built):
    transformers = needs("transformers")
    sizes = {"num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    config = transformers.BertConfig(hidden_size=384, **sizes)
    bert = transformers.BertModel(config, add_pooling_layer=False).eval()
    bert.load_state_dict(built.state_dict())
    assert_is_minilm(lambda **feeds: bert(**feeds).last_hidden_state)
    assert_is_minilm(built)


def test_hooks_fire_once_and_layers_can_be_replaced(module):
    layer, seen = module.encoder.layer[3], []
    for each in (layer, layer.output.LayerNorm):
        each.register_forward_hook(lambda _, __, output: seen.append(output))
    before = module(**batch(2, 5))
    assert len(seen) == 2
    assert seen[0] is seen[1]
    layer.attention.output.dense = torch.nn.Identity()
    assert not torch.allclose(module(**batch(2, 5)), before)


def test_freezing_the_encoder_leaves_the_embeddings(module):
    module.encoder.requires_grad_(False)
    trained = {name for name, each in module.named_parameters() if each.requires_grad}
    assert {name.split(".")[0] for name in trained} == {"embeddings"}


def test_lora_trains(module):
    peft = needs("peft")
    adapted = peft.get_peft_model(module, peft.LoraConfig(target_modules=["query", "value"]))
    trained = [each for each in adapted.parameters() if each.requires_grad]
    assert len(trained) == 6 * 2 * 2
    optimizer, losses = torch.optim.Adam(trained, 1e-3), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(adapted.train()(**batch(2, 5)).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float16, 0.03), (torch.bfloat16, 0.3)])
def test_narrow_floats(module, dtype, atol):
    assert_is_minilm(module.to(dtype), atol)


def test_another_device(module):
    feeds = {name: x.to("meta") for name, x in batch(2, 5).items()}
    assert module.to("meta")(**feeds).shape == (2, 5, 384)


@pytest.mark.parametrize("target", ["torch", "torch.nn"])
def test_jit_trace(target):
    module = irimport.build(corpus_model("minilm"), target)
    traced = torch.jit.trace(module, tuple(batch(2, 5).values()), check_trace=False)
    assert_is_minilm(lambda **feeds: traced(*feeds.values()))


def open_sizes():
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    return dict.fromkeys(batch(1, 1), sizes)


@pytest.mark.slow
def test_compile(built):
    assert_is_minilm(torch.compile(built, backend="eager", fullgraph=True, dynamic=True))


@pytest.mark.slow
def test_export(built):
    program = torch.export.export(built, (), batch(2, 5), dynamic_shapes=open_sizes())
    assert_is_minilm(program.module())


@pytest.mark.parametrize(
    "dynamo",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.exhaustive)],
)
def test_onnx_export(built, dynamo):
    file, feeds = io.BytesIO(), batch(2, 5)
    if dynamo:
        program = torch.onnx.export(built, (), kwargs=feeds, dynamic_shapes=open_sizes())
        file.write(program.model_proto.SerializeToString())
    else:
        axes = {name: {0: "batch", 1: "length"} for name in feeds}
        options = {"input_names": list(feeds), "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(built, tuple(feeds.values()), file, **options)
    again = irimport.build(file.getvalue())
    assert_is_minilm(lambda **x: torch.tensor(again(**{k: v.numpy() for k, v in x.items()})))
