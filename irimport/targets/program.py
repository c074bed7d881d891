"""Running a core graph on a target's kernels, one node after another."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from irimport import plugins
from irimport.core.graph import CoreGraph, Value
from irimport.ir.errors import InputError, PluginError
from irimport.ir.mapped import MappedFile, file_behind
from irimport.ir.quotes import quoted
from irimport.targets.inputs import InputChecker, checked_inputs, unshared
from irimport.targets.runtime import Runtime
from irimport.targets.walk import Frame, bare_or_tuple
from irimport.targets.walker import GraphPlanner, Walker


class _FileWalker(Walker):
    """Notes the files that the weights lie in, since each call checks that none has changed."""

    def __init__(self, target: Runtime) -> None:
        super().__init__(target)
        self.files: set[MappedFile] = set()

    def constant(self, value: Value) -> Any:
        array = value.constant
        if (file := file_behind(array)) is not None and file not in self.files:
            file.check()
            self.files.add(file)
        return self.target.from_numpy(array)  # type: ignore[arg-type]


class Program:
    """A built model. Call it with inputs by position or by name, from any number of threads.

    It returns one output bare, and several as a tuple. It can be copied and pickled.

    Attributes:
        graph: The graph that it runs.
        weights: The model's weights by name, as the target's tensors.
    """

    def __init__(self, graph: CoreGraph, target: Runtime) -> None:
        self.graph = graph
        self.target = target
        self._prepare()

    def _prepare(self) -> None:
        walker = _FileWalker(self.target)
        planner, self._files = GraphPlanner(walker, self.graph), walker.files
        self._constants: Frame = {None: None, **planner.stored}
        self._weight_values = {v.name: v for v in self.graph.initializers if v.in_checkpoint}
        self.weights = {name: self._constants[v] for name, v in self._weight_values.items()}
        self._block = planner.block(self.graph)

    def __getstate__(self) -> dict[str, Any]:
        """All but what `_prepare` makes. An installed target is referred to by its name."""
        made = ("_constants", "_files", "_weight_values", "weights", "_block")
        state = {key: value for key, value in vars(self).items() if key not in made}
        with contextlib.suppress(PluginError):
            if plugins.load_plugin("targets", self.target.name, object) is self.target:
                state["target"] = self.target.name
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["target"], str):
            self.target = plugins.load_plugin("targets", state["target"], object)
        self._prepare()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model."""
        return self._call(dict(self._constants), args, named)

    def apply(self, weights: Mapping[str, Any], /, *args: Any, **named: Any) -> Any:
        """Run the model with `weights` in place of its own of those names, as for a gradient."""
        checker, frame = InputChecker(self.target), dict(self._constants)
        for name, tensor in weights.items():
            if name not in self.weights:
                raise InputError(f"the model has no weight called {quoted(name)}")
            value = self._weight_values[name]
            frame[value] = checker.check(name, value.type, tensor)
        return self._call(frame, args, named)

    def arguments(self, /, *args: Any, **named: Any) -> list[Any]:
        """The inputs of a call: checked, in order, and as the target's tensors."""
        return checked_inputs(self.target, self.graph.inputs, *args, **named)

    def _call(self, frame: Frame, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        for file in self._files:
            file.check()
        formals, checker = self.graph.inputs, InputChecker(self.target)
        frame.update(zip(formals, checker.check_call(formals, args, named), strict=True))
        frame.update(checker.sizes)
        given = list(frame.values())
        return bare_or_tuple(unshared(self._block.run(frame), given))
