"""`values` makes constants of inputs, and `as_inputs` inputs of initializers."""

import numpy as np
import pytest

import irimport
from irimport import InputError
from tests.support.commands import command
from tests.support.models import assert_same, parse

BRANCHING = """
g (float[n] x, bool[1] cached, float[n] past) => (float[?] y) <float[1] w = {2}, int64[1] k = {1}> {
    y = If (cached) <
        then_branch = t () => (float[?] a) { a = Concat <axis = 0> (past, x) },
        else_branch = e () => (float[?] b) { scaled = Mul (x, w) \n b = Tile (scaled, k) }
    >
}"""
X = np.array([1, 2], np.float32)


@pytest.fixture(params=["source", "converted"])
def model(request):
    return parse(BRANCHING) if request.param == "source" else irimport.convert(parse(BRANCHING))


@pytest.mark.parametrize("flag", [True, 1, [True], np.array([True]), np.True_])
def test_a_fixed_flag_leaves_one_branch(model, flag):
    converted = irimport.convert(model, values={"cached": flag})
    assert [value.name for value in converted.graph.inputs] == ["x", "past"]
    assert [node.op_type for node in converted.graph.walk()] == ["concat"]
    assert irimport.build(converted)(X, -X).tolist() == [-1, -2, 1, 2]


def test_a_value_pins_the_dimensions_of_its_input_and_is_copied(model):
    past = np.array([5.0, 6.0], np.float32)
    built = irimport.build(model, values={"past": past})
    past[:] = 0
    assert str(built.graph.inputs[0].type) == "float32[2]"
    assert built(X, [True]).tolist() == [5, 6, 1, 2]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cache": True}, 'no input "cache" to set: the model\'s inputs are "x", "cached"'),
        ({"cached": 2}, "is not bool.1.: 2 does not fit"),
        ({"cached": "yes"}, "it holds text"),
        ({"cached": None}, "is not bool"),
        ({"past": [1e300]}, "1e.300 does not fit"),
        ({"cached": [True, True]}, r"the shape \[2\], but the model declares bool\[1\]"),
        ({"past": 1.0}, r"the shape \[\], but the model declares float32\[n\]"),
        ({"past": [1.0], "x": [1.0, 2.0]}, 'dimension "n" is given as 1'),
    ],
)
def test_a_value_that_does_not_fit(model, values, message):
    with pytest.raises(InputError, match=message):
        irimport.convert(model, values=values)


def test_an_initializer_becomes_an_input_by_the_option_that_the_error_names():
    feeds = {"x": X, "cached": [False], "past": X, "k": [2], "w": [3.0]}
    with pytest.raises(InputError, match=r'no input "k".*as_inputs=\["k"\], or --as-input'):
        irimport.build(parse(BRANCHING))(**feeds)
    built = irimport.build(parse(BRANCHING), as_inputs=["k", "w"])
    assert [value.name for value in built.graph.inputs] == list(feeds)
    assert built(**feeds).tolist() == [3, 6, 3, 6] and not built.weights
    assert irimport.build(parse(BRANCHING), values={"w": 5})(X, [False], X).tolist() == [5, 10]


def test_an_initializer_that_is_listed_as_an_input_keeps_its_open_shape():
    model = parse(
        "g (float[n] w, float[1] x) => (float[n] y) <float[1] w = {2}> { y = Add (x, w) }"
    )
    assert irimport.build(model, as_inputs="w")([1.0], X).tolist() == [2, 3]


def test_what_cannot_become_an_input():
    with pytest.raises(InputError, match='no initializer "v": the initializers are "w", "k"'):
        irimport.convert(parse(BRANCHING), as_inputs=["v"])
    with pytest.raises(InputError, match="convert the source file"):
        irimport.convert(irimport.convert(parse(BRANCHING)), as_inputs=["w"])


@pytest.mark.parametrize("past", ["5,6", "[5, 6.0]", "{folder}/past.npy"])
@pytest.mark.parametrize("flag", ["true", "True", "1"])
def test_the_commands(flag, past, tmp_path):
    model, given, results = tmp_path / "m.onnx", tmp_path / "in.npz", tmp_path / "out.npz"
    irimport.save(irimport.load(parse(BRANCHING)), model)
    np.save(tmp_path / "past.npy", [5.0, 6.0])
    np.savez(given, x=X, w=X[:1])
    options = ["--set", f"cached={flag}", "--set", f"past={past.format(folder=tmp_path)}"]
    options += ["--as-input", "w"]
    assert command("convert", model, *options).out.endswith(": 1 nodes\n")
    assert command("run", model, "--inputs", given, "-o", results, *options).err == ""
    assert_same(np.load(results)["y"], np.array([5, 6, 1, 2], np.float32))


def test_long_lists_of_names_are_shortened():
    inputs = ", ".join(f"float[1] past{index}" for index in range(62))
    built = irimport.build(parse(f"g ({inputs}) => (float[1] y) {{ y = Relu (past0) }}"))
    with pytest.raises(InputError, match='"past1" is missing, as well as "past2", .* and 54 more$'):
        built(X[:1])
    with pytest.raises(InputError, match='"past5" and 56 more. Did you mean "past61"?'):
        built(past_61=X[:1])
