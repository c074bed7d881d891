"""What inference remembers, and what it must not."""

import numpy as np

from irimport import Value, ops
from irimport.ir import DType, TensorType, dims
from irimport.ir.polynomial import bounds


def test_results_that_are_alike_share_their_type():
    matrix = np.eye(3, dtype=np.float32)
    graph = ops.trace(
        lambda x: x @ ops.constant(matrix) @ ops.constant(2 * matrix),
        TensorType(DType.FLOAT32, [dims.symbol("n"), 3]),
    )
    first, second = (node.outputs[0].type for node in graph.nodes)
    assert first is second


def test_other_parameters_give_another_type():
    graph = ops.trace(
        lambda x: [ops.transpose(x, perm=perm) for perm in [(1, 0, 2), (2, 1, 0)]],
        TensorType(DType.FLOAT32, [2, 3, 4]),
    )
    assert [value.shape for value in graph.outputs] == [(3, 2, 4), (4, 3, 2)]


def test_bounds_do_not_pass_from_one_dimension_to_an_equal_one():
    h = dims.symbol("h")
    positive, plain = dims.as_size(h - 2) + 1, h - 1
    assert positive == plain
    types = [TensorType(DType.FLOAT32, [dim]) for dim in (positive, plain)]
    graph = ops.trace(lambda x, y: [ops.exp(x), ops.exp(y)], *types)
    assert [bounds(value.shape[0])[0] for value in graph.outputs] == [1, -1]


def test_an_op_of_ones_own_is_inferred_each_time():
    @ops.define("acme")
    def zeros(count: Value) -> TensorType:
        return TensorType(DType.FLOAT32, [int(count.constant)])

    graph = ops.trace(lambda: [zeros(ops.constant(count)) for count in (2, 5)])
    assert [value.shape for value in graph.outputs] == [(2,), (5,)]
