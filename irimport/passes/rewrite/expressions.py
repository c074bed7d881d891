"""Expressions that describe a piece of a graph, and finding every way that one fits a value."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.core.signature import REQUIRED
from irimport.ir import DType
from irimport.ir.errors import RuleError


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Match:
    """A match so far: what is captured, the nodes that it covers, and how often values are read."""

    captures: Mapping[str, Any]
    nodes: tuple[CoreNode, ...]
    uses: Mapping[Value | None, int]

    def capturing(self, name: str, found: Any) -> Iterable[Match]:
        """This match with `found` captured, unless `name` stands for something else already."""
        if name not in self.captures:
            return (Match({**self.captures, name: found}, self.nodes, self.uses) if name else self,)
        return (self,) if _same(self.captures[name], found) else ()

    def covering(self, *nodes: CoreNode) -> Match:
        """This match with `nodes` as part of it."""
        return Match(self.captures, self.nodes + nodes, self.uses)


def _same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def scalar_of(value: Value | None) -> float | None:
    """The one element of a constant that has no other, if it is a real number or a bool."""
    if value is None or value.known is None or value.known.size != 1:
        return None
    dtype, item = value.dtype, value.known.item()
    if dtype.is_float:
        return float(item)
    return int(item) if dtype.is_integer or dtype is DType.BOOL else None


Origin: TypeAlias = AnyOp | Literal["scalar"] | None
"""A value at a glance: a constant of one element, or else the op that makes it, if any does."""


def origin_of(value: Value | None) -> Origin:
    """The origin of `value`."""
    if value is None:
        return None
    if value.known is not None and value.known.size == 1:
        return "scalar"
    return value.producer.op if value.producer else None


class Expression(abc.ABC):
    """Describes how a value is computed. `a | b` matches either, and tries `a` first."""

    __slots__ = ()

    @abc.abstractmethod
    def matches(self, value: Any, match: Match) -> Iterable[Match]:
        """Each way to extend `match` so that this describes `value`."""

    def admits(self, value: Any) -> bool:  # noqa: ARG002
        """A quick test that every value that matches passes."""
        return True

    def allows(self, origin: Origin) -> bool:
        """Whether a value of `origin` could match."""
        return self.roots is None or origin == "scalar" or origin in self.roots

    def allows_operands(self, op: AnyOp, origins: Sequence[Origin]) -> bool:  # noqa: ARG002
        """Whether the result of `op` on operands of `origins` could match."""
        return True

    def is_possible(self, among: Collection[AnyOp]) -> bool:  # noqa: ARG002
        """Whether a graph that has only these ops could hold a match."""
        return True

    @property
    def roots(self) -> frozenset[AnyOp] | None:
        """The ops that may produce a value that matches; None if it need not be produced."""
        return None

    @property
    @abc.abstractmethod
    def names(self) -> frozenset[str]:
        """All that a match may capture."""

    @property
    def _size(self) -> int:
        """The most nodes that a match may cover."""
        return 0

    def _parts(self) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
        """Each expression inside that covers a node, with the ops that may read that node."""
        return iter(())

    def named(self, name: str) -> Expression:
        """This expression, with the value that it matches captured as `name`."""
        return _Named(self, name)

    def __or__(self, other: Expression) -> Expression:
        return _Either(self, other)


@attrs.frozen
class _Var(Expression):
    name: str

    def matches(self, value: Any, match: Match) -> Iterable[Match]:
        return match.capturing(self.name, value)

    @property
    def names(self) -> frozenset[str]:
        return frozenset({self.name})


@attrs.frozen
class _Number(_Var):
    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if (found := scalar_of(value)) is not None:
            yield from match.capturing(self.name, found)

    def admits(self, value: Any) -> bool:
        return value is not None and value.known is not None

    def allows(self, origin: Origin) -> bool:
        return origin == "scalar"


@attrs.frozen
class _Literal(Expression):
    number: float | None
    _rounded: dict[DType, float] = attrs.field(factory=dict, init=False)

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if self.admits(value):
            yield match

    def admits(self, value: Any) -> bool:
        if value is None or self.number is None:
            return value is self.number
        if value.known is None or (found := scalar_of(value)) is None:
            return False
        if isinstance(found, int):
            return found == self.number
        wanted = self._as(value.dtype, self.number)
        return found == wanted and math.copysign(1, found) == math.copysign(1, wanted)

    def allows(self, origin: Origin) -> bool:
        return origin == (None if self.number is None else "scalar")

    def _as(self, dtype: DType, number: float) -> float:
        if dtype not in self._rounded:
            low, high = dtype.finite_range
            fits = low <= number <= high
            self._rounded[dtype] = float(np.asarray(number, dtype.numpy)) if fits else number
        return self._rounded[dtype]

    @property
    def names(self) -> frozenset[str]:
        return frozenset()


@attrs.frozen
class _Named(Expression):
    inner: Expression
    name: str

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        for captured in match.capturing(self.name, value):
            yield from self.inner.matches(value, captured)

    def admits(self, value: Any) -> bool:
        return self.inner.admits(value)

    def allows(self, origin: Origin) -> bool:
        return self.inner.allows(origin)

    def allows_operands(self, op: AnyOp, origins: Sequence[Origin]) -> bool:
        return self.inner.allows_operands(op, origins)

    def is_possible(self, among: Collection[AnyOp]) -> bool:
        return self.inner.is_possible(among)

    @property
    def roots(self) -> frozenset[AnyOp] | None:
        return self.inner.roots

    @property
    def names(self) -> frozenset[str]:
        return self.inner.names | {self.name}

    @property
    def _size(self) -> int:
        return self.inner._size

    def _parts(self) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
        return self.inner._parts()


@attrs.frozen
class _Either(Expression):
    """Alternatives nest deeply, so those that may fit are looked up by the value's op."""

    first: Expression
    second: Expression
    _rootless: list[Expression] = attrs.field(init=False, eq=False, factory=list)
    _by_op: dict[AnyOp, list[Expression]] = attrs.field(init=False, eq=False, factory=dict)
    _names: frozenset[str] = attrs.field(init=False, eq=False)

    @_names.default
    def _captured(self) -> frozenset[str]:
        return self.first.names | self.second.names

    def __attrs_post_init__(self) -> None:
        parts = list(self._alternatives())
        self._rootless.extend(p for p in parts if p.roots is None)
        for op in {op for p in parts for op in p.roots or ()}:
            self._by_op[op] = [p for p in parts if p.roots is None or op in p.roots]

    def _alternatives(self) -> Iterator[Expression]:
        for part in (self.first, self.second):
            yield from part._alternatives() if isinstance(part, _Either) else [part]

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        for part in self._by_op.get(value and value.producer and value.producer.op, self._rootless):
            yield from part.matches(value, match)

    def admits(self, value: Any) -> bool:
        for part in self._by_op.get(value and value.producer and value.producer.op, self._rootless):
            if part.admits(value):
                return True
        return False

    def allows(self, origin: Origin) -> bool:
        return self.first.allows(origin) or self.second.allows(origin)

    def allows_operands(self, op: AnyOp, origins: Sequence[Origin]) -> bool:
        return any(part.allows_operands(op, origins) for part in (self.first, self.second))

    def is_possible(self, among: Collection[AnyOp]) -> bool:
        return self.first.is_possible(among) or self.second.is_possible(among)

    @property
    def roots(self) -> frozenset[AnyOp] | None:
        return None if self._rootless else frozenset(self._by_op)

    @property
    def names(self) -> frozenset[str]:
        return self._names

    @property
    def _size(self) -> int:
        return max(self.first._size, self.second._size)

    def _parts(self) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
        return itertools.chain(self.first._parts(), self.second._parts())


@attrs.frozen
class _Call(Expression):
    op: AnyOp
    orders: Sequence[Sequence[Expression]]
    params: Mapping[str, Any]
    _demands: Sequence[Sequence[tuple[int, Expression]]] = attrs.field(init=False, eq=False)

    @_demands.default
    def _particular_operands(self) -> Sequence[Sequence[tuple[int, Expression]]]:
        """For each order, the operands that not every value fits, by position."""
        return [[(i, e) for i, e in enumerate(each) if type(e) is not _Var] for each in self.orders]

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        node = None if value is None else value.producer
        if node is None or node.op is not self.op or len(node.inputs) != len(self.orders[0]):
            return
        for name, wanted in self.params.items():
            if isinstance(wanted, _Var):
                if not (captured := [*wanted.matches(self._held(node, name), match)]):
                    return
                (match,) = captured
            elif not _same(self._held(node, name), self._canonical(name, wanted, node)):
                return
        match = match.covering(node)
        for operands in self.orders:
            yield from match_each(operands, node.inputs, match)

    def _held(self, node: CoreNode, name: str) -> Any:
        return node.params.get(name, self.op.signature.parameters[name].default)

    def _canonical(self, name: str, wanted: Any, node: CoreNode) -> Any:
        """A node holds its axes counted from the start."""
        if wanted is None or not self.op.signature.parameters[name].is_axis:
            return wanted
        rank = node.inputs[0].rank  # type: ignore[union-attr]
        if isinstance(wanted, int):
            return wanted + rank * (wanted < 0)
        return tuple(axis + rank * (axis < 0) for axis in wanted)

    def admits(self, value: Any) -> bool:
        node = None if value is None else value.producer
        if node is None or node.op is not self.op or len(node.inputs) != len(self.orders[0]):
            return False
        inputs = node.inputs
        for demands in self._demands:
            for index, operand in demands:
                if not operand.admits(inputs[index]):
                    break
            else:
                return True
        return False

    def allows_operands(self, op: AnyOp, origins: Sequence[Origin]) -> bool:
        return op is self.op and any(
            all(operand.allows(origin) for operand, origin in zip(operands, origins, strict=False))
            for operands in self.orders
        )

    def is_possible(self, among: Collection[AnyOp]) -> bool:
        return self.op in among and all(operand.is_possible(among) for operand in self.orders[0])

    @property
    def roots(self) -> frozenset[AnyOp]:
        return frozenset({self.op})

    @property
    def names(self) -> frozenset[str]:
        parts = [*self.orders[0], *(p for p in self.params.values() if isinstance(p, _Var))]
        return frozenset().union(*(part.names for part in parts))

    @property
    def _size(self) -> int:
        return 1 + sum(operand._size for operand in self.orders[0])

    def _parts(self) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
        return parts_among(self.orders[0], self.roots)


def parts_among(
    operands: Iterable[Expression], readers: frozenset[AnyOp]
) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
    """Those of `operands` that cover a node, which one of `readers` reads, and their own parts."""
    for operand in operands:
        if operand.roots:
            yield operand, readers
            yield from operand._parts()
        elif isinstance(operand, _Either):  # One of the alternatives is any value.
            yield from parts_among([operand.first, operand.second], readers)
        elif isinstance(operand, _Named):
            yield from parts_among([operand.inner], readers)
        else:
            yield from operand._parts()


def match_each(
    expressions: Sequence[Expression], values: Sequence[Value | None], match: Match
) -> Iterator[Match]:
    """Each way to extend `match` so that every expression describes the value in its place."""
    if not expressions:
        yield match
    elif len(expressions) == 1:
        yield from expressions[0].matches(values[0], match)
    elif len(expressions) == 2:
        for extended in expressions[0].matches(values[0], match):
            yield from expressions[1].matches(values[1], extended)
    else:
        for extended in expressions[0].matches(values[0], match):
            yield from match_each(expressions[1:], values[1:], extended)


def var(name: str = "") -> Expression:
    """Any operand or parameter, captured as `name`. One name is the same thing wherever it is."""
    return _Var(name)


def number(name: str) -> Expression:
    """A constant of one element, captured as a Python number."""
    return _Number(name)


def literal(number: float) -> Expression:
    """A constant whose one element is `number`."""
    return _Literal(number)


def any_call(op: AnyOp, *operands: Expression) -> Expression:
    """`op` with any parameters, which are the same wherever this stands in one pattern."""
    return call(op, *operands, **{name: var(f".{name}") for name in op.signature.parameters})


def call(op: AnyOp, /, *operands: Expression | float | None, **params: Any) -> Expression:
    """The result of `op`, on operands in either order if it is commutative.

    A number stands for a constant of that one element, and a parameter is a value or a `var`.
    An operand or a parameter that is left out must be absent, or have its default.
    """
    signature = op.signature
    if signature.returns_tuple:
        raise RuleError(f"a pattern cannot match {op.full_name}, which has several results")
    absent = signature.operands[len(operands) :]
    surplus = len(operands) > len(signature.operands) and not signature.is_variadic
    if surplus or not all(formal.optional for formal in absent):
        formals = ", ".join(formal.name for formal in signature.operands)
        raise RuleError(f"a pattern gives {len(operands)} operands to {op.full_name}({formals})")
    if unknown := params.keys() - signature.parameters.keys():
        raise RuleError(f"{op.full_name} has no parameter {min(unknown)}")
    wanted = {}
    for name, parameter in signature.parameters.items():
        given = params.get(name, parameter.default)
        if given is REQUIRED:
            raise RuleError(f"a pattern must give {name} of {op.full_name}, if only as var()")
        wanted[name] = given if isinstance(given, _Var) else parameter.check(given)
    padded = [*operands, *[None] * len(absent)]
    parts = [part if isinstance(part, Expression) else _Literal(part) for part in padded]
    return _Call(
        op, list(itertools.permutations(parts)) if op.traits.commutative else [parts], wanted
    )
