"""Walking a core graph on a framework's tensors, be they real, traced, symbolic or text."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, binds_elements
from irimport.core.op import AnyOp
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.ir.errors import PluginError
from irimport.ir.names import Names, identifier
from irimport.ops.control.loops import shape_without_iterations
from irimport.targets.runtime import Runtime
from irimport.targets.walk import Block, Frame, Measure, Step, Walk

STRUCTURAL: frozenset[AnyOp] = frozenset(
    {ops.identity, ops.from_dims, ops.read_dims, ops.shape_of, ops.check, ops.if_, ops.while_}
)
"""The primitives that a `Walker` runs by itself, so that a target need not implement them."""


class Walker:
    """Calls a kernel for each node, with its operands at hand and its sizes worked out.

    A subclass overrides what its framework does in another way.

    Attributes:
        target: Has the kernels, unless `kernel` is overridden.
        reserved: The names that the framework keeps for itself.
    """

    reserved: Container[str] = ()

    def __init__(self, target: Runtime) -> None:
        self.target = target
        self._tensors: dict[Value, Any] = {}
        self._names: dict[object, str] = {}
        self._taken = Names(self.reserved)

    def prepare(self, graph: CoreGraph) -> Walk:
        """`graph` as a function. Its variables, constants and kernels are made now."""
        planner = GraphPlanner(self, graph)
        return Walk(planner.block(graph), planner.stored, ())

    def variable(self, value: Value) -> Any:
        """What stands for a parameter or a buffer, which `value.role` tells apart. Asked once."""
        return self.constant(value)

    def constant(self, value: Value) -> Any:
        """What stands for a stored value that is in no checkpoint. Asked once."""
        return self.target.from_numpy(value.constant)  # type: ignore[arg-type]

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """What runs `node`, as for `Target.implement`. None leaves a structural op to the walk."""
        return self.target.kernel(node)

    def measure(self, tensor: Any, axis: int) -> Any:
        """The size of an axis. Asked only for the symbols that some node needs."""
        return tensor.shape[axis]

    def elements(self, vector: Any) -> Sequence[Any]:
        """The elements of the result of `read_dims`, as sizes."""
        return self.target.to_numpy(vector).tolist()  # type: ignore[no-any-return]

    def size(self, dim: Expr, sizes: Mapping[str, Any]) -> Any:
        """What a kernel gets for a dimension, given what was measured for its symbols."""
        return dims.evaluate(dim, sizes)

    def name(self, named: Value | CoreNode) -> str:
        """An ASCII identifier like the model's name for a value or a node, and unlike any other."""
        if named not in self._names:
            text = named.name or (named.op_type if isinstance(named, CoreNode) else "value")
            self._names[named] = self._taken.fresh(identifier(text, "n"))
        return self._names[named]

    def stored(self, value: Value) -> Any:
        """The one variable or constant of a stored value."""
        if value not in self._tensors:
            self._tensors[value] = (self.variable if value.in_checkpoint else self.constant)(value)
        return self._tensors[value]


class Planner:
    """Makes the steps of one walk. A subclass tells where sizes are measured."""

    def __init__(self, walker: Walker) -> None:
        self.walker = walker
        self.stored: dict[Value, Any] = {}

    def places(self, value: Value) -> Sequence[tuple[str, int]]:
        """The symbols to measure on `value`, each with its axis or element."""
        raise NotImplementedError

    def in_frame(self, dim: Dim) -> Dim:
        """`dim` in terms of the sizes that the frame has by now."""
        return dim

    def finished(
        self, inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value]
    ) -> Block:
        """A block whose steps measure their results, and free those that no later one reads."""
        pending = {value for step in steps for value in step.outputs} - set(outputs)
        for step in reversed(steps):
            step.last_uses = tuple(pending.intersection([*step.reads, *step.outputs]))
            step.measure = self._measure(step.outputs)
            pending.difference_update(step.last_uses)
        return Block(inputs, self._measure(inputs), steps, outputs)

    def _measure(self, values: Iterable[Value]) -> Measure | None:
        wanted = [(v, places, binds_elements(v)) for v in values if (places := self.places(v))]
        walker = self.walker

        def measure(frame: Frame) -> None:
            for value, places, has_elements in wanted:
                tensor = frame[value]
                held = walker.elements(tensor) if has_elements else ()
                for name, at in places:
                    frame[name] = held[at] if has_elements else walker.measure(tensor, at)

        return measure if wanted else None

    def sized(self, parameter: Any) -> Callable[[Frame], Any]:
        """What works out a dimension, or a sequence of them, in a frame."""
        size = self.walker.size
        if isinstance(parameter, tuple):
            each = [self.in_frame(dim) for dim in parameter]
            return lambda frame: tuple([size(d, frame) if isinstance(d, Expr) else d for d in each])
        dim = None if parameter is None else self.in_frame(parameter)
        return lambda frame: size(dim, frame) if isinstance(dim, Expr) else dim

    def operation(self, node: CoreNode) -> Step:
        """The step of a node that has no subgraphs."""
        kernel = self.walker.kernel(node) or _structural_kernel(node, self.walker.target)
        inputs, is_tuple, params = node.inputs, node.op.signature.returns_tuple, node.params
        names = node.op.dim_parameters if node.symbols else ()
        dynamic = [(name, self.sized(params[name])) for name in names]

        def run(frame: Frame) -> Any:
            given = params
            if dynamic:
                given = {**params, **{name: sized(frame) for name, sized in dynamic}}
            results = kernel(*[frame[value] for value in inputs], **given)
            return results if is_tuple else (results,)

        return Step(node, run, inputs, node.outputs)

    def control(self, node: CoreNode, blocks: Sequence[Block]) -> Step:
        """The step of a node that has a block for each of its subgraphs."""
        graphs = dict(zip(node.op.graph_parameters, blocks, strict=True))
        kernel = self.walker.kernel(node)

        def by_kernel(frame: Frame) -> Any:
            assert kernel is not None
            # A framework may trace a graph that it does not run, so each gets a frame of its own.
            given = {name: functools.partial(block, dict(frame)) for name, block in graphs.items()}
            return kernel(*[frame[value] for value in node.inputs], **given)

        def branch(frame: Frame) -> Any:
            return graphs["then" if frame[node.inputs[0]] else "otherwise"](frame)

        own = self._loop(node, blocks[0]) if kernel is None and node.op is ops.while_ else branch
        return Step(node, by_kernel if kernel else own, list(node.dependencies), node.outputs)

    def _loop(self, node: CoreNode, body: Block) -> Callable[[Frame], Any]:
        joins = [self._join(value) for value in _joined(node)]

        def run(frame: Frame) -> list[Any]:
            proceed, *state = (frame[value] for value in node.inputs)
            pieces: list[list[Any]] = [[] for _ in joins]
            while proceed:
                proceed, *results = body(frame, *state)
                state = results[: len(state)]
                for collected, piece in zip(pieces, results[len(state) :], strict=True):
                    collected.append(piece)
            return [*state, *(join(each, frame) for join, each in zip(joins, pieces, strict=True))]

        return run

    def _join(self, value: Value) -> Callable[[Sequence[Any], Frame], Any]:
        like = CoreNode(ops.concat, [value, value], {"axis": 0}, [Value(value.type)], ())
        concat, target = self.walker.kernel(like), self.walker.target
        empty_shape = self.sized(tuple(shape_without_iterations(value)))

        def join(pieces: Sequence[Any], frame: Frame) -> Any:
            if not pieces:
                return target.from_numpy(np.zeros(empty_shape(frame), value.dtype.numpy))
            if concat is None:
                raise NotImplementedError(f"the target has no concat for {value.dtype}")
            return concat(*pieces, axis=0)

        return join


class GraphPlanner(Planner):
    """In a whole graph, a symbol is measured on an input, or on the value that binds it."""

    def __init__(self, walker: Walker, graph: CoreGraph) -> None:
        super().__init__(walker)
        self.stored = {value: walker.stored(value) for value in graph.initializers}
        self._needed: set[str] = set()
        for node in all_nodes(graph):
            self._needed |= node.symbols
            for value in _joined(node) if node.op is ops.while_ else ():
                shape = shape_without_iterations(value)
                self._needed.update(*(dim.symbols for dim in shape if isinstance(dim, Expr)))
        self._in_inputs: dict[Value, list[tuple[str, int]]] = {}
        wanted = set(self._needed)
        for value in graph.inputs:
            declared = value.type.shape if isinstance(value.type, TensorType) else None
            for axis, dim in enumerate(declared or ()):
                if isinstance(dim, Expr) and dim.name is not None and dim.name in wanted:
                    self._in_inputs.setdefault(value, []).append((dim.name, axis))
                    wanted.remove(dim.name)

    def places(self, value: Value) -> Sequence[tuple[str, int]]:
        """The symbols to measure on `value`, each with its axis or element."""
        return self._in_inputs.get(value) or [p for p in value.binds if p[0] in self._needed]

    def block(self, graph: CoreGraph) -> Block:
        """The steps of `graph`."""
        steps = [
            self.control(node, [*map(self.block, node.subgraphs)])
            if node.subgraphs
            else self.operation(node)
            for node in graph.nodes
        ]
        return self.finished(graph.inputs, steps, graph.outputs)


def _joined(loop: CoreNode) -> Sequence[Value]:
    return loop.outputs[len(loop.inputs) - 1 :]


def _structural_kernel(node: CoreNode, target: Runtime) -> Callable[..., Any]:
    compute = node.op.compute
    if compute is None or node.op not in STRUCTURAL:
        raise PluginError(f'target "{target.name}" has no kernel to run {node.op.full_name} with')
    if node.op is ops.check:
        return compute
    if node.op is ops.shape_of:
        return lambda x, dtype: target.from_numpy(np.array(x.shape, dtype.numpy))
    if node.op is ops.from_dims:
        return lambda **params: target.from_numpy(compute(**params))
    return lambda x: x
