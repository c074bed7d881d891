"""Regular expressions in RE2's syntax, compiled for Python's `re`.

The two agree on most of the syntax but not on its meaning: in RE2 `\\d`, `\\w`, `\\s` and `\\b` are
ASCII, `$` does not match before a last newline, and flags can change part-way. So nothing is
passed through: each atom is spelt anew, with its own flags.
"""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata

from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.ir.quoting import quoted

_MAX_REPEAT = 1000
_ANY = "(?s:.)"
_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ANCHORS = {"A": r"\A", "z": r"\Z", "b": r"(?a:\b)", "B": r"(?!(?a:\b))"}


@functools.lru_cache(maxsize=64)
def compile_re2(pattern: str) -> re.Pattern[str]:
    """What `pattern` means in RE2. Raises if it is invalid, or if `re` has no way to say it."""
    try:
        return re.compile(_Translator(pattern).translate())
    except (re.error, RecursionError) as error:
        problem = error.msg if isinstance(error, re.error) else "it is nested too deeply"
        raise InvalidModelError(f"the pattern {quoted(pattern)} is not valid: {problem}") from error


class _Translator:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0
        self._flags: frozenset[str] = frozenset()

    def translate(self) -> str:
        parts, outer_flags, after_repeat = [], [], False
        while self._position < len(self._pattern):
            if repeat := self._take(r"([*+?]|\{(0|[1-9][0-9]*)(?:,(0|[1-9][0-9]*)?)?\})\??"):
                counts = [count for count in repeat.group(2, 3) if count]
                if after_repeat or any(len(n) > 4 or int(n) > _MAX_REPEAT for n in counts):
                    raise re.error(f"it cannot repeat with {repeat[0]}")
                parts.append(repeat[1])  # Greed does not bear on whether all of a string matches.
            elif flags := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])"):
                if flags[3] == ":":
                    outer_flags.append(self._flags)
                    parts.append("(?:")
                self._flags = self._flags.union(flags[1]).difference(flags[2] or "")
            elif self._take(r"\(\?P?<\w+>|\((?!\?)"):
                outer_flags.append(self._flags)
                parts.append("(?:")
            elif self._take(r"\)"):
                if not outer_flags:
                    raise re.error("a parenthesis is unbalanced")
                self._flags = outer_flags.pop()
                parts.append(")")
            elif literal := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
                parts += [self._set(re.escape(character)) for character in literal[1]]
            else:
                parts.append("|" if self._take(r"\|") else self._atom())
            after_repeat = repeat is not None
        return "".join(parts)

    def _take(self, token: str) -> re.Match[str] | None:
        match = re.compile(token, re.DOTALL).match(self._pattern, self._position)
        if match:
            self._position = match.end()
        return match

    def _atom(self) -> str:
        if self._take(r"\("):
            raise re.error("RE2 has no such kind of group")
        if self._take(r"\."):
            return _ANY if "s" in self._flags else "."
        if self._take(r"\^"):
            return "(?m:^)" if "m" in self._flags else "(?:^)"
        if self._take(r"\$"):
            return "(?m:$)" if "m" in self._flags else r"(?:\Z)"
        if anchor := self._take(r"\\([AzbB])"):
            return f"(?:{_ANCHORS[anchor[1]]})"
        if self._take(r"\\C"):
            raise UnsupportedError(r"\C in a pattern matches a byte, and strings here are text")
        if opening := self._take(r"\[(\^?)"):
            members = [self._member()]  # The first may be a `]`.
            while not self._take(r"\]"):
                members.append(self._member())
            return f"(?:(?{'!' if opening[1] else '='}{'|'.join(members)}){_ANY})"
        return self._named_class() or self._set(re.escape(self._character()))

    def _member(self) -> str:
        if posix := self._take(r"\[:(\^?)([a-z]*):\]"):
            if posix[2] not in _POSIX_CLASSES:
                raise re.error(f"there is no class {posix[0]}")
            return self._set(_POSIX_CLASSES[posix[2]], negated=bool(posix[1]))
        if named := self._named_class():
            return named
        first = re.escape(self._character())
        is_range = self._take(r"-(?!\])")
        return self._set(f"{first}-{re.escape(self._character())}" if is_range else first)

    def _named_class(self) -> str | None:
        if perl := self._take(r"\\([dswDSW])"):
            return self._set(_PERL_CLASSES[perl[1].lower()], negated=perl[1].isupper())
        if named := self._take(r"\\([pP])(?:\{(\^?)(\w+)\}|([A-Z]))"):
            negated = (named[1] == "P") != bool(named[2])
            return self._set(_category(named[3] or named[4]), negated=negated)
        return None

    def _character(self) -> str:
        if octal := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(octal[1], 8))
        if code := self._take(
            r"\\x(?:\{0*((?:10|[0-9A-Fa-f])?[0-9A-Fa-f]{1,4})\}|([0-9A-Fa-f]{2}))"
        ):
            return chr(int(code[1] or code[2], 16))
        if control := self._take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if plain := self._take(r"\\([^0-9A-Za-z\x80-\U0010ffff])|([^\\])"):
            return plain[1] or plain[2]
        raise re.error("it has an escape that RE2 lacks, or ends too soon")

    def _set(self, ranges: str, *, negated: bool = False) -> str:
        """An atom that matches one character in `ranges`, or outside them."""
        atom = f"[{ranges}]"
        if "i" in self._flags:
            # Python takes the Turkish dotted and dotless letters for cases of i, and RE2 does not.
            atom = f"(?:(?={atom}|(?![\u0130\u0131])(?i:{atom})){_ANY})"
        return f"(?:(?!{atom}){_ANY})" if negated else atom


@functools.cache
def _category_ranges() -> dict[str, str]:
    ranges: dict[str, str] = {}
    characters = map(chr, range(sys.maxunicode + 1))
    for category, run in itertools.groupby(characters, unicodedata.category):
        members = list(run)
        spelt = f"{re.escape(members[0])}-{re.escape(members[-1])}"
        names = [] if category == "Cn" else [category, category[0]]  # RE2's C lacks the unassigned.
        for name in (*names, "Any"):
            ranges[name] = ranges.get(name, "") + spelt
    return ranges


def _category(name: str) -> str:
    if name not in _category_ranges():
        raise UnsupportedError(
            f"the pattern has the class {quoted(name)}: general categories such as \\pL work, "
            "and scripts do not"
        )
    return _category_ranges()[name]
