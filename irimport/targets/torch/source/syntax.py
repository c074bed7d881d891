"""Building Python as a syntax tree. Text from a model becomes a string or an identifier."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch

from irimport.ir import Dim
from irimport.ir.errors import UnsupportedError
from irimport.ir.evaluation import parts

_ARITHMETIC = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "floordiv": ast.FloorDiv}


@attrs.frozen
class Dotted:
    """A value that code refers to by a name, such as `F.gelu`."""

    text: str


def name(dotted: str) -> ast.expr:
    """A name such as `nn.Linear`."""
    first, *rest = dotted.split(".")
    start: ast.expr = ast.Name(first, ast.Load())
    return functools.reduce(attribute, rest, start)


def attribute(owner: ast.expr, word: str) -> ast.expr:
    """`owner.word`."""
    return ast.Attribute(owner, word, ast.Load())


def item(owner: ast.expr, index: Any) -> ast.expr:
    """`owner[index]`."""
    return ast.Subscript(owner, literal(index), ast.Load())


def call(callee: str | ast.expr, /, *args: Any, **kwargs: Any) -> ast.Call:
    """A call, whose arguments are expressions or values that are known now."""
    keywords = [ast.keyword(key, literal(held)) for key, held in kwargs.items()]
    return ast.Call(
        name(callee) if isinstance(callee, str) else callee, [*map(literal, args)], keywords
    )


def callee_of(value: ast.AST) -> str:
    """The last word of what `value` calls, if it is a call."""
    callee = getattr(value, "func", None)
    return getattr(callee, "attr", "") or getattr(callee, "id", "")


def assign(target: Any, value: Any) -> ast.Assign:
    """`target = value`."""
    return ast.Assign([literal(target)], literal(value), lineno=0)


def function(
    word: str,
    parameters: Sequence[str],
    body: Sequence[ast.stmt],
    defaults: Mapping[str, Any] | None = None,
    *,
    is_starred: bool = False,
) -> ast.FunctionDef:
    """A definition. The parameters with `defaults` come last, as does one that `is_starred`."""
    formals = list(map(ast.arg, parameters))
    starred = formals.pop() if is_starred else None
    given = [literal(defaults[each]) for each in parameters if defaults and each in defaults]
    arguments = ast.arguments([], formals, starred, [], [], None, given)
    return ast.FunctionDef(word, arguments, list(body), [], None, lineno=0)


def dimension(dim: Dim, symbol: Callable[[Dim], ast.expr]) -> ast.expr:
    """Arithmetic on what `symbol` gives for each symbol."""
    if isinstance(dim, int):
        return ast.Constant(dim)
    operation, arguments = parts(dim)
    if operation == "symbol":
        return symbol(dim)
    operands = (dimension(argument, symbol) for argument in arguments)
    return functools.reduce(lambda a, b: ast.BinOp(a, _ARITHMETIC[operation](), b), operands)


def literal(held: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """The expression for nested values and expressions. `leaf` is first applied to each."""
    if isinstance(held, list | tuple):
        items = [literal(each, leaf) for each in held]
        return (ast.List if isinstance(held, list) else ast.Tuple)(items, ast.Load())
    if isinstance(held, dict):
        return ast.Dict([*map(literal, held)], [literal(each, leaf) for each in held.values()])
    if isinstance(held, slice):
        return call("slice", *(literal(each, leaf) for each in (held.start, held.stop, held.step)))
    held = held.item() if isinstance(held, np.generic) else held
    held = leaf(held) if leaf else held
    if isinstance(held, ast.AST):
        return held
    if isinstance(held, Dotted):
        return name(held.text)
    if isinstance(held, torch.dtype | torch.memory_format):
        return name(repr(held))
    if isinstance(held, float) and not math.isfinite(held):
        number = name("torch.nan" if math.isnan(held) else "torch.inf")
        return ast.UnaryOp(ast.USub(), number) if held < 0 else number
    if isinstance(held, float) and abs(held) == torch.finfo(torch.float32).max:
        return attribute(call("torch.finfo", torch.float32), "max" if held > 0 else "min")
    if held is None or held is Ellipsis or isinstance(held, int | float | str):
        return ast.Constant(held)
    raise UnsupportedError(f"a kernel passes a {type(held).__name__}, which has no source code")


def shortest(number: Any) -> Any:
    """A number that is a float32 in the fewest digits that round to it; anything else as it is."""
    if type(number) is not float or not abs(number) < 1e38:  # Rounded up, it could be out of range.
        return number
    return float(str(np.float32(number))) if float(np.float32(number)) == number else number


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements inside a compound one."""
    if isinstance(statement, ast.If):
        return [statement.body, statement.orelse]
    return [statement.body] if isinstance(statement, ast.For | ast.While) else []


def walk(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Each statement, followed by those inside it."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def names_in(node: ast.AST | None) -> list[ast.Name]:
    """The names in an expression, in the order of the text."""
    if node is None or isinstance(node, ast.Name):
        return [node] if node else []
    return [each for child in ast.iter_child_nodes(node) for each in names_in(child)]


def read_field(statement: ast.stmt) -> str:
    """The field that holds what a statement evaluates, apart from the statements inside it."""
    if isinstance(statement, ast.If | ast.While):
        return "test"
    return "iter" if isinstance(statement, ast.For) else "value"


def reads(statement: ast.stmt) -> list[ast.Name]:
    """The names that a statement reads."""
    return names_in(getattr(statement, read_field(statement), None))


def writes(statement: ast.stmt) -> list[ast.Name]:
    """The names that it assigns."""
    if isinstance(statement, ast.Assign):
        return names_in(statement.targets[0])
    return names_in(statement.target) if isinstance(statement, ast.For) else []
