"""Running a model on NumPy arrays, whatever the target's own tensors are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irimport.api.convert import built_for, convert
from irimport.api.extensions import find_target
from irimport.api.load import ModelSource
from irimport.core.graph import Value, all_nodes
from irimport.core.state import as_called
from irimport.targets import Target
from irimport.targets.inputs import InputChecker, map_tensors, unshared


class ArrayRunner:
    """A model built for `target`, with arrays in and out. `options` are those of `convert`."""

    def __init__(self, source: ModelSource, target: str | Target, **options: Any) -> None:
        self._target = find_target(target)
        converted = convert(source, self._target, **options)
        self.graph = as_called(converted)
        self._built = built_for(self._target, converted)

    @property
    def is_random(self) -> bool:
        """Whether the model draws random numbers."""
        return any(not node.op.pure for node in all_nodes(self.graph))

    def __call__(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """Every output, for inputs in order or by name."""
        args, named = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        checked = InputChecker(self._target).check_call(self.graph.inputs, args, named)
        results = self._target.call(self._built, checked)
        results = [results] if len(self.graph.outputs) == 1 else results
        arrays = [self._arrays(*pair) for pair in zip(results, self.graph.outputs, strict=True)]
        return unshared(arrays, [*args, *named.values()])

    def _arrays(self, result: Any, output: Value) -> Any:
        arrays = map_tensors(result, self._target.to_numpy)
        held: Any = output.type
        while hasattr(held, "element"):
            held = held.element
        if self._target.carrier(held.dtype) is held.dtype:
            return arrays
        return map_tensors(arrays, lambda array: array.astype(held.dtype.numpy))
