"""A module that keeps its state from call to call, in buffers."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from irimport.core.graph import CoreModel
from irimport.targets.stateful import own_inputs, step
from irimport.targets.torch.tensors import from_numpy


class StatefulModule(nn.Module):  # type: ignore[misc]
    """Its submodule `model` has the state as further inputs and outputs.

    The state moves with the module, is no part of its `state_dict`, and carries no gradient.
    Calls from several threads take turns, and each starts from the state that the last one left.
    """

    def __init__(self, built: Callable[..., Any], model: CoreModel) -> None:
        super().__init__()
        self.model = built
        self.training = getattr(built, "training", False)
        self._inputs = own_inputs(model)
        self._count = len(model.state)
        self._lock = threading.RLock()
        for index, each in enumerate(model.state):
            for name in (f"initial_{index}", f"state_{index}"):
                self.register_buffer(name, from_numpy(each.initial.numpy().copy()), False)

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be copied or pickled, so a copy makes its own."""
        return {name: each for name, each in super().__getstate__().items() if name != "_lock"}

    def __setstate__(self, held: dict[str, Any]) -> None:
        super().__setstate__(held | {"_lock": threading.RLock()})

    def forward(self, /, *args: Any, **named: Any) -> Any:
        """Run the model. A call that fails leaves the state as it was."""
        # A lock cannot be part of a compiled or exported graph.
        with contextlib.nullcontext() if torch.compiler.is_compiling() else self._lock:
            before = [getattr(self, f"state_{index}") for index in range(self._count)]
            results, after = step(self.model, self._inputs, before, args, named)
            for index, tensor in enumerate(after):
                # It may be a view of an input or of an output, which the caller may overwrite.
                setattr(self, f"state_{index}", tensor.detach().clone())
        return results

    def reset(self) -> None:
        """Go back to the state before the first call."""
        with self._lock:
            for index in range(self._count):
                setattr(self, f"state_{index}", getattr(self, f"initial_{index}").clone())
