"""A module that keeps its state from call to call, in buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from irimport.core.graph import CoreModel
from irimport.targets.stateful import own_inputs, step
from irimport.targets.torch.tensors import from_numpy


class StatefulModule(nn.Module):  # type: ignore[misc]
    """Its submodule `model` has the state as further inputs and outputs.

    The state moves with the module, is no part of its `state_dict`, and carries no gradient.
    """

    def __init__(self, built: Callable[..., Any], model: CoreModel) -> None:
        super().__init__()
        self.model = built
        self.training = getattr(built, "training", False)
        self._inputs = own_inputs(model)
        self._count = len(model.state)
        for index, each in enumerate(model.state):
            for name in (f"initial_{index}", f"state_{index}"):
                self.register_buffer(name, from_numpy(each.initial.numpy().copy()), False)

    def forward(self, /, *args: Any, **named: Any) -> Any:
        """Run the model. A call that fails leaves the state as it was."""
        before = [getattr(self, f"state_{index}") for index in range(self._count)]
        results, after = step(self.model, self._inputs, before, args, named)
        for index, tensor in enumerate(after):
            # It may be a view of an input or of an output, which the caller is free to overwrite.
            setattr(self, f"state_{index}", tensor.detach().clone())
        return results

    def reset(self) -> None:
        """Go back to the state before the first call."""
        for index in range(self._count):
            setattr(self, f"state_{index}", getattr(self, f"initial_{index}").clone())
