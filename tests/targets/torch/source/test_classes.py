"""Which modules share a class, what its constructor takes, and what its `forward` is passed."""

import inspect
import io

import pytest

import irimport
from tests.support.cases import FAULTS
from tests.support.generated import generate
from tests.support.models import assert_same, random_array, with_weights

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def exported(module, x, folder):
    """The code for a module with an open batch. It gives the same results."""
    file, axes = io.BytesIO(), {"x": {0: "batch"}}
    torch.onnx.export(module.eval(), (x,), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    code = generate(file.getvalue(), folder)
    torch.testing.assert_close(code.load()(x), module(x))
    return code


def arguments(code):
    return {k: v.default for k, v in inspect.signature(code.names["Model"]).parameters.items()}


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.norm = heads, nn.Linear(width, 3 * width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 20), nn.Linear(20, width)

    def forward(self, x):
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        heads = (each.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2) for each in parts)
        x = x + nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return x + self.down(self.up(x).relu())


class Classifier(nn.Module):
    def __init__(self, words=11, width=12, heads=3, depth=3, classes=12):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, classes)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))

    def forward(self, x):
        return self.head(self.blocks(self.embed(x)).mean(1))


IDS = torch.tensor([[1, 4, 2, 0, 7], [3, 3, 9, 5, 6]])


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return exported(Classifier(), IDS, tmp_path_factory.mktemp("classifier"))


def test_sizes_are_named_once_although_two_have_one_number(classifier):
    sizes = {"vocab_size": 11, "dim": 12, "num_heads": 3, "mlp_dim": 20, "depth": 3}
    assert arguments(classifier) == sizes | {"num_classes": 12}
    assert "12" not in classifier.text.partition("\n")[2].replace("=12", "")


def test_other_arguments_make_the_original_of_those_sizes(classifier):
    original = Classifier(words=15, width=16, heads=2, depth=4, classes=5).eval()
    model = classifier.names["Model"](vocab_size=15, dim=16, num_heads=2, depth=4, num_classes=5)
    model.load_state_dict(original.state_dict())
    torch.testing.assert_close(model(IDS), original(IDS))


def test_a_head_can_be_swapped(classifier):
    model = classifier.load()
    model.head = nn.Linear(12, 7)
    assert model(IDS).shape == (2, 7)


def test_a_width_that_a_table_depends_on_is_no_argument(tmp_path):
    class Shifted(Classifier):
        def forward(self, x):
            return self.head(self.blocks(self.embed(x) + torch.arange(12.0)).mean(1))

    assert "dim" not in arguments(exported(Shifted(), IDS, tmp_path))


class Residual(nn.Module):
    def __init__(self, given, made, act=torch.relu, adds=True):
        super().__init__()
        self.conv, self.act, self.adds = nn.Conv1d(given, made, 3, padding=1), act, adds
        self.shortcut = nn.Conv1d(given, made, 1) if given != made else nn.Identity()

    def forward(self, x):
        y = self.act(self.conv(x))
        return self.shortcut(x) + y if self.adds else y


@pytest.mark.parametrize(
    ("second", "line"),
    [
        (Residual(4, 4), "else nn.Identity()"),
        (Residual(4, 6, act=nn.functional.silu), "self.act("),
        (Residual(4, 6, act=lambda x: x), "if self.activation else"),
    ],
)
def test_blocks_that_differ_in_one_part_share_a_class(tmp_path, second, line):
    model = nn.Sequential()
    model.add_module("blocks", nn.Sequential(Residual(2, 4), second))
    code = exported(model, torch.randn(2, 2, 5), tmp_path)
    assert list(code.classes) == ["Block", "Model"]
    assert line in code.text


@pytest.mark.parametrize("counts_padding", [True, False])
def test_a_pooling_in_a_chain_needs_no_class(tmp_path, counts_padding):
    pool = nn.AvgPool2d(3, 2, 1, count_include_pad=counts_padding)
    code = exported(nn.Sequential(nn.Conv2d(1, 2, 1), pool), torch.rand(2, 1, 5, 5), tmp_path)
    assert list(code.classes) == ["Model"]


def test_a_block_that_is_called_twice_keeps_its_forward(tmp_path):
    module, calls = generate(FAULTS / "shared_block_inlined" / "model.onnx", tmp_path).load(), []
    module.block.register_forward_hook(lambda *_: calls.append(None))
    module(torch.ones(2, 8))
    assert len(calls) == 2


def test_calls_of_one_block_are_a_loop(tmp_path):
    class Again(Classifier):
        def forward(self, x):
            x = self.embed(x)
            for _ in range(4):
                x = self.blocks[0](x)
            return x

    assert "for _ in range(4):" in exported(Again(), IDS, tmp_path).text


def test_a_dropout_that_is_called_twice_is_one_layer(tmp_path):
    text = """net (float[n, 2] x) => (y) {
        ["/drop/Dropout"] a = Dropout <ratio = 0.25> (x)
        ["/fc/MatMul"] b = MatMul (a, w)
        ["/drop/Dropout_1"] y = Dropout <ratio = 0.25> (b)
    }"""
    model = with_weights(text, w=(2, 2))
    model.opset_import[0].version = 10
    assert "return self.drop(self.fc(self.drop(x)))" in generate(model, tmp_path).text


def test_a_node_without_a_scope_stays_in_the_module_around_it(tmp_path):
    text = """net (float[n, 2] x) => (y) {
        ["/mlp/up/MatMul"] a = MatMul (x, u)
        ["/mlp/Neg"] b = Neg (a)
        c = Tanh (b)
        ["/mlp/down/MatMul"] y = MatMul (c, v)
    }"""
    code = generate(with_weights(text, u=(2, 3), v=(3, 2)), tmp_path)
    assert "return self.mlp(x)" in code.text


@pytest.mark.parametrize("takes_turns", [True, False])
@pytest.mark.parametrize("first_op", ["Tanh", "Relu"])
def test_a_cache_is_one_parameter_also_where_layers_differ(tmp_path, takes_turns, first_op):
    layers = "".join(
        f"""["/model/layers.{i}/fc/MatMul"] a{i} = MatMul (h{i}, w{i})
            ["/model/layers.{i}/Concat"] "new.{i}.key" = Concat <axis = 0> ("old.{i}.key", a{i})
            ["/model/layers.{i}/Op"] h{i + 1} = {"Tanh" if i else first_op} (a{i})
            ["/model/layers.{i}/Neg"] "new.{i}.value" = Neg ("old.{i}.value")
        """
        for i in range(4)
    )
    slots = [f"{i}.{part}" for i in range(4) for part in ("key", "value")]
    slots = slots if takes_turns else [*slots[::2], *slots[1::2]]
    given = ", ".join(f'float[m, 2] "old.{slot}"' for slot in slots)
    made = ", ".join(f'"new.{slot}"' for slot in slots)
    text = f"net (float[n, 2] h0, {given}, float[2] last) => (y, {made}) {{ {layers} y = Add (h4, last) }}"  # noqa: E501
    model = with_weights(text, **{f"w{i}": (2, 2) for i in range(4)})
    code = generate(model, tmp_path)
    assert "def forward(self, h0, *inputs):" in code.text
    assert "old_0" not in code.text
    arrays = [*(random_array((3, 2), seed=seed) for seed in range(9)), random_array((2,))]
    results = code.load()(*map(torch.from_numpy, arrays))
    assert_same([each.detach().numpy() for each in results], irimport.build(model)(*arrays))
    named = inspect.signature(irimport.build(model, "torch.nn").forward).parameters
    assert "old_3_value" in named
