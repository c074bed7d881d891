"""The target "torch.nn"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irimport.core.graph import CoreModel
from irimport.modules.report import WeightReport, report_of
from irimport.passes.definition import with_graph
from irimport.targets.torch.anchors import followed_types
from irimport.targets.torch.checkpoints.tables import tree_table
from irimport.targets.torch.source.loader import instance_of
from irimport.targets.torch.source.printer import GeneratedCode, generated_code, tree_of
from irimport.targets.torch.target import TORCH, TorchTarget, prepared


class TreeTarget(TorchTarget):
    """It has the very kernels of the flat target, those that are added later too."""

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(vars(TORCH), name="torch.nn")

    def code(self, model: CoreModel) -> GeneratedCode:
        """The code and the tensors of a model whose nodes are all accepted."""
        ready = with_graph(model, prepared(model.graph))
        return generated_code(ready, self, followed_types(ready.graph), packs=True)

    def report(self, model: CoreModel) -> WeightReport:
        """What becomes of the weights of such a model."""
        return report_of(tree_of(with_graph(model, prepared(model.graph))))

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """The model as a tree of `torch.nn` modules."""
        ready = with_graph(model, prepared(model.graph))
        code = generated_code(ready, self, followed_types(ready.graph))
        module = instance_of(code)
        module._migrate_with(tree_table(model.graph, code.tree, code.buffers))
        module.expect(ready.graph)
        return module  # type: ignore[no-any-return]


TORCH_NN = TreeTarget()
