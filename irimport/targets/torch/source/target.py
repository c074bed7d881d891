"""The target "torch.nn"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irimport.core.graph import CoreModel
from irimport.passes.definition import with_graph
from irimport.targets.torch.anchors import followed_types
from irimport.targets.torch.source.loader import instance_of
from irimport.targets.torch.source.printer import GeneratedCode, generated_code
from irimport.targets.torch.target import TORCH, TorchTarget, prepared


class TreeTarget(TorchTarget):
    """It has the very kernels of the flat target, those that are added later too."""

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(vars(TORCH), name="torch.nn")

    def code(self, model: CoreModel) -> GeneratedCode:
        """The code and the tensors of a model whose nodes are all accepted."""
        return self._code(with_graph(model, prepared(model.graph)))

    def _code(self, ready: CoreModel) -> GeneratedCode:
        return generated_code(ready, self, followed_types(ready.graph))

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """The model as a tree of `torch.nn` modules."""
        ready = with_graph(model, prepared(model.graph))
        module = instance_of(self._code(ready))
        module.expect(ready.graph)
        return module  # type: ignore[no-any-return]


TORCH_NN = TreeTarget()
