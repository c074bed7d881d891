"""Einsum, whose equation the core op wants written out: no ellipsis, and with its output."""

import re
import string
from collections import Counter

from irimport import InvalidModelError, UnsupportedError, Value, ops

_TERM = re.compile(r"[A-Za-z]*(\.\.\.[A-Za-z]*)?")


def einsum(*operands: Value, equation: str) -> Value:
    """`numpy.einsum`."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise InvalidModelError(f"the equation has {len(terms)} terms for {len(operands)} inputs")
    if not all(map(_TERM.fullmatch, [*terms, result])):
        raise InvalidModelError("a term of the equation must be letters and at most one ellipsis")
    if not arrow:
        uses = Counter(filter(str.isalpha, inputs))
        result = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    pairs = zip(terms, operands, strict=True)
    ranks = [max(x.rank - len(term) + 3, 0) if "..." in term else 0 for term, x in pairs]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    if max(ranks) > len(spare):
        raise UnsupportedError("the equation needs more than 52 labels")
    batch = spare[: max(ranks)]
    written = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, ranks, strict=True)]
    return ops.einsum(*operands, equation=f"{','.join(written)}->{result.replace('...', batch)}")
