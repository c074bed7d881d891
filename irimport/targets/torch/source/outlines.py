"""What is left of a `forward` without the names of its variables and the numbers that may vary."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from irimport.ir import Expr
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code

_SIZED: Mapping[str, tuple[str, slice]] = {
    **dict.fromkeys(["reshape", "expand", "zeros", "ones", "interpolate"], ("size", slice(None))),
    "pad": ("padding", slice(None)),
    "reflect": ("padding", slice(2, None)),
    "roll": ("shift", slice(1)),
}
"""The calls with numbers that may differ between modules of one class: what and where they are."""

_ACTIVATIONS = ("torch.relu", "F.relu6", "F.gelu", "F.silu")
"""Modules of one class may differ in these as they do in numbers."""

_MAX_REORDERED = 100


def outline_of(
    code: Code, bypassed: Mapping[ast.Name, ast.Name], absent: Container[ast.expr] = ()
) -> tuple[str, list[tuple[ast.expr, str]]]:
    """The text, and each of those numbers with a word for it.

    A variable in `bypassed` is taken for the one that it maps to, as if it was never computed.
    A parameter that is `absent` is neither taken nor passed on.
    """
    numbers: list[tuple[ast.expr, str]] = []
    parameters = (each for each in (*code.parameters, *code.facts) if each not in absent)
    order = {variable: index for index, variable in enumerate(parameters)}

    def text(node: Any, word: str) -> str:
        if isinstance(node, list):
            return f"[{','.join(text(each, word) for each in node)}]"
        if isinstance(node, ast.Name):
            node = _source(node, bypassed)
            return f"v{order.setdefault(node, len(order))}" if node in code.hints else node.id
        if isinstance(node, ast.Constant):
            if isinstance(node.value, Expr) or (word and type(node.value) in (int, float)):
                numbers.append((node, word or "size"))
                return "#"
            return repr(node.value)
        if isinstance(node, ast.Attribute) and ast.unparse(node) in _ACTIVATIONS:
            numbers.append((node, "act"))
            return "act"
        if isinstance(node, ast.keyword) and node.arg == "is_causal":
            numbers.append((node.value, node.arg))
            return node.arg
        if isinstance(node, ast.Call):
            word, part = _SIZED.get(syntax.callee_of(node), ("", slice(0)))
            sized = range(*part.indices(len(node.args)))
            given = ((i, each) for i, each in enumerate(node.args) if each not in absent)
            arguments = [text(each, word * (index in sized)) for index, each in given]
            return f"{text([node.func, node.keywords], '')}({','.join(arguments)})"
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.Slice) or isinstance(
            getattr(node, "op", None), ast.Mult | ast.Div | ast.FloorDiv
        ):
            word = "size" if isinstance(node, ast.Slice) else "factor"
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple):
            word = "size"
        elif not isinstance(node, ast.Tuple | ast.List):
            word = ""
        return f"{type(node).__name__}{text([held for _, held in ast.iter_fields(node)], word)}"

    return (
        f"{len(order)}{[*code.facts.values()]}{text(list(_ordered(code, bypassed)), '')}",
        numbers,
    )


def value_of(number: ast.expr) -> Any:
    """What one of the numbers that `outline_of` gives stands for."""
    return number.value if isinstance(number, ast.Constant) else syntax.Dotted(ast.unparse(number))


def is_straight(code: Code) -> bool:
    """Whether `code` is short, and has neither branches nor loops."""
    return len(code.body) <= _MAX_REORDERED and not any(map(syntax.blocks_of, code.body))


def _source(variable: ast.Name, bypassed: Mapping[ast.Name, ast.Name]) -> ast.Name:
    while variable in bypassed:
        variable = bypassed[variable]
    return variable


def _ordered(code: Code, bypassed: Mapping[ast.Name, ast.Name]) -> Iterable[ast.stmt]:
    """The statements in the order in which their results are needed."""
    if not is_straight(code):
        return code.body
    makers = {variable: each for each in code.body for variable in syntax.writes(each)}
    found: dict[ast.stmt, None] = {}

    def visit(statements: Sequence[ast.stmt | None]) -> None:
        for each in statements:
            if each and each not in found:
                visit([makers.get(_source(name, bypassed)) for name in syntax.reads(each)])
                found[each] = None

    visit([each for each in code.body if not isinstance(each, ast.Assign)])
    return found
