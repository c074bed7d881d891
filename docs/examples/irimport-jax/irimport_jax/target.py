"""Which nodes JAX takes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import irimport
from irimport import DType, OptionalType, SequenceType, Target, TensorType, ops
from irimport_jax import control
from irimport_jax.kernels import KERNELS
from irimport_jax.program import JaxProgram

_LACKING = {DType.STRING, DType.FLOAT6_E2M3FN, DType.FLOAT6_E3M2FN}


class JaxTarget(Target):
    """Takes the primitives, sequences and optionals."""

    def __init__(self, name: str) -> None:
        super().__init__(name, from_numpy=_from_numpy)
        for op, kernel in KERNELS.items():
            self.implement(op, _guarded(op, kernel))

        self.implement(ops.check, control.check)
        self.implement(ops.if_, control.branch)
        self.implement(ops.while_, control.loop, when=lambda n: len(n.outputs) < len(n.inputs))
        self.declare(ops.while_)  # A loop that also stacks its results is left to `Program`.

        # Sequences are lists and an empty optional is None, so most reference kernels will do.
        for op in (ops.sequence, ops.sequence_at, ops.sequence_insert, ops.sequence_erase):
            self.implement(op, op.compute)
        for op in (ops.chunks, ops.absent, ops.present_value):
            self.implement(op, op.compute)
        self.implement(ops.sequence_length, lambda xs: _from_numpy(np.array(len(xs), np.int64)))
        self.implement(ops.sequence_concat, _guarded(ops.sequence_concat, _joined))
        self.implement(ops.is_present, lambda x: _from_numpy(np.array(x is not None)))

    def accepts(self, node: irimport.CoreNode) -> bool:
        """Whether the target takes `node` as it is."""
        values = filter(None, (*node.inputs, *node.outputs))
        return all(_is_held(value.type) for value in values) and super().accepts(node)

    def build(self, model: irimport.CoreModel) -> irimport.Program:
        """The model as a function on JAX's arrays."""
        graph = model.graph
        for value in (*graph.inputs, *graph.initializers):
            if not _is_held(value.type):
                raise irimport.UnsupportedError(f"{value.name!r} is {value.type}, which JAX lacks")
        return JaxProgram(graph, self)


def _guarded(op: ops.Op[..., Any], kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel` as one XLA computation, after the op's guard if it has one."""
    jitted = jax.jit(lambda xs, params: kernel(*xs, **dict(params)), static_argnums=1)
    guard = control.GUARDS.get(op)

    def run(*xs: Any, **params: Any) -> Any:
        if guard:
            guard(*xs, **params)
        return jitted(xs, tuple(params.items()))

    return run


def _from_numpy(array: irimport.Array) -> jax.Array:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(np.asarray(array), may_alias=False)


def _joined(xs: list[jax.Array], *, axis: int, stack: bool) -> jax.Array:
    return jnp.stack(xs, axis) if stack else jnp.concatenate(xs, axis)


def _is_held(type_: irimport.Type) -> bool:
    if isinstance(type_, SequenceType | OptionalType):
        return _is_held(type_.element)
    return isinstance(type_, TensorType) and type_.dtype not in _LACKING
