"""The target "torch.nn"."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import torch

from irimport.core.graph import CoreModel
from irimport.targets.torch import TORCH
from irimport.targets.torch.anchors import followed_types
from irimport.targets.torch.target import TorchTarget, check_held
from irimport.targets.torch.tree.restoring import (
    RESTORE_LAYERS,
    both_directions,
    run_both_directions,
)
from irimport.targets.torch.tree.running import instance_of
from irimport.targets.torch.tree.source import GeneratedCode, source_of
from irimport.targets.torch.tree.training import NOTE_TABLES, RULES, dropout, tables_of


class TreeTarget(TorchTarget):
    """It has every kernel of the flat target, those that are added later too."""

    def __init__(self) -> None:
        super().__init__()
        self.name, self.rules, self._passes = "torch.nn", RULES, (RESTORE_LAYERS, NOTE_TABLES)
        self.verbatim = TORCH.verbatim
        self.ops = collections.ChainMap({}, TORCH.ops)  # type: ignore[assignment]
        self._implementations = collections.ChainMap({}, TORCH._implementations)  # type: ignore[assignment]

    def source(self, model: CoreModel) -> GeneratedCode:
        """The code and the tensors of a model whose nodes are all accepted."""
        check_held(model.graph)
        return source_of(model.graph, self, tables_of(model))

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """The model as a tree of `torch.nn` modules."""
        module = instance_of(self.source(model))
        module.expect(model.graph.inputs, followed_types(model.graph), self)
        return module  # type: ignore[no-any-return]

    def __reduce__(self) -> str:
        """A saved module refers to its target, and does not hold it."""
        return "TORCH_NN"


TORCH_NN = TreeTarget()
TORCH_NN.implement(both_directions, run_both_directions)
TORCH_NN.implement(dropout, lambda x, ratio: torch.dropout(x, ratio, False))
