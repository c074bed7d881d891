"""Ops on string tensors, which in NumPy are object arrays of `str`."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from irimport.core.declaration import extension
from irimport.core.graph import Value
from irimport.core.type_rules import Strings, broadcast_type, common_dtype, expect
from irimport.ir import Array, DType, TensorType, Type
from irimport.ir.tensors import encode_text
from irimport.ops.text.regexes import compile_regex

__all__ = ["change_case", "count_ngrams", "regex_match", "string_concat", "string_split"]

_TEXT = (DType.STRING,)


def _each(function: Callable[[str], Any], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), object, x.size).reshape(x.shape)


@extension
def string_concat(x: Strings, y: Strings) -> TensorType:
    """Each string of `x` followed by that of `y`. The two broadcast."""
    return broadcast_type(common_dtype(x, y, among=_TEXT), (x, y))


string_concat.kernel(np.add)


@extension
def change_case(x: Strings, *, to: Literal["lower", "upper"]) -> TensorType:
    """Each string in lower or upper case, a character for a character: ß has no upper case."""
    common_dtype(x, among=_TEXT)
    return x.tensor_type


@change_case.kernel
def _(x: Array, *, to: str) -> Array:
    change = str.lower if to == "lower" else str.upper

    def one(character: str) -> str:
        # Where the full mapping gives several characters, the simple one is the title case if
        # that is single. In lower case only İ does, and its simple mapping drops the dot.
        options = change(character), character.title() if to == "upper" else "i"
        return next((option for option in options if len(option) == 1), character)

    return _each(lambda text: change(text) if text.isascii() else "".join(map(one, text)), x)


@extension
def regex_match(x: Strings, *, pattern: str) -> TensorType:
    """Whether the whole of each string matches `pattern`, which is in RE2's syntax."""
    common_dtype(x, among=_TEXT)
    compile_regex(pattern)
    return TensorType(DType.BOOL, x.tensor_type.shape)


@regex_match.kernel
def _(x: Array, *, pattern: str) -> Array:
    compiled = compile_regex(pattern)
    return _each(lambda text: compiled.fullmatch(encode_text(text)) is not None, x)


@extension
def string_split(x: Strings, *, delimiter: str = "", limit: int | None = None) -> tuple[Type, ...]:
    """The parts of each string along a new last axis, padded with "", and their int64 number.

    A string is split at most `limit` times. An empty `delimiter` stands for any run of whitespace,
    and then that at either end is dropped. An empty string has no parts.
    """
    common_dtype(x, among=_TEXT)
    expect(limit is None or limit >= 0, "the limit is negative")
    return TensorType(DType.STRING, (*x.shape, None)), TensorType(DType.INT64, x.shape)


@string_split.kernel
def _(x: Array, *, delimiter: str, limit: int | None) -> tuple[Array, Array]:
    most = -1 if limit is None else limit
    texts = x.flat if delimiter else map(str.strip, x.flat)
    rows = [text.split(delimiter or None, most) if text else [] for text in texts]
    counts = np.array([len(row) for row in rows], np.int64)
    parts = np.full((len(rows), counts.max(initial=0)), "", object)
    for padded, row in zip(parts, rows, strict=True):
        padded[: len(row)] = row
    return parts.reshape(*x.shape, parts.shape[1]), counts.reshape(x.shape)


@extension
def count_ngrams(x: Value, *, ngrams: Array, max_skip: int = 0) -> TensorType:
    """How often each row of `ngrams` [count, n] occurs in each row of `x`: int64 [rows, count].

    Tokens are strings or int64. Those of an occurrence are evenly spaced, with up to `max_skip`
    others between two of them.
    """
    dtype = common_dtype(x, among=(DType.STRING, DType.INT64))
    expect(ngrams.dtype == dtype.numpy, f"the n-grams must be {dtype}, as the tokens are")
    expect(x.rank == ngrams.ndim == 2 and ngrams.shape[1] > 0, "needs two matrices of tokens")
    expect(max_skip >= 0, "max_skip is negative")
    return TensorType(DType.INT64, (x.shape[0], len(ngrams)))


@count_ngrams.kernel
def _(x: Array, *, ngrams: Array, max_skip: int) -> Array:
    columns = collections.defaultdict(list)
    for column, ngram in enumerate(map(tuple, ngrams.tolist())):
        columns[ngram].append(column)
    n = ngrams.shape[1]
    widest = 1 if n == 1 else min(max_skip + 1, (x.shape[1] - 1) // (n - 1))
    counts = np.zeros((len(x), len(ngrams)), np.int64)
    for found, tokens in zip(counts, x.tolist(), strict=True):
        for gap in range(1, widest + 1):
            for ngram in zip(*(tokens[i * gap :] for i in range(n)), strict=False):
                for column in columns.get(ngram, ()):
                    found[column] += 1
    return counts
