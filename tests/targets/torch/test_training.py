"""A model trains as the network did that it was exported from."""

import copy
import io
import pickle
import runpy

import onnx
import pytest
from onnx import numpy_helper

import irimport
from tests.support import zoo
from tests.support.cases import FAULTS, read_case
from tests.support.corpus import needs
from tests.support.models import parse, with_weights

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)
TARGETS = pytest.mark.parametrize("target", ["torch.nn", "torch"])


def fault(name, target="torch.nn"):
    """The module, which gives the right result, and the file's tensors by name."""
    case = read_case(FAULTS / name)
    module, (inputs, expected) = irimport.build(case.model, target), case.data_sets[0]
    result = module(*map(torch.tensor, inputs))
    torch.testing.assert_close(result, torch.tensor(expected[0]), rtol=1e-4, atol=1e-4)
    stored = onnx.load(case.model).graph.initializer
    return module, {each.name: torch.tensor(numpy_helper.to_array(each)) for each in stored}


def exported(module, *inputs, **options):
    file = io.BytesIO()
    torch.onnx.export(module, inputs, file, dynamo=False, **options)
    return file.getvalue()


def shared_keys(module):
    keys = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        keys.setdefault(id(tensor), set()).add(key)
    return sorted(sorted(each) for each in keys.values() if len(each) > 1)


def move(module):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.02 * parameter.requires_grad)


def assert_trains_alike(original, source, *inputs):
    """Moved weights load into the original, strictly, and give the same results there."""
    module = irimport.build(source, "torch.nn")
    torch.testing.assert_close(dict(module.state_dict()), dict(original.state_dict()))
    assert shared_keys(module) == shared_keys(original)
    move(module)
    original.load_state_dict(module.state_dict())
    torch.testing.assert_close(module(*inputs), original(*inputs), rtol=1e-4, atol=1e-4)
    return module


@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_zoo(name):
    """Either the weights go back into the original, or the report names those that cannot."""
    original, path = zoo.original(name), zoo.zoo_model(name)
    module, report = irimport.build(path, "torch.nn"), irimport.weight_report(path)
    assert bool(report.folded) == (name in zoo.FOLDED)
    own, theirs = module.state_dict(), original.state_dict()
    for key in own.keys() - set(report.folded):
        assert torch.equal(own[key], theirs[key]), key
    if report.folded:
        with pytest.raises(RuntimeError, match="Missing key"):
            original.load_state_dict(own)
        return
    assert shared_keys(module) == shared_keys(original)
    move(module)
    original.load_state_dict(module.state_dict())
    inputs = zoo.architecture(name).examples()[1]
    given = (inputs[value.name] for value in irimport.load(path).graph.inputs)
    results = module(*given)
    results = results if isinstance(results, tuple) else (results,)
    torch.testing.assert_close(results, original(*inputs.values()), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["conv1d_weight_transposed", "scalar_parameter_frozen"])
@TARGETS
def test_a_key_that_the_file_names_holds_the_file_s_value(name, target):
    module, stored = fault(name, target)
    torch.testing.assert_close(dict(module.named_parameters()), stored, rtol=0, atol=0)


def test_a_group_for_each_channel():
    module, stored = fault("groupnorm_per_channel")
    expected = dict(
        zip(("norm.weight", "norm.bias"), map(torch.flatten, stored.values()), strict=True)
    )
    torch.testing.assert_close(dict(module.state_dict()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["tied_head_untied", "tied_head_dynamo_small"])
def test_a_head_is_tied_to_its_embedding(name):
    module, _ = fault(name)
    assert shared_keys(module) == [["lm_head.weight", "model.embed.weight"]]
    assert (type(module.lm_head), type(module.model.embed)) == (nn.Linear, nn.Embedding)


@pytest.mark.parametrize("name", ["constants_trained", "affine_free_norms_trained"])
@TARGETS
def test_constants_are_neither_trained_nor_saved(name, target):
    module, stored = fault(name, target)
    assert module.state_dict().keys() == {key for key in stored if "." in key}


@pytest.mark.parametrize("name", ["batchnorm_momentum", "batchnorm_shared_statistics"])
@TARGETS
def test_running_statistics(name, target):
    module, _ = fault(name, target)
    inputs = list(map(torch.tensor, read_case(FAULTS / name).data_sets[0][0]))
    after = onnx.load_tensor(FAULTS / name / "test_data_set_0" / "after_one_training_call_0.pb")
    module.train()(*inputs)
    expected = torch.tensor(numpy_helper.to_array(after))
    torch.testing.assert_close(module.eval()(*inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("producer", "count"), [("PaddlePaddle", 1), ("pytorch", 0)])
def test_a_constant_node_is_a_weight_unless_pytorch_wrote_it(producer, count):
    model = parse("""net (float[n, 2] x) => (y) {
        w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
        y = MatMul (x, w)
    }""")
    model.producer_name = producer
    assert len(list(irimport.build(model, "torch.nn").parameters())) == count


def test_a_constant_stays_one_when_an_optimizer_makes_it_an_initializer():
    text = 'net (float[n, 2] x) => (y) { y = Sub (x, "/Constant_1_output_0") }'
    model = with_weights(text, **{"/Constant_1_output_0": (2,)})
    assert not irimport.build(model, "torch.nn").state_dict()


class Recurrent(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x, *state):
        y, last = self.rnn(x, *([state] if state[1:] else state))
        return y, *(last if isinstance(last, tuple) else [last])


@pytest.mark.parametrize(
    ("class_", "options", "states", "folds"),
    [
        (nn.LSTM, {"num_layers": 3}, 0, True),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}, 2, True),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}, 2, False),
        (nn.GRU, {"num_layers": 2, "bias": False, "batch_first": True}, 1, True),
        (nn.RNN, {"num_layers": 2, "nonlinearity": "relu"}, 1, False),
    ],
)
def test_stacked_layers_are_one(class_, options, states, folds, tmp_path):
    original = Recurrent(class_(3, 2, **options)).eval()
    rows = options["num_layers"] * (1 + original.rnn.bidirectional)
    inputs = torch.randn(4, 4, 3), *torch.randn(states, rows, 4, 2)
    source = exported(original, *inputs, do_constant_folding=folds)
    assert repr(assert_trains_alike(original, source, *inputs).rnn) == repr(original.rnn)
    irimport.generate(source, tmp_path)
    code = (tmp_path / "model.py").read_text()
    assert not any(word in code for word in ("cat(", "stack(", "transpose(", "narrow("))


def test_layers_of_two_modules_or_with_a_result_between_them_are_no_stack():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.low, self.high = nn.GRU(2, 2), nn.GRU(2, 2)

        def forward(self, x):
            between = self.low(x)[0]
            return self.high(between)[0] + (between if self.skips else 0)

    x = torch.randn(4, 3, 2)
    for Two.skips in (False, True):
        original = Two().eval()
        assert_trains_alike(original, exported(original, x), x)
    nameless = onnx.load_from_string(exported(original, x))
    for node in nameless.graph.node:
        node.name = ""
    module = irimport.build(nameless, "torch.nn")
    assert [each.num_layers for each in module.modules() if isinstance(each, nn.GRU)] == [1, 1]


def cloned_layers():
    """All its layers begin equal, and the norms have only ones and zeros."""
    layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0)
    nn.init.normal_(layer.self_attn.out_proj.bias)  # The newer exporter would drop its zeros.
    return nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False).eval()


def test_equal_weights_that_the_exporter_merged_are_apart():
    original, x = cloned_layers(), torch.randn(3, 2, 8)
    source = exported(original, x)
    assert "Identity" in {node.op_type for node in onnx.load_from_string(source).graph.node}
    assert_trains_alike(original, source, x)
    flat = irimport.build(source, "torch")
    assert len(list(flat.parameters())) == len(list(original.parameters()))


@pytest.mark.slow
def test_the_newer_exporter_merges_them_without_a_node():
    needs("onnxscript")
    original, x = cloned_layers(), torch.randn(3, 2, 8)
    source = torch.onnx.export(original, (x,), dynamo=True, verbose=False).model_proto
    assert len(source.graph.initializer) < len(original.state_dict())
    assert_trains_alike(original, source, x)


class Head(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.dense = kind, nn.Linear(4, 4)
        self.lm_head = nn.Linear(4, 5, bias=kind == "shared")
        if kind == "buffer":
            self.register_buffer("final_logits_bias", torch.randn(1, 5))
        else:
            self.bias = self.lm_head.bias if kind == "shared" else nn.Parameter(torch.randn(5))

    def forward(self, x):
        y = self.lm_head(self.dense(x))
        if self.kind == "buffer":
            return y + self.final_logits_bias.to(y.device)
        return y if self.kind == "shared" else y + self.bias


@pytest.mark.parametrize("kind", ["buffer", "parameter", "shared"])
def test_a_bias_that_lies_outside_its_head(kind):
    original = Head(kind) if kind == "buffer" else nn.Sequential(Head(kind), nn.Tanh())
    x = torch.randn(2, 3, 4)
    module = assert_trains_alike(original.eval(), exported(original, x), x)
    assert dict(module.named_parameters()).keys() == dict(original.named_parameters()).keys()


def test_a_computed_weight_does_not_take_the_key_of_its_origin():
    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4))

        def forward(self, x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + self.weight)

    source = exported(nn.Sequential(Offset(), nn.Linear(4, 4)).eval(), torch.ones(2, 4))
    assert irimport.weight_report(source).folded == ["0.folded_scale"]
    assert "0.weight" not in irimport.build(source, "torch.nn").state_dict()


def in_training_mode(*layers):
    original = nn.Sequential(nn.Linear(3, 3), *layers)
    options = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    return original, exported(copy.deepcopy(original), torch.randn(5, 3), **options, **axes)


def loaded(source, target, folder):
    if target != "generated":
        return pickle.loads(pickle.dumps(irimport.build(source, target)))
    irimport.generate(source, folder)
    return runpy.run_path(str(folder / "model.py"))["load"]()


@pytest.mark.parametrize("target", ["torch.nn", "torch", "generated"])
def test_batch_normalization_comes_in_the_mode_of_its_file(target, tmp_path):
    original, source = in_training_mode(nn.BatchNorm1d(3, momentum=0.3), nn.BatchNorm1d(3).eval())
    module, x = loaded(source, target, tmp_path), torch.randn(7, 3)
    assert target == "torch" or isinstance(module[1], nn.BatchNorm1d)
    original.load_state_dict(module.state_dict(), strict=target != "torch")
    torch.testing.assert_close(module(x), original(x))
    for mode in (False, True, False):
        torch.testing.assert_close(module.train(mode)(x), original.train(mode)(x))


@pytest.mark.parametrize("target", ["torch.nn", "torch", "generated"])
def test_a_dropout_layer_comes_in_the_mode_of_its_file(target, tmp_path):
    original, source = in_training_mode(nn.Dropout(0.25))
    module, x = loaded(source, target, tmp_path), torch.randn(2000, 3)
    torch.manual_seed(0)
    assert module(x).eq(0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(module.eval()(x), original.eval()(x))
    assert module.train()(x).eq(0).any()


@TARGETS
def test_dropout_outside_a_layer_is_always_on_and_gives_its_mask(target):
    model = parse("""net (float[n] x) => (y, mask) <float ratio = {0.25}, bool on = {1}> {
        y, mask = Dropout (x, ratio, on)
    }""")
    torch.manual_seed(0)
    y, mask = irimport.build(model, target).eval()(torch.ones(4000))
    assert mask.float().mean().item() == pytest.approx(0.75, abs=0.03)
    torch.testing.assert_close(y, mask / 0.75)
