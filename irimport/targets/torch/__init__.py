"""The PyTorch target, which builds a `torch.fx.GraphModule`. docs/pytorch.md describes it."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError('PyTorch is missing: pip install "irimport[torch]"') from error

# Each of these modules registers its kernels.
from irimport.targets.torch.kernels import (  # noqa: F401
    attention,
    blocks,
    containers,
    elementwise,
    indexing,
    integers,
    layers,
    layout,
    products,
    randomness,
    recurrent,
    reductions,
    uint64,
    vision,
    windows,
)
from irimport.targets.torch.target import TORCH

__all__ = ["TORCH"]
