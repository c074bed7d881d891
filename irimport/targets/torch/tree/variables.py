"""Naming the variables of a function. A name is free again once its variable is last read."""

from __future__ import annotations

import builtins
import collections
import keyword
import re
from collections.abc import Collection, Sequence

from irimport.targets.torch.naming import word_of
from irimport.targets.torch.tree.places import snake_case
from irimport.targets.torch.tree.statements import MARK, Function

_VARIABLE = re.compile(f"{MARK}(\\d+){MARK}")
_IDLE = re.compile(r"( *)(\w+) = \2")
_NEVER = frozenset([*keyword.kwlist, "self", "torch", "nn", "F", "l", "O", "I"])
_BUILTINS = frozenset(dir(builtins))
_MAX_LENGTH = 27


def with_names(
    function: Function, taken: Collection[str], *, is_model: bool, is_shared: bool
) -> list[str]:
    """The lines of `function`, in which no variable has a name that is `taken`.

    The parameters of the model keep their names as far as Python allows. A class that
    `is_shared` by several modules leaves out the number of the first.
    """
    lines: dict[int, list[int]] = collections.defaultdict(list)
    for index, line in enumerate(function.lines):
        for number in _VARIABLE.findall(line):
            lines[int(number)].append(index)
    ends: dict[int, float] = {number: found[-1] for number, found in lines.items()}
    for first, last in function.loops:
        for number, found in lines.items():
            if found[0] < first <= ends[number] <= last:
                ends[number] = last + 0.5
    names: dict[int, str] = {}
    busy: dict[str, float] = dict.fromkeys([*_NEVER, *taken], float("inf"))
    counts: collections.Counter[str] = collections.Counter()
    for number, (start, *later) in lines.items():
        if start and not later:
            names[number] = "_"
            continue
        hints = function.hints[number]
        if is_shared:
            hints = [re.sub(r"[._]\d+[._]", "_", hint) for hint in hints]
        words = _words(hints[:1], is_given=True) if is_model and not start else _words(hints)
        name = next((word for word in words if busy.get(word, 0) <= start), None)
        # A few numbers are reused. Beyond those the search would take long.
        numbered = (f"{words[0]}_{n}" for n in range(2, 10))
        name = name or next((word for word in numbered if busy.get(word, 0) <= start), None)
        while name is None or busy.get(name, 0) > start:
            counts[words[0]] += 1
            name = f"{words[0]}_{counts[words[0]] + 9}"
        names[number], busy[name] = name, max(ends[number], start + 0.5)
    named = [_VARIABLE.sub(lambda found: names[int(found[1])], line) for line in function.lines]
    return [
        line
        for index, line in enumerate(named)
        if not _IDLE.fullmatch(line) or named[index - 1].endswith(":")
    ]


def _words(hints: Sequence[str], *, is_given: bool = False) -> list[str]:
    words = [word_of(hint) for hint in hints if re.search("[A-Za-z]", hint) or is_given]
    if is_given:
        return [f"input_{word}" if word[0].isdigit() else word for word in words]
    words = [re.sub("_+", "_", snake_case(word)).strip("_") for word in words]
    fitting = [word for word in words if word[0].isalpha() and len(word) <= _MAX_LENGTH]
    return [word for word in fitting if word not in _BUILTINS] or ["result"]
