"""One step as a Python expression."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from irimport.targets.torch.tree.literals import literal
from irimport.targets.torch.tree.steps import Step, Variable

_COMPARISON, _UNARY, ATOM = 0, 7, 8

_BY_PRECEDENCE: Sequence[Mapping[str, Sequence[Any]]] = [
    {
        "==": (operator.eq, torch.eq),
        "!=": (operator.ne,),
        "<": (operator.lt, torch.lt),
        "<=": (operator.le, torch.le),
        ">": (operator.gt,),
        ">=": (operator.ge,),
        "is not": (operator.is_not,),
    },
    {"|": (operator.or_, torch.bitwise_or)},
    {"^": (operator.xor, torch.bitwise_xor)},
    {"&": (operator.and_, torch.bitwise_and)},
    {"<<": (operator.lshift,), ">>": (operator.rshift,)},
    {"+": (operator.add,), "-": (operator.sub,)},
    {
        "*": (operator.mul,),
        "/": (operator.truediv, torch.div),
        "//": (operator.floordiv,),
        "%": (operator.mod,),
        "@": (operator.matmul, torch.matmul),
    },
]
_BINARY: Mapping[Any, tuple[str, int]] = {
    function: (sign, level)
    for level, signs in enumerate(_BY_PRECEDENCE)
    for sign, functions in signs.items()
    for function in functions
}
_PREFIX = {operator.neg: "-", torch.neg: "-", operator.invert: "~", torch.bitwise_not: "~"}
_OF_SIZES = ("reshape", "view", "permute", "expand", "repeat")
_IMPLIED = (("inplace", False), ("is_causal", False), ("approximate", "none"), ("mode", "constant"))
_REDUCTIONS = ("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "all", "any")


class Code(NamedTuple):
    """An expression, and how tightly it binds."""

    text: str
    level: int = ATOM


def expression(
    step: Step, code_of: Callable[[Variable], Code], name_of: Callable[[Any], str]
) -> Code:
    """What `step` computes. `name_of` says what the file calls a function."""

    def text(held: Any, least: int = 0) -> str:
        if isinstance(held, Variable):
            code = code_of(held)
            return code.text if code.level >= least else f"({code.text})"
        return literal(held, lambda x: text(x) if isinstance(x, Variable) else None)

    def index(held: Any) -> str:
        if not isinstance(held, slice):
            return text(held)
        parts = ["" if x is None else text(x) for x in (held.start, held.stop, held.step)]
        return ":".join(parts).removesuffix(":")

    def called(function: str, args: Sequence[Any]) -> Code:
        parts = [*map(text, args), *(f"{key}={text(held)}" for key, held in kwargs.items())]
        return Code(f"{function}({', '.join(parts)})")

    target, args = step.target, step.args
    kwargs = {key: held for key, held in step.kwargs.items() if (key, held) not in _IMPLIED}
    if isinstance(target, str):
        method, rest = _as_written(target, args[1:])
        if method in _REDUCTIONS and len(rest) == 2 and isinstance(rest[1], bool):
            axes = rest[0][0] if isinstance(rest[0], tuple) and len(rest[0]) == 1 else rest[0]
            rest, kwargs = [axes], {"keepdim": True} | kwargs if rest[1] else kwargs
        return called(f"{text(args[0], ATOM)}.{method}", rest)
    if target is operator.call:
        return called(text(args[0]), args[1:])
    if isinstance(target, Hashable) and not step.kwargs:
        sign, level = _BINARY.get(target, ("", 0))
        # A linter takes `x == x`, the test for NaN, for a slip.
        if sign and len(args) == 2 and (args[0] is not args[1] or level != _COMPARISON):
            left = text(args[0], level + (level == _COMPARISON))
            return Code(f"{left} {sign} {text(args[1], level + 1)}", level)
        if target in _PREFIX:
            return Code(_PREFIX[target] + text(args[0], ATOM), _UNARY)
    if target is operator.getitem:
        if isinstance(args[0], list) and args[0] == [None]:
            return Code("None")
        indices = args[1] if isinstance(args[1], tuple) and args[1] else [args[1]]
        return Code(f"{text(args[0], ATOM)}[{', '.join(map(index, indices))}]")
    if target is getattr and len(args) == 2:
        return Code(f"{text(args[0], ATOM)}.{args[1]}")
    if target is list and isinstance(args[0], list | tuple):
        return Code(text(list(args[0])))
    return called(name_of(target), args)


def _as_written(method: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """`permute((0, 2, 1))` as `transpose(1, 2)`, and `reshape((a, b))` as `reshape(a, b)`."""
    if method in _OF_SIZES and len(args) == 1 and isinstance(args[0], list | tuple) and args[0]:
        args = args[0]
        moved = [axis for axis, old in enumerate(args) if method == "permute" and old != axis]
        if len(moved) == 2 and min(args) >= 0:
            return "transpose", moved
    return method, args
