"""Handing out names that do not clash."""

from __future__ import annotations


class Names:
    """The names that are taken in one graph, inside those of an `outer` one."""

    def __init__(self, outer: Names | None = None) -> None:
        self._outer = outer
        self._last_suffix: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._last_suffix or (self._outer is not None and name in self._outer)

    def claim(self, name: str) -> bool:
        """Take `name`, and tell whether it was free."""
        if name in self:
            return False
        self._last_suffix[name] = 0
        return True

    def fresh(self, stem: str) -> str:
        """Take `stem` if it is free, or else `stem_1`, `stem_2` and so on."""
        name = stem
        while not self.claim(name):
            suffix = self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        return name
