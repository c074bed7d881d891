"""Operators on text."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from irimport import (
    Array,
    DType,
    InvalidModelError,
    OperandError,
    UnsupportedError,
    Value,
    attr,
    dims,
    ops,
)
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("RegexFullMatch", to=ops.regex_match, pattern=attr("pattern", ""))
rules.map("StringConcat", to=ops.string_concat)


@rules.lower("StringSplit")
def string_split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, ...]:
    return ops.string_split(x, delimiter=delimiter, limit=None if maxsplit < 0 else maxsplit)


@rules.lower("StringNormalizer")
def string_normalizer(
    x: Value,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"],
    is_case_sensitive: bool,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Value:
    """Unicode's case mappings serve for every locale but those that have an i of their own."""
    if locale.lower().startswith(("tr", "az", "crh")):
        raise UnsupportedError(f"the case mappings of the locale {locale!r} are not supported")
    if x.rank not in (1, 2):
        raise OperandError(f"needs a vector or one row of strings, not {x.type}")
    words = ops.reshape(x, shape=x.shape[-1:])
    if stopwords:
        seen, stops = words, ops.constant(list(stopwords), DType.STRING)
        if not is_case_sensitive:
            seen, stops = (ops.change_case(text, to="lower") for text in (seen, stops))
        is_stop = ops.reduce_max(ops.equal(ops.unsqueeze(seen, 1), stops), axes=[1])
        count = ops.as_dim(ops.reduce_sum(ops.cast(~is_stop, dtype=DType.INT64), axes=[0]))
        kept = ops.narrow(ops.argsort(is_stop, axis=0), 0, 0, count)
        words = ops.gather(words, kept, axis=0)
    if case_change_action != "NONE":
        words = ops.change_case(words, to="lower" if case_change_action == "LOWER" else "upper")
    # If no word is left, the result is one empty string.
    blank = ops.full([dims.if_zero(words.shape[0], 1, 0)], "", DType.STRING)
    words = ops.concat(words, blank, axis=0)
    return ops.unsqueeze(words, 0) if x.rank == 2 else words


@rules.lower("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Array | None = None,
    pool_strings: Array | None = None,
    weights: Sequence[float] = (),
) -> Value:
    """`ngram_indexes` and `weights` both have an entry for each n-gram, in the pool's order."""
    pool = pool_strings if x.dtype is DType.STRING else pool_int64s
    if pool is None:
        raise InvalidModelError(f"has no pool for tokens of {x.dtype}")
    if x.rank not in (1, 2):
        raise OperandError(f"needs a vector or a matrix of tokens, not {x.type}")
    rows = x if x.rank == 2 else ops.unsqueeze(x, 0)
    tokens = ops.cast(rows, dtype=DType.from_numpy(pool.dtype))

    def count(ngrams: Array) -> Value:
        if min_gram_length <= ngrams.shape[1] <= max_gram_length:
            return ops.count_ngrams(tokens, ngrams=ngrams, max_skip=max_skip_count)
        return ops.full([rows.shape[0], len(ngrams)], 0, DType.INT64)

    counts = ops.concat(*map(count, _ngrams_by_length(pool, ngram_counts)), axis=1)
    if counts.shape[1] != len(ngram_indexes) or len(weights) not in (0, len(ngram_indexes)):
        raise InvalidModelError("needs one index, and one weight if any, for each n-gram")
    if min(ngram_indexes) < 0:
        raise InvalidModelError("has a negative entry in ngram_indexes")
    scores = ops.cast(counts > 0 if mode == "IDF" else counts, dtype=DType.FLOAT32)
    if weights and mode != "TF":
        scores *= ops.constant(weights, DType.FLOAT32)
    width = max(ngram_indexes) + 1
    if sorted(ngram_indexes) == list(range(len(ngram_indexes))):
        scores = ops.gather(scores, ops.constant(np.argsort(ngram_indexes)), axis=1)
    else:
        zeros = ops.full([width, rows.shape[0]], 0, DType.FLOAT32)
        columns = ops.scatter_add(zeros, ops.constant(ngram_indexes), ops.move_axis(scores, 1, 0))
        scores = ops.move_axis(columns, 0, 1)
    return ops.reshape(scores, shape=(*x.shape[:-1], width))


def _ngrams_by_length(pool: Array, starts: Sequence[int]) -> list[Array]:
    """A matrix for each length that the pool has n-grams of, with one in each row."""
    spans = list(enumerate(itertools.pairwise([*starts, len(pool)]), 1))
    if not spans or any(not 0 <= start <= end or (end - start) % n for n, (start, end) in spans):
        raise InvalidModelError("ngram_counts does not divide the pool into n-grams")
    return [pool[start:end].reshape(-1, n) for n, (start, end) in spans if start < end]
