"""Cutting a long `forward` into methods, at the places where the fewest variables are in use."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Sequence

from irimport.targets.torch.source import syntax

_MAX_LINES = 55
_METHOD_LINES = 45
_METHOD_COST = 6
"""A method is worth as much as so many variables that need not be passed."""


def in_methods(forward: ast.FunctionDef, variables: Collection[str]) -> list[ast.stmt]:
    """`forward`, and after it the methods that it then calls in turn."""
    *body, last = forward.body
    lines = [sum(map(_lines, syntax.walk([statement]))) for statement in body]
    if sum(lines) + _lines(last) <= _MAX_LINES or not isinstance(last, ast.Return):
        return [forward]
    live = [_names(syntax.reads(last), variables)]
    for statement in reversed(body):
        live.append(_needed([statement], live[-1], variables))
    live.reverse()
    calls: list[ast.stmt] = []
    methods: list[ast.stmt] = []
    for start, end in itertools.pairwise(_cuts(lines, live)):
        part, name = body[start:end], f"_stage_{len(methods) + 1}"
        given = sorted(live[end] & _written(part, variables))
        taken = sorted(live[start] & _read(part, variables).union(given))
        results = syntax.literal(tuple(map(syntax.name, given)))
        results = results.elts[0] if len(given) == 1 else results
        called = syntax.call(f"self.{name}", *map(syntax.name, taken))
        calls.append(syntax.assign(results, called) if given else ast.Expr(called))
        ending = [ast.Return(results)] if given else []
        methods.append(syntax.function(name, ["self", *taken], [*part, *ending]))
    if len(methods) < 2:
        return [forward]
    forward.body = [*calls, last]
    return [forward, *methods]


def _needed(block: Sequence[ast.stmt], later: set[str], variables: Collection[str]) -> set[str]:
    """The variables that must have a value before `block`, if those in `later` must after it."""
    for statement in reversed(block):
        written = _names(syntax.writes(statement), variables)
        inner = [_needed(each, later, variables) for each in syntax.blocks_of(statement)]
        if isinstance(statement, ast.If):
            later = inner[0] | inner[1]
        else:  # A loop may have no iteration.
            later = later | (inner[0] - written) if inner else later - written
        later = later | _names(syntax.reads(statement), variables)
    return later


def _cuts(lines: Sequence[int], live: Sequence[Collection[str]]) -> list[int]:
    """Where the methods start, and where the last ends."""
    best = [(0, 0)]
    for end in range(1, len(lines) + 1):
        lengths = itertools.accumulate(lines[start] for start in reversed(range(end)))
        count = sum(1 for _ in itertools.takewhile(lambda n: n <= _METHOD_LINES, lengths))
        cost, start = min((best[start][0], start) for start in range(end - max(count, 1), end))
        best.append((cost + len(live[end]) + _METHOD_COST, start))
    cuts = [len(lines)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    return cuts[::-1]


def _lines(statement: ast.stmt) -> int:
    """About how many the formatter gives it, apart from the statements inside it."""
    if syntax.blocks_of(statement):
        return 2
    width = len(ast.unparse(statement))
    return 1 if width <= 92 else 3 if width <= 120 else width // 20


def _names(found: Sequence[ast.Name], variables: Collection[str]) -> set[str]:
    return {name.id for name in found if name.id in variables}


def _read(block: Sequence[ast.stmt], variables: Collection[str]) -> set[str]:
    return _names([name for each in syntax.walk(block) for name in syntax.reads(each)], variables)


def _written(block: Sequence[ast.stmt], variables: Collection[str]) -> set[str]:
    return _names([name for each in syntax.walk(block) for name in syntax.writes(each)], variables)
