import numpy as np
import pytest

from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("opset", "mode", "lengths"),
    [
        (16, "bilinear", (4, 5)),
        (16, "bicubic", (4, 5)),
        (20, "nearest", (3, 4)),
        (20, "cubic", (2, 6)),
        (20, "linear", (3, 2, 4)),
        (22, "nearest", (3, 2, 4)),
    ],
)
def test_grid_sample(opset, mode, lengths, padding_mode, align_corners):
    grid = 1.5 * random_array((2, *[5] * len(lengths), len(lengths)), seed=1)
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    inputs = [random_array((2, 3, *lengths)), grid]
    assert_matches_oracle(*node_model("GridSample", inputs, opset=opset, dynamic=True, **options))


def test_grid_sample_along_one_axis_casts_integers_at_the_end():
    x, grid = np.array([[[0, 7, 20]]], np.int32), np.array([[[-0.5], [1], [9]]], np.float32)
    model, feeds = node_model("GridSample", [x, grid], opset=22, align_corners=1)
    assert_gives(model, feeds, [np.array([[[3, 20, 0]]], np.int32)])


def test_a_point_outside_is_zero_whatever_the_image_holds():
    x = np.full((1, 1, 2, 2), np.inf, np.float32)
    grid = np.array([[[[5, 0], [0, -np.inf], [1e30, 1e30]]]], np.float32)
    assert_gives(*node_model("GridSample", [x, grid], opset=22), [np.zeros((1, 1, 1, 3), "f")])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("sizes", [(3, 4), (2, 3, 5)])
def test_affine_grid(sizes, align_corners):
    inputs = [random_array((2, len(sizes), len(sizes) + 1)), np.array([2, 1, *sizes])]
    options = {"dynamic": True, "align_corners": align_corners}
    assert_matches_oracle(*node_model("AffineGrid", inputs, opset=20, **options))


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_deform_conv(group, offset_group, dynamic):
    shapes = [(2, 6, 7, 6), (6, 6 // group, 2, 3), (2, offset_group * 12, 4, 5), (6,)]
    shapes.append((2, offset_group * 6, 4, 5))
    inputs = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1], "dynamic": dynamic}
    options |= {"group": group, "offset_group": offset_group}
    assert_matches_oracle(*node_model("DeformConv", inputs, opset=19, **options))


def test_deform_conv_in_3d_with_whole_offsets_is_a_shifted_convolution():
    x, weight = random_array((1, 2, 3, 3, 4)), random_array((3, 2, 1, 1, 1), seed=1)
    offset = np.zeros((1, 3, 3, 3, 4), np.float32)
    offset[:, 2] = 1
    shifted = np.pad(x[..., 1:], [(0, 0)] * 4 + [(0, 1)])
    expected = np.einsum("ncdhw,oc->nodhw", shifted, weight.reshape(3, 2))
    assert_gives(*node_model("DeformConv", [x, weight, offset], opset=22), [expected])
