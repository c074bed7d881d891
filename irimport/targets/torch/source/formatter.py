"""Laying out generated code."""

from __future__ import annotations

import ast
import subprocess

from ruff import find_ruff_bin

from irimport.ir.errors import UnsupportedError


def formatted(text: str) -> str:
    """Python code as ruff's formatter lays it out, in lines of 100 characters."""
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", "--line-length", "100", "-"]
    done = subprocess.run(
        command, input=_without_spare_parentheses(text), capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        raise UnsupportedError(f"the generated code cannot be formatted: {done.stderr.strip()}")
    return done.stdout


def _without_spare_parentheses(text: str) -> str:
    """The formatter keeps those that `ast.unparse` puts in `return (a, b)` or `a and (not b)`."""
    lines = text.encode().split(b"\n")
    spare = set()
    for node in ast.walk(ast.parse(text)):
        for inner, is_own in _parenthesized(node):
            start, end = inner.col_offset - (not is_own), (inner.end_col_offset or 0) - is_own
            line = lines[inner.lineno - 1]
            if line[start : start + 1] + line[end : end + 1] == b"()":
                spare |= {(inner.lineno - 1, start), (inner.lineno - 1, end)}
    for row, column in sorted(spare, reverse=True):
        lines[row] = lines[row][:column] + lines[row][column + 1 :]
    return b"\n".join(lines).decode()


def _parenthesized(node: ast.AST) -> list[tuple[ast.expr, bool]]:
    """The parts of `node` that need no parentheses, and whether their position includes those."""
    if isinstance(node, ast.BoolOp):
        return [(x, False) for x in node.values if isinstance(x, ast.Compare | ast.UnaryOp)]
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        return [(x, True) for x in node.args if isinstance(x, ast.GeneratorExp)]
    is_unpacked = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)
    value = getattr(node, "value", None) if is_unpacked or isinstance(node, ast.Return) else None
    if isinstance(value, ast.Tuple) and value.elts[1:]:
        return [(value, True)] * (value.elts[0].col_offset > value.col_offset)
    return []
