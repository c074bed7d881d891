"""The passes that change a model's inputs and outputs."""

import numpy as np
import pytest

import irimport
from irimport import DType, InputError, UnsupportedError
from tests.support.float_networks import blocks, images, kinds, network
from tests.support.models import assert_same, oracle, parse, run_written
from tests.support.writing import checked

TWO = "g (float[2] a, float[2] b) => (float[2] y) { y = Sub (a, b) }"


def ends(model):
    return [value.name for value in (*model.graph.inputs, *model.graph.outputs)]


def test_rename_reaches_the_file_and_can_swap():
    model = irimport.convert(parse(TWO), passes="rename:a=b,b=a,y=difference")
    assert ends(model) == ends(irimport.load(checked(model))) == ["b", "a", "difference"]
    feeds = {"b": np.float32([5, 5]), "a": np.float32([1, 2])}
    assert run_written(checked(model), feeds)[0].tolist() == [4, 3]


def test_a_new_name_may_be_that_of_an_inner_value_or_a_weight():
    model, x = irimport.convert(blocks(), passes="rename:x=w1,y=b"), images(1)
    assert_same(run_written(checked(model), {"w1": x}), oracle(blocks(), {"x": x}))


@pytest.mark.parametrize(("names", "message"), [("c=d", "no input or output"), ("a=y", "both")])
def test_rename_refuses(names, message):
    with pytest.raises(InputError, match=message):
        irimport.convert(parse(TWO), passes=f"rename:{names}")


def test_assigning_a_name_in_a_loaded_model_tells_the_way():
    with pytest.raises(AttributeError, match="rename:a=left"):
        irimport.load(parse(TWO)).graph.inputs[0].name = "left"


@pytest.mark.parametrize("is_last", [False, True])
def test_normalize_takes_pixels(is_last):
    passes = ["channels_last:ends=true"] * is_last + ["normalize:mean=0.1,0.2,0.3,std=0.5"]
    model = irimport.convert(blocks(), passes=passes)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 3, 3), np.uint8)
    x = np.float32((pixels / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(0, 3, 1, 2)
    given = pixels if is_last else pixels.transpose(0, 3, 1, 2)
    assert_same(run_written(checked(model), {"x": given}), oracle(blocks(), {"x": x}))


@pytest.mark.parametrize(
    ("options", "message"),
    [("mean=127.5", "may count in pixels"), ("mean=0,0", "2 channels"), ("std=0", "neither std")],
)
def test_normalize_guesses_nothing(options, message):
    with pytest.raises(InputError, match=message):
        irimport.convert(blocks(), passes=f"normalize:{options}")


def test_images_with_their_channels_last_need_no_transpose():
    source = network(
        "g (float[n, 3, h, w] x) => (y) { a = Conv (x, k) y = Relu (a) }", k=(4, 3, 3, 3)
    )
    model, x = irimport.convert(source, passes="channels_last:ends=true"), images(2)
    assert kinds(model) == {"conv": 1, "relu": 1}
    actual = irimport.build(model)(x.transpose(0, 2, 3, 1))
    assert_same(actual.transpose(0, 3, 1, 2), oracle(source, {"x": x})[0])


def test_int32_narrows_the_ends_the_constants_and_what_ops_make():
    source = network(
        """g (int64[n] ids) => (best, count) <int64 one = {1}> {
            next = Add (ids, one)
            rows = Gather (table, next)
            best = ArgMax <axis = 1> (rows)
            count = Shape (rows)
        }""",
        table=(9, 4),
    )
    model = irimport.convert(source, passes="int32")
    values = [*model.graph.values.values(), *model.graph.initializers]
    assert {value.dtype for value in values} == {DType.INT32, DType.FLOAT32}
    expected = [np.int32(each) for each in oracle(source, {"ids": np.int64([0, 7, 3])})]
    assert_same(run_written(checked(model), {"ids": np.int32([0, 7, 3])}), expected)


def test_int32_refuses_a_constant_that_does_not_fit():
    source = parse("g (int64[2] x) => (y) <int64 big = {4294967296}> { y = Add (x, big) }")
    with pytest.raises(UnsupportedError, match="4294967296, which does not fit"):
        irimport.convert(source, passes="int32")


@pytest.mark.parametrize(
    ("name", "advice"), [("quantized", "irimport quantize"), ("int32", "int64"), ("qdq", "")]
)
def test_a_pass_that_finds_nothing_to_do_says_so(name, advice):
    with pytest.warns(UserWarning, match=f'"{name}" found nothing to do.*{advice}'):
        irimport.convert(blocks(), passes=name)


@pytest.mark.parametrize("edit", ["rename:x=z", "normalize"])
def test_verify_tells_that_an_edited_input_has_no_reference(edit):
    with pytest.raises(InputError, match="a pass has changed input"):
        irimport.testing.verify(blocks(), passes=edit)


@pytest.mark.filterwarnings("error::UserWarning")
def test_passes_that_nobody_asked_for_are_silent():
    irimport.simplify(parse(TWO))
    assert irimport.testing.verify(blocks(), passes="channels_last", each_node=True).passed
