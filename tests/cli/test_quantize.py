import numpy as np
import onnx
import pytest
from PIL import Image

import irimport
from tests.support.commands import command
from tests.support.float_networks import blocks, images, network, snr_of

X = images(8)


@pytest.fixture
def quantize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(blocks(), "m.onnx")
    (tmp_path / "data").mkdir()
    return lambda *more: command("quantize", "m.onnx", "-o", "q.irm", *more)


def result(x=X):
    return irimport.build("q.irm")(x)


def test_every_form_of_data_gives_the_same_model(quantize, tmp_path):
    np.save("x.npy", X)
    np.savez_compressed("x.npz", x=np.float64(X[:, None]))
    for index, sample in enumerate(X):
        np.save(f"data/{5 * index}.npy", sample)
    (tmp_path / "data" / "._0.npy").write_text("a resource fork")
    (tmp_path / "data" / "labels.txt").write_text("cat")
    expected = irimport.build(irimport.quantize(blocks(), X))(X)
    for data in ("x.npy", "x=x.npy", "x.npz", "data", "x=data"):
        done = quantize("--calibration", data)
        assert done.err == "" and 'output "y": ' in done.out and "1 sample held back" in done.out
        assert np.array_equal(result(), expected)


def test_inputs_are_stacked_side_by_side_and_a_single_one_serves_all(quantize):
    text = "g (float[2, 4] a, float[4] b) => (float[2, 4] y) { c = Add (a, b) y = MatMul (c, w) }"
    onnx.save(network(text, w=(4, 4)), "m.onnx")
    np.savez("x.npz", a=images(33, shape=(4,)), b=np.ones(4))
    assert "2 samples held back" in quantize("--calibration", "x.npz").out
    np.savez("x.npz", a=images(32, shape=(4,)), b=np.ones((5, 4)))
    assert 'input "b" has 5 samples, and another has 16' in quantize("--calibration", "x.npz").err


def test_images_are_fitted_and_normalized(quantize, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    (tmp_path / "data" / "cats").mkdir()
    for index, each in enumerate(pixels):
        Image.fromarray(each).convert("RGBA").save(f"data/cats/{index}.PNG")
    x = np.float32((pixels / 255 - [0.4, 0.5, 0.6]) / 0.25).transpose(0, 3, 1, 2)
    assert quantize("--calibration", "data", "--mean", "0.4,0.5,0.6", "--std", "0.25").err == ""
    assert np.array_equal(result(x), irimport.build(irimport.quantize(blocks(), x))(x))

    assert "from 0 to 1" in quantize("--calibration", "data", "--shape", "x=1,3,4,6").err
    built_in = "normalize:mean=0.4,0.5,0.6,std=0.25"
    assert quantize("--calibration", "data", "--pass", built_in).err == ""
    floats = irimport.convert(blocks(), passes=built_in)
    assert snr_of("q.irm", floats, pixels.transpose(0, 3, 1, 2)) > 30


def test_errors_name_the_sample(quantize, tmp_path):
    assert "data: has no samples" in quantize("--calibration", "data").err
    np.save("x.npy", X[:0])
    assert 'x.npy: input "x" has 0 samples' in quantize("--calibration", "x.npy").err
    np.save("x.npy", np.where(np.arange(8).reshape(8, 1, 1, 1) == 5, np.inf, X))
    assert 'x.npy: sample 5: input "x" holds inf' in quantize("--calibration", "x.npy").err
    np.save("data/wide.npy", np.zeros((4, 8, 8)))
    assert 'wide.npy: input "x" has shape' in quantize("--calibration", "data").err
    (tmp_path / "data" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    assert "cut.jpg: cannot be read as an image" in quantize("--calibration", "data").err
    assert not (tmp_path / "q.irm").exists()


def test_weights_alone_need_no_data(quantize):
    assert "--activations float" in quantize().err
    assert "the weights that lose the most" in quantize("--activations", "float").out
    assert snr_of("q.irm", blocks(), X) > 40
