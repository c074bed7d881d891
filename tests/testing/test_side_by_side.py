import numpy as np
import onnx
import pytest

import irimport
from irimport import InputError
from tests.support import litert
from tests.support.commands import command
from tests.support.float_networks import blocks, images, snr_of
from tests.support.models import parse

X = images(2, seed=1)


def with_another_weight(name):
    model = blocks()
    tensor = next(each for each in model.graph.initializer if each.name == name)
    changed = onnx.numpy_helper.to_array(tensor) * np.float32(1.5)
    tensor.CopyFrom(onnx.numpy_helper.from_array(changed, name))
    return model


def test_a_model_matches_itself_in_another_format():
    comparison = irimport.compare(blocks(), litert.written(blocks()))
    assert comparison.passed and comparison.errors["y"] < 1e-5 and not comparison.parted


@pytest.mark.parametrize("passes", [(), ("fold_weights", "channels_last")])
def test_the_first_value_that_differs_is_named(passes):
    other = irimport.convert(with_another_weight("w4"), passes=passes)
    comparison = irimport.compare(blocks(), other, X)
    assert not comparison.passed and comparison.parted[0].name == "block.project"
    assert comparison.parted[0].snr == pytest.approx(6.02, abs=0.01)


def test_values_are_matched_by_scope_where_names_differ():
    other = with_another_weight("w2")
    for node in other.graph.node:
        node.name += "_1"
        for names in (node.input, node.output):
            names[:] = [
                f"{name}_1" if len(name) == 1 and name not in "xy" else name for name in names
            ]
    assert irimport.compare(blocks(), other, {"x": X}).parted[0].name == "block.depthwise"


def test_a_difference_that_is_undone_does_not_count():
    text = """g (float[4] x) => (float[4] y) <float k = {%s}, float s = {%s}> {
        a = Mul (x, k)  b = Div (a, k)  c = Add (b, s)  y = Tanh (c) }"""
    comparison = irimport.compare(parse(text % (3, 1)), parse(text % (5, 2)))
    assert [each.name for each in comparison.parted] == ["c", "y"]


def test_quantized_ends_count_as_their_numbers():
    floats, integers = (irimport.quantize(blocks(), images(16), integer_ends=e) for e in (0, 1))
    for model in (floats, integers):
        (output,) = irimport.compare(blocks(), model, [X]).outputs
        assert output.snr == pytest.approx(snr_of(floats, blocks(), X), abs=0.5)
        assert irimport.compare(blocks(), model, [X], tolerance=0.2).passed
    assert irimport.compare(blocks(), floats, [X]).parted[0].name == "stem"


def test_ends_that_do_not_pair_up():
    one = parse("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    two = parse("g (float[2] a) => (float[2] b, float[2] c) { b = Neg (a) c = Abs (a) }")
    assert irimport.compare(one, two).explanation == 'only one model has the output "c"'
    with pytest.raises(InputError, match='no input for "z"'):
        irimport.compare(one, parse("g (float[2] x, float[2] z) => (y) { y = Add (x, z) }"))


def test_the_command_exits_with_1_beyond_the_tolerance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(blocks(), "a.onnx")
    irimport.save(irimport.convert(with_another_weight("w4")), "b.irm")
    np.save("x.npy", X)
    failed = command("compare", "a.onnx", "b.irm", "--inputs", "x.npy")
    assert failed.code == 1 and '"block.project": largest error' in failed.out
    assert command("compare", "a.onnx", "b.irm", "--tolerance", "10").code == 0
