"""A model that PyTorch has exported comes back with its layers, and their weights."""

import io

import numpy as np
import onnx
import pytest

import irimport
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Holder(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y = self.layer(x)
        return y[0] if isinstance(y, tuple) else y


def exported(module, x, **options):
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.1, 0.9)
    file = io.BytesIO()
    torch.onnx.export(module.eval(), (x,), file, dynamo=False, opset_version=20, **options)
    return file.getvalue()


def assert_comes_back(original, x, **options):
    module = irimport.build(exported(original, x, **options), "torch.nn")
    torch.testing.assert_close(module(x), original(x), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(dict(module.state_dict()), dict(original.state_dict()))
    return module


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(3, 4), (2, 3)),
        (nn.Linear(3, 4), (2, 5, 3)),
        (nn.Linear(3, 1), (2, 5, 3)),
        (nn.Conv1d(2, 1, 1), (1, 2, 3)),
        (nn.PReLU(), (2, 3)),
        (nn.Linear(3, 4, bias=False), (2, 5, 3)),
        (nn.Conv1d(2, 4, 3, stride=2, dilation=2, groups=2), (1, 2, 9)),
        (nn.Conv2d(2, 3, (3, 1), padding=(1, 0), bias=False), (1, 2, 4, 4)),
        (nn.Conv3d(1, 2, 2), (1, 1, 3, 3, 3)),
        (nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1, groups=2), (1, 4, 3, 3)),
        (nn.BatchNorm1d(3, eps=0.001), (2, 3)),
        (nn.BatchNorm2d(3), (2, 3, 2, 2)),
        (nn.LayerNorm((2, 3)), (4, 2, 3)),
        (nn.GroupNorm(2, 4), (2, 4, 3)),
        (nn.InstanceNorm2d(2, affine=True), (1, 2, 3, 3)),
        (nn.PReLU(3), (2, 3, 4)),
        (nn.Embedding(5, 3), None),
        (nn.LSTM(3, 2), (4, 2, 3)),
        (nn.LSTM(3, 2, bidirectional=True), (4, 2, 3)),
        (nn.GRU(3, 2), (4, 2, 3)),
        (nn.GRU(3, 2, bidirectional=True), (4, 2, 3)),
        (nn.RNN(3, 2, nonlinearity="relu", bias=False), (4, 2, 3)),
    ],
    ids=lambda held: type(held).__name__,
)
def test_each_layer(layer, shape):
    x = torch.tensor([[0, 4]]) if shape is None else torch.from_numpy(random_array(shape))
    module = assert_comes_back(Holder(layer), x)
    assert repr(module.layer) == repr(layer)


def test_rms_norm():
    """PyTorch's older exporter cannot write it."""
    text = (
        """net (float[n, 3] x) => (y) { y = RMSNormalization <epsilon = 0.5> (x, "norm.weight") }"""
    )
    model = with_weights(text, **{"norm.weight": (3,)})
    model.opset_import[0].version = 23
    module, x = irimport.build(model, "torch.nn"), random_array((2, 3))
    assert repr(module.norm) == repr(nn.RMSNorm(3, eps=0.5))
    assert_same([module(torch.from_numpy(x)).detach().numpy()], oracle(model, {"x": x}))


@pytest.mark.parametrize("class_", [nn.LSTM, nn.GRU])
def test_both_directions_start_from_a_given_state_and_return_theirs(class_):
    class Started(Holder):
        def forward(self, x):
            first = x[:2, :, :2].contiguous()
            y, last = self.layer(x, (first, -first) if class_ is nn.LSTM else first)
            return torch.cat([y.flatten(), *(part.flatten() for part in last)])

    original, x = Started(class_(3, 2, bidirectional=True)), random_array((4, 5, 3))
    assert_comes_back(original, torch.from_numpy(x))


def test_numbered_siblings_are_a_sequential():
    inner = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh(), nn.Linear(3, 2))
    original = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), Holder(inner))
    module = assert_comes_back(original, torch.ones(2, 4))
    assert isinstance(module, nn.Sequential)
    assert [type(each) for each in module[2].layer] == [nn.Linear, nn.Identity, nn.Tanh, nn.Linear]
    assert isinstance(module[2].layer, nn.Sequential)


def test_a_model_that_is_a_chain_runs_what_is_added_to_it():
    original = nn.Sequential(nn.Conv1d(1, 2, 1), nn.Flatten(), nn.Linear(6, 2))
    module = assert_comes_back(original, x := torch.ones(2, 1, 3))
    assert list(map(repr, module)) == list(map(repr, original))
    module.append(nn.Tanh())
    torch.testing.assert_close(module(x), original(x).tanh())


def test_a_layer_that_runs_twice_is_one():
    class Twice(Holder):
        def forward(self, x):
            return self.layer(self.layer(x).relu())

    assert_comes_back(Twice(nn.Linear(3, 3)), torch.ones(2, 3))


def test_a_file_without_names_gets_layers():
    model = with_weights(
        """net (float[n, 1, 4] x) => (y) {
            c = Conv (x, A)
            f = Flatten (c)
            h = Gemm (f, B, C)
            y = MatMul (h, D)
        }""",
        **{"A": (2, 1, 3), "B": (4, 3), "C": (3,), "D": (3, 2)},
    )
    module, x = irimport.build(model, "torch.nn"), random_array((3, 1, 4))
    assert {name: type(layer) for name, layer in module.named_children()} == {
        "conv": nn.Conv1d,
        "linear": nn.Linear,
        "linear_1": nn.Linear,
    }
    assert_same(module(x).detach().numpy(), oracle(model, {"x": x})[0])


@pytest.mark.parametrize(
    ("body", "shape", "layers"),
    [
        ("h = Gather (w, i) t = Transpose (w) y = MatMul (h, t)", (5, 3), 2),
        ("t = Transpose (w) h = Gather (t, i) y = MatMul (h, w)", (3, 5), 2),
        ("h = Gather (w, i) y = MatMul (h, w)", (5, 5), 1),
        ("h = Gather (w, i) s = ReduceSum (w) y = Mul (h, s)", (5, 3), 1),
    ],
)
def test_a_tied_weight_is_one_parameter(body, shape, layers):
    model = with_weights(f"net (int64[n] i) => (y) {{ {body} }}", w=shape)
    module, indices = irimport.build(model, "torch.nn").double(), np.array([1, -1])
    assert (len(list(module.parameters())), len(list(module.children()))) == (1, layers)
    assert_same(module(indices).detach().float().numpy(), oracle(model, {"i": indices})[0])


@pytest.mark.parametrize("op", ["Mul", "MatMul"])
@pytest.mark.parametrize(("name", "learns"), [("/rope/Constant", False), ("rope.rates", True)])
def test_frequencies_that_the_exporter_named_are_a_buffer(op, name, learns):
    text = f"""net (int64[1, n] positions) => (y) {{
        steps = Cast <to = 1> (positions)
        angles = {op} ("{name}", steps)
        y = Cos (angles)
    }}"""
    module = irimport.build(with_weights(text, **{name: (4, 1)}), "torch.nn")
    assert (len(module.state_dict()), len(list(module.parameters()))) == (1, learns)


def test_tables_and_scales_are_buffers():
    model = parse(
        """net (float[1, 1, 2, 4] x, int64[1, 2] at) => (y)
        <float[2, 2] c = {1, 0, 0, 1}, float[2, 2] s = {0, 1, 1, 0}, float[4] gain = {1, 2, 3, 4},
         int8[4] codes = {1, 2, 3, 4}, float[4] steps = {0.1, 0.2, 0.3, 0.4}> {
            turned = RotaryEmbedding (x, c, s, at)
            bias = DequantizeLinear <axis = 0> (codes, steps)
            scaled = Mul (turned, gain)
            y = Add (scaled, bias)
        }""",
        23,
    )
    module = irimport.build(model, "torch.nn")
    assert dict(module.named_parameters()).keys() == {"gain"}
    assert module.state_dict().keys() == {"gain", "c", "s", "codes", "steps"}


@pytest.mark.parametrize(
    ("dropout", "opset"),
    [
        ("Dropout <ratio = 0.25> (n)", 10),
        ("Dropout (n, ratio)", 21),
    ],
)
def test_training_mode(dropout, opset):
    model = parse(
        f"""net (float[n, 2] x) => (y)
        <float[2] scale = {{1, 1}}, float[2] shift = {{9, 9}}, float[2] mean = {{0, 0}},
         float[2] var = {{1, 1}}, float ratio = {{0.25}}> {{
            n = BatchNormalization (x, scale, shift, mean, var)
            y = {dropout}
        }}""",
        opset,
    )
    module, x = irimport.build(model, "torch.nn"), torch.from_numpy(random_array((2000, 2))) + 5
    assert not any(each.training for each in module.modules())
    torch.testing.assert_close(module(x), x + 9, rtol=0, atol=1e-3)
    torch.manual_seed(0)
    assert (module.train()(x) == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(module.batch_norm.running_mean, x.mean(0) / 10)


def test_a_dropout_that_the_file_turns_on_drops():
    model = parse("""net (float[n] x) => (y) <float ratio = {0.25}, bool on = {1}> {
        y = Dropout (x, ratio, on)
    }""")
    torch.manual_seed(0)
    y = irimport.build(model, "torch.nn")(torch.ones(4000))
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("class_", [nn.LSTM, nn.GRU])
def test_gates_that_the_graph_reorders_come_back(class_):
    """Unfolded, the exporter cuts up the weights, and joins the two biases into one operand."""
    original = Holder(class_(3, 2))
    module = assert_comes_back(original, torch.ones(4, 2, 3), do_constant_folding=False)
    assert repr(module.layer) == repr(original.layer)


def test_the_constant_bias_of_one_channel_is_a_parameter_of_each_layer():
    text = """net (float[1, 1, 4] x) => (y) {
        b = Constant <value = float[1] {0.5}> ()
        h = Conv (x, "first.weight", b)
        y = Conv (h, "second.weight", b)
    }"""
    model = with_weights(text, **{"first.weight": (1, 1, 2), "second.weight": (1, 1, 2)})
    module, x = irimport.build(model, "torch.nn"), random_array((1, 1, 4))
    assert [type(layer) for layer in module.children()] == [nn.Conv1d, nn.Conv1d]
    assert len(list(module.parameters())) == 4
    assert_same([module(torch.from_numpy(x)).detach().numpy()], oracle(model, {"x": x}))


def test_a_prefix_on_every_name_becomes_one_module():
    original = Holder(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)))
    model = onnx.load_from_string(exported(original, x := torch.ones(2, 3)))
    module = irimport.build(onnx.compose.add_prefix(model, "left_"), "torch.nn")
    assert list(module.state_dict()) == [f"left_.{key}" for key in original.state_dict()]
    torch.testing.assert_close(module.left_.layer(x), original(x))
