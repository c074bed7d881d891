"""The cut finds what trying every choice finds."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from irimport.passes.layout.minimum_cut import best_choice

ITEMS = range(6)
TERMS = st.lists(st.tuples(st.integers(1, 3), st.sets(st.sampled_from(ITEMS), min_size=1)))


@given(TERMS, TERMS, st.booleans())
def test_the_best_choice(gains, losses, largest):
    def merit(choice):
        gained = sum(amount for amount, items in gains if items.issubset(choice))
        lost = sum(amount for amount, items in losses if not items.isdisjoint(choice))
        return gained - lost, len(choice) if largest else -len(choice)

    choices = [c for size in range(7) for c in itertools.combinations(ITEMS, size)]
    assert tuple(best_choice(ITEMS, gains, losses, largest=largest)) == max(choices, key=merit)
