"""Repeated blocks: calls of the items of a list, one after another, as a chain or as a loop."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence

import attrs

from irimport.core.graph import CoreNode, Value
from irimport.ir import Kind
from irimport.modules.tree import (
    Argument,
    Call,
    Control,
    Function,
    Path,
    Repeat,
    Step,
    is_index,
    values_in,
)

_MAX_LEAD = 8
"""How many steps of an iteration may come before its first call of a list's item."""


def is_comparable(node: CoreNode) -> bool:
    """Whether a node with the same op and parameters does the same, and their text shows that."""
    kinds = {parameter.kind for parameter in node.op.signature.parameters.values()}
    return kinds.isdisjoint([Kind.GRAPH, Kind.TENSOR]) and node.params.get("seed") is None


def _reads(step: Step) -> list[Value]:
    if isinstance(step, Repeat):
        return [value for inner in step.unrolled for value in _reads(inner)]
    if isinstance(step, Control):
        return step.node.dependencies  # type: ignore[return-value]
    return values_in(step.inputs)


class Roller:
    """Shortens functions, given the indices in each list. It adds those of chains to `forwards`."""

    def __init__(self, lists: Mapping[Path, Sequence[int]], forwards: dict[Path, Function]) -> None:
        self.chains: set[Path] = set()
        self._lists, self._forwards = lists, forwards

    def roll(self, steps: Sequence[Step], outputs: Collection[Value]) -> list[Step]:
        """`steps` with chains and loops."""
        uses = collections.Counter(value for step in steps for value in _reads(step))
        uses.update(outputs)
        count = -1
        while count != len(steps):  # A chain may be a link of another.
            count, runs = len(steps), itertools.groupby(steps, self._list_of)
            steps = [step for path, run in runs for step in self._chained(path, list(run), uses)]
        return self._looped(steps, uses)

    def _list_of(self, step: Step) -> Path | None:
        is_item = isinstance(step, Call) and step.path and step.path[:-1] in self._lists
        return step.path[:-1] if is_item else None  # type: ignore[union-attr]

    def _chained(
        self, path: Path | None, steps: list[Step], uses: Mapping[Value, int]
    ) -> list[Step]:
        calls = [step for step in steps if isinstance(step, Call)]
        if path is None or [int(call.path[-1]) for call in calls] != self._lists[path]:
            return steps
        for call in calls:
            if call.sizes or list(map(type, (*call.inputs, None, *call.outputs))) != _ONE_TO_ONE:
                return steps
        for before, after in itertools.pairwise(calls):
            if after.inputs[0] is not before.outputs[0] or uses[values_in(after.inputs)[0]] != 1:
                return steps
        self.chains.add(path)
        self._forwards.setdefault(path, Function(calls[0].inputs, calls, calls[-1].outputs))
        return [Call(path, calls[0].inputs, calls[-1].outputs)]

    def _looped(self, steps: Sequence[Step], uses: Mapping[Value, int]) -> list[Step]:
        """A loop is looked for over the calls of a list's items, and over those of one module."""
        positions: dict[tuple[Path, int], list[int]] = collections.defaultdict(list)
        for position, step in enumerate(steps):
            for series in self._series_of(step):
                positions[series].append(position)
        rolled: list[Step] = []
        done = 0
        for first, step in enumerate(steps):
            for series in self._series_of(step):
                own = positions[series]
                later = own[bisect.bisect_left(own, first) :] if first >= done else []
                if len(later) > 1 and (found := self._loop_at(steps, later, series[1], done, uses)):
                    start, loop = found
                    rolled += [*steps[done:start], loop]
                    done = start + len(loop.unrolled)
        return [*rolled, *steps[done:]]

    def _series_of(self, step: Step) -> list[tuple[Path, int]]:
        """What a loop over `step` might go through, and by how much an index would advance."""
        own = [(step.path, 0)] if isinstance(step, Call) else []
        return [(path, 1), *own] if (path := self._list_of(step)) else own

    def _loop_at(
        self,
        steps: Sequence[Step],
        calls: Sequence[int],
        stride: int,
        done: int,
        uses: Mapping[Value, int],
    ) -> tuple[int, Repeat] | None:
        """The loop whose iterations hold the first few of the steps at `calls`, and its start."""
        first, length = calls[0], calls[1] - calls[0]
        for start in range(first, max(done, first - _MAX_LEAD, first - length + 1) - 1, -1):
            runs = (steps[start + i * length :][:length] for i in range(len(calls)))
            outline = self._outline(steps[start : start + length], 0)
            alike = itertools.takewhile(
                lambda pair: self._outline(pair[1], pair[0] * stride) == outline,  # noqa: B023
                enumerate(runs),
            )
            iterations = [run for _, run in alike] if outline else []
            # The last of them may differ in how it is connected.
            for count in range(len(iterations), max(len(iterations) - 2, 2 - stride), -1):
                loop = _as_loop(iterations[:count], uses)
                if loop and (count > 2 or self._is_worth_two(loop)):
                    return start, loop
        return None

    def _is_worth_two(self, loop: Repeat) -> bool:
        """Whether two iterations are all of their lists, and do not only collect their results."""
        is_whole = all(self._lists[paths[0][:-1]] == [0, 1] for paths in loop.callees.values())
        return is_whole and (bool(loop.items) or not loop.collected)

    def _outline(self, steps: Sequence[Step], iteration: int) -> list[Hashable] | None:
        """What like iterations have in common: all but their values and their callees."""
        outline: list[Hashable] = []
        for step in steps:
            if isinstance(step, Call):
                is_item = self._list_of(step) and is_index(step.path[-1])
                callee = (step.path[:-1], int(step.path[-1]) - iteration) if is_item else step.path
                outline.append((callee, len(step.inputs), len(step.outputs), tuple(step.sizes)))
            elif isinstance(step, CoreNode) and is_comparable(step):
                types = tuple(value and value.type for value in (*step.inputs, *step.outputs))
                outline.append((step.op, repr(step.params), types))
            else:
                return None
        return outline


_ONE_TO_ONE = [Value, type(None), Value]


def _as_loop(iterations: Sequence[Sequence[Step]], uses: Mapping[Value, int]) -> Repeat | None:
    """The loop, if each iteration reads like the first but for what the one before gives it.

    A loop of one call may also take its other inputs from lists, and collect its other results.
    """
    rows: list[list[CoreNode | Call]] = [list(each) for each in iterations]  # type: ignore[arg-type]
    unrolled = [step for row in rows for step in row]
    if not all(isinstance(v, Value) and not v.binds for step in unrolled for v in step.outputs):
        return None
    results = [values_in(v for step in row for v in step.outputs) for row in rows]
    made = {v: (index, place) for index, row in enumerate(results) for place, v in enumerate(row)}
    own = [Value(value.type, value.name) for value in results[0]]
    state: dict[tuple[Value, int], Value] = {}
    items: dict[tuple[Value, ...], Value] = {}
    operands: list[Argument | None] = []
    for column in zip(*([v for step in row for v in step.inputs] for row in rows), strict=True):
        first = column[0]
        index, place = made.get(column[1], (-1, -1))
        if index == 1 and column == tuple(row[place] for row in results):
            operands.append(own[place])
        elif not made.keys().isdisjoint(values_in([first])):
            return None
        elif all(_is_same(first, other) for other in column):
            operands.append(first)
        elif not all(isinstance(each, Value) for each in column):
            return None
        elif index == 0 and column[1:] == tuple(row[place] for row in results[:-1]):
            operands.append(state.setdefault((first, place), Value(first.type, column[1].name)))
        elif len(rows[0]) == 1 and made.keys().isdisjoint(column):
            operands.append(items.setdefault(column, Value(first.type, first.name)))
        else:
            return None
    ends = [results[-1][place] for _, place in state]
    inside = collections.Counter(value for step in unrolled for value in _reads(step))
    collected = {
        place: column
        for place, column in enumerate(zip(*results, strict=True))
        if any(uses[value] > inside[value] and value not in ends for value in column)
    }
    if not state or len(set(ends)) < len(ends) or (collected and len(rows[0]) > 1):
        return None
    given, giving = iter(operands), iter(own)
    body = [
        _with_values(s, [next(given) for _ in s.inputs], [next(giving) for _ in s.outputs])
        for s in rows[0]
    ]
    outputs = [*(own[place] for _, place in state), *(own[place] for place in collected)]
    columns = (
        [s.path for s in column if isinstance(s, Call)] for column in zip(*rows, strict=True)
    )
    return Repeat(
        unrolled,
        Function([*state.values(), *items.values()], body, outputs),
        {paths[0]: paths for paths in columns if len(set(paths)) > 1},
        [start for start, _ in state],
        ends,
        list(items),
        list(collected.values()),
    )


def _is_same(a: Argument | None, b: Argument | None) -> bool:
    """Equal constants may be two values."""
    if not (isinstance(a, Value) and isinstance(b, Value)) or a is b:
        return a == b
    if (
        a.in_checkpoint
        or b.in_checkpoint
        or not (a.initializer and b.initializer)
        or a.type != b.type
    ):
        return False
    return a.known is not None and b.known is not None and a.known.tobytes() == b.known.tobytes()


def _with_values(
    step: CoreNode | Call, inputs: Sequence[Argument | None], outputs: Sequence[Value]
) -> Step:
    if isinstance(step, Call):
        return attrs.evolve(step, inputs=inputs, outputs=outputs)  # type: ignore[arg-type]
    return CoreNode(step.op, inputs, step.params, outputs, step.sources, step.scope)  # type: ignore[arg-type]
