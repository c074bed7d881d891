"""Random numbers. Without a seed they are PyTorch's own, and follow `torch.manual_seed`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from irimport import ops
from irimport.ir import DType
from irimport.targets.torch.recorder import Size, Traced, create, current_recorder
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tensors import TORCH_DTYPES

_FACTORIES = {ops.random_uniform.name: torch.rand, ops.random_normal.name: torch.randn}


class Seeded(nn.Module):  # type: ignore[misc]
    """The stream of one seeded node: the same numbers on every device, and as on NumPy."""

    def __init__(self, op_name: str, dtype: str, seed: int) -> None:
        super().__init__()
        self._op_name, self._dtype = op_name, dtype
        self._generator = np.random.RandomState(seed)

    def forward(self, shape: Sequence[int], device: torch.device) -> Any:
        """The next numbers."""
        dtype, is_normal = getattr(torch, str(self._dtype)), self._op_name == "random_normal"
        if torch.compiler.is_exporting():  # Numbers that were drawn now would become a constant.
            return (torch.randn if is_normal else torch.rand)(shape, dtype=dtype, device=device)
        draw = self._generator.standard_normal if is_normal else self._generator.random_sample
        numbers = torch.as_tensor(draw(shape)).to(dtype).to(device)
        return numbers if is_normal else numbers.clamp(max=1 - torch.finfo(dtype).eps / 2)


def _draw(op_name: str, *, shape: Sequence[Size], dtype: DType, seed: int | None) -> Traced:
    if seed is None:
        return create(_FACTORIES[op_name], shape, dtype=TORCH_DTYPES[dtype])
    recorder = current_recorder()
    stream = recorder.submodule(Seeded, op_name, str(dtype), seed)
    return stream(shape, recorder.device()).to(TORCH_DTYPES[dtype])


for _op in (ops.random_uniform, ops.random_normal):
    TORCH.implement(_op, functools.partial(_draw, _op.name))
