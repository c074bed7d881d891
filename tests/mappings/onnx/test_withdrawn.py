import numpy as np
import pytest

import irimport
from tests.support.models import assert_matches_oracle, node_model, random_array

IMAGES = random_array((2, 3, 6, 7))


@pytest.mark.parametrize(
    ("op_type", "others", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 0.3}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 3, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("DynamicSlice", [np.array([1]), np.array([-1]), np.array([3])], {}),
    ],
)
def test_withdrawn_operators(op_type, others, attributes):
    inputs = [IMAGES, *others]
    assert_matches_oracle(*node_model(op_type, inputs, opset=7, dynamic=True, **attributes))


def test_a_crop_must_lie_inside():
    model, _ = node_model("Crop", [IMAGES], opset=7, border=[1, 2, 0, 0], scale=[5, 2])
    with pytest.raises(irimport.IRImportError, match="outside"):
        irimport.convert(model)
