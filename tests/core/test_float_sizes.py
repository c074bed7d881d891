"""Sizes that go through floats, or share a tensor with unknown ones, are still dimensions."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport.testing import run_case
from tests.support.cases import FAULTS, read_case
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.simplifying import only, op_types

FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
FUNCTIONS |= {"Ceil": lambda x, _: np.ceil(x), "Floor": lambda x, _: np.floor(x)}
STEPS = st.tuples(st.sampled_from([*FUNCTIONS, "Div"]), st.sampled_from([1, 2, 3, 5, 7, 0.5, 0.1]))


def sized_by(steps):
    """A model whose result is empty, and as wide as `steps` make the input's width."""
    lines = ["s = Shape <start = 1> (x)", "v0 = Cast <to = 1> (s)"]
    for k, (name, number) in enumerate(steps):
        other = "" if name in ("Ceil", "Floor") else f", c{k}"
        lines += [
            f"c{k} = Constant <value = float {{{number}}}> ()",
            f"v{k + 1} = {name}(v{k}{other})",
        ]
    return parse(f"""g (float[0, n] x) => (y) {{
        {" ".join(lines)}
        whole = Cast <to = 7> (v{len(steps)})
        shift = Constant <value = int64[1] {{5000}}> ()
        width = Add(whole, shift)
        none = Constant <value = int64[1] {{0}}> ()
        shape = Concat <axis = 0> (none, width)
        y = ConstantOfShape(shape)
    }}""")


@given(st.lists(STEPS, min_size=1, max_size=4))
def test_a_size_is_what_float32_gives_or_the_run_fails(steps):
    model = irimport.convert(sized_by(steps))
    run = irimport.build(model)
    limits = [n.inputs[1].known for n in model.graph.nodes if n.op_type == "less"]
    top = int(limits[0]) if limits else 2**24
    assert top > 10**6
    for n in [*range(16), *range(top - 40, top + 3), 2**24 + 1, 2**25 + 3]:
        value = np.float32(n)
        for name, number in steps:
            value = FUNCTIONS[name](value, np.float32(number))
        with (
            pytest.raises(irimport.RunError, match="pin it")
            if limits and n >= top
            else (contextlib.nullcontext())
        ):
            assert run(np.zeros((0, n), np.float32)).shape == (0, int(value) + 5000)


@pytest.mark.parametrize(
    ("steps", "width"),
    [
        ([("Div", 5), ("Add", 1), ("Ceil", 0)], "(n + 4) // 5 + 5001"),
        ([("Mul", 0.5), ("Floor", 0)], "n // 2 + 5000"),
        ([("Mul", 0.1), ("Floor", 0)], "?"),
        ([("Div", 3), ("Mul", 3), ("Floor", 0)], "?"),
    ],
)
def test_only_what_does_not_round_becomes_a_dimension(steps, width):
    shape = irimport.convert(sized_by(steps)).graph.outputs[0].shape
    assert str(shape[1]).rstrip("0123456789" * (width == "?")) == width


def test_a_pinned_size_has_no_limit():
    model = irimport.convert(sized_by([("Add", 1), ("Ceil", 0)]), dims={"n": 2**25 + 1})
    assert model.graph.outputs[0].shape == (0, 2**25 + 5000)


def test_a_reflect_pad_to_a_multiple_of_the_stride():
    case = read_case(FAULTS / "reflect_pad_dynamic")
    model = irimport.convert(case.model)
    assert op_types(model) == ["pad", "from_dims", "less", "check"]
    assert str(model.graph.outputs[0].type) == "float32[batch, 2, 5 * ((length + 4) // 5) + 2]"
    assert run_case(case).status == "passed"


def test_one_amount_that_the_data_tells_leaves_the_others_known():
    model = parse("""g (float[batch, n] x, int64[1] extra) => (y) {
        known = Constant <value = int64[3] {0, 0, 2}> ()
        listed = Concat <axis = 0> (known, extra)
        square = Constant <value = int64[2] {2, 2}> ()
        pairs = Reshape(listed, square)
        turned = Transpose(pairs)
        flat = Constant <value = int64[1] {4}> ()
        pads = Reshape(turned, flat)
        y = Pad(x, pads)
    }""")
    params = only(irimport.convert(model), "pad").params
    assert (params["before"], params["after"][0]) == ((0, 2), 0)
    assert_matches_oracle(model, {"x": random_array((2, 3)), "extra": np.array([4])})
