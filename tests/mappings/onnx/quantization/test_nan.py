import numpy as np
import pytest

from tests.support.models import assert_matches_oracle, node_model


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_nan_is_quantized_to_the_least_code(dtype):
    """A mask of -inf gives a calibrated model an infinite scale, and so -inf / inf."""
    x = np.float32([-np.inf, 0, 1, np.nan] * 8)
    assert_matches_oracle(
        *node_model("QuantizeLinear", [x, np.float32(np.inf), dtype(3)], opset=21)
    )
