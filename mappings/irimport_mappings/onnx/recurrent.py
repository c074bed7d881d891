"""RNN, GRU and LSTM. The usual forms become composites, and the others a loop over their cell."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from irimport import Dim, InvalidModelError, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional", "foward"]
"""The misform is the default in the schema of GRU-1."""

_ACTIVATIONS: Mapping[str, tuple[Callable[..., Value], Mapping[str, float | None]]] = {
    "relu": (ops.relu, {}),
    "tanh": (ops.tanh, {}),
    "sigmoid": (ops.sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (lambda x, alpha: ops.leaky_relu(x, slope=alpha), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: ops.select(x >= alpha, x, 0), {"alpha": 1.0}),
    "scaledtanh": (
        lambda x, alpha, beta: alpha * ops.tanh(beta * x),
        {"alpha": None, "beta": None},
    ),
    "hardsigmoid": (ops.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (ops.elu, {"alpha": 1.0}),
    "softsign": (ops.softsign, {}),
    "softplus": (ops.softplus, {}),
}
"""Each function, and the scaling values that it consumes, with their defaults."""


class Sweep(NamedTuple):
    """One direction of a layer."""

    number: int
    x: Value
    weight: Value
    recurrence: Value
    state: Sequence[Value]
    bias: Value | None
    recurrent_bias: Value | None
    lengths: Value | None
    peepholes: Value | None
    functions: Sequence[Callable[[Value], Value]]
    reverse: bool

    @property
    def operands(self) -> tuple[Any, ...]:
        """What a composite takes."""
        biases = self.bias, self.recurrent_bias
        return self.x, self.weight, self.recurrence, *self.state, *biases, self.lengths

    def carried(self, hidden: Value) -> Value:
        """The hidden state's share of every gate."""
        return ops.linear(hidden, self.recurrence, self.recurrent_bias, transposed=True)

    def run(self, cell: Callable[..., Sequence[Value]]) -> Sequence[Value]:
        """The results of a loop over `cell`, which takes the input's share and the state."""
        given = ops.linear(self.x, self.weight, self.bias, transposed=True)
        return ops.recur(cell, given, self.state, self.lengths, self.reverse)


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Callable[[Value], Value]]:
    """The activations. Only one that has a use for an alpha or a beta takes the next."""
    remaining = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise InvalidModelError(f"has the unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        scales = {key: next(remaining[key], default) for key, default in defaults.items()}
        if None in scales.values():
            raise InvalidModelError(f"the activation {name} needs an alpha and a beta")
        yield functools.partial(function, **scales) if scales else function


def _clipped(x: Value, clip: float | None) -> Value:
    return x if clip is None else ops.clip(x, -clip, clip)


def layer(
    run: Callable[[Sweep], Sequence[Value]],
    gates: int,
    operands: tuple[Value, Value, Value, Value | None, Value | None, Value | None],
    initial: Sequence[Value | None],
    functions: Sequence[Callable[[Value], Value]],
    direction: Direction,
    hidden_size: int | None,
    batch_first: bool,
) -> list[Value]:
    """The outputs of a node, from the results of `run` for each of its directions."""
    x, w, r, b, lengths, p = operands
    count = _direction_count(direction)
    if (x.rank, w.rank, r.rank) != (3, 3, 3):
        raise OperandError(f"X, W and R must have rank 3, but are {x.type}, {w.type}, {r.type}")
    if batch_first:
        x, initial = ops.move_axis(x, 1, 0), [s and ops.move_axis(s, 1, 0) for s in initial]
    steps, batch, _ = x.shape
    size = r.shape[2] if hidden_size is None else hidden_size
    if lengths:
        ops.require((lengths >= 0) & (lengths <= steps), "a sequence length is out of range")

    def part(stacked: Value, index: int, *shape: Dim) -> Value:
        if stacked.rank != 1 + len(shape):
            raise OperandError(f"{stacked.type} must have rank {1 + len(shape)}")
        for have, want in zip(stacked.shape, (count, *shape), strict=True):
            ops.require_equal(have, want, "an input does not fit the layer")
        return ops.reshape(ops.narrow(stacked, 0, index, 1), shape=shape)

    def one_direction(index: int) -> Sequence[Value]:
        rows, each = gates * size, len(functions) // count
        biases = ops.pieces(part(b, index, 2 * rows), 0, [rows, rows]) if b else [None, None]
        state = [
            part(s, index, batch, size) if s else ops.full([batch, size], 0, x.dtype)
            for s in initial
        ]
        outputs, *last = run(
            Sweep(
                number=index,
                x=x,
                weight=part(w, index, rows, x.shape[2]),
                recurrence=part(r, index, rows, size),
                state=state,
                bias=biases[0],
                recurrent_bias=biases[1],
                lengths=lengths,
                peepholes=p and part(p, index, 3 * size),
                functions=functions[index * each : (index + 1) * each],
                reverse=index == 1 or direction == "reverse",
            )
        )
        if lengths:  # An empty sequence has no last output, and gets zeros as its padding does.
            last = [ops.select(ops.unsqueeze(lengths > 0, 1), value, 0) for value in last]
        return [outputs, *last]

    outputs, *last = zip(*map(one_direction, range(count)), strict=True)
    every = ops.stack(outputs, 1)
    return [
        ops.move_axis(every, 2, 0) if batch_first else every,
        *(ops.stack(values, int(batch_first)) for values in last),
    ]


def _direction_count(direction: Direction) -> int:
    return 2 if direction == "bidirectional" else 1


def _named(given: Sequence[str] | None, usual: list[str], direction: Direction) -> Sequence[str]:
    names = usual * _direction_count(direction)
    if given and len(given) != len(names):
        raise InvalidModelError(f"has {len(given)} activations, but needs {len(names)}")
    return given or names


@rules.lower("RNN", ignore="output_sequence")
@ops.widened
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Sequence[str],
    direction: Direction,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: bool = False,
) -> list[Value]:
    def run(one: Sweep) -> Sequence[Value]:
        (f,) = one.functions
        if clip is None and f in (ops.tanh, ops.relu):
            kind: Literal["tanh", "relu"] = "tanh" if f is ops.tanh else "relu"
            return ops.rnn(*one.operands, activation=kind, reverse=one.reverse)
        return one.run(lambda given, h: [f(_clipped(given + one.carried(h), clip))])

    # The schema's default names two activations, also for one direction.
    given = activations[: _direction_count(direction)] if len(activations) == 2 else activations
    names = _named(given, ["Tanh"], direction)
    functions = list(_functions(names, activation_alpha, activation_beta))
    operands = x, w, r, b, sequence_lens, None
    return layer(run, 1, operands, [initial_h], functions, direction, hidden_size, layout)


@rules.lower("GRU", ignore="output_sequence")
@ops.widened
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    direction: Direction,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: bool = False,
    linear_before_reset: bool = False,
) -> list[Value]:
    def run(one: Sweep) -> Sequence[Value]:
        f, g = one.functions
        if linear_before_reset and clip is None and (f, g) == (ops.sigmoid, ops.tanh):
            return ops.gru(*one.operands, reverse=one.reverse)
        size = one.state[0].shape[1]
        sizes = [2 * size, size]
        r_gates, r_new = ops.pieces(one.recurrence, 0, sizes)
        bias = one.recurrent_bias
        b_gates, b_new = ops.pieces(bias, 0, sizes) if bias else (None, None)

        def cell(given: Value, h: Value) -> list[Value]:
            x_gates, x_new = ops.pieces(given, 1, sizes)
            gates = f(_clipped(x_gates + ops.linear(h, r_gates, b_gates, transposed=True), clip))
            update, reset = ops.pieces(gates, 1, [size, size])
            if linear_before_reset:
                carried = reset * ops.linear(h, r_new, b_new, transposed=True)
            else:
                carried = ops.linear(reset * h, r_new, b_new, transposed=True)
            return [(1 - update) * g(_clipped(x_new + carried, clip)) + update * h]

        return one.run(cell)

    names = _named(activations, ["Sigmoid", "Tanh"], direction)
    functions = list(_functions(names, activation_alpha, activation_beta))
    operands = x, w, r, b, sequence_lens, None
    return layer(run, 3, operands, [initial_h], functions, direction, hidden_size, layout)


@rules.lower("LSTM", ignore="output_sequence")
@ops.widened
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    direction: Direction,
    input_forget: bool,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: bool = False,
) -> list[Value]:
    def run(one: Sweep) -> Sequence[Value]:
        is_usual = tuple(one.functions) == (ops.sigmoid, ops.tanh, ops.tanh)
        if is_usual and clip is None and p is None and not input_forget:
            return ops.lstm(*one.operands, reverse=one.reverse)
        update = lstm_update(one, clip, input_forget)
        return one.run(lambda given, h, c: update(given + one.carried(h), c))

    functions = lstm_functions(activations, activation_alpha, activation_beta, direction)
    operands, initial = (x, w, r, b, sequence_lens, p), [initial_h, initial_c]
    return layer(run, 4, operands, initial, functions, direction, hidden_size, layout)


def lstm_functions(
    names: Sequence[str] | None,
    alphas: Sequence[float],
    betas: Sequence[float],
    direction: Direction,
) -> list[Callable[[Value], Value]]:
    """The three activations of each direction."""
    return list(_functions(_named(names, ["Sigmoid", "Tanh", "Tanh"], direction), alphas, betas))


def lstm_update(
    one: Sweep, clip: float | None, input_forget: bool
) -> Callable[[Value, Value], list[Value]]:
    """The next hidden state and cell state, from the sums of all gates and the cell state.

    `clip` bounds what goes into the four gates, and not the cell state.
    """
    (f, g, squash), size = one.functions, one.state[0].shape[1]
    peepholes = ops.pieces(one.peepholes, 0, [size] * 3) if one.peepholes else None

    def update(sums: Value, c: Value) -> list[Value]:
        totals = ops.pieces(sums, 1, [size] * 4)

        def gate(index: int, seen: Value) -> Value:
            total = totals[index] + peepholes[index] * seen if peepholes else totals[index]
            return f(_clipped(total, clip))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(_clipped(totals[3], clip))
        return [gate(1, c) * squash(c), c]

    return update
