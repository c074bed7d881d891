"""Arithmetic on shapes gives what the same arithmetic gives on data."""

import numpy as np
import pytest

import irimport
from tests.support.corpus import needs
from tests.support.models import assert_gives, assert_same, oracle, parse, run_written

PROGRAMS = {
    "product": "r = Mul (a, b)",
    "fourth power": "s = Mul (a, a) \n r = Mul (s, s)",
    "large factor": "r = Mul (a, large)",
    "near the top": "r = Add (a, top)",
    "quotient": "p = Mul (a, b) \n r = Div (p, seven)",
    "remainder": "p = Mul (a, b) \n r = Mod (p, seven)",
    "maximum": "p = Mul (a, b) \n r = Max (p, seven)",
    "absolute": "p = Mul (a, b) \n r = Abs (p)",
    "comparison": "p = Mul (a, b) \n c = GreaterOrEqual (p, zero) \n r = Where (c, a, b)",
    "joined": "j = Concat <axis = 0> (a, b, a, b) \n r = ReduceProd (j)",
    "scaled": "p = Mul (a, factor) \n r = Div (p, seven)",
}


def model_of(program, dtype):
    code, bits = {"int32": (6, 32), "int64": (7, 64)}[dtype]
    numbers = {"zero": 0, "seven": 7, "large": 2 ** (bits - 3), "top": 2 ** (bits - 1) - 3}
    numbers["factor"] = 2 ** (bits - 26)
    return parse(f"""
        g (float[n, 0] x, float[m, 0] z) => (int64[1] y)
        <{", ".join(f"{dtype}[1] {name} = {{{value}}}" for name, value in numbers.items())}> {{
            rows = Shape <end = 1> (x)
            others = Shape <end = 1> (z)
            a = Cast <to = {code}> (rows)
            b = Cast <to = {code}> (others)
            {program}
            y = Cast <to = 7> (r)
        }}""")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_shapes_wrap_around_as_data_does(name, dtype):
    needs("torch")
    model = model_of(PROGRAMS[name], dtype)
    for n, m in [(5, 3), (50_000, 60_001), (2**26 + 1, 33)]:
        feeds = {"x": np.empty((n, 0), np.float32), "z": np.empty((m, 0), np.float32)}
        if name == "joined":  # onnxruntime's product saturates.
            expected = [np.prod([[n], [m], [n], [m]], 0, dtype).astype(np.int64)]
        else:
            expected = oracle(model, feeds)
        assert_gives(model, feeds, expected, targets=["numpy", "torch"])
        assert_same(run_written(irimport.to_onnx(irimport.convert(model)), feeds), expected)
        assert irimport.build(model, dims={"n": n, "m": m})(**feeds) == expected[0]


@pytest.mark.parametrize(
    "shape",
    [
        "joined = Concat <axis = 0> (rows, last) \n shape = Cast <to = 7> (joined)",
        "wide = Cast <to = 7> (rows) \n shape = Concat <axis = 0> (wide, eight)",
    ],
)
def test_sizes_that_pass_through_int32_stay_symbolic(shape):
    model = parse(f"""
        g (float[batch, length, 8] x) => (float[?, ?] y)
        <int32[1] last = {{8}}, int64[1] eight = {{8}}> {{
            leading = Shape <end = 2> (x)
            narrow = Cast <to = 6> (leading)
            rows = ReduceProd (narrow)
            {shape}
            y = Reshape (x, shape)
        }}""")
    graph = irimport.convert(model).graph
    assert [node.op_type for node in graph.nodes] == ["reshape"]
    assert str(graph.outputs[0].type) == "float32[batch * length, 8]"
