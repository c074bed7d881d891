"""The emitter's fx graphs as one block of steps."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import fx, nn

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes, all_uses
from irimport.ir import DType, Expr, TensorType
from irimport.targets.target import Target
from irimport.targets.torch.anchors import ANCHORS, followed_types
from irimport.targets.torch.control import If, While
from irimport.targets.torch.emitting import record
from irimport.targets.torch.sizes import TRACEABLE
from irimport.targets.torch.state import is_trainable, statistics_of
from irimport.targets.torch.tensors import from_numpy
from irimport.targets.torch.tracing import RECIPE, ROLE, SIZE, SOURCE, VALUE
from irimport.targets.torch.tree.literals import is_spelt_out, shortest
from irimport.targets.torch.tree.steps import (
    Branch,
    CodeBlock,
    Loop,
    Step,
    Stored,
    Variable,
    mapped,
    pruned,
)

_TUPLES = {torch.lstm: 3, torch.gru: 2, torch.rnn_tanh: 2, torch.rnn_relu: 2, torch.sort: 2}


@attrs.frozen
class Recipe:
    """The target of a step that calls a module which a kernel has made."""

    class_: type[nn.Module]
    arguments: Sequence[Any]


def joined(pieces: list[Any], empty: Any) -> Any:
    """What the passes of a loop have given, or `empty` if there was none."""
    return torch.cat(pieces) if pieces else empty


class _Store:
    """Makes a variable of each stored tensor that a kernel asks for."""

    is_for_source = True

    def __init__(self, graph: CoreGraph, tables: Collection[str]) -> None:
        self.followed: Collection[torch.dtype] = followed_types(graph)
        self.tensors: dict[str, Stored] = {}
        self.hints = _hints(graph)
        self._keys: dict[Value, str] = {}
        self._fixed = statistics_of(graph) | {v for v in graph.initializers if v.name in tables}

    def attribute_of(self, value: Value) -> str:
        if value not in self._keys:
            key = self._keys[value] = f"tensor{len(self._keys)}"
            array = value.constant
            assert array is not None
            load = functools.partial(from_numpy, array)
            stored = Stored(
                self.hints[value], value.shape, name=value.name, role="buffer", load=load
            )
            self.tensors[key] = stored
            if value.is_weight and is_trainable(value) and value not in self._fixed:
                stored.role = "parameter"
            elif not value.is_weight and is_spelt_out(array):
                stored.role = "constant"
        return self._keys[value]

    def anchor_of(self, dtype: torch.dtype) -> str:
        key, load = ANCHORS[dtype], functools.partial(torch.empty, 0, dtype=dtype)
        self.tensors.setdefault(key, Stored([key[1:]], name=key, role="constant", load=load))
        return key


def read_steps(graph: CoreGraph, target: Target, tables: Collection[str]) -> CodeBlock:
    """The calls that run `graph`. The weights that `tables` names are buffers."""
    store = _Store(graph, tables)
    recorder = record(graph, target, store)
    reader = _Reader(store.tensors, store.hints)
    inputs = [Variable([value.name], _shape(value)) for value in graph.inputs]
    block = reader.read(recorder.graph, recorder.submodules, inputs)
    for variable, value in zip(block.outputs, graph.outputs, strict=True):
        variable.hints = [value.name, *variable.hints]
    return pruned(CodeBlock(inputs, block.steps, block.outputs))


def _shape(value: Value) -> Sequence[Any]:
    return (value.type.shape or ()) if isinstance(value.type, TensorType) else ()


def _hints(graph: CoreGraph) -> Mapping[Value, list[str]]:
    """For each value: what the ops that take it call it, what kind it is, and if it is a skip."""
    roles: dict[Value, str] = {}
    uses, added = collections.Counter(all_uses(graph)), set[Value | None]()
    for node in reversed(all_nodes(graph)):
        varying = [value for value in node.inputs if value is not None and value.known is None]
        is_same = node.op.traits.view or node.op.traits.elementwise
        if is_same and len(varying) == 1 and uses[varying[0]] == 1 and node.outputs[0] in roles:
            roles[varying[0]] = roles[node.outputs[0]]
        for formal, value in zip(node.op.inputs, node.inputs, strict=False):
            if value is not None and len(formal.name) > 2:
                roles.setdefault(value, formal.name)
        if node.op is ops.add:
            added.update(node.inputs)
    hints: dict[Value, list[str]] = collections.defaultdict(list)
    for value in filter(None, uses):
        if value in roles:
            hints[value].append(roles[value])
        elif value.initializer is not None:
            continue
        elif not isinstance(value.type, TensorType):
            hints[value].append("items")
        elif value.dtype.is_float:
            hints[value] += ["hidden", *["residual"] * (value in added and uses[value] > 1)]
        else:
            is_small = value.dtype.bits <= 8
            kind = "flags" if value.dtype is DType.BOOL else "codes" if is_small else "integers"
            hints[value].append(kind)
    return hints


class _Reader:
    def __init__(self, tensors: Mapping[str, Stored], hints: Mapping[Value, list[str]]) -> None:
        self._tensors, self._hints = tensors, hints

    def read(self, graph: fx.Graph, modules: Mapping[str, Any], inputs: Sequence[Any]) -> CodeBlock:
        """A block in which `inputs` stand for the placeholders. It is given no inputs itself."""
        known: dict[fx.Node, Any] = {}
        given, steps = iter(inputs), []
        for node in graph.nodes:
            args, kwargs = mapped(
                (node.args, node.kwargs), lambda a: known[a] if isinstance(a, fx.Node) else a
            )
            if node.op == "output":
                break
            if node.op == "placeholder":
                known[node] = next(given)
            elif node.op == "get_attr":
                known[node] = self._tensors[node.target]
            elif node.target is operator.getitem and isinstance(args[0], _Results):
                known[node] = args[0].variables[args[1]]
            else:
                made = self._steps(node, modules, args, kwargs)
                for step in made:
                    step.source = node.meta[SOURCE]
                known[node] = self._result(node, made)
                if getattr(known[node], "formula", None) is None:
                    steps += made
            self._describe(node, known[node])
        return CodeBlock([], steps, list(args[0]) if isinstance(args[0], tuple) else [args[0]])

    def _describe(self, node: fx.Node, variable: Any) -> None:
        if isinstance(variable, Variable) and variable.formula is None:
            value = node.meta.get(VALUE)
            if value is not None:
                variable.shape = _shape(value)
                variable.hints = [*variable.hints, *self._hints[value]]
            if ROLE in node.meta:
                variable.hints = [*variable.hints, node.meta[ROLE]]

    def _result(self, node: fx.Node, steps: Sequence[Step]) -> Any:
        first, *rest = steps
        if isinstance(loop := next((s for s in steps if s.blocks), first), Loop):
            skipped = 0 if loop.args else 1
            ends = [step.results[0] for step in rest if step.target is joined]
            return _Results([*loop.results[skipped : len(loop.state)], *ends])
        if first.unpacks or first.blocks:
            return _Results(first.results)
        (result,) = first.results
        is_of_anchor = (
            first.target is getattr and getattr(first.args[0], "name", "") in ANCHORS.values()
        )
        if SIZE in node.meta or is_of_anchor:
            result.formula, result.dim = first, node.meta.get(SIZE)
            name = result.dim.name if isinstance(result.dim, Expr) else None
            result.hints = [first.args[1]] if is_of_anchor else [*filter(None, [name]), "size"]
        return result

    def _steps(
        self, node: fx.Node, modules: Mapping[str, Any], args: Any, kwargs: Any
    ) -> list[Step]:
        target, value = TRACEABLE.get(node.target, node.target), node.meta.get(VALUE)
        if node.target is torch.tensor and kwargs.keys() - {"device", "dtype"}:
            target = node.target
        if node.op == "call_module":
            module = modules[target]
            if isinstance(module, If):
                return [self._branch(module, *args)]
            if isinstance(module, While):
                return self._loop(module, *args)
            target = Recipe(*node.meta.get(RECIPE, (type(module), ())))
        if getattr(getattr(value, "type", None), "dtype", None) is DType.FLOAT32:
            args, kwargs = mapped((args, kwargs), shortest)
        args, kwargs = mapped(
            (args, kwargs), lambda a: a.item() if isinstance(a, np.generic) else a
        )
        count = _TUPLES.get(node.target)
        if target == "split" and isinstance(args[1], list):
            count = len(args[1])
        results = [Variable() for _ in range(1 if count is None else count)]
        is_needed = not node.users and value is None and SIZE not in node.meta
        return [Step(target, args, results, kwargs, unpacks=count is not None, is_needed=is_needed)]

    def _block(self, module: Any, inputs: Sequence[Any]) -> CodeBlock:
        return self.read(module.graph, module._modules, inputs)

    def _branch(self, module: If, condition: Any, *captured: Sequence[Any]) -> Step:
        blocks = list(map(self._block, (module.then, module.otherwise), captured))
        results = [Variable() for _ in blocks[0].outputs]
        return Branch(None, [condition], results, blocks=blocks, is_needed=_has_checks(blocks))

    def _loop(self, module: While, condition: Any, count: Any, *lists: Any) -> list[Step]:
        start, captured, empty = lists
        state = [Variable() for _ in start]
        body = self._block(module.body, [*state, *captured])
        if count is None:
            before, over, start = [], [], [condition, *start]
            body.inputs = [Variable(["proceeds"]), *state]
        else:
            over = [Variable(["passes"])]
            before = [Step(range, [count], over)]
            body.inputs, body.outputs = [Variable(), *state], body.outputs[1:]
        pieces = [Variable(["pieces"]) for _ in empty]
        results = [*(Variable() for _ in start), *pieces]
        loop = Loop(None, over, results, {"state": start}, [body], is_needed=_has_checks([body]))
        after = [Step(joined, pair, [Variable()]) for pair in zip(pieces, empty, strict=True)]
        return [*before, loop, *after]


@attrs.frozen
class _Results:
    """What an fx node stands for whose items are taken apart."""

    variables: Sequence[Variable]


def _has_checks(blocks: Sequence[CodeBlock]) -> bool:
    return any(step.is_needed for block in blocks for step in block.steps)
