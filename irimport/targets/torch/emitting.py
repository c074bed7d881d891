"""Turning a core graph into a module."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.folding import dims_of
from irimport.core.graph import CoreGraph, CoreNode, Value, all_values, binds_elements
from irimport.core.op import AnyOp
from irimport.ir import Dim, Expr, OptionalType, SequenceType, TensorType, dims
from irimport.targets.program import failure_of, shape_after_no_pass
from irimport.targets.target import Target
from irimport.targets.torch.aliases import BORROWED, cloned, shared_outputs
from irimport.targets.torch.control import If, While
from irimport.targets.torch.emulation import narrow
from irimport.targets.torch.module import FxModule, ImportedModule
from irimport.targets.torch.naming import parameter_names
from irimport.targets.torch.sizes import sizes_in
from irimport.targets.torch.state import State
from irimport.targets.torch.tensors import CARRIERS, TORCH_DTYPES
from irimport.targets.torch.tracing import VALUE, Operand, Recorder, Store, Traced, call, create

_COMPARISONS = {ops.equal: operator.eq, ops.less: operator.lt, ops.less_equal: operator.le}


def build_module(graph: CoreGraph, target: Target) -> ImportedModule:
    """The module for a graph whose nodes `target` all accepts."""
    module = ImportedModule()
    state = State(module, graph)
    module.expect(graph.inputs, state.followed, target)
    return _filled(module, record(graph, target, state)).eval()  # type: ignore[no-any-return]


def record(graph: CoreGraph, target: Target, store: Store) -> Recorder:
    """The torch calls of a whole model. They return one output bare, and several as a tuple."""
    with Recorder(None, store).active() as recorder:
        emitter = _Emitter(recorder, target)
        names = parameter_names(value.name for value in graph.inputs)
        for value, (parameter, name) in zip(graph.inputs, names, strict=True):
            emitter.define(value, recorder.input(parameter, name))
        emitter.take_inputs(graph.inputs)
        emitter.emit(graph.nodes)
        outputs = [recorder[value] for value in graph.outputs]
        for index, is_shared in enumerate(shared_outputs([output.node for output in outputs])):
            if is_shared:
                is_tensor = isinstance(graph.outputs[index].type, TensorType)
                output = outputs[index]
                outputs[index] = output.clone() if is_tensor else call(cloned, output)
        returned = outputs[0] if len(outputs) == 1 else tuple(outputs)
        recorder.create_proxy("output", "output", (returned,), {})
    return recorder


def _filled(module: FxModule, recorder: Recorder) -> FxModule:
    for name, submodule in recorder.submodules.items():
        module.add_module(name, submodule)
    module.graph = recorder.graph
    return module


def _borrows(node: CoreNode) -> bool:
    """Whether the results of `node` may be tensors that exist already, as items of a list are."""
    values = (value for value in (*node.inputs, *node.outputs) if value is not None)
    return bool(node.subgraphs) or not all(isinstance(v.type, TensorType) for v in values)


def _pass_count(loop: CoreNode) -> Dim | Value | None:
    """The limit of a loop that counts its first state up from 0, as `ops.loop` does."""

    def operands(value: Value | None, op: AnyOp) -> Sequence[Value | None]:
        node = value.producer if value else None
        return node.inputs if node is not None and node.op is op else (None, None)

    def dim(value: Value | None) -> Dim | None:
        content = dims_of(value) if value else None
        return None if content is None or content.ndim else content.item()

    body = loop.params["body"]
    following, limit = operands(body.outputs[0], ops.less)
    index, step = operands(following, ops.add)
    if index is None or index not in body.inputs[:1] or following is not body.outputs[1]:
        return None
    if dim(loop.inputs[1]) != 0 or dim(step) != 1:
        return None
    count, proceeds, inner = dim(limit), loop.inputs[0], all_values(body)
    start, end = operands(proceeds, ops.less)
    if count is None:
        return limit if dim(start) == 0 and end is limit else None
    if isinstance(count, Expr) and count.symbols & {s for v in inner for s, _ in v.binds}:
        return None
    if proceeds is not None and proceeds.known is not None:
        enters = bool(proceeds.known) and dims.at_most(1, count)
    else:
        enters = (dim(start), dim(end)) == (0, count)
    return count if enters else None


def size_in(places: Sequence[tuple[Any, int]]) -> Any:
    """At run time, the size of an axis of the first tensor in sequences or optionals; else 0."""
    for held, axis in places:
        while isinstance(held, list | tuple):
            held = held[0] if held else None
        if held is not None:
            return held.size(axis)
    return 0


class _Emitter:
    """Records the nodes of one graph in `recorder`."""

    def __init__(self, recorder: Recorder, target: Target) -> None:
        self._recorder = recorder
        self._target = target

    def take_inputs(self, inputs: Sequence[Value]) -> None:
        """Give the symbols of the model's inputs their meaning. A tensor is the surest source."""
        recorder = self._recorder
        in_containers: dict[str, list[tuple[Traced, int]]] = {}
        for value in inputs:
            proxy, type_ = recorder[value], value.type
            while isinstance(type_, SequenceType | OptionalType):
                type_ = type_.element
            for axis, dim in enumerate(getattr(type_, "shape", None) or ()):
                if not isinstance(dim, Expr) or dim.name is None:
                    continue
                if type_ is value.type:
                    recorder.bind(dim.name, proxy, operator.methodcaller("size", axis))
                else:
                    in_containers.setdefault(dim.name, []).append((proxy, axis))
            if isinstance(value.type, TensorType) and value.dtype in CARRIERS:
                recorder.define(value, narrow(proxy, value.dtype))
        for symbol, places in in_containers.items():
            record = functools.partial(
                recorder.create_proxy, "call_function", size_in, (places,), {}
            )
            recorder.bind(symbol, places[0][0], lambda _, record=record: record())  # type: ignore[misc]

    def emit(self, nodes: Sequence[CoreNode]) -> None:
        recorder = self._recorder
        for node in nodes:
            recorder.origin, recorder.source = failure_of(node), node
            recorder.params = node.params
            for value, proxy in zip(node.outputs, self._results(node), strict=True):
                self.define(value, proxy)
                if _borrows(node):
                    proxy.node.meta[BORROWED] = True
        recorder.source = None

    def define(self, value: Value, proxy: Traced) -> None:
        self._recorder.define(value, proxy)
        if self._recorder.store.is_for_source:
            proxy.node.meta.setdefault(VALUE, value)
        if value.binds:
            reads = binds_elements(value)
            holder = call(sizes_in, proxy) if reads else proxy
            for symbol, position in value.binds:
                axis_size = operator.methodcaller("size", position)
                self._recorder.bind(
                    symbol, holder, operator.itemgetter(position) if reads else axis_size
                )

    def _results(self, node: CoreNode) -> Sequence[Traced]:
        if node.op is ops.if_ or node.op is ops.while_:
            results = self._if(node) if node.op is ops.if_ else self._while(node)
        else:
            kernel = self._target.kernel(node)
            assert kernel is not None
            operands = [None if value is None else Operand(value) for value in node.inputs]
            results = kernel(*operands, **self._params(node))
        if node.op.signature.returns_tuple:
            return [results[index] for index in range(len(node.outputs))]
        return [results]

    def _params(self, node: CoreNode) -> Mapping[str, Any]:
        params, size = dict(node.params), self._recorder.size
        for name in node.op.dim_parameters:
            if isinstance(dim := params[name], tuple):
                is_shape = name == "shape"
                params[name] = tuple(map(self._extent if is_shape else size, dim))
            elif dim is not None:
                params[name] = size(dim)
        return params

    def _extent(self, dim: Dim) -> Any:
        """A size that is read from data may be -1, which PyTorch would take as "infer it"."""
        size = self._recorder.size(dim)
        is_read = isinstance(dim, Expr) and dim.name is not None and dim.low < 0
        return size + torch.sym_min(size, 0) if is_read else size

    def _block(self, graph: CoreGraph) -> tuple[FxModule, tuple[Traced, ...]]:
        """A subgraph's module, and the values from around it that it takes after its inputs."""
        with Recorder(self._recorder, self._recorder.store).active() as recorder:
            emitter = _Emitter(recorder, self._target)
            for index, value in enumerate(graph.inputs):
                emitter.define(value, recorder.input(f"state{index}"))
            emitter.emit(graph.nodes)
            outputs = tuple(recorder[value] for value in graph.outputs)
            recorder.create_proxy("output", "output", (outputs,), {})
        return _filled(FxModule(), recorder), tuple(recorder.captured)

    def _flag(self, condition: Value | None) -> Traced:
        """A condition. One on sizes alone is a Python bool, which `torch.export` can decide."""
        assert condition is not None
        node = condition.producer
        while node is not None and node.op is ops.reshape and node.inputs[0] is not None:
            node = node.inputs[0].producer
        if node is not None and node.op in _COMPARISONS:
            sides = [dims_of(value) for value in node.inputs if value is not None]
            sizes = [self._recorder.size(side.item()) for side in sides if side is not None]
            if len(sizes) == 2:
                return call(_COMPARISONS[node.op], *sizes)
        return self._recorder[condition]

    def _if(self, node: CoreNode) -> Traced:
        (then, for_then), (otherwise, for_otherwise) = map(self._block, node.subgraphs)
        return self._recorder.call_module(
            If(then, otherwise), self._flag(node.inputs[0]), for_then, for_otherwise
        )

    def _while(self, node: CoreNode) -> Traced:
        condition, *state = (self._recorder[value] for value in node.inputs if value is not None)
        body, captured = self._block(node.params["body"])
        empty = [self._empty(value) for value in node.outputs[len(state) :]]
        count = _pass_count(node)
        if count is not None:
            recorder = self._recorder
            count = recorder[count] if isinstance(count, Value) else recorder.size(count)
        return self._recorder.call_module(While(body), condition, count, state, captured, empty)

    def _empty(self, joined: Value) -> Traced:
        shape = [self._recorder.size(dim) for dim in shape_after_no_pass(joined)]
        return create(torch.empty, shape, dtype=TORCH_DTYPES[joined.dtype])
