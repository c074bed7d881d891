import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import irimport
from irimport import InputError, Target, ops
from tests.support.models import SAMPLE, SAMPLE_INPUTS, parse, with_weights

TWO = parse("g (float[n, 2] a, float[n, 1] b) => (s, d) { s = Add (a, b)  d = Sub (a, b) }")
A, B = np.float32([[1, 2]]), np.float32([[1]])


def test_inputs_by_position_or_name():
    model = irimport.build(TWO)
    for outputs in (model(A, B), model(b=B, a=A), model([[1, 2]], b=[[1.0]])):
        assert isinstance(outputs, tuple)
        assert [output.tolist() for output in outputs] == [[[2, 3]], [[0, 1]]]


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ([A], {"c": B}, 'no input "c": the model\'s inputs are "a", "b"'),
        ([A], {}, 'input "b" is missing'),
        ([A, B, B], {}, "3 inputs were given"),
        ([A, B], {"a": A}, "given twice"),
        ([A.astype(float), B], {}, '"a" is float64, but must be float32'),
        ([A[0], B], {}, r'"a" has shape \[2\], but the model needs \[n, 2\]'),
        ([A, A], {}, r'"b" has shape \[1, 2\], but the model needs \[n, 1\]'),
        ([A, [["x"]]], {}, '"b" is string, but must be float32'),
        ([A, None], {}, '"b" must be float32'),
    ],
)
def test_wrong_inputs(args, named, message):
    with pytest.raises(InputError, match=message):
        irimport.build(TWO)(*args, **named)


def test_an_output_is_the_callers_to_change():
    model = irimport.build(parse("g () => (w) <float[2] w = {1, 2}> {}"))
    model()[:] = 0
    assert model().tolist() == [1, 2]


def test_threads_with_different_sizes():
    model, images = irimport.build(SAMPLE), np.load(SAMPLE_INPUTS)["image"]
    sizes = [1 + index % 10 for index in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda size: model(images[:size]).argmax(1).tolist(), sizes)
    assert list(results) == [list(range(size)) for size in sizes]


def test_intermediates_are_freed_after_their_last_use():
    target, results, alive = Target("watching"), [], []

    @target.implement(ops.sin)
    def sin(x):
        alive.append(sum(result() is not None for result in results))
        results.append(weakref.ref(y := np.sin(x)))
        return y

    nodes = " ".join(f"v{i + 1} = Sin (v{i})" for i in range(5))
    irimport.build(parse(f"g (float[2] v0) => (v5) {{ {nodes} }}"), target)(A[0])
    assert alive == [0, 1, 1, 1, 1]


def test_apply_replaces_weights():
    model = irimport.build(parse("g (float[2] x) => (y) <float[2] w = {1, 2}> { y = Mul (x, w) }"))
    assert model.apply({"w": model.weights["w"] * 10}, A[0]).tolist() == [10, 40]
    assert model(A[0]).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"x": A[0]}, 'no weight called "x"'),
        ({"w": B[0]}, r'"w" has shape \[1\], but the model needs \[2\]'),
        ({"w": A[0].astype(float)}, '"w" is float64, but must be float32'),
    ],
)
def test_apply_checks_its_weights(weights, message):
    model = irimport.build(parse("g (float[2] x) => (y) <float[2] w = {1, 2}> { y = Mul (x, w) }"))
    with pytest.raises(InputError, match=message):
        model.apply(weights, A[0])


def test_a_weight_is_copied_at_build_only_if_it_lies_unaligned(tmp_path):
    model, shared = with_weights("net (float[1024] x) => (y) { y = Add (x, w) }", w=(1024,)), []
    for shift in range(4):
        model.producer_name = "p" * (shift + 1)  # It comes first in the file.
        onnx.save(model, tmp_path / f"{shift}.onnx")
        program = irimport.build(tmp_path / f"{shift}.onnx")
        (stored,), held = program.graph.initializers, program.weights["w"]
        assert held.flags.aligned
        shared.append(np.shares_memory(held, stored.constant))
        assert shared[-1] == stored.constant.flags.aligned
    assert shared.count(True) == 1
