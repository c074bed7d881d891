"""Which operators have kernels for quantized tensors, and what those ask of the scales."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irimport.ir import DType, Quantization

INT8, UINT8, INT16 = DType.INT8, DType.UINT8, DType.INT16


class Grid(NamedTuple):
    """The integers of a tensor that has one scale."""

    dtype: DType
    scale: float
    zero: int

    @property
    def quantization(self) -> Quantization:
        """As a tensor has it."""
        return Quantization([self.scale], [self.zero])

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest number."""
        low, high = self.dtype.finite_range
        return (low - self.zero) * self.scale, (high - self.zero) * self.scale

    def times(self, factor: float) -> Grid:
        """The grid on which the same integers stand for `factor` times as much."""
        return self._replace(scale=float(np.float32(self.scale * factor)))

    def covers(self, other: Grid) -> bool:
        """Whether it clips no number of `other` by more than a 64th of its range."""
        (low, high), (least, most) = self.ends, other.ends
        return max(low - least, most - high) <= (high - low) / 64


LAYERS: Mapping[str, tuple[int, int]] = {
    "CONV_2D": (0, 0),
    "DEPTHWISE_CONV_2D": (0, 3),
    "FULLY_CONNECTED": (0, 0),
    "TRANSPOSE_CONV": (2, 0),
}
"""The position of each layer's data, and the axis of its weight's output channels."""

RESCALING: Mapping[str, Sequence[DType]] = {
    **dict.fromkeys(["ADD", "SUB", "MUL", "MEAN", "LEAKY_RELU"], (INT8, UINT8, INT16)),
    **dict.fromkeys(["ABS", "BATCH_MATMUL", "SUM"], (INT8, INT16)),
    **dict.fromkeys(["ELU", "GELU", "SQUARED_DIFFERENCE"], (INT8,)),
    **dict.fromkeys(["HARD_SWISH", "PRELU"], (INT8, UINT8)),
}
"""The operators whose result may have any scale, and their types."""

FIXED: Mapping[str, Sequence[Grid]] = {
    "LOGISTIC": (Grid(INT8, 2**-8, -128), Grid(UINT8, 2**-8, 0), Grid(INT16, 2**-15, 0)),
    "SOFTMAX": (Grid(INT8, 2**-8, -128), Grid(UINT8, 2**-8, 0), Grid(INT16, 2**-15, 0)),
    "TANH": (Grid(INT8, 2**-7, 0), Grid(UINT8, 2**-7, 128), Grid(INT16, 2**-15, 0)),
    "LOG_SOFTMAX": (Grid(INT8, 2**-4, 127),),
}
"""The operators whose kernels dictate the grid of the result."""

RECTIFIERS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
"""The range that each of these clips to."""

AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
"""Their results have the grid of their operand."""

MAX_RESCALING = 127
"""Kernels fail where a step of an operand, or of a layer's sums, is many steps of the result."""
