"""The kernel, the decomposition and PyTorch agree on each composite of vision models."""

import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import assert_same, random_array

IMAGES = random_array((2, 8, 4, 6))
SCALE, BIAS = random_array([8], seed=1), random_array([8], seed=2)
GRID = 1.5 * random_array((2, 3, 5, 2), seed=3)
BOXES = np.array([[0, 1, 7, 5], [-3.3, -2.1, 4.2, 9], [2, 2, 2, 2], [5, 4, 1.3, 1]], np.float32)
INDICES = np.array([0, 1, 1, 0])
SAMPLING = [
    {"mode": mode, "padding": padding, "align_corners": padding != "zeros"}
    for mode in ("nearest", "linear", "cubic")
    for padding in ("zeros", "border", "reflection")
]
BLOCKS = [{"block": 2, "order": order} for order in ("block_major", "channel_major")]
ON_IMAGES = [
    (ops.group_norm, [SCALE, BIAS], {"groups": 2, "epsilon": 0.1}),
    (ops.group_norm, [SCALE[:2], BIAS[:2]], {"groups": 2, "epsilon": 0.1}),
    (ops.group_norm, [], {"groups": 8, "epsilon": 0.1}),
    (ops.instance_norm, [SCALE, BIAS], {"epsilon": 0.1}),
    (ops.instance_norm, [SCALE], {"epsilon": 0.1}),
    *[
        (ops.local_response_norm, [], {"size": size, "alpha": 0.5, "beta": 0.7, "bias": 1.5})
        for size in (3, 4, 21)
    ],
    *[(op, [], params) for op in (ops.depth_to_space, ops.space_to_depth) for params in BLOCKS],
    *[(ops.grid_sample, [GRID], params) for params in SAMPLING],
    (ops.roi_align, [BOXES, INDICES], {"sizes": (2, 3), "scale": 0.7}),
    (ops.roi_align, [BOXES, INDICES], {"sizes": (2, 3), "mode": "max", "aligned": False}),
    (ops.roi_max_pool, [BOXES, INDICES], {"sizes": (2, 3)}),
]
OTHERS = [
    (ops.prelu, [IMAGES, SCALE[:, None, None]], {}),
    (ops.prelu, [IMAGES, SCALE[:6]], {}),
    (ops.prelu, [IMAGES, SCALE[:1]], {}),
    (ops.hard_sigmoid, [4 * IMAGES], {}),
    (ops.hard_sigmoid, [4 * IMAGES], {"alpha": 0.2, "beta": 0.4}),
    (ops.hard_swish, [4 * IMAGES], {}),
    (ops.mish, [40 * IMAGES], {}),
    (ops.softsign, [IMAGES], {}),
    (ops.tile, [IMAGES], {"axes": (3, 0), "repeats": (2, 3)}),
    (ops.split, [IMAGES], {"axis": 1, "sizes": (3, 0, 5)}),
    (ops.einsum, [IMAGES, IMAGES[0]], {"equation": "abcd,ecd->eab"}),
    (ops.einsum, [IMAGES[:, :4]], {"equation": "abbc->cb"}),
    (ops.einsum, [IMAGES, SCALE, SCALE[:1]], {"equation": "abcd,b,d->ca"}),
]


def named(value):
    return getattr(value, "name", "")


@pytest.mark.parametrize(("op", "others", "params"), ON_IMAGES, ids=named)
def test_channels_last_moves_only_the_images(op, others, params):
    first = irimport.build(traced(lambda *xs: op(*xs, **params), IMAGES, *others))
    arrays = [np.moveaxis(IMAGES, 1, -1), *others]

    def last(*xs):
        return op(*xs, **params, channels_last=True)

    actual = irimport.build(traced(last, *arrays))(*arrays)
    assert_same(actual, np.moveaxis(first(IMAGES, *others), 1, -1))
    assert_decomposes(last, *arrays)


@pytest.mark.parametrize(("op", "arrays", "params"), OTHERS, ids=named)
def test_decomposition(op, arrays, params):
    assert_decomposes(lambda *xs: op(*xs, **params), *arrays)


@pytest.mark.parametrize(
    ("op", "arrays", "params"),
    [
        *OTHERS,
        *[(op, [IMAGES, *others], params) for op, others, params in ON_IMAGES],
        *[
            (op, [np.moveaxis(IMAGES, 1, -1), *others], params | {"channels_last": True})
            for op, others, params in ON_IMAGES[::2]
        ],
        (ops.group_norm, [IMAGES[:1, :, :1, :1], SCALE, BIAS], {"groups": 8, "epsilon": 0.1}),
        (ops.instance_norm, [IMAGES[:1, :, :1, :1], SCALE, BIAS], {"epsilon": 0.1}),
        (ops.grid_sample, [IMAGES, np.full_like(GRID, np.inf)], {}),
    ],
    ids=named,
)
def test_torch_agrees(op, arrays, params):
    torch = pytest.importorskip("torch")
    model = traced(lambda *xs: op(*xs, **params), *arrays, dynamic=True)
    actual = irimport.build(model, "torch")(*(torch.tensor(x) for x in arrays))
    actual = tuple(map(np.asarray, actual)) if isinstance(actual, tuple) else actual.numpy()
    assert_same(actual, irimport.build(model)(*arrays))


@pytest.mark.parametrize(
    ("equation", "shapes", "expected"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5)] * 2, ["transpose", "matmul"]),
        ("abc,cd->abd", [(2, 3, 4), (4, 5)], ["matmul"]),
        ("ab->ba", [(2, 3)], ["transpose"]),
        ("abc,cde->abde", [(2, 3, 4), (4, 5, 6)], ["einsum"]),
    ],
)
def test_an_einsum_that_is_a_plain_product_becomes_one(equation, shapes, expected):
    model = traced(lambda *xs: ops.einsum(*xs, equation=equation), *map(random_array, shapes))
    assert [node.op_type for node in model.graph.nodes] == expected


def test_a_split_of_a_shape_folds():
    def swapped(x):
        rows, columns = ops.pieces(ops.shape_of(x), 0, [1, 1])
        return ops.reshape(x, shape=ops.as_dims(ops.concat(columns, rows, axis=0)))

    graph = traced(swapped, BOXES[:3], dynamic=True).graph
    assert graph.outputs[0].shape == graph.inputs[0].shape[::-1]


def test_the_pieces_of_the_shorthand_need_not_reach_the_end():
    model = traced(lambda x: ops.pieces(x, 0, [1, 2]), SCALE)
    assert_same(irimport.build(model)(SCALE), (SCALE[:1], SCALE[1:3]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, scale: ops.instance_norm(x, scale, epsilon=0.1),
        lambda x, bias: ops.group_norm(x, None, bias, groups=2, epsilon=0.1),
        lambda x, _: ops.space_to_depth(x, block=2, order="channel_major"),
        lambda x, _: ops.depth_to_space(x, block=2, order="channel_major"),
    ],
)
def test_torch_takes_an_empty_batch_and_has_gradients(function):
    torch = pytest.importorskip("torch")
    model = traced(function, IMAGES, SCALE, dynamic=True)
    module = irimport.build(model, "torch")
    for images in (IMAGES[:0], IMAGES):
        result = module(*(torch.tensor(x, requires_grad=True) for x in (images, SCALE)))
        assert_same(result.detach().numpy(), irimport.build(model)(images, SCALE))
    result.sum().backward()
