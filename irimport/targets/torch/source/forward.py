"""A function of the module tree as the statements of a `forward`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Expr, dims
from irimport.modules import Call, Control, Function, Layer, Repeat, recurrent
from irimport.modules.signatures import sizes_of
from irimport.modules.tree import Argument, Path, Step, values_in
from irimport.targets.target import Target
from irimport.targets.torch import emitter
from irimport.targets.torch.aliases import owning_memory
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.recorder import Traced, call
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.input_checks import record_checks
from irimport.targets.torch.source.members import Members
from irimport.targets.torch.source.recorder import SourceRecorder, size_hints


def joined(pieces: list[Any], empty: Any) -> Any:
    """What the iterations of a loop have given, or `empty` if there was none."""
    return torch.cat(pieces) if pieces else empty


class Forward:
    """Records the function of the module that `members` belong to."""

    def __init__(self, members: Members, recorder: SourceRecorder, target: Target) -> None:
        self._members, self._out, self._target = members, recorder, target
        self._lists: dict[tuple[Value, ...], Traced] = {}
        self._callees: dict[Path, ast.expr] = {}

    def code(self, function: Function) -> Code:
        """The code of `function`, without what it does not need."""
        out, is_model = self._out, not self._members.path
        with out.active():
            for argument, proxy in zip(
                function.inputs, self._variables(function.inputs), strict=True
            ):
                out.add_parameter(proxy, argument)
                self._define(argument, proxy)
            if is_model:
                self._prepare_inputs(function)
            for dim in () if is_model else function.sizes:
                out.assume(dim, size := out.variable(*size_hints(dim)))
                out.add_parameter(size)
            results = self._steps(function.steps, function.outputs)
            if is_model:
                results = owning_memory(values_in(function.outputs), results)
            if results or is_model or not out.statements:
                returned = results[0] if len(results) == 1 else tuple(results)
                out.statements.append(ast.Return(out.syntax(returned)))
        out.code.remove_unused()
        return out.code

    def _prepare_inputs(self, function: Function) -> None:
        out, inputs = self._out, values_in(function.inputs)
        layers = (each for each in self._members.tree.modules.values() if isinstance(each, Layer))
        # Layers hand the order of their input in memory on, so it is put right once.
        is_guarded = any(needs_standard_strides(layer.node) for layer in layers)
        for value in inputs:
            given = emitter.as_input(value, out.proxy_of(value))
            if is_guarded and len(getattr(value.type, "shape", None) or ()) in (4, 5):
                given = with_standard_strides(given, value)
            if given is not out.proxy_of(value):
                out.define(value, given)
        names = {name for dim in function.sizes if isinstance(dim, Expr) for name in dim.symbols}
        for symbol in map(dims.symbol, sorted(names)):
            if not out.has(symbol):
                out.assume(symbol, emitter.size_in_containers(symbol, inputs))
        record_checks(out, inputs)

    def _variables(self, arguments: Iterable[Argument]) -> list[Traced]:
        return [
            self._out.variable(*[] if isinstance(each, Value) else [_list_word(each)])
            for each in arguments
        ]

    def _define(self, argument: Argument, proxy: Traced) -> None:
        if isinstance(argument, Value):
            self._out.define(argument, proxy)
            return
        self._lists[argument] = proxy
        for index, value in enumerate(argument):
            self._out.define(value, proxy[index])

    def _read(self, argument: Argument) -> Traced:
        if isinstance(argument, Value):
            return self._out.proxy_of(argument)
        if argument in self._lists:
            return self._lists[argument]
        items = call(list, [self._out.proxy_of(value) for value in argument])
        self._out.code.suggest(items.node, [_list_word(argument)])
        return items

    def _steps(self, steps: Sequence[Step], outputs: Sequence[Argument]) -> list[Traced]:
        for step in steps:
            if isinstance(step, Call):
                self._call(step, self._variables(step.outputs))
            elif isinstance(step, Repeat):
                self._repeat(step)
            elif isinstance(step, Control):
                (self._if if step.node.op is ops.if_ else self._while)(step.node, *step.blocks)
            else:
                with self._out.recording(step):
                    results = emitter.results_of(step, self._target)
                for value, proxy in zip(step.outputs, results, strict=True):
                    self._out.define(value, proxy)
        return [self._read(each) for each in outputs]

    def _call(self, step: Call, results: Sequence[Traced]) -> None:
        out, module = self._out, self._members.tree[step.path]
        arguments = [*map(self._read, step.inputs), *map(out.size, step.sizes)]
        targets: Any = results[0] if len(results) == 1 else tuple(results)
        if isinstance(module, Layer) and module.node.op is recurrent and len(results) == 3:
            # `nn.LSTM` takes and gives its state as a pair.
            arguments[1:] = [tuple(arguments[1:])] if arguments[1:] else []
            targets = results[0], tuple(results[1:])
        callee = self._callees.get(step.path) or self._members.reach(step.path)
        called = syntax.call(callee, *map(out.syntax, arguments))
        if results:
            out.assign(targets, called)
        else:
            out.statements.append(ast.Expr(called))
        for argument, proxy in zip(step.outputs, results, strict=True):
            self._define(argument, proxy)
            out.code.suggest(proxy.node, step.path[-1:])

    def _repeat(self, loop: Repeat) -> None:
        out, body, count = self._out, loop.body, len(loop.state)
        for dim in sizes_of(loop):
            out.size(dim)
        over = [self._members.reach_items(paths) for paths in loop.callees.values()]
        over += [self._read(column).node for column in loop.items]
        state = self._started([out.proxy_of(value) for value in loop.state], loop.results)
        collected = self._new_lists(_list_word(column) for column in loop.collected)
        callees = {
            path: out.variable(_singular(path[-2], len(loop.callees))) for path in loop.callees
        }
        items = [out.variable(_common_word(column)) for column in loop.items]
        counted = [out.variable()], [syntax.call("range", loop.count)]
        statement = _for(*(([*callees.values(), *items], over) if over else counted), out)
        out.statements.append(statement)
        self._callees |= {path: proxy.node for path, proxy in callees.items()}
        with out.nested(statement.body):
            for value, proxy in zip(body.inputs, [*state, *items], strict=True):
                self._define(value, proxy)
            *first, last = body.steps
            if isinstance(last, Call) and not first and len(set(body.outputs)) == len(body.outputs):
                words = dict(
                    zip(body.outputs[count:], map(_common_word, loop.collected), strict=True)
                )
                places: Mapping[Any, Traced] = dict(zip(body.outputs, state, strict=False))
                fresh = (out.variable(words.get(each, "result")) for each in last.outputs)
                self._call(
                    last, [places.get(v, new) for v, new in zip(last.outputs, fresh, strict=True)]
                )
                results = [self._read(each) for each in body.outputs]
            else:
                results = self._steps(body.steps, body.outputs)
            self._end_iteration(state, collected, results)
        for path in callees:
            del self._callees[path]
        ends: list[Argument] = [*loop.results, *loop.collected]
        for argument, proxy in zip(ends, [*state, *collected], strict=True):
            self._define(argument, proxy)

    def _started(self, starts: Sequence[Traced], ends: Sequence[Value | None]) -> list[Traced]:
        """The variables of a loop's state, which hold its start."""
        state = [self._out.variable(*self._out.hints_of(end), "state") for end in ends]
        for variable, start in zip(state, starts, strict=True):
            self._out.assign(variable, start)
        return state

    def _new_lists(self, words: Iterable[str]) -> list[Traced]:
        lists = [self._out.variable(word) for word in words]
        for each in lists:
            self._out.assign(each, [])
        return lists

    def _end_iteration(
        self, state: Sequence[Traced], lists: Sequence[Traced], results: Sequence[Traced]
    ) -> None:
        for each, piece in zip(lists, results[len(state) :], strict=True):
            append = syntax.call(syntax.attribute(each.node, "append"), piece.node)
            self._out.statements.append(ast.Expr(append))
        changed = [(a, b) for a, b in zip(state, results, strict=False) if a.node is not b.node]
        if changed:
            self._out.assign(*zip(*changed, strict=True))

    def _if(self, node: CoreNode, *branches: Function) -> None:
        out, results = self._out, self._variables(node.outputs)
        statement = ast.If(emitter.condition_of(node).node, [], [])
        out.statements.append(statement)
        for statements, branch in zip(syntax.blocks_of(statement), branches, strict=True):
            with out.nested(statements):
                for pair in zip(results, self._steps(branch.steps, branch.outputs), strict=True):
                    out.assign(*pair)
        for value, proxy in zip(node.outputs, results, strict=True):
            out.define(value, proxy)

    def _while(self, node: CoreNode, *blocks: Function) -> None:
        out, (body,) = self._out, blocks
        count, empty = emitter.count_of(node), emitter.empty_pieces(node)
        ends = [None, *node.outputs[: len(body.inputs)]]
        state = self._started([out.proxy_of(value) for value in values_in(node.inputs)], ends)
        out.code.hints[state[0].node].insert(0, "proceeds")
        pieces = self._new_lists("pieces" for _ in empty)
        statement: ast.While | ast.For = ast.While(state[0].node, [], [])
        if count is not None:
            statement = _for([out.variable()], [syntax.call("range", out.syntax(count))], out)
        out.statements.append(statement)
        with out.nested(statement.body):
            for value, proxy in zip(body.inputs, state[1:], strict=True):
                self._define(value, proxy)
            self._end_iteration(state, pieces, self._steps(body.steps, body.outputs))
        wholes = [call(joined, *pair) for pair in zip(pieces, empty.values(), strict=True)]
        for value, proxy in zip(node.outputs, [*state[1:], *wholes], strict=True):
            out.define(value, proxy)


def _for(items: Sequence[Traced], over: Sequence[ast.expr], out: SourceRecorder) -> ast.For:
    target = out.syntax(items[0] if len(items) == 1 else tuple(items))
    source = over[0] if len(over) == 1 else syntax.call("zip", *over, strict=True)
    return ast.For(target, source, [], [], lineno=0)


def _common_word(values: Sequence[Value]) -> str:
    """What "past.0.key" and "past.1.key" have in common."""
    words = {re.sub(r"[._]?\d+", "", value.name) for value in values}
    word = words.pop()
    return "item" if words or not re.fullmatch(r"[\w.]+", word) else word


def _list_word(values: Sequence[Value]) -> str:
    word = _common_word(values)
    return f"all_{word}" if word.endswith("s") else f"{word}s"


def _singular(name: str, lists: int) -> str:
    """`norms_1` as `norm_1`."""
    word = re.sub(r"(?<=[a-rt-z])s(?=\d|_|$)", "", name)
    return word if lists > 1 or word != name else "layer"
