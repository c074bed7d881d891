"""Random hierarchies of modules that are nearly alike come back with their results and keys."""

import inspect
import io
import random

import pytest

from tests.support.generated import generate

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

FUNCTIONS = [
    lambda x: x,
    torch.relu,
    nn.functional.silu,
    lambda x: x * 0.5,
    lambda x: x * 3.0,
    lambda x: x.roll(1, 2),
    lambda x: torch.cat(x.chunk(2, 2)[::-1], 2).tanh(),
    lambda x: nn.functional.pad(x, (0, 0, 1, 0))[:, :-1],
    lambda x: nn.functional.pad(x, (0, 0, 2, 0))[:, :-2],
    lambda x: x.reshape(*x.shape[:2], 2, -1).softmax(3).flatten(2),
    lambda x: x + torch.arange(x.size(1))[:, None] / 4,
]


class Cell(nn.Module):
    def __init__(self, rng, given, made):
        super().__init__()
        self.norm = nn.LayerNorm(given) if rng.random() < 0.5 else nn.Identity()
        self.fc = nn.Linear(given, made, bias=rng.random() < 0.8)
        self.act = rng.choice(FUNCTIONS[: rng.choice([3, None])])
        self.adds, self.gates = given == made and rng.random() < 0.5, rng.random() < 0.3

    def forward(self, x, gate):
        y = self.act(self.fc(self.norm(x)))
        y = y * gate if self.gates else y
        return x + y if self.adds else y


class Group(nn.Module):
    def __init__(self, rng, given, made, depth):
        super().__init__()
        inner, seed = rng.choice([given, made, 6]), rng.random()
        self.first = part(rng, given, inner, depth)
        draws = [
            random.Random(seed) if rng.random() < 0.8 else rng for _ in range(rng.randint(1, 4))
        ]
        self.layers = nn.ModuleList(part(each, inner, inner, depth) for each in draws)
        self.last = part(rng, inner, made, depth)
        self.repeats, self.collects = rng.choice([1, 1, 3]), rng.random() < 0.3

    def forward(self, x, gate):
        x, seen = self.first(x, gate), []
        for layer in self.layers:
            for _ in range(self.repeats):
                x = layer(x, gate)
            seen.append(x)
        return self.last(torch.stack(seen).mean(0) if self.collects else x, gate)


def part(rng, given, made, depth):
    is_group = depth and rng.random() < 0.5
    return Group(rng, given, made, depth - 1) if is_group else Cell(rng, given, made)


def seeds(quick, all_):
    return [
        *range(quick),
        *(pytest.param(s, marks=pytest.mark.exhaustive) for s in range(quick, all_)),
    ]


@pytest.mark.parametrize("seed", seeds(3, 100))
def test_a_random_module(seed, tmp_path):
    torch.manual_seed(seed)
    original, file = Group(random.Random(seed), 4, 8, 2).eval(), io.BytesIO()
    for weight in original.parameters():
        nn.init.uniform_(weight, -0.5, 0.5)
    axes = {name: {0: "batch", 1: "length"} for name in ("x", "gate")}
    options = {"input_names": list(axes), "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(original, (torch.randn(2, 5, 4), torch.rand(2, 5, 1)), file, **options)
    code = generate(file.getvalue(), tmp_path)
    module, inputs = code.load(), (torch.randn(3, 7, 4), torch.rand(3, 7, 1))
    given = inputs[: len(inspect.signature(module.forward).parameters)]
    torch.testing.assert_close(module(*given), original(*inputs), rtol=1e-3, atol=1e-3)
    assert module.state_dict().keys() == original.state_dict().keys()
    for name, formal in inspect.signature(code.names["Model"]).parameters.items():
        doubled = (2 * torch.tensor(formal.default)).tolist()
        try:
            assert code.names["Model"](**{name: doubled})(*given).shape[:2] == (3, 7)
        except ValueError as error:
            assert "expected a tensor of shape" in str(error)
