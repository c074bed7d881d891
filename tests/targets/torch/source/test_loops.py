"""Lists of layers that are run side by side become one loop, where every pass is alike."""

import inspect
import io

import pytest

import irimport

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Stack(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(2, 2, 1) for _ in range(3))
        self.gates = nn.ModuleList(nn.Conv1d(2, 2, 3, padding=1) for _ in range(3))
        self.run = run

    def forward(self, x):
        return self.run(x, list(zip(self.convs, self.gates, strict=True)))


def residual(x, layers):
    first = x
    for conv, gate in layers:
        x = x + gate(conv(x * first).tanh())
    return x


def swapping(x, layers):
    a, b = x.sin(), x.cos()
    for conv, gate in layers:
        a, b = gate(conv(a) * b), a - b
    return a * b


def read_halfway(x, layers):
    passed = []
    for conv, gate in layers:
        passed.append(x := gate(conv(x).tanh()))
    return x * passed[0]


def with_other_numbers(x, layers):
    for index, (conv, gate) in enumerate(layers):
        x = gate(conv(x) * (index + 2.0))
    return x


def backward(x, layers):
    return residual(x, layers[::-1])


def skipping(x, layers):
    earlier = [x.sin(), x.cos()]
    for conv, gate in layers:
        earlier.append(gate(conv(earlier[-1]) * earlier[-2]))
    return earlier[-1]


@pytest.mark.parametrize(
    ("run", "loops"),
    [
        (residual, 1),
        (swapping, 1),
        (read_halfway, 0),
        (with_other_numbers, 0),
        (backward, 0),
        (skipping, 0),
    ],
)
def test_the_result_is_the_same(run, loops):
    torch.manual_seed(0)
    original, x, file = Stack(run).eval(), torch.randn(1, 2, 5), io.BytesIO()
    torch.onnx.export(original, (x,), file, dynamo=False, opset_version=20)
    module = irimport.build(file.getvalue(), "torch.nn")
    assert inspect.getsource(module.forward).count(" in zip(") == loops
    torch.testing.assert_close(module(x), original(x))
    torch.testing.assert_close(dict(module.state_dict()), dict(original.state_dict()))
