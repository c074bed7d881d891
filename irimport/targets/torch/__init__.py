"""The PyTorch targets: a flat `torch.fx.GraphModule`, and a tree of `torch.nn` layers."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError('PyTorch is missing: pip install "irimport[torch]"') from error

from irimport.targets.torch.flat.control import If, While
from irimport.targets.torch.flat.mode import Mode

# Each of these modules registers its kernels.
from irimport.targets.torch.kernels import (  # noqa: F401
    attention,
    blocks,
    elementwise,
    exact,
    indexing,
    integers,
    layers,
    movement,
    products,
    random,
    recurrent,
    reductions,
    sequences,
    training,
    uint64,
    vision,
    windows,
)
from irimport.targets.torch.pickles import pickled_by_kind
from irimport.targets.torch.state import Stateful
from irimport.targets.torch.target import TORCH

__all__ = ["TORCH"]

pickled_by_kind(If, While, Mode, Stateful, blocks.BlockProduct, random.Seeded)
