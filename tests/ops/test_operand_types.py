"""Operands declare their element types, and an op that gives indices may give int32."""

import numpy as np
import pytest

import irimport
from irimport import DType, OperandError, TensorType, ops
from tests.support.graphs import traced
from tests.support.models import assert_same, run_written

X = np.float32([[3, 0, 7], [1, 9, 0]])


def test_an_operand_tells_its_types():
    assert DType.FLOAT16 in ops.exp.inputs[0].dtypes
    assert DType.INT32 not in ops.exp.inputs[0].dtypes
    with pytest.raises(OperandError, match="int32"):
        ops.trace(ops.exp, TensorType(DType.INT32, [2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, **dtype: ops.argmax(x, axis=1, **dtype),
        lambda x, **dtype: ops.argmin(x, axis=0, **dtype),
        lambda x, **dtype: ops.argsort(x, axis=1, **dtype),
        lambda x, **dtype: ops.top_k(x, k=2, axis=1, **dtype)[1],
        lambda x, **dtype: ops.nonzero(ops.reshape(x, shape=[6]) > 0, **dtype),
    ],
)
def test_indices_in_int32(function):
    expected = irimport.build(traced(function, X))(X).astype(np.int32)
    model = traced(lambda x: function(x, dtype=DType.INT32), X)
    for target in ("numpy", "primitives"):
        assert_same(irimport.build(model, target)(X), expected)
    assert_same(run_written(irimport.to_onnx(model), {model.graph.inputs[0].name: X}), [expected])


def test_a_size_is_read_from_int32():
    model = traced(lambda x, n: ops.narrow(x, 1, 0, ops.as_dim(n)), X, np.int32(2))
    assert "cast" not in {node.op_type for node in model.graph.nodes}
    assert_same(irimport.build(model)(X, np.int32(2)), X[:, :2])
