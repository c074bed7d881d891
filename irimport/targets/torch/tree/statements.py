"""A function as lines of Python. Its variables are numbered there, and named later."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
from torch import nn

from irimport.targets.torch.tree.expressions import ATOM, Code, expression
from irimport.targets.torch.tree.layers import layer_of
from irimport.targets.torch.tree.steps import (
    Branch,
    CodeBlock,
    Loop,
    Member,
    Step,
    Stored,
    Variable,
)

MARK = "\0"
"""Stands on both sides of a variable's number. In a string it would be escaped."""

INDENT = " " * 4
_MAX_CALLS = 3
"""How many calls one statement makes, if they can be apart."""

_MAX_WIDTH = 82
_RESULTS = {
    **dict.fromkeys(["add", "sum", "addcmul"], "total"),
    **dict.fromkeys(["mul", "matmul", "linear"], "product"),
    **dict.fromkeys(["div", "truediv", "floordiv"], "quotient"),
    **dict.fromkeys(["cat", "stack"], "joined"),
    **dict.fromkeys(["narrow", "split", "getitem", "select"], "part"),
    **dict.fromkeys(["reshape", "view", "flatten"], "reshaped"),
    **dict.fromkeys(["and_", "or_", "invert", "lt", "le", "eq", "bool"], "flags"),
    "sub": "difference",
    "arange": "positions",
    "permute": "transposed",
    "where": "chosen",
    **dict.fromkeys(["to", "type_as"], "converted"),
    "float_on_cpu": "wide",
    "sizes_in": "sizes",
    "scaled_dot_product_attention": "attended",
}
"""What the result of a function is called, if its own name would not say."""

_SLIGHT = ("size", getattr, range, list, operator.getitem)


@attrs.frozen
class Function:
    """The lines of a `forward`, each variable's hints, and each loop's first and last line."""

    lines: list[str] = attrs.Factory(list)
    hints: list[list[str]] = attrs.Factory(list)
    loops: list[tuple[int, int]] = attrs.Factory(list)


def function_of(
    block: CodeBlock, reach: Callable[[Member | Stored], str], name_of: Callable[[Any], str]
) -> Function:
    """`block` as a `forward`. `reach` says how it gets at what its module holds."""
    printer = _Printer(block, reach, name_of)
    printer.write(0, f"def forward({', '.join(['self', *map(printer.mark, block.inputs)])}):")
    outputs = printer.body(block, 1)
    if outputs or len(printer.function.lines) == 1:
        printer.write(1, f"return {_listed(outputs) or '()'}")
    return printer.function


def _listed(items: Sequence[str]) -> str:
    """Brackets let a long list be wrapped."""
    return f"({', '.join(items)})" if len(items) > 4 else ", ".join(items)


class _Draft(NamedTuple):
    """An expression that may yet become part of another."""

    step: Step
    calls: int
    width: int
    level: int


def _is_size(step: Step) -> bool:
    return any(result.formula for result in step.results)


def _stand_in(variable: Variable) -> str:
    if isinstance(variable, Member):
        return "self." + "".join(variable.path[-1:]).strip("0123456789")
    return variable.hints[0] if variable.dim is not None and variable.hints else "variable"


def _word(step: Step) -> str:
    """What to call the result of `step` if nothing better is free."""
    if step.target is operator.call:
        return str((getattr(step.args[0], "path", ()) or ["output"])[-1])
    word = step.target if isinstance(step.target, str) else getattr(step.target, "__name__", "")
    return _RESULTS.get(word, word)


class _Printer:
    def __init__(
        self,
        block: CodeBlock,
        reach: Callable[[Member | Stored], str],
        name_of: Callable[[Any], str],
    ) -> None:
        self.function = Function()
        self._reach, self._name_of = reach, name_of
        self._numbers: dict[Variable, int] = {}
        self._inlined: dict[Variable, Step] = {}
        self._uses = collections.Counter(v for step in block.walk() for v in step.operands())
        self._uses.update(output for each in block.blocks() for output in each.outputs)

    def write(self, depth: int, text: str) -> None:
        self.function.lines.append(INDENT * depth + text)

    def mark(self, variable: Variable, *more: str) -> str:
        if variable not in self._numbers:
            self._numbers[variable] = len(self.function.hints)
            hints = [hint for hint in variable.hints if not (more and hint == "residual")]
            hints += variable.home[-1:] if isinstance(variable, Stored) else more
            self.function.hints.append(hints)
        return f"{MARK}{self._numbers[variable]}{MARK}"

    def _code(self, variable: Variable) -> Code:
        if variable in self._inlined:
            return expression(self._inlined[variable], self._code, self._name_of)
        if isinstance(variable, Member | Stored) and variable not in self._numbers:
            return Code(self._reach(variable))
        return Code(self.mark(variable))

    def _inline(self, block: CodeBlock) -> None:
        """Let a result that is read once, in the same block, stand where it is read."""
        waiting: dict[Variable, _Draft] = {}
        for step in [*block.steps, Step(list, [block.outputs], [])]:
            is_call = not (step.blocks or step.target in _SLIGHT or _is_size(step))
            calls, text = int(is_call), self._guess(step)
            for place, operand in enumerate(step.operands()):
                if (draft := waiting.get(operand)) is None:
                    continue
                is_chain = place == 0 and isinstance(step.target, str)
                width = len(text.text) + draft.width - len(_stand_in(operand))
                fits = width <= _MAX_WIDTH or (not draft.calls and draft.width < 20)
                fits = fits and calls + draft.calls <= _MAX_CALLS + is_chain
                if (fits and (draft.level == ATOM or not is_chain)) or (
                    len(text.text) < 16 and not is_call
                ):
                    self._inlined[operand] = draft.step
                    calls, text = calls + draft.calls, Code(" " * width, text.level)
            is_plain = not (step.blocks or step.unpacks or (step.is_needed and step.target is list))
            if is_plain and len(step.results) == 1 and self._uses[step.results[0]] == 1:
                waiting[step.results[0]] = _Draft(step, calls, len(text.text), text.level)

    def _guess(self, step: Step) -> Code:
        """Something as wide as `step` will be. Like layers must come out alike, so not by names."""
        if step.blocks:
            return Code("")
        return expression(step, lambda variable: Code(_stand_in(variable)), self._name_of)

    def body(self, block: CodeBlock, depth: int) -> list[str]:
        """Write the statements of `block`, and return the expressions of its outputs."""
        self._inline(block)
        for step in block.steps:
            if isinstance(step, Branch):
                self._branch(step, depth)
            elif isinstance(step, Loop):
                self._loop(step, depth)
            elif not (step.results and self._inlined.get(step.results[0]) is step):
                self._assign(step, depth)
        return [self._code(output).text for output in block.outputs]

    def _assign(self, step: Step, depth: int) -> None:
        text = expression(step, self._code, self._name_of).text
        if any(self._uses[result] for result in step.results):
            names = [self.mark(result, _word(step)) for result in step.results]
            if (layer := layer_of(step)) and layer.class_ is nn.LSTM:
                names[1:] = [f"({', '.join(names[1:])})"]
            single = step.unpacks and len(names) == 1
            text = f"{f'({names[0]},)' if single else _listed(names)} = {text}"
        self.write(depth, text)

    def _branch(self, step: Branch, depth: int) -> None:
        (condition,) = step.args
        heads = f"if {self._code(condition).text}:", "else:"
        for head, block in zip(heads, step.blocks, strict=True):
            if head == "else:" and not (block.steps or block.outputs):
                return
            self.write(depth, head)
            for result, text in zip(step.results, self.body(block, depth + 1), strict=True):
                self.write(depth + 1, f"{self.mark(result)} = {text}")
            if not (block.steps or block.outputs):
                self.write(depth + 1, "pass")

    def _loop(self, step: Loop, depth: int) -> None:
        (body,), count = step.blocks, len(step.state)
        items, state = body.inputs[: len(step.args)], body.inputs[len(step.args) :]
        for variable, start, end in zip(state, step.state, step.results, strict=False):
            text = self._code(start).text
            self.write(depth, f"{self.mark(variable, *end.hints, 'state')} = {text}")
            self._numbers[end] = self._numbers[variable]
        for pieces in step.results[count:]:
            self.write(depth, f"{self.mark(pieces)} = []")
        first, over = len(self.function.lines), [self._code(each).text for each in step.args]
        source = f"zip({', '.join(over)}, strict=True)" if len(over) > 1 else "".join(over)
        names = ", ".join(map(self.mark, items))
        self.write(depth, f"for {names} in {source}:" if over else f"while {self.mark(state[0])}:")
        following = body.outputs[:count]
        last = body.steps[-1] if body.steps else None
        if (
            last
            and last.unpacks
            and set(body.outputs) <= set(last.results)
            and len(set(following)) == count
        ):
            for variable, result in zip(state, following, strict=True):
                self._numbers[result] = self._numbers[variable]
        texts = self.body(body, depth + 1)
        for pieces, text in zip(step.results[count:], texts[count:], strict=True):
            self.write(depth + 1, f"{self.mark(pieces)}.append({text})")
        pairs = zip(map(self.mark, state), texts, strict=False)
        if changed := [(name, text) for name, text in pairs if name != text]:
            names_, values = zip(*changed, strict=True)
            self.write(depth + 1, f"{_listed(names_)} = {_listed(values)}")
        if len(self.function.lines) == first + 1:
            self.write(depth + 1, "pass")
        self.function.loops.append((first, len(self.function.lines) - 1))
