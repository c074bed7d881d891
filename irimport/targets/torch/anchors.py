"""Empty buffers that follow a module to its device, and tell what has become of a float type.

`.double()` and its kin convert every float tensor of a module. What the code casts to, or creates,
must change with them, so it takes its type from the anchor of the type that the model names.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn

from irimport.core.graph import CoreGraph
from irimport.ir import DType

ANCHORS: Mapping[torch.dtype, str] = {
    torch.float32: "_anchor",
    torch.float16: "_anchor_float16",
    torch.bfloat16: "_anchor_bfloat16",
    torch.float64: "_anchor_float64",
}


def followed_types(graph: CoreGraph) -> list[torch.dtype]:
    """A model that neither takes nor learns float64 uses it to be exact, and so keeps it."""
    weights = [value for value in graph.initializers if value.is_weight]
    dtypes = [getattr(value.type, "dtype", None) for value in (*graph.inputs, *weights)]
    return [dtype for dtype in ANCHORS if dtype is not torch.float64 or DType.FLOAT64 in dtypes]


def anchor_in(module: nn.Module, dtype: torch.dtype) -> str:
    """The name of the anchor of `dtype`, which `module` gets if it lacks it."""
    if not hasattr(module, name := ANCHORS[dtype]):
        module.register_buffer(name, torch.empty(0, dtype=dtype, device="cpu"), persistent=False)
    return name
