"""Making names: identifiers from any text, and names that do not clash."""

from __future__ import annotations

import keyword
import re
from collections.abc import Container

_MAX_LENGTH = 200


class Names:
    """Hands out names that are neither `taken` nor handed out before. That may be a `Names` too."""

    def __init__(self, taken: Container[str] | None = None, *, separator: str = "_") -> None:
        self._taken = () if taken is None else taken
        self._separator = separator
        self._last_number: dict[str, int] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._last_number or name in self._taken

    def claim(self, name: str) -> bool:
        """Take `name`, and tell whether it was free."""
        if name in self._last_number or name in self._taken:
            return False
        self._last_number[name] = 0
        return True

    def fresh(self, stem: str) -> str:
        """Take `stem` if it is free, or else `stem_1`, `stem_2` and so on."""
        return stem if self.claim(stem) else self.numbered(stem, 1)

    def numbered(self, stem: str, first: int = 0) -> str:
        """Take `stem` with the next free number, from `first` on."""
        key = f"{stem}\0"  # No name, so it claims none.
        number = self._last_number.get(key, first)
        while not self.claim(name := f"{stem}{self._separator}{number}"):
            number += 1
        self._last_number[key] = number + 1
        return name


def ascii_word(text: str) -> str:
    """`text` in ASCII letters, digits and inner underscores."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text[:_MAX_LENGTH]).lstrip("_") or "unnamed"


def identifier(text: str, before_digit: str) -> str:
    """`text` as a Python identifier that is no keyword, and does not begin with an underscore."""
    word = ascii_word(text)
    return before_digit + word if word[0].isdigit() else word + "_" * keyword.iskeyword(word)


def snake_case(word: str) -> str:
    """`LayerNorm` as `layer_norm`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", word).lower()
