"""Recording a core graph as an fx graph."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, binds_elements
from irimport.ir import Expr
from irimport.ir.names import Names, identifier
from irimport.modules.modes import with_active_layers
from irimport.targets.target import Target
from irimport.targets.torch import emitter
from irimport.targets.torch.aliases import owning_memory
from irimport.targets.torch.anchors import anchor_in, telling
from irimport.targets.torch.checkpoints.tables import flat_table
from irimport.targets.torch.flat.control import If, While
from irimport.targets.torch.flat.mode import Mode
from irimport.targets.torch.flat.module import FlatModule, FxModule
from irimport.targets.torch.flat.nodes import ORIGIN
from irimport.targets.torch.flat.weights import Weights
from irimport.targets.torch.recorder import Operand, Recorder, Size, Traced, call
from irimport.targets.torch.traced_sizes import sizes_in
from irimport.targets.walk import failure_of

_USED_BY_FX = frozenset(
    "self torch device inf nan NoneType pytree fx_pytree getattr slice list len Ellipsis".split()  # noqa: SIM905
)


def flat_module(graph: CoreGraph, target: Target, followed: Sequence[torch.dtype]) -> FlatModule:
    """The module for a graph whose nodes `target` all has kernels for."""
    module, names = FlatModule(), Names(_USED_BY_FX)
    module.expect(graph := with_active_layers(graph))
    weights = Weights(module, graph)
    module._migrate_with(flat_table(graph, weights.paths))
    recorder = _GraphRecorder(target, weights, followed, graph.inputs)
    with recorder.active():
        for index, value in enumerate(graph.inputs):
            name = names.fresh(identifier(value.name, "input_"))
            # fx would rename `input` to `input_1`, and so overwrite a parameter of that name.
            given = recorder.input(name, f"_input{index}" if hasattr(builtins, name) else name)
            recorder.define(value, given)
            recorder.offer(value)
        for value in graph.inputs:
            recorder.define(value, emitter.as_input(value, recorder.proxy_of(value)))
        outputs = owning_memory(graph.outputs, recorder.emit(graph))
        recorder.fill(module, outputs[0] if len(outputs) == 1 else tuple(outputs))
    for part in module.eval().modules():
        if isinstance(part, Mode):
            part.train()
    return module


class _GraphRecorder(Recorder):
    """One fx graph: the model's, or that of a branch or a loop's body inside `outer`."""

    keeps_helpers = False

    def __init__(
        self,
        target: Target,
        weights: Weights,
        followed: Sequence[torch.dtype],
        inputs: Sequence[Value],
        outer: _GraphRecorder | None = None,
    ) -> None:
        super().__init__(followed)
        self._target, self._weights, self._inputs, self._outer = target, weights, inputs, outer
        self._captured: list[Traced] = []
        self._submodules: dict[str, nn.Module] = {}
        self._values: dict[Value, Traced] = {}
        self._elements: dict[Value, Traced] = {}
        self._facts: dict[object, Traced] = {}
        self._last_input: fx.Node | None = None
        self._origin = ""

    def create_proxy(
        self,
        kind: str,
        target: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        name: str | None = None,
    ) -> Traced:
        """Add a node, without the stack traces and module paths that fx would spend time on."""
        args, kwargs = fx.node.map_aggregate((args, dict(kwargs)), self._as_argument)
        node = self.graph.create_node(kind, target, name=name)
        node.args = args  # `create_node` would spend a third of the time on searching them.
        if kwargs:
            node.kwargs = kwargs
        node.meta[ORIGIN] = self._origin
        return fx.Proxy(node, self)

    def _as_argument(self, given: Any) -> Any:
        if self.follows(given):
            given = self._fact(given, "dtype")
        return given.node if isinstance(given, fx.Proxy) else given

    def input(self, parameter: str, name: str | None = None) -> Traced:
        """A further parameter of the graph's function."""
        last, graph = self._last_input, self.graph
        with graph.inserting_before(None) if last is None else graph.inserting_after(last):
            proxy = self.create_proxy("placeholder", parameter, (), {}, name)
        self._last_input = proxy.node
        return proxy

    def _capture(self, read: Callable[[_GraphRecorder], Traced]) -> Traced:
        """A further input, for what `read` gives in the graph around this one."""
        assert self._outer is not None
        with self._outer.active():
            self._captured.append(read(self._outer))
        return self.input(f"outer{len(self._captured)}")

    def define(self, value: Value, proxy: Traced) -> None:
        self._values[value] = proxy
        if value.binds:
            self.bind(value)
            if binds_elements(value):
                self._elements[value] = call(sizes_in, proxy)

    def proxy_of(self, value: Value) -> Traced:
        if value not in self._values:
            if self._outer is not None:
                self._values[value] = self._capture(lambda outer: outer.proxy_of(value))
            else:
                path = self._weights.path_of(value)  # fx would let it name a variable `self`.
                self._values[value] = self.create_proxy("get_attr", path, (), {}, f"{path}_")
        return self._values[value]

    def measure(self, value: Value, position: int) -> Size:
        """Measuring a tensor at once lets it be freed after its last real use."""
        holder = self._elements[value] if value in self._elements else self._values[value]
        is_input = holder.node.op == "placeholder"
        with self.graph.inserting_after(self._last_input if is_input else holder.node):
            return holder[position] if value in self._elements else holder.size(position)

    def missing(self, symbol: Expr) -> Size:
        if self._outer is None:
            return emitter.size_in_containers(symbol, self._inputs)
        return self._capture(lambda outer: outer.size(symbol))

    def has(self, dim: Any) -> bool:
        return super().has(dim) or (self._outer is not None and self._outer.has(dim))

    def size_of(self, x: Operand, axis: int) -> Size:
        return fx.Proxy(x.node, self).size(axis)

    def device(self) -> Traced:
        return self._fact(None, "device")

    def training(self) -> Traced:
        return self._fact(None, "training")

    def _fact(self, dtype: torch.dtype | None, name: str) -> Traced:
        """The module's mode, or an attribute of a tensor that tells it."""
        if (dtype, name) not in self._facts:
            if self._outer is not None:
                fact = self._capture(lambda outer: outer._fact(dtype, name))
            elif name == "training":
                fact = self.create_proxy("get_attr", name, (), {})
            elif (value := telling(self._weights.graph, dtype)) is not None:
                fact = call(getattr, self.proxy_of(value), name)
            else:
                anchor = anchor_in(self._weights.module, dtype or torch.float32)
                fact = call(getattr, self.create_proxy("get_attr", anchor, (), {}), name)
            self._facts[dtype, name] = fact
        return self._facts[dtype, name]

    def submodule(self, class_: type[nn.Module], *arguments: Any) -> Callable[..., Traced]:
        return functools.partial(self._call_module, class_(*arguments))

    def _call_module(self, submodule: nn.Module, *args: Any) -> Traced:
        name = f"_{type(submodule).__name__.lower()}{len(self._submodules)}"
        self._submodules[name] = submodule
        return self.create_proxy("call_module", name, args, {})

    def emit(self, graph: CoreGraph) -> list[Traced]:
        """Record the nodes of `graph`, and return its outputs."""
        for node in graph.nodes:
            self._origin, self.node = failure_of(node), node
            if node.subgraphs:
                results = self._if(node) if node.op is ops.if_ else self._while(node)
            else:
                results = emitter.results_of(node, self._target)
            for index, value in enumerate(node.outputs):
                self.define(value, results[index])
        return [self.proxy_of(value) for value in graph.outputs]

    def fill(self, module: FxModule, returned: Any) -> FxModule:
        """`module`, which now runs what has been recorded."""
        self.create_proxy("output", "output", (returned,), {})
        for name, submodule in self._submodules.items():
            module.add_module(name, submodule)
        module.graph = self.graph
        return module

    def _block(self, graph: CoreGraph) -> tuple[FxModule, tuple[Traced, ...]]:
        """A subgraph's module, and the values from around it that it takes after its inputs."""
        inner = _GraphRecorder(self._target, self._weights, list(self.followed), (), self)
        with inner.active():
            for index, value in enumerate(graph.inputs):
                inner.define(value, inner.input(f"state{index}"))
            return inner.fill(FxModule(), tuple(inner.emit(graph))), tuple(inner._captured)

    def _if(self, node: CoreNode) -> Traced:
        (then, for_then), (otherwise, for_otherwise) = map(self._block, node.subgraphs)
        condition = emitter.condition_of(node)
        return self._call_module(If(then, otherwise), condition, for_then, for_otherwise)

    def _while(self, node: CoreNode) -> Traced:
        condition, *state = (self.proxy_of(value) for value in node.inputs if value is not None)
        body, captured = self._block(node.params["body"])
        empty, count = list(emitter.empty_pieces(node).values()), emitter.count_of(node)
        return self._call_module(While(body), condition, count, state, captured, empty)
