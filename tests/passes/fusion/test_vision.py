import numpy as np
import pytest

import irimport
from irimport import ops
from irimport.ir import Tensor
from irimport.testing import verify
from tests.support.models import assert_same, oracle, random_array, run_written, with_weights
from tests.support.simplifying import only, op_types, simplified, transformed, weight_names

IMAGES = 4 * random_array((2, 8, 4, 6))


def weight(*shape):
    return ops.weight(Tensor(random_array(shape, seed=len(shape))), "weight")


def computing(model):
    return [op_type for op_type in op_types(model) if op_type not in ("reshape", "neg")]


def standardized(x, axes):
    centred = x - ops.reduce_mean(x, axes=axes, keep=True)
    return centred / ops.sqrt(ops.reduce_mean(centred * centred, axes=axes, keep=True) + 0.1)


def in_groups(x):
    grouped = ops.reshape(x, shape=(x.shape[0], 2, 4, *x.shape[2:]))
    return ops.reshape(standardized(grouped, [2, 3, 4]), shape=x.shape)


def moved(x, inner, perm, shape):
    return ops.reshape(ops.transpose(ops.reshape(x, shape=inner), perm=perm), shape=shape)


@pytest.mark.parametrize(
    ("expected", "spelling"),
    [
        ("hard_sigmoid", lambda x: ops.clip(x + 3, 0, 6) / 6),
        ("hard_sigmoid", lambda x: ops.minimum(ops.relu(3 + x), 6) * (1 / 6)),
        ("hard_sigmoid", lambda x: ops.maximum(ops.minimum(0.2 * x + 0.5, 1), 0)),
        ("hard_swish", lambda x: x * ops.clip(x + 3, 0, 6) / 6),
        ("hard_swish", lambda x: x * (ops.minimum(ops.maximum(x + 3, 0), 6) / 6)),
        ("hard_swish", lambda x: ops.clip(x / 6 + 0.5, 0, 1) * x),
        ("hard_swish", lambda x: x * ops.hard_sigmoid(x, alpha=float(np.float32(1 / 6)))),
        ("mish", lambda x: x * ops.tanh(ops.softplus(x))),
        ("softsign", lambda x: x / (1 + ops.absolute(x))),
        ("prelu", lambda x: ops.select(x >= 0, x, weight(6) * x)),
        ("prelu", lambda x: ops.select(x < 0, x * weight(8, 1, 1), x)),
        ("prelu", lambda x: ops.relu(x) + weight(6) * ops.relu(-x)),
        ("prelu", lambda x: ops.relu(x) - weight(6) * ops.relu(-x)),
        ("prelu", lambda x: ops.relu(x) + weight(1) * ops.minimum(x, 0)),
        ("leaky_relu", lambda x: ops.select(x > 0, x, 0.1 * x)),
        ("leaky_relu", lambda x: ops.relu(x) + 0.1 * ops.relu(-x)),
        ("instance_norm", lambda x: standardized(x, [2, 3]) * weight(8, 1, 1) + weight(1, 8, 1, 1)),
        ("instance_norm", lambda x: standardized(x, [1, 2]) * weight(6) + weight(1, 6)),
        ("group_norm", in_groups),
        ("group_norm", lambda x: in_groups(x) * weight(8, 1, 1) + weight(1, 8, 1, 1)),
        (
            "depth_to_space",
            lambda x: moved(x, (2, 2, 2, 2, 4, 6), (0, 1, 4, 2, 5, 3), (2, 2, 8, 12)),
        ),
        (
            "depth_to_space",
            lambda x: moved(x, (2, 2, 2, 2, 4, 6), (0, 3, 4, 1, 5, 2), (2, 2, 8, 12)),
        ),
        (
            "space_to_depth",
            lambda x: moved(x, (2, 8, 2, 2, 3, 2), (0, 1, 3, 5, 2, 4), (2, 32, 2, 3)),
        ),
        (
            "space_to_depth",
            lambda x: moved(x, (2, 4, 2, 2, 2, 6), (0, 1, 3, 2, 4, 5), (2, 4, 2, 24)),
        ),
    ],
)
def test_spellings(expected, spelling):
    assert computing(simplified(spelling, IMAGES)) == [expected]


@pytest.mark.parametrize(
    ("absent", "near_miss"),
    [
        ("hard_sigmoid", lambda x: ops.clip(x + 3, 0, 6) / 5),
        (
            "hard_sigmoid",
            lambda x: ops.clip(x + 3, 0, 6) / ops.weight(Tensor(np.float32([6])), "w"),
        ),
        ("hard_swish", lambda x: x * ops.hard_sigmoid(x, alpha=0.2)),
        ("hard_swish", lambda x: x * ops.hard_sigmoid(x, beta=0.4)),
        ("instance_norm", lambda x: standardized(x, [2, 3]) * weight(4, 1)),
        ("instance_norm", lambda x: standardized(x, [1, 3]) * weight(6)),
        (
            "space_to_depth",
            lambda x: moved(x, (2, 8, 2, 2, 2, 3), (0, 1, 3, 5, 2, 4), (2, 48, 2, 2)),
        ),
    ],
)
def test_near_misses(absent, near_miss):
    assert absent not in op_types(simplified(near_miss, IMAGES))


def pytorch_group_norm():
    text = """
    g (float[n, 8, h, 6] x) => (y) {
        rows = Constant<value_ints = [0, 2, -1]>()
        grouped = Reshape(x, rows)
        normalized = InstanceNormalization(grouped, ones, zeros)
        shape = Shape(x)
        images = Reshape(normalized, shape)
        scaled = Mul(images, gain)
        y = Add(scaled, bias)
    }
    """
    return with_weights(text, ones=[2], zeros=[2], gain=[8, 1, 1], bias=[8, 1, 1])


def test_the_group_norm_of_pytorch_keeps_all_its_weights():
    model = irimport.convert(pytorch_group_norm())
    assert op_types(model) == ["group_norm", "mul", "add"]
    assert weight_names(model) == ["bias", "gain", "ones", "zeros"]
    assert verify(pytorch_group_norm(), {"x": IMAGES}).passed


@pytest.mark.parametrize(
    "passes",
    [["fold_weights"], ["channels_last", "fold_weights"], ["fold_weights", "channels_last"]],
)
def test_folding_leaves_the_group_norm_of_pytorch_one_node(passes):
    model = transformed(pytorch_group_norm(), passes)
    assert [name for name in op_types(model) if name != "transpose"] == ["group_norm"]
    assert [vector.shape for vector in only(model, "group_norm").inputs[1:]] == [(8,), (8,)]


@pytest.mark.parametrize("opset", [13, 21])
def test_the_group_norm_of_pytorch_is_written_as_onnx(opset, tmp_path):
    irimport.save(irimport.convert(pytorch_group_norm()), tmp_path / "m.onnx", opset=opset)
    feeds = {"x": IMAGES}
    assert_same(run_written(tmp_path / "m.onnx", feeds), oracle(pytorch_group_norm(), feeds))
