"""Long short-term memories, with float or dynamic-range weights."""

import functools
from collections.abc import Sequence
from typing import Literal

import attrs

from irimport import Dim, InvalidModelError, NodeContext, RuleSet, Value, ops
from irimport_mappings.tflite import hybrid
from irimport_mappings.tflite.fused import Activation, activated
from irimport_mappings.tflite.integer_lstm import basic_gates, integer_lstm
from irimport_mappings.tflite.lstm_weights import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    Gate,
    Weight,
    Weights,
    weights_at,
)
from irimport_mappings.tflite.steps import both_ways, over_time, present, with_state

rules = RuleSet("tflite")


@attrs.frozen
class _Layer:
    """What the directions of a node have in common. A clip of 0 is none."""

    node: NodeContext
    activation: Activation
    cell_clip: float
    projection_clip: float
    asymmetric: bool
    time_major: bool

    def run(
        self,
        x: Value,
        aux: Value | None,
        weights: Weights,
        state: Sequence[Value],
        *,
        reverse: bool = False,
    ) -> list[Value]:
        """The output of every step, the last output and the last cell."""
        if x.rank == 3 and self._is_plain(weights):
            return self._plain(x, weights, state, reverse)
        driven = ops.stack([self._driven(gate, x, aux) for gate in weights.gates.values()], -1)
        flat = ops.reshape(driven, shape=[*x.shape[:-1], driven.shape[-2] * driven.shape[-1]])
        cell = functools.partial(self._step, weights)
        return over_time(cell, flat, state, time_major=self.time_major, reverse=reverse)

    def _is_plain(self, weights: Weights) -> bool:
        """Whether it is the layer that frameworks have."""
        gates = weights.gates.values()
        is_odd = any(
            g.peephole or g.norm or g.aux or not g.bias or g.recurrence.value.rank != 2
            for g in gates
        )
        is_float = all(gate.input.value.dtype.is_float for gate in gates)
        is_whole = len(gates) == 4 and not weights.projection and self.cell_clip <= 0
        return is_whole and is_float and not is_odd and self.activation == "TANH"

    def _plain(
        self, x: Value, weights: Weights, state: Sequence[Value], reverse: bool
    ) -> list[Value]:
        gates, axis = (
            [weights.gates[gate] for gate in (INPUT, OUTPUT, FORGET, CELL)],
            1 - self.time_major,
        )
        parts = zip(
            *((gate.input.value, gate.recurrence.value, gate.bias) for gate in gates), strict=True
        )
        weight, recurrence, bias = (ops.concat(*each, axis=0) for each in parts)
        y, *last = ops.lstm(
            ops.move_axis(x, axis, 0), weight, recurrence, state[0], state[1], bias, reverse=reverse
        )
        return [ops.move_axis(y, 0, axis), *last]

    def _product(self, x: Value, weight: Weight, bias: Value | None = None) -> Value:
        if weight.value.rank == 1:
            return x * self._numbers(weight)
        return hybrid.product(
            self.node, weight.position, x, weight.value, bias, asymmetric=self.asymmetric
        )

    def _numbers(self, weight: Weight) -> Value:
        if weight.value.dtype.is_float:
            return weight.value
        return hybrid.weight_steps(weight.value) * hybrid.weight_scales(self.node, weight.position)

    def _driven(self, gate: Gate, x: Value, aux: Value | None) -> Value:
        """What a gate gets from the inputs, at all steps."""
        total = self._product(x, gate.input, None if gate.norm else gate.bias)
        return total + self._product(aux, gate.aux) if aux and gate.aux else total

    def _step(self, weights: Weights, flat: Value, hidden: Value, cell: Value) -> list[Value]:
        driven = ops.reshape(flat, shape=[*cell.shape, len(weights.gates)])

        def opened(which: int, cell: Value) -> Value:
            gate, column = weights.gates[which], [*weights.gates].index(which)
            total = ops.squeeze(ops.narrow(driven, 2, column, 1), 2) + self._product(
                hidden, gate.recurrence
            )
            if gate.peephole:
                total = total + self._product(cell, gate.peephole)
            if gate.norm:
                total = ops.layer_norm(total, gate.norm.value, gate.bias, axis=1, epsilon=1e-8)
            return activated(total, self.activation) if which == CELL else ops.sigmoid(total)

        kept = opened(FORGET, cell)
        admitted = opened(INPUT, cell) if INPUT in weights.gates else 1 - kept
        cell = _clipped(kept * cell + admitted * opened(CELL, cell), self.cell_clip)
        y = opened(OUTPUT, cell) * activated(cell, self.activation)
        if weights.projection:
            y = _clipped(
                self._product(y, weights.projection, weights.projection_bias), self.projection_clip
            )
        return [y, cell]


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _state(inputs: Sequence[Value | None], first: int, batch: Dim) -> list[Value]:
    """Two variables, of which the kernels mind only the number of elements."""
    found = [value for value in inputs[first : first + 2] if value is not None]
    if len(found) != 2:
        raise InvalidModelError(f"inputs {first} and {first + 1} must be its state")
    return [ops.reshape(value, shape=[batch, value.size // batch]) for value in found]


def _as_stored(results: Sequence[Value], stored: Sequence[Value]) -> list[Value]:
    y, *state = results
    return [
        y,
        *(ops.reshape(new, shape=old.shape) for new, old in zip(state, stored, strict=False)),
    ]


@rules.lower("LSTM")
def lstm(
    *inputs: Value,
    node: NodeContext,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    kernel_type: Literal["FULL", "BASIC"],
) -> list[Value]:
    if kernel_type == "BASIC":
        return _basic(node, *inputs)
    layer = _Layer(
        node, fused_activation_function, cell_clip, proj_clip, asymmetric_quantize_inputs, True
    )
    return _one_way(layer, inputs)


# Whether recurrences are diagonal is told by their rank.
@rules.lower("UNIDIRECTIONAL_SEQUENCE_LSTM", ignore="diagonal_recurrent_tensors")
def sequence_lstm(
    *inputs: Value,
    node: NodeContext,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    time_major: bool,
) -> list[Value]:
    layer = _Layer(
        node,
        fused_activation_function,
        cell_clip,
        proj_clip,
        asymmetric_quantize_inputs,
        time_major,
    )
    return _one_way(layer, inputs)


def _one_way(layer: _Layer, inputs: Sequence[Value]) -> list[Value]:
    node, time_major = layer.node, layer.time_major
    x, weights = inputs[0], weights_at(inputs, 1, norms=20)
    state = _state(inputs, 18, x.shape[int(time_major and x.rank == 3)])
    if x.dtype.is_integer:
        results = integer_lstm(
            node, x, weights, state, layer.cell_clip, layer.projection_clip, time_major=time_major
        )
    else:
        results = layer.run(x, None, weights, state)
    y, *last = _as_stored(results, inputs[18:])
    return with_state(node, [y], last)


@rules.lower("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    *inputs: Value,
    node: NodeContext,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    """An auxiliary input that has no weights is the input of the backward direction."""
    layer = _Layer(
        node,
        fused_activation_function,
        cell_clip,
        proj_clip,
        asymmetric_quantize_inputs,
        time_major,
    )
    aux = present(inputs[39]) if len(inputs) > 39 else None

    def direction(way: int) -> list[Value]:
        weights = weights_at(inputs, 1 + 17 * way, aux=40 + 4 * way)
        x = aux if aux and way and not weights.gates[FORGET].aux else inputs[0]
        state = _state(inputs, 35 + 2 * way, x.shape[int(time_major)])
        return _as_stored(
            layer.run(x, aux, weights, state, reverse=bool(way)), inputs[35 + 2 * way :]
        )

    return both_ways(node, direction(0), direction(1), merge_outputs)


def _basic(
    node: NodeContext, x: Value, hidden: Value, weight: Value, bias: Value, cell: Value
) -> list[Value]:
    """One step, with one weight for the input and the output. It returns its scratch space too."""
    joined = ops.concat(x, hidden, axis=-1)
    if x.dtype.is_integer:
        y, cell, gates = basic_gates(node, joined, weight, bias, cell)
    else:
        gates = ops.linear(joined, weight, bias, transposed=True)
        admitted, candidate, kept, shown = ops.pieces(gates, -1, [cell.shape[-1]] * 4)
        cell = ops.sigmoid(admitted) * ops.tanh(candidate) + ops.sigmoid(kept) * cell
        y = ops.sigmoid(shown) * ops.tanh(cell)
    return with_state(node, [y, cell, joined, gates], [y, cell])
