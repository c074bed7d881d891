"""What tells the code of a module its device, and what has become of a float type.

`.double()` and its kin convert every float tensor of a module. What the code casts to, or creates,
must change with them, so it takes its type from a weight or an input of the type that the model
names. A module that has neither gets an anchor: an empty buffer.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn

from irimport.core.graph import CoreGraph, Value
from irimport.ir import DType, Role, TensorType
from irimport.targets.torch.mixed_precision import is_kept, is_learned, read_only_wide
from irimport.targets.torch.tensors import TORCH_DTYPES

ANCHORS: Mapping[torch.dtype, str] = {
    torch.float32: "_anchor",
    torch.float16: "_anchor_float16",
    torch.bfloat16: "_anchor_bfloat16",
    torch.float64: "_anchor_float64",
}


def followed_types(graph: CoreGraph) -> list[torch.dtype]:
    """A model that does not take, give or learn float64 uses it to be exact, and so keeps it."""
    weights = [value for value in graph.initializers if value.role is Role.PARAMETER]
    values = [*graph.inputs, *filter(is_learned, weights), *(graph.outputs if weights else ())]
    dtypes = [getattr(value.type, "dtype", None) for value in values]
    return [dtype for dtype in ANCHORS if dtype is not torch.float64 or DType.FLOAT64 in dtypes]


def telling(graph: CoreGraph, dtype: torch.dtype | None) -> Value | None:
    """A weight or an input that tells what has become of `dtype`, or with None the device."""
    either = read_only_wide(graph) if dtype else ()
    inputs = sorted(graph.inputs, key=either.__contains__)
    for value in (*(v for v in graph.initializers if v.in_checkpoint), *inputs):
        if not isinstance(value.type, TensorType):
            continue
        has_type = value.dtype.bits >= 16 and TORCH_DTYPES[value.dtype] is dtype
        if dtype is None or (has_type and not is_kept(value)):
            return value
    return None


def anchor_in(module: nn.Module, dtype: torch.dtype) -> str:
    """The name of the anchor of `dtype`, which `module` gets if it lacks it."""
    if not hasattr(module, name := ANCHORS[dtype]):
        module.register_buffer(name, torch.empty(0, dtype=dtype, device="cpu"), persistent=False)
    return name
