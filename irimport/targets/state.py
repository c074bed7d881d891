"""A built model that keeps its state from call to call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from irimport.core.graph import CoreModel
from irimport.core.state import as_called
from irimport.ir import Array, GraphValue, IRValue
from irimport.targets.inputs import in_order
from irimport.targets.walk import bare_or_tuple


def own_inputs(model: CoreModel) -> list[IRValue]:
    """The inputs that a caller gives, without anything that holds on to the graph."""
    return [GraphValue(value.name, value.type) for value in as_called(model).inputs]


class Stateful:
    """It is called with the model's own inputs, and returns its own outputs.

    Calls from several threads take turns, and each starts from the state that the last one left.

    Attributes:
        model: The callable that has the state as further inputs and outputs.
        state: The tensors that the next call starts with.
    """

    _call: Callable[[Any, Sequence[Any]], Any] | None = None

    def __init__(
        self,
        built: Callable[..., Any],
        model: CoreModel,
        from_numpy: Callable[[Array], Any],
        call: Callable[[Any, Sequence[Any]], Any] | None = None,
    ) -> None:
        """`call` runs `built`, unless that takes its inputs by position."""
        self.model, self._call = built, call
        self._inputs = own_inputs(model)
        self._initial = [from_numpy(each.initial.numpy().copy()) for each in model.state]
        self.state: Sequence[Any] = self._initial
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be copied or pickled, so a copy makes its own."""
        return {name: each for name, each in vars(self).items() if name != "_lock"}

    def __setstate__(self, held: dict[str, Any]) -> None:
        vars(self).update(held, _lock=threading.RLock())

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model. A call that fails leaves the state as it was."""
        with self._lock:
            inputs, count = [*in_order(self._inputs, args, named), *self.state], len(self.state)
            results = self._call(self.model, inputs) if self._call else self.model(*inputs)
            results = tuple(results) if isinstance(results, tuple | list) else (results,)
            self.state = results[-count:]
        return bare_or_tuple(results[:-count])

    def reset(self) -> None:
        """Go back to the state before the first call."""
        with self._lock:
            self.state = self._initial
