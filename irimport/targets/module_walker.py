"""Building a model of a framework's layers, by walking its module tree."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from irimport.core.builder import Builder
from irimport.core.graph import CoreModel, CoreNode, Value, binds_elements
from irimport.core.rebuild import first_free_symbol
from irimport.core.sizes import SizeReader
from irimport.ir import Dim, Expr, dims
from irimport.ir.quotes import quoted
from irimport.modules import Call, Control, Function, Layer, Module, ModuleTree, Repeat, module_tree
from irimport.modules.signatures import passed_sizes
from irimport.modules.tree import Path, values_in
from irimport.passes.legalization import lowering_for
from irimport.targets.target import Target
from irimport.targets.walk import Block, Frame, Step, Walk
from irimport.targets.walker import Planner, Walker


class ModuleWalker(Walker):
    """Makes the framework's object for each layer and module, the innermost first.

    Each is called as a `Walk` is: on tensors, and with `sizes=` if it needs any.

    Attributes:
        tree: That of the model that is being built.
    """

    target: Target
    tree: ModuleTree

    def __init__(self, target: Target) -> None:
        super().__init__(target)

    def build(self, model: CoreModel) -> Any:
        """What `module` gives for the whole of a model that is converted for the target."""
        self.tree = module_tree(
            model,
            is_layer=lambda node: not node.symbols and self.is_layer(node),
            reserved=self.reserved,
        )
        return _Assembly(self).made(())

    def is_layer(self, node: CoreNode) -> bool:  # noqa: ARG002
        """Whether `layer` can make one for `node`, whose parameters have no open size."""
        return False

    def layer(self, layer: Layer) -> Callable[..., Any]:
        """The framework's own layer, which makes its variables itself, in any layout.

        Nothing else reads these weights: a layer that shares one comes to `module` instead.
        """
        raise NotImplementedError("a walker that overrides is_layer must override layer too")

    def module(
        self,
        module: Module,  # noqa: ARG002
        children: Mapping[str, Any],  # noqa: ARG002
        variables: Mapping[str, Any],  # noqa: ARG002
        forward: Walk | None,
    ) -> Any:
        """The framework's object that holds `children` and `variables`, and calls `forward`.

        A module that only holds others has no `forward`. A tied variable comes to several.
        """
        return forward


class _Assembly:
    """The objects that a walker makes of its tree."""

    def __init__(self, walker: ModuleWalker) -> None:
        self.walker, self._tree = walker, walker.tree
        self._made: dict[Path, Any] = {}
        self._builder = Builder(lowering_for(walker.target), first_free_symbol(self._tree.graph))
        forwards = (each.forward for each in self._tree[()].walk() if isinstance(each, Module))  # type: ignore[union-attr]
        self._shared = {value for each in forwards if each for value in _read_by(each)}
        self._shared.update(value for value, paths in self._tree.paths.items() if len(paths) > 1)

    def callee(self, path: Path) -> Any:
        """What a `Call` runs. A model that is a chain calls itself, and means its items."""
        if path:
            return self.made(path)
        items = [self.made((str(index),)) for index in self._tree.lists[()]]
        return lambda x: functools.reduce(lambda given, item: item(given), items, x)

    def made(self, path: Path) -> Any:
        if path not in self._made:
            self._made[path] = self._make(self._tree[path])
        return self._made[path]

    def _make(self, part: Module | Layer) -> Any:
        if isinstance(part, Layer):
            if self._shared.isdisjoint(part.weights.values()):
                return self.walker.layer(part)
            first, *others = part.node.inputs
            given = values_in([first, *(v for v in others if v not in part.weights.values())])
            function = Function(given, [part.node], part.node.outputs)
            part = Module(part.path, "", {}, part.weights, function)
        children = {name: self.made(child.path) for name, child in part.children.items()}
        variables = {name: self.walker.stored(value) for name, value in part.weights.items()}
        forward = _FunctionPlanner(self).walk(part.forward) if part.forward else None
        return self.walker.module(part, children, variables, forward)

    def lowered(self, node: CoreNode) -> Function:
        """A node in the target's ops. Finding layers emits some that a target may not take."""
        operands = [value and Value(value.type) for value in node.inputs]
        with self._builder.active() as builder:
            builder.sources = node.sources
            results, nodes = builder.draft(
                lambda: builder.apply(node.op, operands, {**node.params})
            )
        steps = [*map(_as_step, nodes)]
        return Function(
            values_in(operands), steps, results, passed_sizes(values_in(operands), steps)
        )


def _as_step(node: CoreNode) -> CoreNode | Control:
    blocks = [Function(g.inputs, [*map(_as_step, g.nodes)], g.outputs) for g in node.subgraphs]
    return Control(node, blocks) if blocks else node


def _unrolled(steps: Iterable[Any]) -> Iterator[CoreNode | Call | Control]:
    for step in steps:
        yield from _unrolled(step.unrolled) if isinstance(step, Repeat) else [step]


def _read_by(function: Function) -> Iterator[Value]:
    """The values that a function reads itself, and not through a layer that holds them."""
    yield from values_in(function.outputs)
    for step in _unrolled(function.steps):
        yield from values_in(step.node.inputs if isinstance(step, Control) else step.inputs)
        for block in step.blocks if isinstance(step, Control) else ():
            yield from _read_by(block)


class _FunctionPlanner(Planner, SizeReader):
    """A function may lack the symbols of a dimension, and have a tensor of that very size.

    The frame then has the size under a symbol of its own.
    """

    def __init__(self, assembly: _Assembly, may_lower: bool = True) -> None:
        Planner.__init__(self, assembly.walker)
        SizeReader.__init__(self)
        self._assembly, self._may_lower = assembly, may_lower
        self._measured: dict[Value, dict[str, int]] = collections.defaultdict(dict)

    def walk(self, function: Function) -> Walk:
        given = set(values_in(function.inputs))
        read = (v for v in _read_by(function) if v.initializer is not None and v not in given)
        self.stored = {value: self.walker.stored(value) for value in read}
        passed = [_symbol_for(dim) for dim in function.sizes]
        for dim, symbol in zip(function.sizes, passed, strict=True):
            self.assume(dim, symbol)
        return Walk(self._block(function), self.stored, [str(each.name) for each in passed])

    def _block(self, function: Function) -> Block:
        inputs, steps = values_in(function.inputs), []
        with self.block():
            for value in inputs:
                self.offer(value)
            for each in _unrolled(function.steps):
                steps.append(self._step(each))
                for value in steps[-1].outputs:
                    self.offer(value)
        return self.finished(inputs, steps, values_in(function.outputs))

    def _step(self, step: CoreNode | Call | Control) -> Step:
        if isinstance(step, Control):
            return self.control(step.node, [*map(self._block, step.blocks)])
        if isinstance(step, Call):
            origin = f"the module {quoted('.'.join(step.path))} failed"
            return self._invocation(origin, self._assembly.callee(step.path), step, step.sizes)
        if not self._may_lower or self._assembly.walker.target.accepts(step):
            return self.operation(step)
        function = self._assembly.lowered(step)
        walk = _FunctionPlanner(self._assembly, may_lower=False).walk(function)
        return self._invocation(step, walk, step, function.sizes)

    def _invocation(
        self, origin: CoreNode | str, callee: Any, step: CoreNode | Call, sizes: Sequence[Dim]
    ) -> Step:
        inputs, outputs = values_in(step.inputs), values_in(step.outputs)
        sized = self.sized(tuple(sizes))

        def run(frame: Frame) -> Any:
            given = {"sizes": sized(frame)} if sizes else {}
            results = callee(*[frame[value] for value in inputs], **given)
            return (results,) if len(outputs) == 1 else results

        return Step(origin, run, inputs, outputs)

    def places(self, value: Value) -> Sequence[tuple[str, int]]:
        return list(self._measured.get(value, {}).items())

    def in_frame(self, dim: Dim) -> Dim:
        symbols = [*map(dims.symbol, sorted(dim.symbols))] if isinstance(dim, Expr) else []
        is_plain = all(map(self.has, symbols)) and [self[each] for each in symbols] == symbols
        size: Dim = dim if is_plain else self[dim]
        return size

    def measure(self, value: Value, position: int) -> Expr:
        if binds_elements(value):
            dim: Dim = dims.symbol(next(n for n, at in value.binds if at == position), signed=True)
        else:
            dim = value.shape[position]
        symbol = _symbol_for(dim)
        self._measured[value][str(symbol.name)] = position
        return symbol

    def apply(self, function: str, *arguments: Dim) -> Any:
        return (dims.FUNCTIONS.get(function) or getattr(operator, function))(*arguments)


def _symbol_for(dim: Dim) -> Expr:
    is_symbol = isinstance(dim, Expr) and dim.name is not None
    return dim if is_symbol else dims.symbol(f"\0{getattr(dim, 'key', dim)}", signed=True)  # type: ignore[return-value]
