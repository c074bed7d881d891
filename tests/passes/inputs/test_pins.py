import numpy as np
import pytest

import irimport
from irimport import InputError, InvalidModelError
from tests.support.commands import command
from tests.support.models import assert_gives, assert_same, oracle, parse, random_array
from tests.support.simplifying import op_types

MODEL = parse("""
pinned (float[batch, 3, length] x, float[batch, ?] y, float[] z) => (float[] out, int64[] size) {
    dims = Shape(x)
    last = Constant<value_ints = [2]>()
    length = Gather(dims, last)
    limit = Constant<value_ints = [4]>()
    is_long = Greater(length, limit)
    chosen = If(is_long) <
        then_branch = long () => (float[] a) { a = Exp(x) },
        else_branch = short () => (float[] b) { b = Sin(x) }
    >
    rows = Constant<value_ints = [0, -1]>()
    flat = Reshape(chosen, rows)
    out = Concat<axis = 1>(flat, y)
    size = Shape(z)
}
""")


@pytest.fixture(params=["onnx", "converted", "irm"])
def source(request, tmp_path):
    if request.param == "onnx":
        return MODEL
    if request.param == "converted":
        return irimport.convert(MODEL)
    irimport.save(irimport.convert(MODEL), tmp_path / "model.irm")
    return tmp_path / "model.irm"


def feeds(length):
    return {"x": random_array((2, 3, length)), "y": random_array((2, 7)), "z": random_array((5,))}


def types(values):
    return [str(value.type) for value in values]


@pytest.mark.parametrize(("length", "branch"), [(5, "exp"), (4, "sin")])
def test_with_everything_pinned_no_shape_computation_is_left(source, length, branch):
    assert {"if", "shape_of"} <= set(op_types(irimport.convert(source)))
    model = irimport.convert(source, dims={"length": length}, shapes={"y": (2, 7), "z": [5]})
    assert [op for op in op_types(model) if op != "identity"] == [branch, "reshape", "concat"]
    assert types(model.graph.outputs) == [f"float32[2, {3 * length + 7}]", "int64[1]"]
    assert_gives(model, feeds(length), oracle(MODEL, feeds(length)))


def test_a_named_dimension_in_a_shape_is_pinned_in_every_input(source):
    model = irimport.convert(source, shapes={"x": (2, None, "length")})
    assert types(model.graph.inputs)[0] == "float32[2, 3, length]"
    assert model.graph.inputs[1].shape[0] == 2
    assert_gives(model, feeds(6), oracle(MODEL, feeds(6)))


def test_dimensions_can_be_renamed_even_to_each_other(source):
    renamed = {"batch": "length", "length": "batch"}
    model = irimport.convert(source, dims=renamed, shapes={"y": (None, "extra")})
    assert types(model.graph.inputs)[:2] == ["float32[length, 3, batch]", "float32[length, extra]"]
    assert str(model.graph.outputs[0].shape[0]) == "length"
    assert_gives(model, feeds(6), oracle(MODEL, feeds(6)))


def test_taking_the_name_of_a_pinned_dimension_takes_its_size(source):
    model = irimport.convert(source, dims={"batch": np.int64(2)}, shapes={"z": ["batch"]})
    assert types(model.graph.inputs)[2] == "float32[2]"


def test_pins_can_be_given_in_steps():
    model = MODEL
    for step in [{"dims": {"batch": 2}}, {"shapes": {"z": [None]}}, {"dims": {"length": 6}}]:
        model = irimport.convert(model, **step)
        assert_gives(model, feeds(6), oracle(MODEL, feeds(6)))


def test_a_pinned_model_refuses_other_sizes(source):
    with pytest.raises(InputError, match=r"has shape \[2, 3, 6\].*needs \[1, 3, length\]"):
        irimport.build(source, dims={"batch": 1})(**feeds(6))


def test_the_items_of_a_sequence_keep_sizes_of_their_own():
    model = parse("""
    joined (seq(float[n]) xs, float[n] y) => (float[] z) {
        all = SequenceInsert(xs, y)
        z = ConcatFromSequence<axis = 0>(all)
    }""")
    x = random_array(6)
    for source in (model, irimport.convert(model)):
        assert_same(irimport.build(source, dims={"n": 3})([x[:1], x[1:3]], x[3:]), x)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"dims": {"size": 1}}, 'no dimension "size".*are "batch", "length"'),
        ({"shapes": {"w": [1]}}, 'no input "w".*are "x", "y", "z"'),
        ({"shapes": {"x": [1, 4, 5]}}, r'"x".*\[1, 4, 5\].*float32\[batch, 3, length\]'),
        ({"shapes": {"x": [1, "c", 5]}}, r'"x".*\[1, c, 5\].*float32\[batch, 3, length\]'),
        ({"shapes": {"x": [1, 3]}}, r'"x".*\[1, 3\].*float32\[batch, 3, length\]'),
        ({"shapes": {"x": [1, 3, 5], "y": [2, 7]}}, '"batch".* 1 in input "x".* 2 in input "y"'),
        ({"dims": {"batch": 1}, "shapes": {"y": [2, 7]}}, '1 by its name.* 2 in input "y"'),
        ({"dims": {"batch": -1}}, "-1, which is neither a size nor a name"),
        ({"dims": {"batch": 1.5}}, "neither a size nor a name"),
        ({"dims": {"batch": "?0"}}, "neither a size nor a name"),
        ({"dims": {"batch": 2**63}}, "neither a size nor a name"),
        ({"shapes": {"z": [1.5]}}, "axis 0 of input .z. is given as 1.5"),
        ({"shapes": {"z": "1,2"}}, "must be a list"),
        ({"skip": ["folding"]}, 'no pass "folding".*dead_code'),
    ],
)
def test_pins_that_do_not_fit(source, pins, message):
    with pytest.raises(InputError, match=message):
        irimport.convert(source, **pins)


def test_a_pin_that_a_node_contradicts():
    model = parse("sum (float[n] x, float[3] y) => (float[] z) { z = Add(x, y) }")
    for source in (model, irimport.convert(model)):
        with pytest.raises(InputError, match=r'"n" = 4.*Add node.*\[4\] and \[3\]'):
            irimport.convert(source, dims={"n": 4})


def test_a_pin_is_not_blamed_for_a_broken_model():
    model = parse("sum (float[n, 2] x, float[3] y) => (float[] z) { z = Add(x, y) }")
    with pytest.raises(InvalidModelError, match="do not broadcast"):
        irimport.convert(model, dims={"n": 4})


def test_dimensions_stay_expressions():
    model = parse("""
    features (float[n, 2, h, 12] x, float[4, 2, 3, 3] w) => (float[] y) {
        convolved = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(convolved)
        one = Constant<value_ints = [1]>()
        end = Constant<value_ints = [9223372036854775807]>()
        two = Constant<value_ints = [2]>()
        cut = Slice(pooled, one, end, two)
        joined = Concat<axis = 2>(pooled, cut)
        dims = Shape(joined)
        zero = Constant<value_int = 0>()
        count = Gather(dims, zero)
        axes = Constant<value_ints = [0]>()
        first = Unsqueeze(count, axes)
        rest = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(first, rest)
        y = Reshape(joined, shape)
    }""")
    converted = irimport.convert(model)
    assert op_types(converted) == ["conv", "max_pool", "strided_slice", "concat", "reshape"]
    batch, size = converted.graph.outputs[0].shape
    assert (batch.name, size.symbols) == ("n", {"h"})
    for h in (3, 8, 13):
        given = {"x": random_array((2, 2, h, 12)), "w": random_array((4, 2, 3, 3))}
        (expected,) = oracle(model, given)
        assert irimport.dims.evaluate(size, {"h": h}) == expected.shape[1]
        assert_gives(converted, given, [expected])
        pinned = irimport.convert(converted, dims={"n": 2, "h": h})
        assert pinned.graph.outputs[0].shape == expected.shape


@pytest.mark.parametrize(("width", "nodes"), [(100_000, ["relu"]), (2, ["strided_slice", "relu"])])
def test_a_slice_to_a_billion_goes_only_if_no_tensor_could_be_longer(width, nodes):
    model = parse(f"""
    cut (float[n, {width}] x) => (float[] y) {{
        start = Constant<value_ints = [0]>()
        end = Constant<value_ints = [1000000000]>()
        all = Slice(x, start, end)
        y = Relu(all)
    }}""")
    assert op_types(irimport.convert(model)) == nodes


def test_dimensions_of_one_name_can_be_named_apart():
    model = parse("untidy (float[n, n] x, float[n] y) => (float[] z) { z = MatMul(x, y) }")
    given = {"x": random_array((2, 3)), "y": random_array((3,))}
    for shapes in ({"x": ["rows", "k"], "y": ["k"]}, {"x": ["rows", "n"]}):
        converted = irimport.convert(model, shapes=shapes)
        assert str(converted.graph.outputs[0].type) == "float32[rows]"
        assert_gives(converted, given, oracle(model, given))
    with pytest.raises(InputError, match=r'"n" is given as rows.* as k'):
        irimport.convert(irimport.convert(model), shapes={"x": ["rows", "k"]})


MERGED = """
merged (float[batch, length] encoded, float[batch, length] keys, float[batch, length] values)
    => (float[batch, ?] y) { y = Concat <axis = 1> (encoded, keys, values) }
"""


def test_each_axis_of_a_name_can_be_made_a_dimension_of_its_own(tmp_path):
    encoded, empty = np.ones((2, 3), np.float32), np.ones((2, 0), np.float32)
    irimport.save(irimport.load(parse(MERGED)), tmp_path / "m.onnx")
    assert command("convert", tmp_path / "m.onnx", "--dim", "length=?").code == 0
    model = irimport.build(tmp_path / "m.irm")
    assert model(encoded, empty, empty).shape == (2, 3)
    assert model(encoded, encoded, empty).shape == (2, 6)
    with pytest.raises(InputError, match="dimension batch is 1"):
        model(encoded, empty[:1], empty)


def test_a_converted_model_cannot_have_a_name_taken_apart():
    with pytest.raises(InputError, match="convert the source file"):
        irimport.convert(irimport.convert(parse(MERGED)), dims={"length": None})
