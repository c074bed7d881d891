import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import assert_gives, parse
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    counting,
    ints,
    shapes,
)


@given(st.data(), shapes(1))
def test_tile(data, shape):
    repeats = ints([data.draw(st.integers(0, 3)) for _ in shape])
    assert_node(data, "Tile", [counting(shape), repeats], opset=13)


def test_tile_along_one_axis_before_opset_6():
    inputs = [np.float32([[1, 2]]), np.float32(2), np.float32(1)]
    assert_node_gives("Tile", inputs, np.float32([[1, 2, 1, 2]]), opset=1)


@pytest.mark.parametrize("repeats", [[2], [1, -1], [1, 1, 1]])
def test_invalid_repeats(repeats):
    assert_node_fails("Tile", [counting([2, 3]), ints(repeats)])


@given(st.data(), shapes(4, 4, min_size=1), st.integers(1, 3), st.sampled_from([None, "CRD"]))
def test_depth_to_space(data, shape, block, mode):
    x = counting(np.multiply(shape, [1, block * block, 1, 1]))
    assert_node(data, "DepthToSpace", [x], opset=13 if mode else 7, blocksize=block, mode=mode)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    text = f"""
        round_trip (float[n, c, h, w] x) => (float[] y) {{
            wide = DepthToSpace <blocksize = 2, mode = "{mode}"> (x)
            y = SpaceToDepth <blocksize = 2, mode = "{mode}"> (wide)
        }}
    """
    x = counting([2, 12, 2, 3])
    assert_gives(parse(text, opset=28), {"x": x}, [x])


@pytest.mark.parametrize("op_type", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_must_fit(op_type):
    assert_node_fails(op_type, [counting([1, 6, 3, 4])], blocksize=2)
