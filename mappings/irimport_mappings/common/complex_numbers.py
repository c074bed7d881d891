"""Complex numbers. Core ops compute on their parts, and only move the numbers themselves."""

from irimport import DType, Tensor, UnsupportedError, Value, ops

_MOVES = (ops.reshape, ops.transpose, ops.strided_slice, ops.concat, ops.gather, ops.broadcast)


def complex_of(real: Value, imaginary: Value) -> Value:
    """The complex64 of two float32 parts. It is dead code where only `parts_of` reads it."""
    low, high = (
        ops.cast(ops.bitcast(v, dtype=DType.INT32), dtype=DType.INT64) for v in (real, imaginary)
    )
    return ops.bitcast((low & (2**32 - 1)) ^ ops.shift_left(high, 32), dtype=DType.COMPLEX64)


def parts_of(z: Value) -> tuple[Value, Value]:
    """The real and the imaginary part: those that `z` was made of, if they are at hand."""
    if z.dtype is not DType.COMPLEX64:
        raise UnsupportedError(f"only complex64 can be taken apart, not {z.dtype}")
    if (found := _made_of(z)) is not None:
        return found
    bits = ops.bitcast(z, dtype=DType.INT64)
    low, high = (ops.cast(v, dtype=DType.INT32) for v in (bits, ops.shift_right(bits, 32)))
    return ops.bitcast(low, dtype=DType.FLOAT32), ops.bitcast(high, dtype=DType.FLOAT32)


def _made_of(z: Value, depth: int = 8) -> tuple[Value, Value] | None:
    if (stored := z.constant) is not None:
        return ops.weight(Tensor(stored.real)), ops.weight(Tensor(stored.imag))
    node = z.producer
    if node is not None and node.op in _MOVES and depth:
        pairs = [
            _made_of(v, depth - 1) if v and v.dtype is z.dtype else (v, v) for v in node.inputs
        ]
        if not all(pairs):
            return None
        real, imaginary = (node.op(*side, **node.params) for side in zip(*pairs, strict=True))
        return real, imaginary
    joined = _operand(z, ops.bitcast)
    low = _operand(_operand(joined, ops.bit_xor), ops.bit_and)
    high = _operand(_operand(joined, ops.bit_xor, 1), ops.shift_left)
    real, imaginary = (_operand(_operand(v, ops.cast), ops.bitcast) for v in (low, high))
    return (real, imaginary) if real and imaginary else None


def _operand(x: Value | None, op: object, index: int = 0) -> Value | None:
    node = x and x.producer
    return node.inputs[index] if node and node.op is op else None
