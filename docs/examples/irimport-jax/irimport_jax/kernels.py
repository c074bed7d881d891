"""The primitives in JAX. Tensors come by position, and parameters by keyword."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from irimport import DType, ops

Ints = Sequence[int]


def widened(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """`kernel`, computing in float32 on narrower floats."""

    def run(*xs: Array | None, **params: Any) -> Array:
        narrow = next(x.dtype for x in xs if x is not None)
        wide = DType.from_numpy(narrow).widened.numpy
        operands = (x.astype(wide) if x is not None and x.dtype == narrow else x for x in xs)
        return kernel(*operands, **params).astype(narrow)

    return run


def _is_integer(x: Array) -> bool:
    return DType.from_numpy(x.dtype).is_integer


def _div(x: Array, y: Array) -> Array:
    x, y = jnp.broadcast_arrays(x, y)
    # XLA would multiply by the reciprocal of a constant or broadcast divisor, which rounds twice.
    return lax.div(x, lax.optimization_barrier(y))


def _power(x: Array, y: Array) -> Array:
    if not _is_integer(x):
        return jnp.power(x, y)
    # A negative power truncates to 0, unless the base is 1 or -1.
    result = jnp.where((y < 0) & (jnp.abs(x) != 1), 0, jnp.ones_like(x))
    for bit in range(jnp.iinfo(y.dtype).bits):  # jnp.power reads only six bits of the exponent.
        result, x = jnp.where((y >> bit) & 1, result * x, result), x * x
    return result


def _tanh(x: Array) -> Array:
    """Near 1 and -1 XLA's is off by several units in the last place, which GELU magnifies."""
    tail = jnp.exp(-2 * jnp.abs(x))
    return jnp.where(jnp.abs(x) < 1, jnp.tanh(x), jnp.sign(x) * (1 - 2 * tail / (1 + tail)))


def _cast(x: Array, *, dtype: DType) -> Array:
    if dtype.is_integer and dtype.bits < 32 and DType.from_numpy(x.dtype).is_float:
        # Out of range XLA saturates. The reference wraps around, or gives 0 below eight bits.
        x, (low, high) = x.astype(jnp.int32), dtype.finite_range
        x = x if dtype.bits >= 8 else jnp.where((low <= x) & (x <= high), x, 0)
    # Without the barrier, XLA drops the rounding of a value that is widened again.
    return lax.optimization_barrier(x.astype(dtype.numpy))


def _bitcast(x: Array, *, dtype: DType) -> Array:
    return x.view(dtype.numpy)


def _strided_slice(x: Array, *, axes: Ints, starts: Ints, sizes: Ints, steps: Ints) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        stop = start + size * step
        if size < 0 or (size and not all(0 <= i < x.shape[axis] for i in (start, stop - step))):
            raise IndexError(f"{size} elements from {start} do not fit in {x.shape[axis]}")
        index[axis] = slice(start, stop if stop >= 0 else None, step) if size else slice(0)
    return x[tuple(index)]


def _reshape(x: Array, *, shape: Ints) -> Array:
    return lax.reshape(x, shape)  # Unlike jnp.reshape, it gives -1 no meaning.


def _reduce_max(x: Array, *, axes: Ints, keep: bool) -> Array:
    dtype = DType.from_numpy(x.dtype)
    least = -jnp.inf if dtype.is_float else dtype.finite_range[0]
    result = x.max(axes, keepdims=keep, initial=least)
    # XLA's vectorized maximum can lose a NaN.
    return (
        jnp.where((x != x).any(axes, keepdims=keep), jnp.nan, result) if dtype.is_float else result
    )


KERNELS: dict[ops.Op[..., Any], Callable[..., Array]] = {
    ops.add: jnp.add,
    ops.sub: jnp.subtract,
    ops.mul: jnp.multiply,
    ops.div: _div,
    ops.rem: jnp.fmod,
    ops.power: widened(_power),
    ops.floor: jnp.floor,
    ops.exp: jnp.exp,
    ops.expm1: jnp.expm1,
    ops.log: jnp.log,
    ops.log1p: jnp.log1p,
    ops.sqrt: jnp.sqrt,
    ops.sin: jnp.sin,
    ops.cos: jnp.cos,
    ops.tanh: widened(_tanh),
    ops.erf: lax.erf,
    ops.atan2: jnp.arctan2,
    ops.equal: jnp.equal,
    ops.less: jnp.less,
    ops.bit_and: jnp.bitwise_and,
    ops.bit_xor: jnp.bitwise_xor,
    ops.shift_left: jnp.left_shift,
    ops.shift_right: jnp.right_shift,
    ops.select: jnp.where,
    ops.cast: _cast,
    ops.bitcast: _bitcast,
    ops.iota: lambda *, size: lax.iota(jnp.int64, size),
    ops.reshape: _reshape,
    ops.transpose: lambda x, *, perm: x.transpose(perm),
    ops.broadcast: lambda x, *, shape: jnp.broadcast_to(x, shape),
    ops.strided_slice: _strided_slice,
    ops.concat: lambda *xs, axis: jnp.concatenate(xs, axis),
    ops.gather: lambda x, indices, *, axis: jnp.take(x, indices, axis),
    ops.scatter: lambda x, indices, updates: x.at[indices].set(updates),
    ops.scatter_add: lambda x, indices, updates: x.at[indices].add(updates),
    ops.argsort: lambda x, *, axis: jnp.argsort(x, axis, stable=True).astype(jnp.int64),
    # An accelerator's default precision is below that of float32.
    ops.matmul: widened(lambda x, y: jnp.matmul(x, y, precision="highest")),
    ops.cumsum: widened(lambda x, *, axis: jnp.cumsum(x, axis, x.dtype)),
    ops.reduce_sum: widened(lambda x, *, axes, keep: x.sum(axes, x.dtype, keepdims=keep)),
    ops.reduce_prod: widened(lambda x, *, axes, keep: x.prod(axes, x.dtype, keepdims=keep)),
    ops.reduce_max: widened(_reduce_max),
    ops.stop_gradient: lax.stop_gradient,  # No primitive, but training needs it.
}
