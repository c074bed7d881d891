"""Cutting text into tokens by regular expressions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from irimport.core.declaration import extension
from irimport.core.type_rules import Strings, expect
from irimport.ir import Array, TensorType
from irimport.ir.tensors import decode_text, encode_text
from irimport.ops.text.regexes import compile_regex

__all__ = ["tokenize"]


@extension
def tokenize(
    x: Strings, *, patterns: Sequence[str], between: bool = False, min_length: int = 1
) -> TensorType:
    """The tokens of each string along a new last axis, padded with "".

    They are the longest matches of a pattern in RE2's syntax or, with `between`, what lies between
    those. Each further pattern applies to the tokens so far. Shorter ones than `min_length` go.
    """
    expect(min_length > 0, "a token has at least one character")
    for pattern in patterns:
        compile_regex(pattern)
    return TensorType(x.dtype, (*x.shape, None))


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
    data = encode_text(text)
    spans = list(_longest_matches(data, pattern, 0 if between else min_length))
    if between:
        edges = [0, *(edge for span in spans for edge in span), len(data)]
        spans = list(zip(edges[::2], edges[1::2], strict=True))
    tokens = (decode_text(data[start:end]) for start, end in spans)
    return [token for token in tokens if len(token) >= min_length]


def _longest_matches(data: bytes, pattern: str, min_length: int) -> Iterator[tuple[int, int]]:
    compiled, position = compile_regex(pattern), 0
    while position <= len(data) and (match := compiled.search(data, position)):
        start, end = match.span()
        length = len(decode_text(data[start:end]))
        if length >= min_length:
            yield start, end
        first = decode_text(data[start : start + 4])[:1] or " "
        position = end if length >= max(min_length, 1) else start + len(encode_text(first))
