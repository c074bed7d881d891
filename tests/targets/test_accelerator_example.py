"""docs/examples/int8-accelerator, and the form in which quantized models reach such a target."""

import collections
import runpy
from pathlib import Path

import numpy as np
import pytest

import irimport
from tests.support.models import SAMPLE, oracle
from tests.support.quantizing import images, quantized_resnet18

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "int8-accelerator" / "accelerator.py"
ACCELERATOR = runpy.run_path(str(EXAMPLE))["ACCELERATOR"]
SIZES = {"batch": 1, "height": 64, "width": 64}


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) <= 150


@pytest.mark.parametrize("format_", ["QDQ", "QOperator"])
def test_it_takes_quantized_resnet18_whole(format_):
    network = irimport.build(quantized_resnet18(format_), ACCELERATOR, dims=SIZES)
    kinds = [layer.kind for layer in network.layers]
    assert collections.Counter(kinds) == {
        **dict.fromkeys(["transpose", "quantize", "max_pool", "quantized_mean", "reshape"], 1),
        **{"quantized_conv": 20, "quantized_add": 8, "quantized_matmul": 1, "dequantize": 1},
    }
    assert "quantize" in kinds[:2] and kinds[-1] == "dequantize"
    # Through floats, as in the QDQ file, one code that rounds the other way changes all after it.
    (expected,) = oracle(quantized_resnet18("QOperator"), {"image": images(5)})
    np.testing.assert_array_equal(network(images(5)), expected)


def test_it_refuses_floats():
    with pytest.raises(irimport.UnsupportedError, match="Conv"):
        irimport.build(SAMPLE, ACCELERATOR, dims={"batch": 1})


def test_it_refuses_open_sizes():
    with pytest.raises(irimport.UnsupportedError):
        irimport.build(quantized_resnet18("QOperator"), ACCELERATOR)
