"""What depends on the elements of a tensor, which `jax.jit` knows only at run time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from irimport import ops

Graph = Callable[..., list[Any]]


def is_traced(x: object) -> bool:
    """Whether `x` stands for elements that are not known yet."""
    return isinstance(x, jax.core.Tracer)


def check(condition: Any, *, message: str) -> tuple[()]:
    """Fail unless `condition` holds: now if it is known, and else when the compiled code runs."""

    def fail_unless(holds: Any) -> None:
        if not holds:
            raise ValueError(message)

    if is_traced(condition):
        # The callback looks again, because under `jax.vmap` both branches run.
        lax.cond(condition, lambda: None, lambda: jax.debug.callback(fail_unless, condition))
    else:
        fail_unless(condition)
    return ()


def _check_indices(x: Array, indices: Array, *_: Array, axis: int = 0) -> None:
    size, given = x.shape[axis], indices if is_traced(indices) else np.asarray(indices)
    check(((-size <= given) & (given < size)).all(), message=f"an index is outside {size} elements")


def _check_divisor(x: Array, y: Array) -> None:
    if y.dtype.kind in "iu" and x.size:
        check((y if is_traced(y) else np.asarray(y)).all(), message="integer division by zero")


GUARDS: dict[ops.Op[..., Any], Callable[..., None]] = {
    ops.gather: _check_indices,
    ops.scatter: _check_indices,
    ops.scatter_add: _check_indices,
    ops.div: _check_divisor,
    ops.rem: _check_divisor,
}
"""Where an op must fail, JAX clamps, drops or makes up a number. These run before the kernel."""


def branch(condition: Array, *, then: Graph, otherwise: Graph) -> list[Any]:
    """The op `if`."""
    if is_traced(condition):
        return lax.cond(condition, lambda: then(), lambda: otherwise())
    return then() if condition else otherwise()


def loop(condition: Array, *state: Any, body: Graph) -> list[Any]:
    """The op `while`, where it has only a state. Known passes are unrolled, and have gradients."""
    carried = [condition, *state]
    while not is_traced(carried[0]):
        if not carried[0]:
            return carried[1:]
        carried = body(*carried[1:])
    return lax.while_loop(lambda now: now[0], lambda now: body(*now[1:]), carried)[1:]
