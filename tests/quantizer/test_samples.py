import tracemalloc

import numpy as np
import pytest

import irimport
from irimport import InputError
from tests.support.float_networks import blocks, images, network


def test_samples_come_in_any_form():
    x = images(8)
    forms = [x, list(x[:, None]), ({"x": each} for each in x), [(each,) for each in np.float64(x)]]
    first, *others = (irimport.build(irimport.quantize(blocks(), each))(x) for each in forms)
    assert all(np.array_equal(first, each) for each in others)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full((3, 8, 8), np.nan), 'sample 2: input "x" holds nan'),
        (np.zeros((4, 8, 8)), r'sample 2: input "x" has shape \[1, 4, 8, 8\]'),
        (np.zeros((0, 3, 8, 8)), 'sample 2: input "x" is empty'),
        (np.zeros((3, 0, 8)), 'sample 2: input "x" is empty'),
        ({"z": np.zeros((3, 8, 8))}, 'sample 2: there is no input "z"'),
        (np.full((3, 8, 8), 3e38), r"sample 2: .* is not finite"),
    ],
)
def test_a_bad_sample_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        irimport.quantize(blocks(), [*images(2), bad, *images(2)])


def test_no_samples():
    with pytest.raises(InputError, match="no samples"):
        irimport.quantize(blocks(), iter(()))


def test_memory_does_not_grow_with_the_samples():
    model = network(
        "g (float[n, 3, h, w] x) => (float[n, 4, h, w] y) { y = Conv (x, k) }", k=(4, 3, 1, 1)
    )

    def peak(count):
        tracemalloc.start()
        try:
            irimport.quantize(model, (images(1, seed, (3, 96, 96)) for seed in range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(72) - peak(8) < images(64, 0, (3, 96, 96)).nbytes / 4
