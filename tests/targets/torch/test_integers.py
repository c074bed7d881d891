"""Integer results are exact on torch, without the integer products that CUDA lacks."""

import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.codes import CASES, assert_exact, codes
from tests.support.corpus import needs
from tests.support.graphs import traced
from tests.support.models import node_model

torch = needs("torch")
PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "matmul", "einsum", "linear")


class Products(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes the type of each product and convolution that is dispatched."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if name.strip("_") in (*PRODUCTS, "int_mm") or "conv" in name:
            self.dtypes.add(result.dtype)
        return result


def assert_exact_in_floats(model, feeds):
    prepared, (expected,) = (
        irimport.backend.prepare(model, target="torch"),
        irimport.backend.prepare(model).run(feeds),
    )
    with Products() as products:
        (actual,) = prepared.run(feeds)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert products.dtypes and all(dtype.is_floating_point for dtype in products.dtypes)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_products_of_wide_integers_wrap_exactly(dtype, dynamic):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 2**64, shape, np.uint64).astype(dtype) for shape in ((3, 70), (70, 2)))
    assert_exact_in_floats(*node_model("MatMul", [a, b], opset=21, dynamic=dynamic))
    assert_exact_in_floats(*node_model("MatMul", [a[0], a[1]], opset=21, dynamic=dynamic))
    assert_exact_in_floats(*node_model("Gemm", [a, b, b[0]], opset=21, dynamic=dynamic))
    assert_exact_in_floats(*node_model("Einsum", [a, b], opset=21, equation="ij,jk->ki"))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_products_of_narrow_integers_wrap_exactly(dtype):
    inputs = [codes((3, 9), dtype), codes((2, 9), dtype, 1)]
    assert_exact_in_floats(*node_model("Einsum", inputs, opset=21, equation="ij,kj"))


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_convolutions_of_bytes(rank):
    x, w = codes((1, 40, *[4] * rank), np.uint8), codes((3, 40, *[3] * rank), np.int8, 1)
    zeros, how = [np.uint8(3), codes(3, np.int8)], {"pads": [1] * rank + [0] * rank}
    assert_exact_in_floats(*node_model("ConvInteger", [x, w, *zeros], opset=21, **how))
    scales = np.float32([0.02, 0.03, 9])
    inputs = [x, scales[0], zeros[0], w, scales[1], zeros[1], scales[2], np.uint8(128)]
    assert_exact_in_floats(*node_model("QLinearConv", inputs, opset=21, **how))


@pytest.mark.parametrize("depth", [5, 1100, 40_001])
def test_products_of_bytes(depth):
    inputs = [np.full((2, depth), 255, np.uint8), codes((depth, 2), np.uint8), None, np.uint8(255)]
    assert_exact_in_floats(*node_model("MatMulInteger", inputs, opset=21))


@pytest.mark.parametrize(
    ("dtype", "rounding"),
    [(np.uint8, "even"), (np.int8, "fixed32"), (np.int16, "away"), (np.int16, "fixed16")],
)
@pytest.mark.parametrize("name", CASES)
def test_the_codes_are_those_of_numpy(name, dtype, rounding):
    assert_exact(*CASES[name](dtype, rounding), target="torch")


def test_sums_stay_exact_in_a_module_of_halves():
    weight = np.full((600, 2), 127, np.int8)

    def emit(x):
        scale = ops.constant(np.float32([2**-10] * 2))
        return ops.scaled_matmul(*ops.dynamic_quantize(x), ops.constant(weight), scale)

    x = np.full((1, 600), 255, np.float32)
    module = irimport.build(traced(emit, x), "torch").half()
    expected = torch.full((1, 2), 600 * 255 * 127 / 1024).half()
    assert torch.equal(module(torch.from_numpy(x).half()), expected)
