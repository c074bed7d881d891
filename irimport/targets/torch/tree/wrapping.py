"""Breaking long lines of Python at their brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from irimport.targets.torch.tree.statements import INDENT

WIDTH = 100
_MAX_ROWS = 12
_SIGN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[][(){},]""")


def _outermost(text: str) -> Iterator[tuple[int, str]]:
    """The brackets and commas that are inside no bracket and no string."""
    depth = 0
    for found in _SIGN.finditer(text):
        sign = found[0]
        depth -= sign in (")", "]", "}")
        if depth == 0 and len(sign) == 1:
            yield found.start(), sign
        depth += sign in ("(", "[", "{")


def wrapped(line: str) -> list[str]:
    """`line` as lines that fit, as far as its brackets allow."""
    if len(line) <= WIDTH or line.lstrip().startswith("#"):
        return [line]
    places = [place for place, sign in _outermost(line) if sign != ","]
    pairs = list(zip(places[::2], places[1::2], strict=True))
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if end - start < 2:
        return [line]
    indent = line[: len(line) - len(line.lstrip())]
    inside = line[start + 1 : end]
    commas = [place for place, sign in _outermost(inside) if sign == ","]
    parts = [inside]
    if commas and len(indent + INDENT + inside) > WIDTH:
        bounds = zip([-1, *commas], [*commas, len(inside)], strict=True)
        parts = [f"{part}," for low, high in bounds if (part := inside[low + 1 : high].strip())]
        parts = _filled(parts, WIDTH - len(indent + INDENT)) if len(parts) > _MAX_ROWS else parts
    body = [each for part in parts for each in wrapped(indent + INDENT + part)]
    *above, opening = wrapped(line[:start])
    closing, *below = wrapped(f"{indent}_{line[end + 1 :]}")
    closing = indent + line[end] + closing[len(indent) + 1 :]
    return [*above, opening + line[start], *body, closing, *below]


def _filled(parts: list[str], width: int) -> list[str]:
    """A long list with as many items in a line as fit."""
    rows = parts[:1]
    for part in parts[1:]:
        rows[-1:] = [f"{rows[-1]} {part}"] if len(rows[-1] + part) < width else [rows[-1], part]
    return rows
