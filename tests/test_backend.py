import numpy as np
import pytest
from onnx import helper

import irimport
from irimport import InputError, Target, backend
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same, parse

A, B = np.array([1, 2], np.float32), np.array([3, 5], np.float32)


def node(op_type, *inputs, **attributes):
    return helper.make_node(op_type, inputs, ["y"], **attributes)


def test_is_compatible():
    assert backend.is_compatible(SAMPLE) and backend.is_compatible(SAMPLE, target="primitives")
    assert not backend.is_compatible(SAMPLE, "CUDA")
    assert not backend.is_compatible(SAMPLE, target=Target("empty"))
    unknown = parse("g (float x) => (float y) { y = com.acme.Op (x) }", com_acme=1)
    assert not backend.is_compatible(unknown)


@pytest.mark.parametrize("suffix", [".onnx", ".irm"])
def test_prepare_takes_any_file_and_the_options_of_build(suffix, tmp_path):
    path, images, seen = tmp_path / f"m{suffix}", np.load(SAMPLE_INPUTS)["image"], []
    irimport.save(irimport.load(SAMPLE), path)
    passes = ["fold_weights", lambda model: seen.append(model) or model]
    (scores,) = backend.prepare(path, target="primitives", passes=passes).run([images])
    assert scores.argmax(1).tolist() == list(range(10)) and len(seen) == 1


@pytest.mark.parametrize(
    ("proto", "inputs", "expected"),
    [
        (node("Sub", "a", "b"), {"b": B, "a": A}, A - B),
        (node("Add", "a", "a"), [A, A.copy()], A + A),
        (node("Add", "a", "a"), [A], A + A),
        (node("Clip", "a", "", "c"), [B, np.float32(4)], np.minimum(B, 4)),
        (node("Clip", "a", "", "c"), [B, None, np.float32(4)], np.minimum(B, 4)),
        (node("Neg", "a"), [[A, B]], -np.stack([A, B])),
        (node("Identity", "s"), [[A, B]], [A, B]),
        (node("Identity", "a"), [[1, 2]], np.array([1, 2])),
        (node("SequenceAt", "s", "i"), [[A, B[:1]], np.int64(1)], B[:1]),
        (node("SequenceInsert", "s", "a"), [[], A], [A]),
        (node("OptionalHasElement", "o"), [None], np.False_),
        (node("OptionalGetElement", "o"), [[A, B]], [A, B]),
        (
            node("DictVectorizer", "m", domain="ai.onnx.ml", string_vocabulary=["p", "q"]),
            [{"q": np.float32(2)}],
            np.array([[0, 2]], np.float32),
        ),
    ],
)
def test_run_node(proto, inputs, expected):
    assert_same(backend.run_node(proto, inputs), [expected])


@pytest.mark.parametrize(
    ("proto", "inputs", "message"),
    [
        (node("Sub", "a", "b"), [A], '1 inputs were given, but the node reads "a", "b"'),
        (node("Sub", "a", "b"), [A, B, A], "3 inputs were given"),
        (node("Sub", "a", "b"), {"a": A}, 'input "b" is missing'),
        (node("Neg", "a"), {"a": A, "b": B}, 'there is no input "b"'),
        (node("Sub", "a", "b"), [A, None], "None is given"),
        (node("Sub", "a", "a"), [A, B], "two different values"),
        (node("SequenceLength", "s"), [[A, A.astype(int)]], "differ in dtype"),
    ],
)
def test_run_node_names_what_does_not_fit(proto, inputs, message):
    with pytest.raises(InputError, match=message):
        backend.run_node(proto, inputs)
