"""A module that keeps its state from call to call. Generated code has a copy of it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class Stateful(nn.Module):  # type: ignore[misc]
    """Keeps what `model` returns last, and passes it to the next call by the names in `initial`.

    The state moves with the module, is no part of its `state_dict`, and carries no gradient.
    Calls from several threads take turns.
    """

    def __init__(self, model: nn.Module, initial: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.model, self.names, self.training = model, list(initial), model.training
        self.lock = threading.RLock()
        for index, tensor in enumerate(initial.values()):
            self.register_buffer(f"initial_{index}", tensor, persistent=False)
            self.register_buffer(f"state_{index}", tensor.clone(), persistent=False)

    def forward(self, /, *args: Any, **named: Any) -> Any:
        """Run the model. A call that fails leaves the state as it was."""
        with contextlib.nullcontext() if torch.compiler.is_compiling() else self.lock:
            state = {name: getattr(self, f"state_{i}") for i, name in enumerate(self.names)}
            results = self.model(*args, **named, **state)
            results = results if isinstance(results, tuple) else (results,)
            for index, tensor in enumerate(results[-len(state) :]):
                setattr(self, f"state_{index}", tensor.detach().clone())
        return results[0] if len(results) == len(state) + 1 else results[: -len(state)]

    def reset(self) -> None:
        """Go back to the state before the first call."""
        with self.lock:
            for index in range(len(self.names)):
                setattr(self, f"state_{index}", getattr(self, f"initial_{index}").clone())

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"lock": None}

    def __setstate__(self, held: Any) -> None:
        super().__setstate__(held | {"lock": threading.RLock()})
