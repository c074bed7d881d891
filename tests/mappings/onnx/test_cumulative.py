import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import assert_node, assert_node_gives, axes_of, ints, shapes

INF, NAN = np.inf, np.nan


@given(st.data(), st.sampled_from(["CumSum", "CumProd"]), shapes(1), st.booleans(), st.booleans())
def test_running_totals(data, op_type, shape, exclusive, reverse):
    x = random_array(shape, data.draw(st.sampled_from([np.float32, np.int64])))
    axis = np.int32(data.draw(axes_of(len(shape))))
    assert_node(data, op_type, [x, axis], opset=26, exclusive=exclusive, reverse=reverse)


def test_an_exclusive_total_is_untouched_by_its_own_element():
    x = np.float32([1, 1e30, INF])
    assert_node_gives("CumSum", [x, ints(0)], np.float32([0, 1, 1e30]), exclusive=1)


def test_log_cumsum_exp_over_a_wide_range():
    x = np.float32([-INF, -INF, -1000, -1000, 1000, INF, INF, NAN, INF])
    expected = np.float32([-INF, -INF, -1000, -1000 + np.log(2), 1000, INF, INF, NAN, NAN])
    assert_node_gives("LogCumSumExp", [x], expected, rtol=1e-6)
