"""Showing text that comes from a model, so that it stays text."""

import re
from collections.abc import Iterable

_PLAIN = re.compile(r"[\w./:?-]+")
_MAX_LISTED = 8


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    """`text` in double quotes, on one line."""
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def quoted_if_odd(text: str) -> str:
    """`text` as it is if it reads as one word, otherwise quoted."""
    return text if _PLAIN.fullmatch(text) else quoted(text)


def listed(names: Iterable[str]) -> str:
    """`names` in quotes, with commas between. Of many, only the first few and a count."""
    names = list(names)
    if len(names) <= _MAX_LISTED:
        return ", ".join(map(quoted, names))
    shown = _MAX_LISTED - 2
    return f"{listed(names[:shown])} and {len(names) - shown} more"


def qualified(domain: str, op_type: str) -> str:
    """An op type, after its domain if it has one: `Relu`, `com.acme::Scale`."""
    return f"{domain}::{op_type}" if domain else op_type
