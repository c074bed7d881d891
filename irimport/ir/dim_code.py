"""A dimension as an expression of Python or C. `dims` has the public name."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from irimport.ir.evaluation import parts
from irimport.ir.polynomial import Dim, bounds

_PRIMARY = re.compile(r"[\w.]+(\[\w+\]|\(\w*\))*")
"""A name, an attribute, an item or a call: text that needs no parentheses anywhere."""


class _Binding(enum.IntEnum):
    """How tightly an expression holds together."""

    CHOICE = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    PRIMARY = enum.auto()


class _Code(NamedTuple):
    text: str
    binding: _Binding

    def within(self, binding: _Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def code(dim: Dim, names: Mapping[str, str], language: Literal["python", "c"] = "python") -> str:
    """An expression that computes `dim`, and needs nothing to be imported or defined.

    Args:
        dim: An int or an expression.
        names: The code for each symbol, such as "n" or "x.shape[0]". In C its type is signed.
        language: "c" serves for C++, Java and C# too.
    """
    if language not in ("python", "c"):
        raise ValueError(f'the language must be "python" or "c", not {language!r}')
    return _printed(dim, names, language == "c").text


def _printed(dim: Dim, names: Mapping[str, str], is_c: bool) -> _Code:
    if isinstance(dim, int):
        return _Code(str(dim), _Binding.PRIMARY if dim >= 0 else _Binding.SUM)
    function, arguments = parts(dim)
    if function == "symbol":
        text = names[arguments[0]]
        return _Code(text if _PRIMARY.fullmatch(text) else f"({text})", _Binding.PRIMARY)
    first, *rest = operands = [_printed(argument, names, is_c) for argument in arguments]
    if function == "add":
        return _Code(" + ".join(each.within(_Binding.SUM) for each in operands), _Binding.SUM)
    if function == "sub":
        if arguments[0] == 0:
            return _Code(f"-{rest[0].within(_Binding.PRIMARY)}", _Binding.SUM)
        text = f"{first.within(_Binding.SUM)} - {rest[0].within(_Binding.PRODUCT)}"
        return _Code(text, _Binding.SUM)
    if function == "mul":
        factors = (each.within(_Binding.PRIMARY) for each in operands)
        return _Code(" * ".join(factors), _Binding.PRODUCT)
    if function == "floordiv":
        return _quotient(first, rest[0], is_c, min(bounds(each)[0] for each in arguments) < 0)
    if function in ("if_negative", "if_zero"):
        return _choice(first, "< 0" if function == "if_negative" else "== 0", *rest, is_c=is_c)
    if function != "broadcast" and not is_c:
        return _Code(f"{function}({', '.join(each.text for each in operands)})", _Binding.PRIMARY)

    def pick(a: _Code, b: _Code) -> _Code:
        if function == "broadcast":
            return _choice(a, "== 1", b, a, is_c=is_c)
        comparison = f"{'<' if function == 'min' else '>'} {b.within(_Binding.SUM)}"
        return _choice(a, comparison, a, b, is_c=is_c)

    return functools.reduce(pick, operands)


def _quotient(a: _Code, b: _Code, is_c: bool, may_be_negative: bool) -> _Code:
    top, bottom = a.within(_Binding.PRODUCT), b.within(_Binding.PRIMARY)
    if is_c and may_be_negative:  # C rounds toward 0, so the remainder of flooring goes first.
        top = f"({top} - ({top} % {bottom} + {bottom}) % {bottom})"
    return _Code(f"{top} {'/' if is_c else '//'} {bottom}", _Binding.PRODUCT)


def _choice(left: _Code, comparison: str, then: _Code, otherwise: _Code, *, is_c: bool) -> _Code:
    test = f"{left.within(_Binding.SUM)} {comparison}"
    first, second = then.within(_Binding.SUM), otherwise.within(_Binding.SUM)
    text = f"{test} ? {first} : {second}" if is_c else f"{first} if {test} else {second}"
    return _Code(text, _Binding.CHOICE)
