"""A pattern: an expression to look for, and a function that emits what takes its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport.core.graph import CoreNode, NotStaticError, Value
from irimport.core.op import AnyOp
from irimport.ir import TensorType
from irimport.ir.errors import IRImportError, OperandError, RuleError
from irimport.passes.rewrite.expressions import Expression, Match, Origin, origin_of


@attrs.frozen(eq=False)
class Pattern:
    """A rewrite of graphs. Make one with the decorator `rewrite`."""

    _expression: Expression
    _replace: Callable[..., Value | None]
    _shared: bool
    _arguments: Sequence[str]

    def _emit(self, match: Match) -> Value | None:
        try:
            result = self._replace(**{name: match.captures.get(name) for name in self._arguments})
        except (OperandError, NotStaticError):
            return None
        except IRImportError:
            raise
        except Exception as error:
            raise RuleError(f"{self} failed: {type(error).__name__}: {error}") from error
        if result is not None and not isinstance(result, Value):
            raise RuleError(f"{self} returns a {type(result).__name__}, not a Value or None")
        return result

    def __str__(self) -> str:
        return f"pattern {self._replace.__name__}"


def rewrite(
    expression: Expression, *, shared: bool = False
) -> Callable[[Callable[..., Value | None]], Pattern]:
    """A decorator that makes a pattern of the function that replaces `expression`.

    The function gets the captures that it names, with None for one of an alternative that was not
    taken. It emits ops and returns the result, or None to decline. The match is also declined if
    those ops reject their operands, or if the result would have another dtype or shape.

    Args:
        expression: What to look for.
        shared: Whether to rewrite even where something else reads a value inside the match.
    """
    if not expression.roots:
        raise RuleError("a pattern must end in an op, not in any value")

    def decorate(replace: Callable[..., Value | None]) -> Pattern:
        arguments = tuple(inspect.signature(replace).parameters)
        if unknown := set(arguments) - expression.names:
            raise RuleError(f"pattern {replace.__name__}: nothing captures {min(unknown)}")
        return Pattern(expression, replace, shared, arguments)

    return decorate


def _is_self_contained(match: Match, root: Value) -> bool:
    nodes = set(match.nodes)
    inside = [value for node in nodes for value in node.inputs]
    for node in nodes:
        result = node.outputs[0]
        if result is not root and match.uses.get(result) != inside.count(result):
            return False
    return True


PatternFamily: TypeAlias = Callable[[AnyOp], Iterable[Pattern]]
"""Gives the patterns that end in an op, from its traits."""


class PatternTable:
    """Finds the patterns worth trying on a node, given the ops that have come before it."""

    def __init__(self, patterns: Iterable[Pattern | PatternFamily]) -> None:
        self._patterns = list(patterns)
        self._seen: dict[AnyOp, list[Pattern]] = {}
        self._by_root: dict[AnyOp, list[Pattern]] = {}
        self._by_origins: dict[tuple[Origin, ...], list[Pattern]] = {}

    def candidates(self, node: CoreNode) -> Collection[Pattern]:
        """The patterns, in order, that may match `node`. Ask for every node, in running order."""
        op = node.op
        patterns = self._by_root.get(op)
        if patterns is None:
            patterns = self._by_root[op] = self._ending_in(op)
        if not patterns:
            return ()
        origins: list[Origin] = [op]
        for operand in node.inputs:
            origins.append(origin_of(operand))
        key = tuple(origins)
        fitting = self._by_origins.get(key)
        if fitting is None:
            fitting = self._by_origins[key] = _allowing(patterns, op, origins[1:])
        admitted = []
        for pattern in fitting:
            if pattern._expression.admits(node.outputs[0]):
                admitted.append(pattern)
        return admitted

    def _ending_in(self, op: AnyOp) -> list[Pattern]:
        if op not in self._seen:  # More patterns may be possible from here on.
            self._seen[op] = [
                pattern
                for entry in self._patterns
                for pattern in ([entry] if isinstance(entry, Pattern) else entry(op))
                if op in (pattern._expression.roots or ())
            ]
            self._by_root.clear()
            self._by_origins.clear()
        return [p for p in self._seen[op] if p._expression.is_possible(self._seen)]


def _allowing(patterns: Iterable[Pattern], op: AnyOp, origins: Sequence[Origin]) -> list[Pattern]:
    return [pattern for pattern in patterns if pattern._expression.allows_operands(op, origins)]


def matches_of(pattern: Pattern, root: Value, uses: Mapping[Value | None, int]) -> Iterator[Match]:
    """Each way in which `pattern` fits the nodes that end in `root`. Nothing is emitted."""
    if isinstance(root.type, TensorType) and not root.has_rank:
        return  # Equal types would not show that the shapes are equal.
    for match in pattern._expression.matches(root, Match({}, (), uses)):
        if pattern._shared or _is_self_contained(match, root):
            yield match


def replacement(pattern: Pattern, match: Match, root: Value) -> Value | None:
    """Emit what takes the place of `root`. None if the pattern declines, or it does not fit."""
    result = pattern._emit(match)
    fits = result and (result.type is root.type or result.type == root.type)
    return result if fits and result is not root else None


def mentions(pattern: Pattern, op: AnyOp) -> bool:
    """Whether `pattern` looks for `op`."""
    whole = pattern._expression
    return any(op in (part.roots or ()) for part in (whole, *(p for p, _ in whole._parts())))
