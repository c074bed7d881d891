"""Running a model on NumPy arrays, whatever the target's own tensors are."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irimport.api.convert import built_for, convert
from irimport.api.extensions import TargetLike, find_target
from irimport.api.load import ModelSource
from irimport.core.graph import Value, all_nodes
from irimport.core.state import as_called
from irimport.ir.errors import IRImportError, RunError
from irimport.targets import Target
from irimport.targets.inputs import InputChecker, map_tensors, unshared
from irimport.targets.state import Stateful


class TargetError(RunError):
    """A target's own code has raised an exception that is none of irimport's."""


def described(error: Exception) -> str:
    """The class and the message of an exception, and the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"


@contextlib.contextmanager
def _blaming(target: Target, task: str) -> Iterator[None]:
    try:
        yield
    except (IRImportError, MemoryError):
        raise
    except Exception as error:
        message = f'target "{target.name}" failed to {task} the model: {described(error)}'
        raise TargetError(message) from error


class ArrayRunner:
    """A model built for `target`, with arrays in and out. `options` are those of `convert`."""

    def __init__(self, source: ModelSource, target: TargetLike, **options: Any) -> None:
        self._target = find_target(target)
        converted = convert(source, self._target, **options)
        self.graph = as_called(converted)
        with _blaming(self._target, "build"):
            self._built = built_for(self._target, converted)

    @property
    def is_random(self) -> bool:
        """Whether the model draws random numbers."""
        return any(not node.op.pure for node in all_nodes(self.graph))

    def __call__(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """Every output, for inputs in order or by name."""
        args, named = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        target, built = self._target, self._built
        with _blaming(target, "run"):
            checked = InputChecker(target).check_call(self.graph.inputs, args, named)
            results = built(*checked) if type(built) is Stateful else target.call(built, checked)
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
