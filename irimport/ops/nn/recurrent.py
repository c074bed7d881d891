"""Recurrent layers, each over one direction. `rnn` describes what they have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.core.type_rules import FLOATS, Floats, Indices, common_dtype, expect, same_dim
from irimport.ir import Array, DType, TensorType, Type
from irimport.ops.control.loops import loop
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.logic import select
from irimport.ops.math.products import linear, matmul_kernel
from irimport.ops.math.transcendental import tanh
from irimport.ops.nn.activations import relu, sigmoid
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import flip, pieces, reshape, unsqueeze

__all__ = ["gru", "lstm", "recur", "rnn"]


def recur(
    cell: Callable[..., Sequence[Value]],
    x: Value,
    state: Sequence[Value],
    lengths: Value | None,
    reverse: bool,
) -> tuple[Value, ...]:
    """A recurrent layer in which `cell(x[t], *state)` gives the next state, the hidden one first.

    Its results, `lengths` and `reverse` are those of `rnn`.
    """
    steps = x.shape[0]
    limits = lengths and unsqueeze(cast(lengths, dtype=DType.INT64), 1)

    def step(index: Value, *before: Value) -> list[Value]:
        time = (steps - 1) - index if reverse else index
        after = cell(gather(x, time, axis=0), *before)
        output = after[0]
        if limits is not None:
            runs = time < limits
            output = select(runs, output, 0)
            after = [select(runs, new, old) for new, old in zip(after, before, strict=True)]
        # Broadcasting may have written a dimension in another way, which would count as a change.
        return [reshape(value, shape=before[0].shape) for value in (*after, output)]

    *last, outputs = loop(steps, state, step)
    return flip(outputs, 0) if reverse else outputs, *last


def _recur(
    cell: Callable[..., Sequence[Array]],
    x: Array,
    state: Sequence[Array],
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, ...]:
    steps, batch = x.shape[:2]
    if any(len(part) != batch for part in (*state, *([] if lengths is None else [lengths]))):
        raise ValueError("the input, the state and the lengths differ in their batch size")
    outputs = np.empty((steps, *state[0].shape), x.dtype)
    shortest = steps if lengths is None else lengths.min(initial=steps)
    for time in reversed(range(steps)) if reverse else range(steps):
        after = cell(x[time], *state)
        if lengths is None or time < shortest:
            outputs[time], state = after[0], after
        else:
            runs = (time < lengths)[:, None]
            outputs[time] = np.where(runs, after[0], 0)
            state = [np.where(runs, new, old) for new, old in zip(after, state, strict=True)]
    return outputs, *state


def _layer_types(
    gates: int,
    x: Value,
    matrices: tuple[Value, Value],
    state: Sequence[Value],
    biases: Sequence[Value | None],
    lengths: Value | None,
) -> tuple[Type, ...]:
    dtype = common_dtype(x, *matrices, *state, *biases, among=FLOATS)
    expect(x.rank == 3 and state[0].rank == 2, "needs a batch of sequences, and of states")
    steps, batch, features = x.shape
    size = state[0].shape[1]
    shapes = [
        (matrices[0], (gates * size, features)),
        (matrices[1], (gates * size, size)),
        *((part, (batch, size)) for part in state),
        *((bias, (gates * size,)) for bias in biases),
        (lengths, (batch,)),
    ]
    for operand, shape in shapes:
        if operand is not None:
            expect(operand.rank == len(shape), f"{operand.type} must have rank {len(shape)}")
            for have, want in zip(operand.shape, shape, strict=True):
                same_dim(have, want)
    if lengths is not None:
        common_dtype(lengths, among=INDEX_DTYPES)
    return TensorType(dtype, (steps, batch, size)), *[TensorType(dtype, (batch, size))] * len(state)


def _projected(x: Array, weight: Array, *biases: Array | None) -> Any:
    """The input's share of every step, in one large product."""
    result = matmul_kernel(x, weight.T)
    for bias in biases:
        if bias is not None:
            result += bias
    return result


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


@composite
def rnn(
    x: Floats,
    weight: Floats,
    recurrence: Floats,
    hidden: Floats,
    bias: Floats | None = None,
    recurrent_bias: Floats | None = None,
    lengths: Indices | None = None,
    *,
    activation: Literal["tanh", "relu"] = "tanh",
    reverse: bool = False,
) -> tuple[Type, ...]:
    """For each step of `x`, `hidden = activation(x @ weight.T + hidden @ recurrence.T + biases)`.

    `x` is [time, batch, in] and `hidden` [batch, size]. The results are the hidden state of every
    step, [time, batch, size], and the last one. With `reverse` the steps run from last to first.
    A step at or past a row's entry in `lengths` leaves its state alone, and gives zeros.
    """
    return _layer_types(1, x, (weight, recurrence), [hidden], (bias, recurrent_bias), lengths)


@rnn.kernel
@in_float32
def _(
    x: Array,
    weight: Array,
    recurrence: Array,
    hidden: Array,
    bias: Array | None,
    recurrent_bias: Array | None,
    lengths: Array | None,
    *,
    activation: str,
    reverse: bool,
) -> tuple[Array, ...]:
    def step(given: Array, h: Array) -> list[Array]:
        total = given + h @ recurrence.T
        return [np.tanh(total) if activation == "tanh" else np.maximum(total, 0)]

    return _recur(step, _projected(x, weight, bias, recurrent_bias), [hidden], lengths, reverse)


@rnn.decomposition
@widened
def _(
    x: Value,
    weight: Value,
    recurrence: Value,
    hidden: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    lengths: Value | None,
    *,
    activation: str,
    reverse: bool,
) -> tuple[Value, ...]:
    def step(given: Value, h: Value) -> list[Value]:
        total = given + linear(h, recurrence, recurrent_bias, transposed=True)
        return [tanh(total) if activation == "tanh" else relu(total)]

    return recur(step, linear(x, weight, bias, transposed=True), [hidden], lengths, reverse)


@composite
def gru(
    x: Floats,
    weight: Floats,
    recurrence: Floats,
    hidden: Floats,
    bias: Floats | None = None,
    recurrent_bias: Floats | None = None,
    lengths: Indices | None = None,
    *,
    reverse: bool = False,
) -> tuple[Type, ...]:
    """A gated recurrent unit, laid out like `rnn`, with rows for update, reset and candidate.

    The reset gate scales the recurrent product and its bias, as in cuDNN.
    """
    return _layer_types(3, x, (weight, recurrence), [hidden], (bias, recurrent_bias), lengths)


@gru.kernel
@in_float32
def _(
    x: Array,
    weight: Array,
    recurrence: Array,
    hidden: Array,
    bias: Array | None,
    recurrent_bias: Array | None,
    lengths: Array | None,
    *,
    reverse: bool,
) -> tuple[Array, ...]:
    size = hidden.shape[1]

    def step(given: Array, h: Array) -> list[Array]:
        carried = _projected(h, recurrence, recurrent_bias)
        gates = _sigmoid(given[:, : 2 * size] + carried[:, : 2 * size])
        candidate = np.tanh(given[:, 2 * size :] + gates[:, size:] * carried[:, 2 * size :])
        return [candidate + gates[:, :size] * (h - candidate)]

    return _recur(step, _projected(x, weight, bias), [hidden], lengths, reverse)


@gru.decomposition
@widened
def _(
    x: Value,
    weight: Value,
    recurrence: Value,
    hidden: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    lengths: Value | None,
    *,
    reverse: bool,
) -> tuple[Value, ...]:
    size = hidden.shape[1]

    def step(given: Value, h: Value) -> list[Value]:
        carried = linear(h, recurrence, recurrent_bias, transposed=True)
        (x_gates, x_new), (h_gates, h_new) = (
            pieces(part, 1, [2 * size, size]) for part in (given, carried)
        )
        update, reset = pieces(sigmoid(x_gates + h_gates), 1, [size, size])
        candidate = tanh(x_new + reset * h_new)
        return [candidate + update * (h - candidate)]

    return recur(step, linear(x, weight, bias, transposed=True), [hidden], lengths, reverse)


@composite
def lstm(
    x: Floats,
    weight: Floats,
    recurrence: Floats,
    hidden: Floats,
    cell: Floats,
    bias: Floats | None = None,
    recurrent_bias: Floats | None = None,
    lengths: Indices | None = None,
    *,
    reverse: bool = False,
) -> tuple[Type, ...]:
    """A long short-term memory, laid out like `rnn`, with rows for input, output, forget, cell.

    The last `cell` is a third result.
    """
    return _layer_types(4, x, (weight, recurrence), [hidden, cell], (bias, recurrent_bias), lengths)


@lstm.kernel
@in_float32
def _(
    x: Array,
    weight: Array,
    recurrence: Array,
    hidden: Array,
    cell: Array,
    bias: Array | None,
    recurrent_bias: Array | None,
    lengths: Array | None,
    *,
    reverse: bool,
) -> tuple[Array, ...]:
    size = hidden.shape[1]

    def step(given: Array, h: Array, c: Array) -> list[Array]:
        total = h @ recurrence.T
        total += given
        gates = _sigmoid(total[:, : 3 * size])
        c = gates[:, 2 * size :] * c + gates[:, :size] * np.tanh(total[:, 3 * size :])
        return [gates[:, size : 2 * size] * np.tanh(c), c]

    projected = _projected(x, weight, bias, recurrent_bias)
    return _recur(step, projected, [hidden, cell], lengths, reverse)


@lstm.decomposition
@widened
def _(
    x: Value,
    weight: Value,
    recurrence: Value,
    hidden: Value,
    cell: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    lengths: Value | None,
    *,
    reverse: bool,
) -> tuple[Value, ...]:
    size = hidden.shape[1]

    def step(given: Value, h: Value, c: Value) -> list[Value]:
        total = given + linear(h, recurrence, recurrent_bias, transposed=True)
        gates, candidate = pieces(total, 1, [3 * size, size])
        admit, show, keep = pieces(sigmoid(gates), 1, [size] * 3)
        c = keep * c + admit * tanh(candidate)
        return [show * tanh(c), c]

    projected = linear(x, weight, bias, transposed=True)
    return recur(step, projected, [hidden, cell], lengths, reverse)
