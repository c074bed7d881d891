"""A function of the module tree as the statements of a `forward`."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Expr, dims
from irimport.modules import Call, Control, Function, Layer, Repeat, recurrent
from irimport.modules.signatures import results_of, sizes_of
from irimport.modules.tree import Argument, Path, Step, values_in
from irimport.targets.target import Target
from irimport.targets.torch import emitter
from irimport.targets.torch.aliases import owning_memory
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.recorder import Traced, call
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.caches import Cache, cache_among
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.hints import result_word
from irimport.targets.torch.source.idioms import idiom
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
        out = self._out
        with out.active():
            if self._members.path:
                self._take(function.inputs)
                for dim in function.sizes:
                    out.assume(dim, size := out.variable(*size_hints(dim)))
                    out.add_parameter(size)
                results = self._steps(function.steps, function.outputs)
            else:
                self._prepare_inputs(function)
                results = self._outputs(function, self._steps(function.steps, function.outputs))
            if results or not (self._members.path and out.statements):
                is_one = len(results) == 1 and not isinstance(results[0], ast.Starred)
                out.statements.append(ast.Return(out.syntax(results[0] if is_one else (*results,))))
        out.code.remove_unused()
        return out.code

    def _take(self, arguments: Sequence[Argument]) -> None:
        pairs = list(zip(arguments, self._variables(arguments), strict=True))
        for argument, proxy in pairs:
            self._out.add_parameter(proxy, argument)
        for argument, proxy in pairs:
            self._define(argument, proxy)

    def _take_cache(self, cache: Cache, later: Sequence[Value]) -> dict[Any, Traced]:
        """A starred parameter for `cache` and the `later` inputs. Returns the lists in it."""
        out, values = self._out, cache.values
        word = os.path.commonprefix([value.name for value in values]).rstrip("._0123456789")  # noqa: RUF071
        starred = whole = out.variable(word or "cache")
        if later:
            starred, others = out.variable("inputs"), self._variables(later)
            out.assign((ast.Starred(whole.node), *others), starred)
            for value, proxy in zip(later, others, strict=True):
                out.define(value, proxy)
        out.add_parameter(starred)
        out.code.is_starred, count = True, len(cache.lists)
        self._define(values, whole)
        for index, own in enumerate(cache.lists):
            self._lists[own] = whole[index::count] if cache.take_turns else self._read(own)
            out.code.suggest(self._lists[own].node, [self._list_word(own)])
        return dict(self._lists)

    def _prepare_inputs(self, function: Function) -> None:
        out, inputs = self._out, values_in(function.inputs)
        cache = cache_among(inputs, self._members.tree) if self._members.context.packs else None
        self._take(inputs[: cache.start if cache else None])
        lists = self._take_cache(cache, inputs[cache.end :]) if cache else {}
        record_checks(out, inputs, lists)
        layers = (each for each in self._members.tree.modules.values() if isinstance(each, Layer))
        # Layers hand the order of their input in memory on, so it is put right once.
        is_guarded = any(needs_standard_strides(layer.node) for layer in layers)
        for value in inputs:
            given = emitter.as_input(value, out.proxy_of(value))
            if is_guarded and len(getattr(value.type, "shape", None) or ()) in (4, 5):
                given = with_standard_strides(given, value)
            if given is not out.proxy_of(value):
                out.define(value, given)
                self._lists = {own: each for own, each in self._lists.items() if value not in own}
        names = {name for dim in function.sizes if isinstance(dim, Expr) for name in dim.symbols}
        for symbol in map(dims.symbol, sorted(names)):
            if not out.has(symbol):
                out.assume(symbol, emitter.size_in_containers(symbol, inputs))

    def _outputs(self, function: Function, results: Sequence[Traced]) -> list[Any]:
        """Those of the model. A cache is returned from its lists."""
        owning = owning_memory(values_in(function.outputs), results)
        if cache := cache_among(values_in(function.outputs), self._members.tree):
            part = slice(cache.start, cache.end)
            if all(a is b for a, b in zip(owning[part], results[part], strict=True)):
                owning[part] = cache.starred([self._read(each).node for each in cache.lists])
        return owning

    def _variables(self, arguments: Iterable[Argument]) -> list[Traced]:
        return [
            self._out.variable(*[] if isinstance(each, Value) else [self._list_word(each)])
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
        for whole, held in self._lists.items():
            start = whole.index(argument[0]) if argument[0] in whole else len(whole)
            if whole[start : (end := start + len(argument))] == argument:
                return held[start or None : end if end < len(whole) else None]
        parts, rest = [], argument
        while rest:  # A list that a loop has filled is starred.
            own = next((each for each in self._lists if rest[: len(each)] == each), None)
            parts.append(ast.Starred(self._lists[own].node) if own else self._out.proxy_of(rest[0]))
            rest = rest[len(own) if own else 1 :]
        self._out.assign(items := self._out.variable(self._list_word(argument)), parts)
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
                    results = idiom(self._out, step)
                    results = emitter.results_of(step, self._target) if results is None else results
                for value, proxy in zip(step.outputs, results, strict=True):
                    self._out.define(value, proxy)
        return [self._read(each) for each in outputs]

    def _call(self, step: Call, results: Sequence[Traced]) -> None:
        out, module = self._out, self._members.tree[step.path]
        arguments = [*map(self._read, step.inputs), *map(out.size, step.sizes)]
        if (code := self._members.context.forwards.get(step.path)) is not None:
            arguments = [each for index, each in enumerate(arguments) if index not in code.dropped]
            arguments += map(out.fact, code.facts.values())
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
            out.code.suggest(proxy.node, [result_word(step.path)])

    def _repeat(self, loop: Repeat) -> None:
        out, body, count = self._out, loop.body, len(loop.state)
        for dim in sizes_of(loop):
            out.size(dim)
        over = [self._members.reach_items(paths) for paths in loop.callees.values()]
        over += [self._read(column).node for column in loop.items]
        state = self._started([out.proxy_of(value) for value in loop.state], loop.results)
        collected = self._new_lists(self._list_word(column) for column in loop.collected)
        callees = {
            path: out.variable(_singular(path[-2], len(loop.callees))) for path in loop.callees
        }
        items = [out.variable(self._item_word(column)) for column in loop.items]
        targets = [*callees.values(), *items] or [out.variable()]
        statement = _for(targets, over or [syntax.call("range", loop.count)], out)
        out.statements.append(statement)
        self._callees |= {path: proxy.node for path, proxy in callees.items()}
        with out.nested(statement.body):
            for pair in zip(body.steps, loop.unrolled, strict=False):
                out.name_like(*(values_in(results_of(step)) for step in pair))
            for value, proxy in zip(body.inputs, [*state, *items], strict=True):
                self._define(value, proxy)
            *first, last = body.steps
            if isinstance(last, Call) and not first:
                words = dict(
                    zip(body.outputs[count:], map(self._item_word, loop.collected), strict=True)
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

    def _item_word(self, values: Sequence[Value]) -> str:
        """What the model calls them, if they are among its inputs or outputs."""
        graph, hints = self._members.tree.graph, self._out.hints_of(values[0])
        if values[0] in graph.inputs or values[0] in graph.outputs:
            return _common_word(values)
        return "feature" if hints[:1] == ["hidden"] else [*hints, "item"][0]

    def _list_word(self, values: Sequence[Value]) -> str:
        word = self._item_word(values)
        return f"all_{word}" if word.endswith("s") else f"{word}s"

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
    word = words.pop().replace("past_key_values", "past")
    return "item" if words or not re.fullmatch(r"[\w.]+", word) else word


def _singular(name: str, lists: int) -> str:
    """`norms_1` as `norm_1`."""
    word = re.sub(r"(?<=[a-rt-z])s(?=\d|_|$)", "", name)
    return word if lists > 1 or word != name else "layer"
