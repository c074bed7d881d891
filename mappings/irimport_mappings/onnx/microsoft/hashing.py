"""MurmurHash3 of 32 bits, which skl2onnx writes for scikit-learn's FeatureHasher."""

from irimport import DType, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.packing import regrouped

rules = new_family()

_BYTES = [bytes([byte]).decode(errors="surrogateescape") for byte in range(256)]
"""Each byte as a string holds it."""

_WORD = 2**32 - 1


@rules.lower("com.microsoft::MurmurHash3")
def murmur_hash(x: Value, *, positive: bool = True, seed: int = 0) -> Value:
    """Words are held in int64, whose products are right in their low 32 bits if they wrap."""
    flat = ops.reshape(x, shape=[x.size])
    words, lengths = _words_of_text(flat) if x.dtype is DType.STRING else _words_of_numbers(flat)
    words = _rotated(words * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD

    def absorb(index: Value, state: Value) -> list[Value]:
        """A last word that is not full is only mixed in. Those after it are 0."""
        state = state ^ ops.gather(words, index, axis=1)
        stirred = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD
        return [ops.select(index < lengths / 4, stirred, state)]

    (state,) = ops.loop(words.shape[1], [ops.full(flat.shape, seed & _WORD, DType.INT64)], absorb)
    state = state ^ lengths
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ ops.shift_right(state, shift)) * factor & _WORD
    return ops.reshape(
        ops.cast(state, dtype=DType.UINT32 if positive else DType.INT32), shape=x.shape
    )


def _rotated(word: Value, bits: int) -> Value:
    return (ops.shift_left(word, bits) | ops.shift_right(word, 32 - bits)) & _WORD


def _words_of_text(x: Value) -> tuple[Value, Value]:
    """The UTF-8 of each string as a row of little-endian words, and its length in bytes."""
    codes = ops.look_up(ops.tokenize(x, patterns=[r"\C"]), keys=_BYTES)
    lengths = ops.reduce_sum(ops.cast(codes >= 0, dtype=DType.INT64), axes=[1])
    count = dims.ceil_div(codes.shape[1], 4)
    return regrouped(ops.maximum(codes, 0), 8, 32, count), lengths


def _words_of_numbers(x: Value) -> tuple[Value, Value]:
    if x.dtype.bits not in (32, 64) or not (x.dtype.is_integer or x.dtype.is_float):
        raise OperandError(f"cannot hash {x.dtype}")
    bits = ops.bitcast(x, dtype=DType.INT32 if x.dtype.bits == 32 else DType.INT64)
    shifts = ops.constant(list(range(0, x.dtype.bits, 32)))
    words = ops.shift_right(ops.unsqueeze(ops.cast(bits, dtype=DType.INT64), 1), shifts) & _WORD
    return words, ops.full(x.shape, x.dtype.bits // 8, DType.INT64)
