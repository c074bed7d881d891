import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, parse
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    axes_of,
    axis_sets,
    counting,
    ints,
    shapes,
)


@given(st.data(), shapes(), st.sampled_from([7, 13, 14, 21]))
def test_reshape(data, shape, opset):
    sizes, cut = data.draw(st.permutations(shape)), data.draw(st.integers(0, len(shape)))
    target = [*sizes[:cut], math.prod(sizes[cut:])] if shape else [1] * data.draw(st.integers(0, 2))
    literal = opset >= 14 and data.draw(st.booleans())
    if 0 in target and not literal:
        target = list(shape)
    expected = counting(target)
    for axis, size in enumerate(shape[: len(target)]):
        if not literal and target[axis] == size and data.draw(st.booleans()):
            target[axis] = 0
    for axis in range(len(target)):
        if 0 not in np.delete(expected.shape, axis) and data.draw(st.booleans()):
            target[axis] = -1
            break
    attributes = {"allowzero": 1} if literal else {}
    inputs = [counting(shape), ints(target)]
    assert_node(data, "Reshape", inputs, [expected], opset=opset, **attributes)


def test_reshape_by_attribute():
    assert_node_gives("Reshape", [counting([2, 6])], counting([2, 2, 3]), opset=1, shape=[0, -1, 3])


@pytest.mark.parametrize("target", [[4], [-1, 4], [-1, -1], [-2, -3], [2, 3, 0]])
def test_invalid_reshape(target):
    assert_node_fails("Reshape", [counting([2, 3]), ints(target)])


def test_reshape_cannot_infer_beside_an_empty_dimension():
    assert_node_fails("Reshape", [counting([0, 3]), ints([0, -1])])


@given(st.data(), shapes(), st.sampled_from([11, 13]), st.booleans())
def test_squeeze(data, shape, opset, all_ones):
    axes = [] if all_ones else data.draw(axis_sets(len(shape)))
    x = counting([1 if {i, i - len(shape)} & set(axes) else n for i, n in enumerate(shape)])
    if opset < 13 and axes:
        assert_node(data, "Squeeze", [x], opset=opset, axes=axes)
    else:
        assert_node(data, "Squeeze", [x, ints(axes)] if axes else [x], opset=opset)


@given(st.data(), shapes(max_rank=2), st.integers(1, 2), st.sampled_from([11, 13]))
def test_unsqueeze(data, shape, count, opset):
    axes = data.draw(axis_sets(len(shape) + count, count))[:count]
    inputs, attributes = ([], {"axes": axes}) if opset < 13 else ([ints(axes)], {})
    assert_node(data, "Unsqueeze", [counting(shape), *inputs], opset=opset, **attributes)


@pytest.mark.parametrize(
    ("op_type", "axes"),
    [("Squeeze", [1]), ("Squeeze", [2]), ("Unsqueeze", [0, 0]), ("Unsqueeze", [-4])],
)
def test_invalid_axes(op_type, axes):
    assert_node_fails(op_type, [counting([1, 3]), ints(axes)])


def test_run_time_axes_with_too_many_possibilities_are_refused():
    model, _ = node_model("Squeeze", [counting([1] * 30), ints(range(15))], opset=21)
    with pytest.raises(irimport.UnsupportedError, match="must be a constant"):
        irimport.convert(model)


@given(st.data(), shapes(1), st.sampled_from(["Flatten", "Transpose", "Concat", "Shape", "Size"]))
def test_operators_on_whole_axes(data, shape, op_type):
    rank, inputs = len(shape), [counting(shape)]
    attributes = {
        "Flatten": {"axis": st.integers(-rank, rank)},
        "Transpose": {"perm": st.none() | st.permutations(range(rank))},
        "Concat": {"axis": axes_of(rank)},
        "Shape": {"start": st.integers(-5, 5), "end": st.none() | st.integers(-5, 5)},
        "Size": {},
    }[op_type]
    if op_type == "Concat":
        inputs.append(-inputs[0])
    assert_node(data, op_type, inputs, opset=21, **data.draw(st.fixed_dictionaries(attributes)))


@given(st.data(), shapes())
def test_expand(data, shape):
    def broadcastable():
        kept = shape[data.draw(st.integers(0, len(shape))) :]
        return [data.draw(st.sampled_from([size, 1])) for size in kept]

    x, target = counting(broadcastable()), broadcastable()
    assert_node(data, "Expand", [x, ints(target)], [x * np.ones(target, x.dtype)], opset=13)


def test_arithmetic_on_shapes_stays_symbolic():
    model = parse("""
        heads (float[batch, time, 6] x) => (float[] y) {
            lead = Shape <end = 2> (x)
            rest = Constant <value_ints = [-1, 3]> ()
            shape = Concat <axis = 0> (lead, rest)
            y = Reshape (x, shape)
        }
    """)
    graph = irimport.convert(model).graph
    assert [node.op_type for node in graph.nodes] == ["reshape"]
    assert str(graph.outputs[0].type) == "float32[batch, time, 2, 3]"
    assert_gives(model, {"x": counting([2, 5, 6])}, [counting([2, 5, 2, 3])])


STEPS = [
    *(f"{op_type} ({{}}, {{}})" for op_type in ("Add", "Sub", "Mul", "Min", "Max")),
    *(f"{op_type} ({{}}, divisors)" for op_type in ("Div", "Mod", "Mod <fmod = 1>")),
    *(f"{op_type} ({{}}, above_0)" for op_type in ("Div", "Mod")),
    "Neg ({})",
    "Abs ({})",
    "Gather ({}, swap)",
    "Where (is_less, {}, {})",
    "Where (is_equal, {}, {})",
]


@given(st.data(), shapes(2, 2))
def test_symbolic_arithmetic_means_what_tensor_arithmetic_does(data, shape):
    names, lines = ["shape", "numbers"], []
    for index in range(6):
        a, b, c, d = (data.draw(st.sampled_from(names[::-1])) for _ in range(4))
        step = data.draw(st.sampled_from(STEPS)).replace("is_", f"v{index}_").format(a, b)
        lines += [f"v{index}_less = Less ({c}, {d})", f"v{index}_equal = Equal ({c}, {d})"]
        lines.append(f"v{index} = {step}")
        names.append(f"v{index}")
    first, second = (data.draw(st.integers(-4, 4)) for _ in range(2))
    model = parse(f"""
        arithmetic (float[m, n] x) => (int64[12] y)
        <int64[2] numbers = {{{first}, {second}}}, int64[2] divisors = {{2, -3}},
         int64[2] swap = {{1, 0}}, int64 one = {{1}}> {{
            shape = Shape (x)
            above_0 = Add (shape, one)
            {" ".join(lines)}
            y = Concat <axis = 0> ({", ".join(names[2:])})
        }}
    """)
    assert_matches_oracle(model, {"x": counting(shape)})


def test_sizes_after_an_unpadded_window_stay_expressions():
    """PyTorch writes `expand` with a test of each size for -1, and pads by signed halves."""
    model = parse("""
        pooled (float[n, 2, h] x) => (float[] again, float[] expanded, float[] padded)
        <int64[1] any = {-1}, int64[1] one = {1}, int64[1] two = {2}, int64[1] six = {6}> {
            y = MaxPool <kernel_shape = [3]> (x)
            shape = Shape (y)
            flat = Flatten (y)
            again = Reshape (flat, shape)
            kept = Equal (shape, any)
            sizes = Where (kept, one, shape)
            expanded = Expand (y, sizes)
            length = Gather (shape, two)
            lacking = Sub (six, length)
            before = Div (lacking, two)
            after = Sub (lacking, before)
            pads = Concat <axis = 0> (before, after)
            padded = Pad (y, pads, , two)
        }
    """)
    types = [str(value.type) for value in irimport.convert(model).graph.outputs]
    assert types == ["float32[n, 2, h - 2]", "float32[n, 2, h - 2]", "float32[n, 2, 6]"]
    for length in (3, 8, 11):
        assert_matches_oracle(model, {"x": counting((2, 2, length))})
