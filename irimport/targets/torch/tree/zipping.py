"""Steps that repeat for each index of some lists, as a loop over those lists side by side."""

from __future__ import annotations

import collections
import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport.targets.torch.tree.layers import layer_of
from irimport.targets.torch.tree.steps import (
    CodeBlock,
    Loop,
    Member,
    Path,
    Step,
    Variable,
    mapped,
    origins,
)

_Pass: TypeAlias = Sequence[Step]
"""The steps for one index."""

_MAX_LEAD = 8
"""How many steps of a pass may come before its first call of a list's item."""


def zip_lists(block: CodeBlock, lists: Mapping[Path, Sequence[int]]) -> None:
    """Shorten a function, given the indices in each list."""
    for each in block.blocks():
        uses = collections.Counter(v for step in each.steps for v in origins(step.reads()))
        uses.update(origins(each.outputs))
        calls: dict[Path, list[int]] = collections.defaultdict(list)
        for position, step in enumerate(each.steps):
            if step.target is operator.call and isinstance(callee := step.args[0], Member):
                calls[callee.path[:-1]].append(position)
        steps: list[Step] = []
        done = 0
        for path, positions in calls.items():
            if not path or path not in lists or len(positions) < 2:
                continue
            first, length = positions[0], positions[1] - positions[0]
            extent = length * len(positions)
            if positions != list(range(first, first + extent, length)):
                continue
            for start in range(first, max(done, first - _MAX_LEAD, first - length + 1) - 1, -1):
                passes = [each.steps[i : i + length] for i in range(start, start + extent, length)]
                if loop := _as_loop(passes, lists, uses):
                    steps += [*each.steps[done:start], loop]
                    done = start + extent
                    break
        each.steps = [*steps, *each.steps[done:]]


def _outline(steps: _Pass) -> list[Hashable]:
    """What like passes have in common: all but their variables."""

    def blank(held: Any) -> Any:
        return Variable if isinstance(held, Variable) else held

    return [(s.target, len(s.results), repr(mapped((s.args, s.kwargs), blank))) for s in steps]


def _is_plain(step: Step) -> bool:
    """A recurrent layer's results are unpacked in a way that only its class tells."""
    return not step.blocks and not (step.unpacks and layer_of(step))


def _as_loop(
    passes: Sequence[_Pass], lists: Mapping[Path, Sequence[int]], uses: Mapping[Variable, int]
) -> Loop | None:
    """The loop, if each pass differs only in its items and in what the one before gives it."""
    steps = [step for each in passes for step in each]
    outline = _outline(passes[0])
    if not all(map(_is_plain, steps)) or any(_outline(each) != outline for each in passes[1:]):
        return None
    results = [[result for step in each for result in step.results] for each in passes]
    made = {v: (index, place) for index, row in enumerate(results) for place, v in enumerate(row)}
    items: dict[Path, Variable] = {}
    state: dict[tuple[Variable, int], Variable] = {}
    operands = []
    for column in zip(*([v for s in each for v in s.operands()] for each in passes), strict=True):
        first, (index, place) = column[0], made.get(column[1], (-1, -1))
        if index == 1 and column == tuple(row[place] for row in results):
            operands.append(first)
        elif not made.keys().isdisjoint(first.origins):
            return None
        elif index == 0 and column[1:] == tuple(row[place] for row in results[:-1]):
            operands.append(state.setdefault((first, place), Variable(column[1].hints)))
        elif all(each is first for each in column):
            operands.append(first)
        elif (path := _list_of(column)) and lists.get(path) == list(range(len(column))):
            operands.append(items.setdefault(path, Variable([_singular(path[-1])])))
        else:
            return None
    ends = [results[-1][place] for _, place in state]
    inside = collections.Counter(v for step in steps for v in origins(step.reads()))
    is_closed = all(uses[variable] == inside[variable] or variable in ends for variable in made)
    if not (items and is_closed and len(set(ends)) == len(ends)):
        return None
    remaining = iter(operands)
    body = []
    for step in passes[0]:
        given = step.args, step.kwargs
        args, kwargs = mapped(given, lambda a: next(remaining) if isinstance(a, Variable) else a)
        body.append(attrs.evolve(step, args=args, kwargs=kwargs))
    following = [results[0][place] for _, place in state]
    block = CodeBlock([*items.values(), *state.values()], body, following)
    over = [Member(path=path) for path in items]
    return Loop(None, over, ends, {"state": [start for start, _ in state]}, [block])


def _list_of(column: Sequence[Variable]) -> Path:
    """The list whose first items `column` holds in order; empty if there is none."""
    paths = [each.path if isinstance(each, Member) and not each.part else () for each in column]
    owner = paths[0][:-1]
    return owner if paths == [(*owner, str(index)) for index in range(len(paths))] else ()


def _singular(name: str) -> str:
    """`norms_1` as `norm_1`."""
    return re.sub(r"(?<=[a-rt-z])s(?=\d|_|$)", "", name)
