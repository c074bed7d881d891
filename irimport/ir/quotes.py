"""Showing text that comes from a model, so that it stays text."""

import difflib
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


def suggestion(word: str, known: Iterable[str], most: int = 0) -> str:
    """How a message about an unknown `word` ends: with the closest, or up to `most`, of `known`."""
    by_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), by_case, n=1):
        return f"; did you mean {by_case[close[0]]}?"
    return f"; there are {', '.join(by_case.values())}" if 0 < len(by_case) <= most else ""


def qualified(domain: str, op_type: str) -> str:
    """An op type, after its domain if it has one: `Relu`, `com.acme::Scale`."""
    return f"{domain}::{op_type}" if domain else op_type
