"""A tiny file cannot make irimport spend much memory or time."""

import resource
import subprocess
import sys

import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support.models import model_with_initializer, parse, random_array

HUGE = "<int64[3] huge = {100000, 100000, 100000}, int64 far = {1000000000000}, int64 one = {1}>"


def from_constants(nodes):
    return parse(f"g () => (y) {HUGE} {{ {nodes} }}")


def doubling(first, step, count=60):
    nodes = " ".join(step.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count))
    return parse(f"g (float[n] x) => (v{count}) {{ v0 = {first} {nodes} }}")


def nested_loops(depth):
    """Each loop's state grows, so each body is traced twice."""
    body = f"out{depth} = Concat <axis = 0> (in{depth}, in{depth})"
    for level in reversed(range(depth)):
        inner = level + 1
        body = f"""seed{level} = Constant <value_floats = [1.0]> ()
            out{level} = Loop (n, , seed{level}) <body = b (i{inner}, c{inner}, in{inner})
                => (c{inner}, out{inner}) {{ {body} }}>"""
    return parse(f"g (int64 n) => (out0) {{ {body} }}")


def huge_sparse():
    values, indices = (
        numpy_helper.from_array(random_array(1), "w"),
        helper.make_tensor("", 7, [1], [0]),
    )
    model = model_with_initializer(values)
    model.graph.ClearField("initializer")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [10**6] * 2))
    return model


def padded_on_every_axis(rank):
    shape, pads = ", ".join(f"d{axis}" for axis in range(rank)), ", ".join("1" * 2 * rank)
    return parse(
        f"g (float[{shape}] x) => (y) <int64[{2 * rank}] p = {{{pads}}}> "
        "{ t = Pad (x, p)  y = Size (t) }"
    )


MODELS = {
    "ConstantOfShape": lambda: from_constants("t = ConstantOfShape (huge)  y = Exp (t)"),
    "Range": lambda: from_constants("y = Range (one, far, one)"),
    "Expand": lambda: from_constants("t = Expand (one, huge)  y = ReduceSum (t)"),
    "long shape": lambda: parse("g (float[n] x, int64[60000] s) => (y) { y = Reshape (x, s) }"),
    "no data": lambda: model_with_initializer(
        onnx.TensorProto(name="w", data_type=1, dims=[2**40])
    ),
    "sparse": huge_sparse,
    "concat": lambda: doubling("Shape (x)", "{b} = Concat <axis = 0> ({a}, {a})", count=50),
    "squares": lambda: doubling("Shape (x)", "{b} = Mul ({a}, {a})"),
    "text": lambda: doubling('Constant <value_string = "ab"> ()', "{b} = StringConcat ({a}, {a})"),
    "loops": lambda: nested_loops(25),
    "sums": lambda: padded_on_every_axis(40),
}


def limits():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # Only to end a run that would never end.


@pytest.mark.parametrize("name", MODELS)
def test_it_is_refused_or_left_unfolded(name, tmp_path):
    onnx.save(MODELS[name](), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "irimport", "convert", tmp_path / "m.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limits)
    if result.returncode == 0:
        assert (tmp_path / "m.irm").stat().st_size < 100_000
    else:
        assert (result.returncode, result.stderr[:7]) == (1, "error: ")
        assert "memory" not in result.stderr
