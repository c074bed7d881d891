"""Cutting text into tokens by regular expressions."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from irimport.ir import Array, DType, TensorType
from irimport.ops.core.graph import Value
from irimport.ops.core.inference import common_dtype, expect
from irimport.ops.core.op import extension
from irimport.ops.re2 import compile_re2

__all__ = ["tokenize"]


@extension
def tokenize(
    x: Value, *, patterns: Sequence[str], between: bool = False, min_length: int = 1
) -> TensorType:
    """The tokens of each string along a new last axis, padded with "".

    They are the longest matches of a pattern in RE2's syntax or, with `between`, what lies between
    those. Each further pattern applies to the tokens so far. Shorter ones than `min_length` go.
    """
    expect(min_length > 0, "a token has at least one character")
    for pattern in patterns:
        compile_re2(pattern)
    return TensorType(common_dtype(x, among=[DType.STRING]), (*x.shape, None))


@tokenize.kernel
def _(x: Array, *, patterns: Sequence[str], between: bool, min_length: int) -> Array:
    rows = [[text] for text in x.flat]
    for pattern in patterns:
        rows = [
            [token for text in row for token in _cut(text, pattern, between, min_length)]
            for row in rows
        ]
    tokens = np.full((len(rows), max(map(len, rows), default=0)), "", object)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return tokens.reshape(*x.shape, tokens.shape[1])


def _cut(text: str, pattern: str, between: bool, min_length: int) -> list[str]:
    spans = list(_longest_matches(text, pattern, 0 if between else min_length))
    if between:
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        spans = list(zip(edges[::2], edges[1::2], strict=True))
    return [text[start:end] for start, end in spans if end - start >= min_length]


@functools.lru_cache(maxsize=64)
def _first_match_is_longest(pattern: str) -> bool:
    """Python takes the first way to match. That is the longest if there is one choice, a repeat."""
    operators = re.findall(r"[*+?{|(]", re.sub(r"\\.|\(\?s:\.\)", "", pattern))
    return operators in ([], ["*"], ["+"], ["?"], ["{"])


def _longest_matches(text: str, pattern: str, min_length: int) -> Iterator[tuple[int, int]]:
    compiled, is_longest = compile_re2(pattern), _first_match_is_longest(pattern)
    position = 0
    while position <= len(text) and (match := compiled.search(text, position)):
        start, end = match.span()
        while not is_longest:
            ending_later = f"(?:{compiled.pattern})(?<=(?s:.){{{end + 1}}})"
            longer = re.compile(ending_later, compiled.flags).match(text, start)
            if longer is None:
                break
            end = longer.end()
        if end - start >= min_length:
            yield start, end
        position = end if end - start >= max(min_length, 1) else start + 1
