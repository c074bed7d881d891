"""The operators of projection networks: n-grams, and hashing that keeps like inputs alike."""

import itertools
from typing import Literal

from irimport import DType, RuleSet, UnsupportedError, Value, dims, ops

rules = RuleSet("tflite")

_MAX_SHAPES = 256


@rules.lower("SKIP_GRAM")
def skip_gram(
    sentence: Value, *, ngram_size: int, max_skip_size: int, include_all_ngrams: bool
) -> Value:
    """The n-grams in the order of their words' positions, each after those that extend it."""
    if not 0 < ngram_size <= 8 or not 0 < (max_skip_size + 1) ** (ngram_size - 1) <= _MAX_SHAPES:
        raise UnsupportedError(f"n-grams of more than 8 words, or of {_MAX_SHAPES} shapes")
    words = ops.squeeze(ops.string_split(ops.reshape(sentence, shape=[1]))[0], 0)
    starts, gaps = ops.iota(size=words.size), range(1, max_skip_size + 2)
    lengths = range(1 if include_all_ngrams else ngram_size, ngram_size + 1)
    shapes = [shape for length in lengths for shape in itertools.product(gaps, repeat=length - 1)]
    grams, fits = [], []
    for shape in sorted(shapes, key=lambda shape: (*shape, max_skip_size + 2)):
        gram = words
        for offset in itertools.accumulate(shape):
            word = ops.gather(words, ops.minimum(starts + offset, words.size - 1), axis=0)
            gram = ops.string_concat(ops.string_concat(gram, ops.constant(" ")), word)
        grams.append(gram)
        fits.append((starts + sum(shape) < words.size) & (ops.as_value(words.size) >= ngram_size))
    flat = [
        ops.reshape(ops.stack(each, 1), shape=[words.size * len(shapes)]) for each in (grams, fits)
    ]
    return ops.gather(flat[0], ops.nonzero(flat[1]), axis=0)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


_K2 = _signed(0x9AE16A3B2F90404F)


def _lowered(x: Value, bits: int) -> Value:
    return ops.shift_right(x, bits) & ((1 << 64 - bits) - 1)


def _rotated(x: Value, bits: int) -> Value:
    return _lowered(x, bits) ^ ops.shift_left(x, 64 - bits)


def _fingerprint(first: Value, last: Value, length: int) -> Value:
    """FarmHash's 64 bits for a key of 8 to 16 bytes, given its first and its last 8 as int64."""
    factor, first = _K2 + 2 * length, first + _K2
    u, v = _rotated(last, 37) * factor + first, (_rotated(first, 25) + last) * factor
    a = (u ^ v) * factor
    b = (v ^ a ^ _lowered(a, 47)) * factor
    return (b ^ _lowered(b, 47)) * factor


@rules.lower("LSH_PROJECTION")
def lsh_projection(
    seeds: Value, x: Value, weights: Value | None = None, *, type: Literal["SPARSE", "DENSE"]
) -> Value:
    """A bit for each seed: the sign of the weighted sum of its hashes with each row."""
    width = dims.product(x.shape[1:])
    if x.dtype.bits != 32 or not isinstance(width, int) or not 1 <= width <= 3:
        raise UnsupportedError(f"only rows of one to three 32-bit numbers are hashed, not {x.type}")
    count, bits = seeds.shape
    rows = ops.reshape(x, shape=[x.shape[0], width])
    columns = [
        ops.unsqueeze(seeds, 2),
        *(ops.gather(rows, ops.constant(i), axis=1) for i in range(width)),
    ]
    words = [ops.cast(ops.bitcast(v, dtype=DType.INT32), dtype=DType.INT64) for v in columns]
    first, last = (
        (low & (2**32 - 1)) ^ ops.shift_left(high, 32) for low, high in (words[:2], words[-2:])
    )
    hashes = ops.cast(_fingerprint(first, last, 4 * len(words)), dtype=DType.FLOAT64)
    terms = hashes if weights is None else hashes * ops.cast(weights, dtype=DType.FLOAT64)
    signs = ops.cast(ops.reduce_sum(terms, axes=[2]) > 0, dtype=DType.INT32)
    if type == "DENSE":
        return ops.reshape(signs, shape=[signs.size])
    places = ops.cast(bits - 1 - ops.iota(size=bits), dtype=DType.INT32)
    bases = ops.shift_left(ops.cast(ops.iota(size=count), dtype=DType.INT32), bits)
    return ops.reduce_sum(ops.shift_left(signs, places), axes=[1]) + bases
