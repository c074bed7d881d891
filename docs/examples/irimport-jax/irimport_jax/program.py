"""Running a model: compiled as a whole where JAX can trace it, and else node by node."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from irimport import CoreGraph, DType, Program, RunError, Target, ops

_DECIDING = (ops.read_dims, ops.if_, ops.while_)


class JaxProgram(Program):
    """A model built for JAX. It has 64-bit types while it runs, and leaves other code as it is."""

    def __init__(self, graph: CoreGraph, target: Target) -> None:
        super().__init__(graph, target)
        self._decides = any(node.op in _DECIDING for node in graph.walk())
        self._compiled = jax.jit(self._run)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model."""
        return self.apply({}, *args, **named)

    def apply(self, weights: Mapping[str, Any], /, *args: Any, **named: Any) -> Any:
        """Run the model with `weights` in place of its own of those names."""
        dtypes = {value.name: getattr(value.type, "dtype", None) for value in self.graph.inputs}
        wanted, weights = iter(dtypes.values()), {**self.weights, **weights}
        with jax.enable_x64(True):
            inputs = self.arguments(
                *(_restored(x, next(wanted, None)) for x in args),
                **{name: _restored(x, dtypes.get(name)) for name, x in named.items()},
            )
            # Tracing fails where the data decide a shape, and compiled code where a check does.
            # Node by node, the first runs and the second names its node.
            with contextlib.suppress(RunError, jax.errors.JaxRuntimeError):
                return jax.block_until_ready(self._compiled(weights, inputs))
            return self._run(weights, inputs)

    def _run(self, weights: Mapping[str, Any], inputs: list[Any]) -> Any:
        # What depends on shapes alone then stays known while tracing, and can decide other shapes.
        with jax.ensure_compile_time_eval() if self._decides else contextlib.nullcontext():
            return super().apply(weights, *inputs)


def _restored(x: Any, dtype: DType | None) -> Any:
    """Outside its 64-bit mode, JAX has made int32 of the caller's int64."""
    is_narrowed = dtype is DType.INT64 and isinstance(x, jax.Array) and x.dtype == jnp.int32
    return x.astype(jnp.int64) if is_narrowed else x
