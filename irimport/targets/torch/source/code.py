"""The statements of a `forward`, and how they are tidied: unused ones go, and short ones merge."""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import torch

from irimport.targets.torch.source import syntax

Fact: TypeAlias = torch.dtype | None
"""What has become of this float type in a module, or with None its device."""

_MAX_CALLS = 5
"""How many calls one statement makes, if they can be apart."""
_MAX_WIDTH = 92
_TELLING = ("query", "key", "value")
"""These names say more than the expressions that they stand for."""


@attrs.define(eq=False)
class Code:
    """A function whose variables have no names yet. Each is one `ast.Name`, wherever it stands.

    Attributes:
        hints: What each variable might be called, the best first.
        slight: The variables whose computation does not count as a call, such as sizes.
        facts: The parameters after `parameters`, with what the caller passes for each.
        dropped: The positions of the function's parameters that the code does not have.
        is_starred: Whether the last parameter takes all further arguments.
    """

    parameters: list[ast.Name] = attrs.Factory(list)
    body: list[ast.stmt] = attrs.Factory(list)
    hints: dict[ast.Name, list[str]] = attrs.Factory(dict)
    slight: set[ast.Name] = attrs.Factory(set)
    facts: dict[ast.Name, Fact] = attrs.Factory(dict)
    dropped: set[int] = attrs.Factory(set)
    is_starred: bool = False

    def variable(self, hints: Iterable[str]) -> ast.Name:
        """A new variable."""
        variable = ast.Name("variable", ast.Load())
        self.hints[variable] = list(hints)
        return variable

    def suggest(self, variable: Any, hints: Iterable[str]) -> None:
        """Add to the hints of `variable`, if it is one."""
        self.hints.get(variable, []).extend(hints)

    def variables(self) -> list[ast.Name]:
        """The parameters, and the variables that are assigned."""
        written = (
            each for statement in syntax.walk(self.body) for each in syntax.writes(statement)
        )
        return [*self.parameters, *self.facts, *written]

    def _read(self) -> set[ast.Name]:
        return {each for statement in syntax.walk(self.body) for each in syntax.reads(statement)}

    def unused_parameters(self) -> set[int]:
        """Their positions."""
        read = self._read()
        return {index for index, each in enumerate(self.parameters) if each not in read}

    def drop_parameters(self, positions: set[int]) -> None:
        """Callers are to leave them out."""
        self.dropped = positions
        self.parameters = [each for i, each in enumerate(self.parameters) if i not in positions]

    def remove_unused(self) -> None:
        """Drop the assignments that no result, check or condition depends on."""
        sources: dict[ast.Name, list[ast.Name]] = collections.defaultdict(list)
        pending = []
        for statement in syntax.walk(self.body):
            if not isinstance(statement, ast.Assign):
                pending += syntax.reads(statement)
            for target, value in _pairs(statement):
                for variable in syntax.names_in(target):
                    sources[variable] += syntax.names_in(value)
        live = set()
        while pending:
            live.add(variable := pending.pop())
            pending += sources.pop(variable, ())
        _keep(self.body, live)
        self.facts = {each: fact for each, fact in self.facts.items() if each in live}

    def inline(self) -> None:
        """Let a result that is read once, in the same block, stand where it is read."""
        statements = list(syntax.walk(self.body))
        uses = collections.Counter(each for s in statements for each in syntax.reads(s))
        assigned = collections.Counter(each for s in statements for each in syntax.writes(s))
        single = {variable for variable in self.hints if uses[variable] == assigned[variable] == 1}
        for block in [self.body, *(inner for s in statements for inner in syntax.blocks_of(s))]:
            self._inline(block, single, _MAX_WIDTH - 4 * (block is not self.body))

    def definition(self, optional: Sequence[ast.Name]) -> ast.FunctionDef:
        """It as a `forward`, once the variables have names. An `optional` one may be None."""
        _drop_idle(self.body)
        match self.body[-2:]:  # Results that are only passed on are not taken apart.
            case [ast.Assign([ast.Tuple(made)], ast.Call() as last), ast.Return(ast.Tuple(given))]:
                if made == given and ast.unparse(last).startswith("self."):
                    self.body[-2:] = [ast.Return(last)]
        names = ["self", *(each.id for each in (*self.parameters, *self.facts))]
        defaults = dict.fromkeys(each.id for each in optional)
        return syntax.function("forward", names, self.body, defaults, is_starred=self.is_starred)

    def _inline(self, block: list[ast.stmt], single: set[ast.Name], width: int) -> None:
        waiting: dict[ast.Name, tuple[ast.Assign, int]] = {}
        merged = set()
        for statement in block:
            field, targets = syntax.read_field(statement), syntax.writes(statement)
            value: Any = getattr(statement, field, None)
            is_slight = getattr(getattr(value, "func", None), "attr", None) == "size"
            calls = int(
                isinstance(value, _COMPUTING) and not is_slight and self.slight.isdisjoint(targets)
            )
            callee = ast.dump(value.func) if isinstance(value, ast.Call) else None
            for variable in filter(waiting.__contains__, syntax.reads(statement)):
                earlier, more = waiting.pop(variable)
                room = width - max(len(", ".join(t.id for t in targets)) + 3, 7)
                is_telling = variable.id in _TELLING and [variable.id] != [t.id for t in targets]
                if not is_telling and _may_merge(value, calls, variable, earlier.value, more, room):
                    value, calls = _Substitute(variable, earlier.value).visit(value), calls + more
                    setattr(statement, field, value)
                    merged.add(earlier)
            # The calls of one module stay in their order, since it may keep statistics.
            if callee and "'self'" in callee:
                waiting = {v: w for v, w in waiting.items() if callee not in ast.dump(w[0].value)}
            if isinstance(statement, ast.Assign) and statement.targets[0] in single:
                waiting[targets[0]] = statement, calls
        block[:] = [statement for statement in block if statement not in merged]


_COMPUTING = ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare


def _may_merge(
    outer: ast.expr, calls: int, variable: ast.Name, inner: ast.expr, more: int, room: int
) -> bool:
    """Whether `inner` reads well in place of `variable` in `outer`. Each makes so many calls."""
    if outer is variable:
        return True
    if isinstance(inner, ast.List) and len(inner.elts) > 2:
        return False
    is_chain = isinstance(outer, ast.Call) and getattr(outer.func, "value", None) is variable
    own = len(ast.unparse(inner))
    whole = len(ast.unparse(outer))
    own += 2 * isinstance(inner, ast.BinOp | ast.UnaryOp | ast.Compare)
    fits = whole + own - len(variable.id) <= room or (not more and own < 12 and whole > room)
    fits = fits or (whole > _MAX_WIDTH + 10 and own < 60)  # Each argument has a line anyway.
    return fits and calls + more <= _MAX_CALLS + is_chain


@attrs.define
class _Substitute(ast.NodeTransformer):
    old: ast.Name
    new: ast.expr

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.new if node is self.old else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_negated = isinstance(node.op, ast.Invert) and node.operand is self.old
        if is_negated and isinstance(new := self.new, ast.Compare) and type(new.ops[0]) is ast.Eq:
            return ast.Compare(new.left, [ast.NotEq()], new.comparators)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_shape = getattr(node.func, "attr", None) == "reshape" and node.args == [self.old]
        if is_shape and isinstance(self.new, ast.Tuple):
            return ast.Call(node.func, self.new.elts, node.keywords)
        return self.generic_visit(node)


def _pairs(statement: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """The targets of an assignment, each with its value. Those of `a, b = c, d` are apart."""
    if not isinstance(statement, ast.Assign):
        return []
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return list(zip(target.elts, value.elts, strict=True))
    return [(target, value)]


def _keep(block: list[ast.stmt], live: set[ast.Name]) -> None:
    kept: list[ast.stmt] = []
    for statement in block:
        for inner in syntax.blocks_of(statement):
            _keep(inner, live)
        if not isinstance(statement, ast.Assign):
            kept.append(statement)
            continue
        pairs = [(t, v) for t, v in _pairs(statement) if not live.isdisjoint(syntax.names_in(t))]
        if len(pairs) > 1:
            kept.append(syntax.assign(*zip(*pairs, strict=True)))
        elif pairs:
            kept.append(_plainly(*pairs[0], live))
    block[:] = kept


def _plainly(target: ast.expr, value: ast.expr, live: set[ast.Name]) -> ast.Assign:
    """One size of a shape is read with `size`. A pair that nothing reads is not taken apart."""
    if isinstance(target, ast.Tuple) and isinstance(pair := target.elts[-1], ast.Tuple):
        target.elts[-1] = pair.elts[0] if live.isdisjoint(pair.elts) else pair
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Attribute) and value.attr == "shape":
        used = [axis for axis, variable in enumerate(target.elts) if variable in live]
        if len(used) == 1:
            size = syntax.call(syntax.attribute(value.value, "size"), *used)
            return syntax.assign(target.elts[used[0]], size)
    return syntax.assign(target, value)


def _drop_idle(block: list[ast.stmt]) -> None:
    """Remove each `x = x`, and give an empty block its `pass`."""

    def is_idle(s: ast.stmt) -> bool:
        is_copy = isinstance(s, ast.Assign) and isinstance(s.value, ast.Name)
        return is_copy and s.value.id == getattr(s.targets[0], "id", None)  # type: ignore[attr-defined]

    block[:] = itertools.filterfalse(is_idle, block)
    for statement in block:
        for inner in syntax.blocks_of(statement):
            _drop_idle(inner)
        if syntax.blocks_of(statement) and not statement.body:  # type: ignore[attr-defined]
            statement.body.append(ast.Pass())  # type: ignore[attr-defined]
