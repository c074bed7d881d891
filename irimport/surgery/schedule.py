"""Grouping the tasks of a DAG into few parts, each on one device.

Parts are made one after another out of tasks whose predecessors are placed, so they cannot form
a cycle. A part takes all that it can. Taking more never makes later parts more numerous, so with
two devices and no limits, trying each as the first finds the optimum. With more devices (a
shortest common supersequence) or with capacities (bin packing) the problem is NP-hard, and the
best of several greedy runs is kept.
"""

from __future__ import annotations

import collections
import heapq
import math
import random
from collections.abc import Iterator, Mapping, Sequence

import attrs

_SEARCH_TASKS = 8192
"""How many tasks the shuffled runs may place in all: many runs for small graphs, none for large."""
_MAX_SHUFFLED_RUNS = 64
_MAX_MISFITS = 32
"""How many tasks that are too heavy a part passes over before it is closed."""

_Heap = list[tuple[float, int]]
"""Ranks, each with its task."""


@attrs.define(eq=False)
class Task:
    """A node to place. Tasks are numbered in running order.

    Attributes:
        devices: Those that can run it, the best first.
        hosts: Those that it may run on for now. The first is its home, where it is worth a part
            of its own; on the others it only joins a part that is there anyway.
        weights: The bytes of each tensor that it needs. A part holds a shared one once.
        is_static: Whether it depends on no input of the model.
    """

    devices: Sequence[int]
    hosts: Sequence[int]
    weights: Mapping[object, int]
    is_static: bool = False
    predecessors: int = 0
    successors: list[int] = attrs.field(factory=list)


@attrs.frozen
class Limits:
    """How many bytes a device's part holds, and how many parts it takes."""

    capacity: float = math.inf
    parts: float = math.inf


@attrs.define(eq=False)
class Group:
    """The tasks of one part."""

    device: int
    tasks: list[int] = attrs.field(factory=list)
    load: int = 0
    _users: collections.Counter[object] = attrs.field(factory=collections.Counter)

    def growth(self, task: Task) -> int:
        """How many more bytes the part would hold with `task`."""
        return sum(size for key, size in task.weights.items() if not self._users[key])

    def hold(self, task: Task, count: int = 1) -> None:
        """Count the weights of `task` in, or with -1, out."""
        for key, size in task.weights.items():
            self.load -= size * bool(self._users[key])
            self._users[key] += count
            self.load += size * bool(self._users[key])


def schedule(tasks: Sequence[Task], limits: Sequence[Limits]) -> list[Group]:
    """The parts in running order. A device has too many only if no way was found around that."""
    while True:
        groups = min(_attempts(tasks, limits), key=lambda found: _cost(found, limits))
        crowded = [d for d, extra in enumerate(_excess(groups, limits)) if extra]
        if not any(_relieve(tasks, groups, device, limits) for device in crowded):
            return _settled(tasks, groups, limits)


def _excess(groups: Sequence[Group], limits: Sequence[Limits]) -> list[float]:
    counts = collections.Counter(group.device for group in groups)
    return [max(0, counts[device] - limit.parts) for device, limit in enumerate(limits)]


def _cost(groups: Sequence[Group], limits: Sequence[Limits]) -> tuple[float, int]:
    return sum(_excess(groups, limits)), len(groups)


def _attempts(tasks: Sequence[Task], limits: Sequence[Limits]) -> Iterator[list[Group]]:
    """Greedy runs, which differ in the first device and in which ready task comes first."""
    homes = sorted({task.hosts[0] for task in tasks})
    for first in homes or [0]:
        for ranks in _rankings(tasks, limits, len(homes)):
            if (groups := _Run(tasks, limits, ranks).groups(first)) is not None:
                yield groups


def _rankings(
    tasks: Sequence[Task], limits: Sequence[Limits], homes: int
) -> Iterator[Sequence[float]]:
    yield range(len(tasks))
    if homes <= 2 and all(limit.capacity == math.inf for limit in limits):
        return
    # How many parts lie ahead of a task, counting changes of device and shares of capacity.
    shares = [sum(t.weights.values()) / max(limits[t.hosts[0]].capacity, 1) for t in tasks]
    ahead = list(shares)
    for index, task in reversed(list(enumerate(tasks))):
        ahead[index] += max(
            (ahead[s] + (task.hosts[0] not in tasks[s].hosts) for s in task.successors), default=0
        )
    yield [-distance for distance in ahead]
    noise = random.Random(0).random
    for _ in range(min(_MAX_SHUFFLED_RUNS, _SEARCH_TASKS // max(len(tasks) * homes, 1))):
        yield [2 * noise() - distance for distance in ahead]


class _Run:
    """One greedy run. Of the tasks that are ready, those of the least rank come first."""

    def __init__(
        self, tasks: Sequence[Task], limits: Sequence[Limits], ranks: Sequence[float]
    ) -> None:
        self._tasks, self._limits, self._ranks = tasks, limits, ranks
        self._waiting = [task.predecessors for task in tasks]
        self._placed = [False] * len(tasks)
        # For each device, a heap each for weightless tasks at home and away, then for the others.
        self._ready: list[list[_Heap]] = [[[], [], [], []] for _ in limits]
        for index, task in enumerate(tasks):
            if not task.predecessors:
                self._offer(index)

    def groups(self, first: int) -> list[Group] | None:
        """The parts, or None if no task is at home in a first part on that device."""
        groups = [self._fill(first)]
        if self._tasks and all(self._tasks[i].hosts[0] != first for i in groups[0].tasks):
            return None
        while heads := [
            (heap[0], device)
            for device, heaps in enumerate(self._ready)
            for heap in heaps[::2]
            if self._pruned(heap)
        ]:
            groups.append(self._fill(min(heads)[1]))
        return groups

    def _offer(self, index: int) -> None:
        task = self._tasks[index]
        for device in task.hosts:
            heap = self._ready[device][2 * bool(task.weights) + (device != task.hosts[0])]
            heapq.heappush(heap, (self._ranks[index], index))

    def _pruned(self, heap: _Heap) -> bool:
        """Drop from the top what another device took, and tell whether anything is left."""
        while heap and self._placed[heap[0][1]]:
            heapq.heappop(heap)
        return bool(heap)

    def _fill(self, device: int) -> Group:
        group, capacity = Group(device), self._limits[device].capacity
        misfits: list[tuple[_Heap, tuple[float, int]]] = []
        while True:
            heaps = self._ready[device][: 4 if len(misfits) < _MAX_MISFITS else 2]
            if (heap := next((each for each in heaps if self._pruned(each)), None)) is None:
                break
            entry = heapq.heappop(heap)
            task = self._tasks[entry[1]]
            if task.weights:
                if group.load + group.growth(task) > capacity:
                    misfits.append((heap, entry))
                    continue
                group.hold(task)
            group.tasks.append(entry[1])
            self._placed[entry[1]] = True
            for successor in task.successors:
                self._waiting[successor] -= 1
                if not self._waiting[successor]:
                    self._offer(successor)
        for heap, entry in misfits:
            heapq.heappush(heap, entry)
        return group


def _relieve(
    tasks: Sequence[Task], groups: Sequence[Group], device: int, limits: Sequence[Limits]
) -> bool:
    """Give the tasks of a device's least valuable parts another home. False if none has one."""

    def next_home(task: Task) -> int | None:
        later = task.devices[task.devices.index(device) + 1 :]
        return later[0] if later else None

    def residents(group: Group) -> list[Task]:
        return [tasks[index] for index in group.tasks if tasks[index].hosts[0] == device]

    def worth(group: Group) -> tuple[bool, float]:
        is_bound = any(next_home(task) is None for task in residents(group))
        return is_bound, len(residents(group)) + group.load / 1024

    own = sorted((group for group in groups if group.device == device), key=worth, reverse=True)
    for evicted in (own[int(limits[device].parts) :], own):
        moved = False
        for task in [task for group in evicted for task in residents(group)]:
            if (home := next_home(task)) is not None:
                task.hosts = [home, *(host for host in task.hosts if host != home)]
                moved = True
        if moved:
            return True
    return False


def _settled(tasks: Sequence[Task], groups: list[Group], limits: Sequence[Limits]) -> list[Group]:
    """The same parts, with tasks that were placed too eagerly moved to later ones.

    A task goes to its best device if it is not there. A static one goes to its readers, so that
    weights are not prepared in one part and passed on to another.
    """
    place = [0] * len(tasks)
    latest: list[dict[int, int]] = []  # For each part, the last one up to it on each device.
    founders = set()  # They stay, so that each part keeps its reason to be.
    for position, group in enumerate(groups):
        latest.append({**(latest[-1] if latest else {}), group.device: position})
        founders.update([i for i in group.tasks if tasks[i].hosts[0] == group.device][-1:])
        for index in group.tasks:
            place[index] = position
        group.tasks = []
    for index in reversed(range(len(tasks))):
        task, current = tasks[index], groups[place[index]]
        if (task.is_static or current.device != task.devices[0]) and index not in founders:
            reach = latest[min((place[s] for s in task.successors), default=-1)]
            for device in [task.devices[0], *[current.device] * task.is_static]:
                if (position := reach.get(device, -1)) > place[index]:
                    group = groups[position]
                    if group.load + group.growth(task) <= limits[device].capacity:
                        current.hold(task, -1)
                        group.hold(task)
                        place[index] = position
                        break
    for index, position in enumerate(place):
        groups[position].tasks.append(index)
    return groups
