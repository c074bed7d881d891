"""The many inputs of an LSTM, by their role."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from irimport import InvalidModelError, Value
from irimport_mappings.tflite.steps import present

INPUT, FORGET, CELL, OUTPUT = GATES = range(4)


class Weight(NamedTuple):
    """An input of the node, and its position, which leads to its scale."""

    position: int
    value: Value


@attrs.frozen
class Gate:
    """The weights of one gate."""

    input: Weight
    recurrence: Weight
    peephole: Weight | None
    bias: Value | None
    norm: Weight | None
    aux: Weight | None


@attrs.frozen
class Weights:
    """Those of one direction. Without an input gate, 1 less the forget gate takes its place."""

    gates: dict[int, Gate]
    projection: Weight | None
    projection_bias: Value | None


def weights_at(
    inputs: Sequence[Value | None], first: int, *, norms: int | None = None, aux: int | None = None
) -> Weights:
    """The 17 weights from position `first` on, with the four that start at `norms` or at `aux`."""

    def weight(start: int | None, offset: int) -> Weight | None:
        if start is None or start + offset >= len(inputs):
            return None
        value = present(inputs[start + offset])
        return Weight(start + offset, value) if value else None

    gates = {}
    for gate in GATES:
        own, recurrence, bias = (weight(first, offset + gate) for offset in (0, 4, 11))
        if own and recurrence:
            peephole = None if gate == CELL else weight(first, 8 + min(gate, 2))
            gates[gate] = Gate(
                own,
                recurrence,
                peephole,
                bias and bias.value,
                weight(norms, gate),
                weight(aux, gate),
            )
        elif gate != INPUT:
            raise InvalidModelError("only the input gate can lack its weights")
    projection, bias = weight(first, 15), weight(first, 16)
    return Weights(gates, projection, bias and bias.value)
