"""The activation functions that other operators name in their options."""

import math
from typing import Literal, TypeAlias

from irimport import NodeContext, UnsupportedError, Value, ops
from irimport_mappings.tflite.quantized_values import Bounds, bounds

Activation: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]

RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU_N1_TO_1": (-1, 1),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
}


def _range(activation: str) -> tuple[float, float]:
    if activation not in RANGES:
        raise UnsupportedError(
            f"LiteRT applies the activation {activation} only in recurrent layers"
        )
    return RANGES[activation]


def clamped(x: Value, activation: str) -> Value:
    """`x` within the range of an activation."""
    low, high = _range(activation)
    if activation == "NONE":
        return x
    return ops.relu(x) if activation == "RELU" else ops.clip(x, low, high)


def activated(x: Value, activation: Activation) -> Value:
    """`x` after the activation of a recurrent layer, which may be any."""
    if activation == "SIGN_BIT":
        return ops.cast(x < 0, dtype=x.dtype)
    return ops.tanh(x) if activation == "TANH" else clamped(x, activation)


def code_range(node: NodeContext, activation: str) -> Bounds:
    """The quantized values of the result that an activation leaves."""
    return bounds(node, *_range(activation))


def expect_none(activation: Activation) -> None:
    """Raise for an activation that the operator's kernel would refuse or overlook."""
    if activation != "NONE":
        raise UnsupportedError(f"LiteRT does not apply the activation {activation} here")
