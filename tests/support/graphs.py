"""Running core ops directly, without a source model."""

import numpy as np

import irimport
from irimport import DType, TensorType, dims, ops
from irimport.ir import Model
from tests.support.models import assert_same


def traced(function, *arrays, dynamic=False):
    """The core model that `function` emits. With `dynamic`, every size above 1 is a symbol."""

    def type_of(x):
        shape = [dims.symbol(f"n{size}") if dynamic and size > 1 else size for size in x.shape]
        return TensorType(DType.from_numpy(x.dtype), shape)

    return Model("core", ops.trace(function, *(type_of(np.asarray(x)) for x in arrays)))


def assert_decomposes(function, *arrays, rtol=1e-4, atol=1e-5):
    """Kernels and decompositions of what `function` emits agree, at fixed and open sizes."""
    for dynamic in (False, True):
        model = traced(function, *arrays, dynamic=dynamic)
        expected = irimport.build(model, "numpy")(*arrays)
        assert_same(irimport.build(model, "primitives")(*arrays), expected, rtol=rtol, atol=atol)
