import numpy as np
import pytest

from irimport import OperandError, ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import random_array


@pytest.mark.parametrize("length", [1, 4, 7, 14])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"),
    [(1, 0, 0), (2, 0, 0), (1, 1, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)],
)
def test_fft_decomposes(length, parts, inverse, onesided):
    def transform(x):
        x = ops.reshape(x, shape=(*x.shape[:-1], parts))
        return ops.fft(x, axis=1, length=length, inverse=inverse, onesided=onesided)

    assert_decomposes(transform, random_array((3, 6, 4, parts)))


def test_a_long_transform_stays_accurate():
    signal = random_array((2, 1000, 1))
    assert_decomposes(lambda x: ops.fft(x, axis=1, length=x.shape[1]), signal, atol=1e-4)


def test_a_complex_signal_has_no_onesided_spectrum():
    with pytest.raises(OperandError, match="real signal"):
        traced(lambda x: ops.fft(x, axis=0, length=4, onesided=True), np.zeros((4, 2), np.float32))
