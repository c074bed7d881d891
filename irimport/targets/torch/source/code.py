"""The statements of a `forward`, and how they are tidied: unused ones go, and short ones merge."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterable
from typing import Any

import attrs

from irimport.targets.torch.source import syntax

_MAX_CALLS = 3
"""How many calls one statement makes, if they can be apart."""
_MAX_WIDTH = 82


@attrs.define(eq=False)
class Code:
    """A function whose variables have no names yet. Each is one `ast.Name`, wherever it stands.

    Attributes:
        hints: What each variable might be called, the best first.
        slight: The variables whose computation does not count as a call, such as sizes.
    """

    parameters: list[ast.Name] = attrs.Factory(list)
    body: list[ast.stmt] = attrs.Factory(list)
    hints: dict[ast.Name, list[str]] = attrs.Factory(dict)
    slight: set[ast.Name] = attrs.Factory(set)

    def variable(self, hints: Iterable[str]) -> ast.Name:
        """A new variable."""
        variable = ast.Name("variable", ast.Load())
        self.hints[variable] = list(hints)
        return variable

    def suggest(self, variable: Any, hints: Iterable[str]) -> None:
        """Add to the hints of `variable`, if it is one."""
        self.hints.get(variable, []).extend(hints)

    def outline(self) -> str:
        """Text that is equal for functions that differ only in what their variables are called."""
        used = (
            each for s in syntax.walk(self.body) for each in (*syntax.reads(s), *syntax.writes(s))
        )
        for number, variable in enumerate(dict.fromkeys([*self.parameters, *used])):
            variable.id = f"v{number}" if variable in self.hints else variable.id
        return f"{len(self.parameters)}{ast.dump(ast.Module(self.body, []))}"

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

    def inline(self) -> None:
        """Let a result that is read once, in the same block, stand where it is read."""
        statements = list(syntax.walk(self.body))
        uses = collections.Counter(each for s in statements for each in syntax.reads(s))
        assigned = collections.Counter(each for s in statements for each in syntax.writes(s))
        for variable, hints in self.hints.items():
            variable.id = hints[0][:16] if "size" in hints else "variable"
        single = {variable for variable in self.hints if uses[variable] == assigned[variable] == 1}
        for block in [self.body, *(inner for s in statements for inner in syntax.blocks_of(s))]:
            self._inline(block, single)

    def _inline(self, block: list[ast.stmt], single: set[ast.Name]) -> None:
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
                if _may_merge(value, calls, variable, earlier.value, more):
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


def _may_merge(outer: ast.expr, calls: int, variable: ast.Name, inner: ast.expr, more: int) -> bool:
    """Whether `inner` reads well in place of `variable` in `outer`. Each makes so many calls."""
    if outer is variable:
        return True
    if isinstance(inner, ast.List) and len(inner.elts) > 2:
        return False
    is_chain = isinstance(outer, ast.Call) and getattr(outer.func, "value", None) is variable
    if is_chain and isinstance(inner, ast.BinOp | ast.UnaryOp | ast.Compare):
        return False
    own = len(ast.unparse(inner))
    fits = len(ast.unparse(outer)) + own - len(variable.id) <= _MAX_WIDTH or (not more and own < 20)
    return fits and calls + more <= _MAX_CALLS + is_chain


@attrs.define
class _Substitute(ast.NodeTransformer):
    old: ast.Name
    new: ast.expr

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.new if node is self.old else node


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
    """One size of a shape is read with `size`."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Attribute) and value.attr == "shape":
        used = [axis for axis, variable in enumerate(target.elts) if variable in live]
        if len(used) == 1:
            size = syntax.call(syntax.attribute(value.value, "size"), *used)
            return syntax.assign(target.elts[used[0]], size)
    return syntax.assign(target, value)
