"""Calls of numbered siblings, one after another, as a `Sequential` or as a loop."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from irimport.targets.torch.tree.steps import (
    CodeBlock,
    Loop,
    Member,
    Path,
    Step,
    Variable,
    origins,
    variables_in,
)


def roll(block: CodeBlock, lists: Mapping[Path, Sequence[int]]) -> set[Path]:
    """Shorten a function, given the indices in each list. Returns the lists that are chains."""
    chains: set[Path] = set()
    for each in block.blocks():
        uses = collections.Counter(v for step in each.steps for v in origins(step.reads()))
        uses.update(origins(each.outputs))
        for attempt in (_chained, _looped):
            count = -1
            while count != len(chains):  # A chain may be a link of another.
                count, steps = len(chains), []
                for path, calls in itertools.groupby(each.steps, _list_of):
                    run = list(calls)
                    if path is not None and path in lists and (path or attempt is _chained):
                        run = attempt(run, path, lists[path], uses, chains)
                    steps += run
                each.steps = steps
    return chains


def _list_of(step: Step) -> Path | None:
    callee = step.args[0] if step.target is operator.call else None
    return callee.path[:-1] if isinstance(callee, Member) and callee.path else None


def _index(call: Step) -> int:
    return int(call.args[0].path[-1])


def _chained(
    calls: list[Step],
    path: Path,
    indices: Sequence[int],
    uses: Mapping[Any, int],
    chains: set[Path],
) -> list[Step]:
    if list(map(_index, calls)) != indices or any(
        len(c.args) != 2 or len(c.results) != 1 for c in calls
    ):
        return calls
    for before, after in itertools.pairwise(calls):
        if after.args[1] is not before.results[0] or uses[after.args[1]] != 1:
            return calls
    chains.add(path)
    return [Step(operator.call, [Member(path=path), calls[0].args[1]], calls[-1].results)]


def _carried(before: Step, after: Step) -> dict[int, int] | None:
    """For each argument of `after` that is a result of `before`, which; None if they differ."""
    shapes = [(len(call.args), len(call.results), call.unpacks) for call in (before, after)]
    is_plain = all(isinstance(a, Variable) for a in (*before.args, *after.args))
    if shapes[0] != shapes[1] or _index(after) != _index(before) + 1 or not is_plain:
        return None
    made = {result: index for index, result in enumerate(before.results)}
    return {place: made[given] for place, given in enumerate(after.args[1:]) if given in made}


def _looped(
    calls: list[Step], path: Path, indices: Sequence[int], uses: Mapping[Any, int], _: set[Path]
) -> list[Step]:
    steps: list[Step] = []
    start = 0
    while start < len(calls):
        carried = _carried(*calls[start : start + 2]) if start + 1 < len(calls) else None
        end, earlier = start + 1, set[Variable]()
        while carried and end < len(calls) and _carried(calls[end - 1], calls[end]) == carried:
            earlier.update(calls[end - 1].results)
            others = [a for place, a in enumerate(calls[end].args[1:]) if place not in carried]
            if not earlier.isdisjoint(origins(others)):
                break
            end += 1
        run = calls[start:end]
        is_whole = list(map(_index, run)) == list(range(indices[-1] + 1))
        if carried and len(run) > (1 if is_whole else 2):
            part = None if is_whole else slice(_index(run[0]), _index(run[-1]) + 1)
            steps += _loop(run, Member(path=path, part=part), carried, uses)
        else:
            steps += run
        start = end
    return steps


def _loop(
    calls: Sequence[Step], layers: Member, carried: Mapping[int, int], uses: Mapping[Any, int]
) -> list[Step]:
    first, last = calls[0], calls[-1]
    over: list[Any] = [layers]
    items, state, arguments, before = [Variable(["layer"])], [], [], []
    for place, given in enumerate(zip(*(call.args[1:] for call in calls), strict=True)):
        argument = given[0]
        if place in carried:
            state.append(argument := Variable(given[1].hints))
        elif any(each is not argument for each in given):
            word = _common_word(given)
            items.append(argument := Variable([word]))
            over.append(Variable([f"all_{word}"]))
            before.append(Step(list, [given], over[-1:], is_needed=True))
        arguments.append(argument)
    inside = collections.Counter(v for call in calls for v in variables_in(call.args))
    columns = list(zip(*(call.results for call in calls), strict=True))
    results = [Variable([_common_word(column)]) for column in columns]
    ends = [last.results[index] for index in carried.values()]
    ends = [end if end not in ends[:place] else Variable() for place, end in enumerate(ends)]
    pieces, lists, after = [], [], []
    for column, result in zip(columns, results, strict=True):
        wanted = [(i, v) for i, v in enumerate(column) if uses[v] > inside[v] and v not in ends]
        if wanted:
            pieces.append(result)
            lists.append(Variable([f"all_{result.hints[0]}"]))
            after += [Step(operator.getitem, [lists[-1], i], [v]) for i, v in wanted]
    call = Step(operator.call, [items[0], *arguments], results, unpacks=first.unpacks)
    body = CodeBlock([*items, *state], [call], [*(results[i] for i in carried.values()), *pieces])
    start = [first.args[1 + place] for place in carried]
    return [*before, Loop(None, over, [*ends, *lists], {"state": start}, [body]), *after]


def _common_word(variables: Sequence[Variable]) -> str:
    """What "past.0.key" and "past.1.key" have in common."""
    hint = next(iter(variables[0].hints), "item")
    return "".join(character for character in hint if not character.isdigit()) or "item"
