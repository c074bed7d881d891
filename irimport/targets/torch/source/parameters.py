"""The parameters of a class: the model's arguments that it needs, and how its modules differ."""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Container, Sequence
from typing import Any

import attrs

from irimport.ir import Dim, Expr, dims
from irimport.ir.names import Names
from irimport.modules.hyperparameters import Hyperparameter, Hyperparameters
from irimport.targets.torch.source import syntax

ABSENT: Any = type("Absent", (), {})()
"""The argument of a module for a part that it lacks."""

_WIDTHS = re.compile(r"channels|features|dim$|normalized_shape|^size_\d+$|^num_parameters$")
_MAX_FACTOR = 8


@attrs.define(eq=False)
class _Parameter:
    """`words` has the position and the name of each argument that it is passed as."""

    values: Sequence[Any]
    variable: ast.Name = attrs.Factory(lambda: ast.Name("", ast.Load()))
    words: list[tuple[int, str]] = attrs.Factory(list)

    @property
    def present(self) -> list[Any]:
        return [value for value in self.values if value is not ABSENT]


class Parameters:
    """Those of a class with so many members. Each column is a word, and a value for each member.

    Attributes:
        codes: For each column, a Python value or an expression over the parameters.
        arguments: For each member, its value of each parameter by name.
        defaults: Those of the parameters that have one, which come last.
    """

    def __init__(
        self,
        columns: Sequence[tuple[str, Sequence[Any]]],
        count: int,
        sizes: Hyperparameters,
        taken: Container[str],
    ) -> None:
        self._sizes = sizes
        self._varying: list[_Parameter] = []
        self._constant: dict[Hyperparameter, _Parameter] = {}
        self._owners = {dim: each for each in sizes.arguments() for dim in each.symbols}
        fixed = [own[0] for _, column in columns if len(own := _distinct(column)) == 1]
        needed = {dims.symbol(n) for dim in fixed if isinstance(dim, Expr) for n in dim.symbols}
        for each in sizes.arguments():
            used = [dim for dim in each.symbols if dim in needed]
            if used or each in fixed:
                whole: Any = each if each in fixed or used[1:] else used[0]
                self._constant[each] = _Parameter([whole] * count)
        self.codes: list[Any] = [None] * len(columns)
        for index in sorted(range(len(columns)), key=lambda index: self._rank(*columns[index])):
            self.codes[index] = self._code(index, *columns[index])
        self._varying.sort(key=lambda each: min(each.words))
        self._name(Names(taken))
        self.defaults = {
            each.variable.id: 1 for each in self._varying if each.words[0][1] == "groups"
        }
        self.defaults |= {
            each.variable.id: collections.Counter(each.present).most_common(1)[0][0]
            for each in self._varying
            if not _is_width(each.words[0][1], each.values)
            and each.words[0][1] not in ("table", "groups")
        }
        ordered = [*self._varying, *self._constant.values()]
        ordered.sort(key=lambda each: (each.variable.id in self.defaults, self._place(each)))
        names = (each.variable.id for each in ordered)
        self.defaults = {name: self.defaults[name] for name in names if name in self.defaults}
        self.arguments = [
            {each.variable.id: self._value(each, index) for each in ordered}
            for index in range(count)
        ]

    def _place(self, parameter: _Parameter) -> int:
        """Widths come first, and then what the model itself takes in its order."""
        roles = [each.role for each in self._sizes.arguments()]
        first = parameter.present[0]
        role = first.role if isinstance(first, Hyperparameter) else self._sizes.role(first)
        is_own = parameter in self._varying and role in (None, "dim", "channels", "mlp_dim")
        return -1 if is_own else roles.index(role)  # type: ignore[arg-type]

    def _value(self, parameter: _Parameter, member: int) -> Any:
        if (value := parameter.values[member]) is not ABSENT:
            return value
        return self.defaults.get(parameter.variable.id, parameter.present[0])

    def _rank(self, word: str, column: Sequence[Any]) -> tuple[Any, ...]:
        """What others may follow from comes first."""
        numbers = [self._sizes.number(v) for v in column if type(v) in (int, Expr)]
        return ABSENT in column, word in ("padding", "flag"), sum(numbers)

    def _code(self, index: int, word: str, column: Sequence[Any]) -> Any:
        if len(own := _distinct(column)) == 1:
            return self._fixed(own[0])
        is_width = _is_width(word, column) or word == "groups"
        for known in self._varying:
            pairs = [(a, b) for a, b in zip(known.values, column, strict=True) if b is not ABSENT]
            other = known.words[0][1]
            is_alike = is_width and _is_width(other, known.values)
            if all(repr(a) == repr(b) for a, b in pairs) and (is_alike or word == other):
                known.words.append((index, word))
                return known.variable
            if all(type(a) in (int, Expr) for a, _ in pairs):
                if (other, word) == ("kernel_size", "padding") and all(
                    a // 2 == b for a, b in pairs
                ):
                    return ast.BinOp(known.variable, ast.FloorDiv(), ast.Constant(2))
                for factor in range(2, _MAX_FACTOR + 1) if is_alike else ():
                    if all(factor * a == b for a, b in pairs):
                        return ast.BinOp(ast.Constant(factor), ast.Mult(), known.variable)
        self._varying.append(new := _Parameter(column, words=[(index, word)]))
        return new.variable

    def _fixed(self, value: Any) -> Any:
        """The code for what all members have alike."""
        if isinstance(value, Hyperparameter):
            return self._constant[value].variable
        if not isinstance(value, Expr):
            return value
        return syntax.dimension(value, self._symbol)

    def _symbol(self, symbol: Dim) -> ast.expr:
        owner = self._owners[symbol]
        parameter = self._constant[owner]
        if isinstance(parameter.values[0], Hyperparameter):
            return syntax.item(parameter.variable, owner.symbols.index(symbol))
        return parameter.variable

    def _name(self, names: Names) -> None:
        for owner, each in self._constant.items():
            is_whole = isinstance(each.values[0], Hyperparameter)
            each.variable.id = names.fresh(owner.name if is_whole else owner.role)
        roles = {each: {*map(self._sizes.role, each.present)} for each in self._varying}
        widths = [
            each
            for each in self._varying
            if _WIDTHS.search(each.words[0][1]) and roles[each] not in ({"mlp_dim"}, {"num_heads"})
        ]
        words = dict(zip(widths, _width_words(widths), strict=True))
        for each in self._varying:
            role = next(iter(roles[each])) if len(roles[each]) == 1 else None
            word = words.get(each) or role or each.words[0][1]
            wishes = [word, f"in_{word}", f"out_{word}"] if each in words else [word]
            each.variable.id = names.fresh(next((w for w in wishes if w not in names), word))


def _distinct(column: Sequence[Any]) -> list[Any]:
    return list({repr(value): value for value in column if value is not ABSENT}.values())


def _is_width(word: str, column: Sequence[Any]) -> bool:
    return bool(_WIDTHS.search(word)) or Expr in map(type, column) or word == "depth"


def _width_words(widths: Sequence[_Parameter]) -> list[str]:
    """Names by where in the class each is used: at its start, at its end, or between."""
    uses = sorted((*use, index) for index, each in enumerate(widths) for use in each.words)
    unit = "channels" if any("channels" in word for _, word, _ in uses) else "dim"
    outs = [index for _, word, index in uses if word.startswith("out_")]
    if len(widths) == 1:
        sides = {word.partition("_")[0] for _, word, _ in uses}
        return [f"{sides.pop()}_{unit}" if sides in ({"in"}, {"out"}) else unit]
    last = outs[-1] if outs else len(widths) - 1
    words = [f"out_{unit}" if index == last else f"mid_{unit}" for index in range(len(widths))]
    return [f"in_{unit}" if last else unit, *words[1:]][: len(widths)]
