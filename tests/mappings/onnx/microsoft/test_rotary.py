import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.decoding import angles, contrib
from tests.support.models import assert_matches_oracle, node_model, random_array

SMALL = st.integers(1, 3)


@given(
    sizes=st.tuples(SMALL, SMALL, SMALL),
    pairs=st.sampled_from([2, 4]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_rotary_embedding(sizes, pairs, flags):
    (batch, length, count), (in_heads, interleaved, from_offset, dynamic) = sizes, flags
    x = random_array((batch, count, length, 8) if in_heads else (batch, length, count * 8))
    positions = np.array([3]) if from_offset else random_array((batch, length), np.uint8) % 12
    partial = {"rotary_embedding_dim": 4, "num_heads": count} if pairs == 2 else {}
    assert_matches_oracle(
        *node_model(
            "com.microsoft::RotaryEmbedding",
            [x, positions.astype(np.int64), *angles(pairs)],
            opset=1,
            constants=[2, 3],
            dynamic=dynamic,
            interleaved=int(interleaved),
            **partial,
        )
    )


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 5, 16), {"scale": 0.5}),
        ((2, 5, 32), {"interleaved": 1, "num_heads": 2}),
        ((2, 5, 40), {"rotary_embedding_dim": 16, "num_heads": 2}),
    ],
)
def test_three_positions_for_each_token(layout, shape, options):
    positions = random_array((3, 2, 5), np.uint8).astype(np.int64) % 12
    inputs = [random_array(shape), positions, *angles(8)]
    assert_matches_oracle(
        *contrib(
            "MRotaryEmbedding", inputs, mrope_section=[4, 3, 1], mrope_layout=layout, **options
        )
    )
