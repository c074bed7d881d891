"""Running a core graph on a target's kernels, one node after another."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from irimport import ops, plugins
from irimport.core.graph import CoreGraph, CoreNode, Value, binds_elements
from irimport.core.op import AnyOp
from irimport.ir import Expr, dims
from irimport.ir.errors import InputError, PluginError, RunError
from irimport.ir.mapped import MappedFile, file_behind
from irimport.ir.quotes import quoted
from irimport.ops.control.loops import shape_without_iterations
from irimport.targets.inputs import InputChecker, unshared
from irimport.targets.runtime import Runtime

STRUCTURAL: frozenset[AnyOp] = frozenset(
    {ops.identity, ops.from_dims, ops.read_dims, ops.shape_of, ops.check, ops.if_, ops.while_}
)
"""The primitives that a `Program` runs by itself, so that a target need not implement them."""

Frame: TypeAlias = dict[Any, Any]
"""The state of one call: the tensor of each `Value`, and the size of each symbol by its name."""


@attrs.frozen
class Step:
    """A node, ready to run. `run` takes the frame, and returns the results."""

    node: CoreNode
    run: Callable[[Frame], Sequence[Any]]
    last_uses: Sequence[Value]
    binds: bool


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
        self._constants: Frame = {None: None}
        self._files: set[MappedFile] = set()
        for value in self.graph.initializers:
            array = value.constant
            if (file := file_behind(array)) is not None and file not in self._files:
                file.check()
                self._files.add(file)
            self._constants[value] = self.target.from_numpy(array)  # type: ignore[arg-type]
        self._weight_values = {v.name: v for v in self.graph.initializers if v.in_checkpoint}
        self.weights = {name: self._constants[v] for name, v in self._weight_values.items()}
        self._steps = self._compile(self.graph)

    def __getstate__(self) -> dict[str, Any]:
        """All but what `_prepare` makes. An installed target is referred to by its name."""
        made = ("_constants", "_files", "_weight_values", "weights", "_steps")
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
        return self._call(self._steps, dict(self._constants), args, named)

    def apply(self, weights: Mapping[str, Any], /, *args: Any, **named: Any) -> Any:
        """Run the model with `weights` in place of its own of those names, as for a gradient."""
        checker, frame = InputChecker(self.target), dict(self._constants)
        for name, tensor in weights.items():
            if name not in self.weights:
                raise InputError(f"the model has no weight called {quoted(name)}")
            value = self._weight_values[name]
            frame[value] = checker.check(name, value.type, tensor)
        return self._call(self._steps, frame, args, named)

    def arguments(self, /, *args: Any, **named: Any) -> list[Any]:
        """The inputs of a call: checked, in order, and as the target's tensors."""
        return InputChecker(self.target).check_call(self.graph.inputs, args, named)

    def _call(
        self, steps: Sequence[Step], frame: Frame, args: Sequence[Any], named: Mapping[str, Any]
    ) -> Any:
        for file in self._files:
            file.check()
        formals, checker = self.graph.inputs, InputChecker(self.target)
        frame.update(zip(formals, checker.check_call(formals, args, named), strict=True))
        frame.update(checker.sizes)
        given = list(frame.values())
        self._execute(steps, frame)
        outputs = unshared([frame[value] for value in self.graph.outputs], given)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _execute(self, steps: Sequence[Step], frame: Frame) -> None:
        for step in steps:
            try:
                frame.update(zip(step.node.outputs, step.run(frame), strict=True))
                if step.binds:
                    self._bind(step.node.outputs, frame)
            except RunError:
                raise
            except Exception as error:
                raise RunError(f"{failure_of(step.node)}: {error}") from error
            for value in step.last_uses:
                del frame[value]

    def _bind(self, values: Sequence[Value], frame: Frame) -> None:
        for value in values:
            if value.binds:
                reads = binds_elements(value)
                sizes = self.target.to_numpy(frame[value]).tolist() if reads else frame[value].shape
                frame.update((name, sizes[position]) for name, position in value.binds)

    def _compile(self, graph: CoreGraph) -> list[Step]:
        """The steps of a graph. Each frees the results that no later one reads."""
        pending = {value for node in graph.nodes for value in node.outputs} - set(graph.outputs)
        steps = []
        for node in reversed(graph.nodes):
            last_uses = pending.intersection([*node.dependencies, *node.outputs])
            pending -= last_uses
            binds = any(value.binds for value in node.outputs)
            steps.append(Step(node, self._runner(node), tuple(last_uses), binds))
        return steps[::-1]

    def _runner(self, node: CoreNode) -> Callable[[Frame], Sequence[Any]]:
        if node.op.graph_parameters:
            return self._control(node)
        kernel = self.target.kernel(node) or self._structural_kernel(node)
        inputs, is_tuple, params = node.inputs, node.op.signature.returns_tuple, node.params
        dynamic = {name: params[name] for name in node.op.dim_parameters} if node.symbols else {}

        def run(frame: Frame) -> Any:
            given = params
            if dynamic:
                given = {**params, **{name: _sized(dim, frame) for name, dim in dynamic.items()}}
            results = kernel(*[frame[value] for value in inputs], **given)
            return results if is_tuple else (results,)

        return run

    def _control(self, node: CoreNode) -> Callable[[Frame], Sequence[Any]]:
        graphs = {
            name: self._graph_function(node.params[name]) for name in node.op.graph_parameters
        }
        if (kernel := self.target.kernel(node)) is not None:
            # A framework may trace a graph that it does not run, so each gets a frame of its own.
            return lambda frame: kernel(
                *[frame[value] for value in node.inputs],
                **{name: functools.partial(run, dict(frame)) for name, run in graphs.items()},
            )
        if node.op is ops.while_:
            return functools.partial(self._loop, node, graphs["body"])
        return lambda frame: graphs["then" if frame[node.inputs[0]] else "otherwise"](frame)

    def _structural_kernel(self, node: CoreNode) -> Callable[..., Any]:
        compute, target = node.op.compute, self.target
        if compute is None or node.op not in STRUCTURAL:
            raise PluginError(
                f'target "{target.name}" has no kernel to run {node.op.full_name} with'
            )
        if node.op is ops.check:
            return compute
        if node.op is ops.shape_of:
            return lambda x, dtype: target.from_numpy(np.array(x.shape, dtype.numpy))
        if node.op is ops.from_dims:
            return lambda **params: target.from_numpy(compute(**params))
        return lambda x: x

    def _graph_function(self, graph: CoreGraph) -> Callable[..., list[Any]]:
        steps = self._compile(graph)

        def run(frame: Frame, *arguments: Any) -> list[Any]:
            frame.update(zip(graph.inputs, arguments, strict=True))
            self._bind(graph.inputs, frame)
            self._execute(steps, frame)
            return [frame[value] for value in graph.outputs]

        return run

    def _loop(self, node: CoreNode, body: Callable[..., list[Any]], frame: Frame) -> list[Any]:
        proceed, *state = (frame[value] for value in node.inputs)
        joined = node.outputs[len(state) :]
        pieces: list[list[Any]] = [[] for _ in joined]
        while proceed:
            proceed, *results = body(frame, *state)
            state = results[: len(state)]
            for collected, piece in zip(pieces, results[len(state) :], strict=True):
                collected.append(piece)
        return [*state, *(self._join(v, p, frame) for v, p in zip(joined, pieces, strict=True))]

    def _join(self, value: Value, pieces: Sequence[Any], frame: Frame) -> Any:
        if not pieces:
            shape = [dims.evaluate(dim, frame) for dim in shape_without_iterations(value)]
            return self.target.from_numpy(np.zeros(shape, value.dtype.numpy))
        like = CoreNode(ops.concat, [value, value], {"axis": 0}, [Value(value.type)], ())
        concat = self.target.kernel(like)
        if concat is None:
            raise NotImplementedError(f"the target has no concat for {value.dtype}")
        return concat(*pieces, axis=0)


def failure_of(node: CoreNode) -> str:
    """How the message begins when `node` fails at run time."""
    return f"{', '.join(map(str, node.sources)) or 'the model'} failed in {node.op_type}"


def _sized(parameter: Any, sizes: Mapping[str, int]) -> Any:
    """A parameter of dimensions, with each as an int."""
    if isinstance(parameter, tuple):
        return tuple([dims.evaluate(dim, sizes) for dim in parameter])
    return dims.evaluate(parameter, sizes) if isinstance(parameter, Expr) else parameter
