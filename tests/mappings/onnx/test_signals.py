import numpy as np
import pytest

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)


@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize("length", [None, 3, 8])
@pytest.mark.parametrize("opset", [17, 20])
def test_dft(axis, length, opset):
    x = random_array((4, 5, 6, 2))
    inputs = [x, length and np.array(length)] + [np.array(axis)] * (opset == 20)
    options = {"axis": axis} if opset == 17 else {}
    expected = np.fft.fft(x[..., 0] + 1j * x[..., 1], length, axis % 4)
    model, feeds = node_model("DFT", inputs, opset=opset, dynamic=True, **options)
    assert_gives(model, feeds, [pairs(expected)])


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
def test_the_default_axis_changed(opset, axis):
    x = random_array((2, 4, 6, 1))
    expected = pairs(np.fft.rfft(x[..., 0], axis=axis))
    assert_gives(*node_model("DFT", [x], opset=opset, onesided=1), [expected])


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize("constants", [(), (1, 2, 3)])
@pytest.mark.parametrize(
    ("window", "length"), [(None, 8), (random_array(7), None), (random_array(20), 20)]
)
def test_stft(onesided, constants, window, length):
    inputs = [random_array((2, 43, 1)), np.array(5), window, length and np.array(length)]
    options = {"constants": constants, "dynamic": True, "onesided": onesided}
    assert_matches_oracle(*node_model("STFT", inputs, opset=17, **options), atol=1e-4)


def test_stft_of_a_complex_signal():
    x = random_array((1, 8, 2))
    inputs = [x, np.array(4), None, np.array(4)]
    expected = np.fft.fft((x[..., 0] + 1j * x[..., 1]).reshape(1, 2, 4))
    assert_gives(*node_model("STFT", inputs, opset=17, onesided=0), [pairs(expected)])


def test_a_frame_must_fit_in_the_signal():
    inputs = [random_array((1, 3, 1)), np.array(1), None, np.array(4)]
    model, feeds = node_model("STFT", inputs, opset=17)
    with pytest.raises(irimport.RunError, match="longer than the signal"):
        irimport.build(model)(**feeds)


@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("code", [1, 11])
def test_windows(operator, periodic, code):
    options = {"periodic": periodic, "output_datatype": code}
    assert_matches_oracle(*node_model(operator, [np.array(9, np.int32)], opset=17, **options))


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16000, 0, 8000), (13, 511, 8000, 60, 3800)],
)
def test_mel_weight_matrix(bands, length, rate, low, high):
    inputs = [*map(np.int64, (bands, length, rate)), np.float32(low), np.float32(high)]
    assert_matches_oracle(*node_model("MelWeightMatrix", inputs, opset=17))
