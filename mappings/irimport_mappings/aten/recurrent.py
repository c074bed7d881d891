"""Recurrent layers and their cells."""

from collections.abc import Callable, Sequence

from irimport import NodeContext, RuleSet, Value, ops
from irimport_mappings.aten.activations import dropout as dropped
from irimport_mappings.aten.family import lower

rules = RuleSet("pt2")

_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}
"""PyTorch's gates in the order that the core ops have them."""


def _reordered(stacked: Value, kind: str) -> Value:
    if kind not in _GATES:
        return stacked
    size = stacked.shape[0] // len(_GATES[kind])
    return ops.concat(*(ops.narrow(stacked, 0, gate * size, size) for gate in _GATES[kind]), axis=0)


def _step(
    kind: str, x: Value, state: Sequence[Value], weights: Sequence[Value | None]
) -> list[Value]:
    """The next state, from the matrices and the biases for the input and for the state."""
    weight, recurrence, bias, recurrent_bias = weights[:4]
    assert weight is not None and recurrence is not None
    given = ops.linear(x, weight, bias, transposed=True)
    kept = ops.linear(state[0], recurrence, recurrent_bias, transposed=True)
    if kind == "lstm":
        enter, forget, new, leave = ops.split(given + kept, axis=-1, sizes=[state[1].shape[-1]] * 4)
        cell = ops.sigmoid(forget) * state[1] + ops.sigmoid(enter) * ops.tanh(new)
        return [ops.sigmoid(leave) * ops.tanh(cell), cell]
    if kind == "gru":
        a, b = (ops.split(each, axis=-1, sizes=[state[0].shape[-1]] * 3) for each in (given, kept))
        new = ops.tanh(a[2] + ops.sigmoid(a[0] + b[0]) * b[2])
        return [new + ops.sigmoid(a[1] + b[1]) * (state[0] - new)]
    return [(ops.relu if kind == "rnn_relu" else ops.tanh)(given + kept)]


def _direction(
    kind: str, x: Value, state: Sequence[Value], weights: Sequence[Value], reverse: bool
) -> Sequence[Value]:
    """The hidden state of every step, and the last state."""
    if len(weights) % 2:  # An LSTM with a projection.
        own = [*weights[:-1], None, None]

        def cell(step: Value, *before: Value) -> list[Value]:
            hidden, memory = _step(kind, step, before, own)
            return [ops.linear(hidden, weights[-1], transposed=True), memory]

        return _projected(cell, x, state, reverse)
    weight, recurrence, *biases = (_reordered(each, kind) for each in weights)
    operands = (x, weight, recurrence, *state, *biases)
    if kind in _GATES:
        return (ops.lstm if kind == "lstm" else ops.gru)(*operands, reverse=reverse)
    return ops.rnn(*operands, activation="relu" if kind == "rnn_relu" else "tanh", reverse=reverse)


def _projected(
    cell: Callable[..., list[Value]], x: Value, state: Sequence[Value], reverse: bool
) -> Sequence[Value]:
    """`ops.recur`, for parts of the state that differ in size."""
    last = x.shape[0] - 1

    def step(index: Value, *before: Value) -> list[Value]:
        after = cell(ops.gather(x, last - index if reverse else index, axis=0), *before)
        after = [ops.reshape(new, shape=old.shape) for new, old in zip(after, before, strict=True)]
        return [*after, after[0]]

    *final, every = ops.loop(last + 1, state, step)
    return [ops.flip(every, 0) if reverse else every, *final]


@lower(
    rules,
    "lstm.input gru.input rnn_tanh.input rnn_relu.input",
    ignore=["has_biases", "list_lengths"],
)
def recurrent(
    x: Value,
    *operands: Value,
    node: NodeContext,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    """The operands are the initial state, and the weights of each layer and direction."""
    kind, ways = node.source.op_type.partition(".")[0], 1 + bidirectional
    parts = 1 + (kind == "lstm")
    initial, weights = operands[:parts], operands[parts:]
    count, finals = len(weights) // (num_layers * ways), []
    x = ops.move_axis(x, 1, 0) if batch_first else x
    for layer in range(num_layers):
        x = dropped(x, p=dropout, train=train) if layer else x
        results = []
        for way in range(ways):
            index = layer * ways + way
            state = [ops.squeeze(ops.narrow(each, 0, index, 1), 0) for each in initial]
            results.append(_direction(kind, x, state, weights[index * count :][:count], way == 1))
        x = ops.concat(*(every for every, *_ in results), axis=2)
        finals += [final for _, *final in results]
    last = (ops.stack(each, 0) for each in zip(*finals, strict=True))
    return [ops.move_axis(x, 0, 1) if batch_first else x, *last]


@lower(rules, "gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(x: Value, hidden: Value, *weights: Value | None, node: NodeContext) -> list[Value]:
    kind = node.source.op_type.removesuffix("_cell")
    return _step(kind, x, [hidden], [*weights, None, None])


@lower(rules, "lstm_cell")
def lstm_cell(x: Value, *operands: Value | None) -> list[Value]:
    """Lists come last, so the state follows the weights."""
    return _step("lstm", x, [each for each in operands[4:] if each], operands[:4])
