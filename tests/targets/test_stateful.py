"""Threads that call one model with state take turns."""

import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irimport
from tests.mappings.tflite.cases.stateful import accumulator
from tests.support.corpus import needs
from tests.support.tflite_files import file_of

X = np.array([1, 2, 3], np.float32)

pytestmark = pytest.mark.parametrize("target", ["numpy", "torch", "torch.nn"])


def built(target):
    if "torch" in target:
        needs("torch")
    return irimport.build(file_of(accumulator()), target)


def test_each_call_starts_from_the_state_that_the_last_one_left(target):
    alone, shared = built(target), built(target)
    expected = [np.asarray(alone(X)).tolist() for _ in range(8)]
    assert len(set(map(tuple, expected))) == 8
    model = shared.model

    def slowly(*inputs, **state):
        time.sleep(0.01)  # The other threads start their calls meanwhile.
        return model(*inputs, **state)

    vars(shared)["model"] = slowly
    with ThreadPoolExecutor(4) as pool:
        actual = [np.asarray(y).tolist() for y in pool.map(shared, [X] * 8)]
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_goes_on_from_the_same_state(target, copied):
    run = built(target)
    run(X)
    other = copied(run)
    assert np.asarray(other(X)).tolist() == np.asarray(run(X)).tolist() == [2, 4, 6]
