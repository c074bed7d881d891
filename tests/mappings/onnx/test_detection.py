import numpy as np
import pytest

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

IMAGES = random_array((2, 3, 9, 11))
REGIONS = np.array(
    [[1, 1, 14, 9], [-7.3, -4.1, 6.2, 30], [5, 5, 5, 5], [9, 8, 3.3, 2], [40, 40, 50, 50]], "f"
)
INDICES = np.array([0, 1, 1, 0, 1])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize(
    ("opset", "shift"), [(10, None), (16, "half_pixel"), (16, "output_half_pixel")]
)
def test_roi_align(mode, sampling_ratio, opset, shift):
    options = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.7}
    options |= {"output_height": 2, "output_width": 3, "coordinate_transformation_mode": shift}
    inputs = [IMAGES, REGIONS, INDICES]
    assert_matches_oracle(*node_model("RoiAlign", inputs, opset=opset, dynamic=True, **options))


def test_roi_align_of_no_regions():
    model, feeds = node_model(
        "RoiAlign", [IMAGES, REGIONS[:0], INDICES[:0]], opset=16, dynamic=True
    )
    assert_gives(model, feeds, [np.zeros((0, 3, 1, 1), np.float32)])


def test_a_region_must_name_an_image():
    model, feeds = node_model("RoiAlign", [IMAGES, REGIONS, INDICES - 1], opset=16)
    with pytest.raises(irimport.RunError, match="batch index"):
        irimport.build(model)(**feeds)


@pytest.mark.parametrize("spatial_scale", [0.5, 1.0])
@pytest.mark.parametrize("pooled_shape", [(2, 3), (7, 7)])
def test_max_roi_pool(spatial_scale, pooled_shape):
    inputs = [IMAGES, np.column_stack([INDICES, REGIONS]).astype(np.float32)]
    options = {"spatial_scale": spatial_scale, "pooled_shape": pooled_shape, "dynamic": True}
    assert_matches_oracle(*node_model("MaxRoiPool", inputs, opset=21, **options))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.parametrize(
    ("limit", "overlap", "score"),
    [(None, None, None), (3, None, None), (2**63 - 1, 0.2, None), (9, 0.1, 0.5), (9, 0.5, 99)],
)
def test_non_max_suppression(centred, count, limit, overlap, score):
    tied_scores = random_array((2, 3, count), seed=1).round(1)
    thresholds = [number and np.array([number], np.float32) for number in (overlap, score)]
    inputs = [random_array((2, count, 4)), tied_scores, limit and np.array([limit]), *thresholds]
    options = {"center_point_box": centred, "dynamic": True}
    assert_matches_oracle(*node_model("NonMaxSuppression", inputs, opset=11, **options))
