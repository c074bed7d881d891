"""Making a `forward` of the steps that lie in one module, and a call of it in their place."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from irimport.ir import Expr
from irimport.targets.torch.tree.layers import layer_of
from irimport.targets.torch.tree.places import Places, is_number, is_sum, prefixes
from irimport.targets.torch.tree.steps import (
    CodeBlock,
    Member,
    Path,
    Step,
    Stored,
    Variable,
    origins,
)

_Unit: TypeAlias = Path | Step
"""What is scheduled as a whole: the steps of a submodule, or one of the module's own."""

_LEAST_STEPS = 4
"""A module without weights and with fewer steps reads better as part of its parent."""


class Grouping:
    """Finds the modules that can be called once, with all that they need.

    A module that cannot be keeps what it holds, and the module around it does its work.

    Attributes:
        functions: The `forward` of each module that has one.
    """

    def __init__(self, block: CodeBlock, places: Places) -> None:
        self.functions: dict[Path, CodeBlock] = {}
        steps = list(block.walk())
        self._sizes = collections.Counter(p for step in steps for p in prefixes(step.path))
        held = [*places.layers, *(stored.home for stored in places.tensors)]
        holding = {prefix for path in held for prefix in prefixes(path)}
        paths = {*holding, *self._sizes}
        lists = {path[:-1] for path in paths if is_number(path[-1])}
        lists -= {path[:-1] for path in holding if not is_number(path[-1])}
        self._callable = {
            path
            for path, size in self._sizes.items()
            if path not in lists
            and (path in holding or size >= _LEAST_STEPS or is_number(path[-1]))
        }
        self._arrange((), block)
        self.functions[()] = block

    def _arrange(self, path: Path, block: CodeBlock) -> None:
        """Replace the steps of `block` that belong to submodules of `path` by calls."""
        here = collections.Counter(p for step in block.walk() for p in prefixes(step.path))
        self._callable -= {p for p in here if len(p) > len(path) and here[p] != self._sizes[p]}
        needs = {step: origins(step.reads()) for step in block.steps}
        makers = {result: step for step in block.steps for result in step.results}
        hoisted: dict[_Unit, list[_Unit]] = collections.defaultdict(list)
        while True:
            units = {step: self._unit(path, step) for step in block.steps}
            for step in _shared(units, needs, makers):
                self._sizes.subtract(prefixes(step.path)[len(path) :])
                hoisted[units[step]].insert(0, step)
                step.path, units[step] = path, step
            members: dict[_Unit, list[Step]] = collections.defaultdict(list)
            for step, unit in units.items():
                members[unit].append(step)
            waits = {
                unit: [units[makers[v]] for step in steps for v in needs[step] if v in makers]
                for unit, steps in members.items()
            }
            positions = {step: index for index, step in enumerate(block.steps)}
            spans = {unit: positions[s[-1]] - positions[s[0]] for unit, s in members.items()}
            # What has left a module runs before it, and so not between two layers of a list.
            starts = (each for unit in waits for each in (*hoisted[unit], unit))
            order, tangled = _scheduled({unit: waits[unit] for unit in starts}, spans)
            if not tangled:
                break
            self._callable -= tangled
        wanted = set(origins(block.outputs))
        for step, variables in needs.items():
            wanted.update(v for v in variables if v in makers and units[makers[v]] != units[step])
        block.steps = []
        for unit in order:
            if isinstance(unit, Step):
                for inner in unit.blocks:
                    self._arrange(path, inner)
                block.steps.append(unit)
            else:
                block.steps.append(self._call(unit, members[unit], wanted))

    def _unit(self, path: Path, step: Step) -> _Unit:
        inner = prefixes(step.path)[len(path) :]
        return next((prefix for prefix in inner if prefix in self._callable), step)

    def _call(self, path: Path, steps: list[Step], wanted: set[Variable]) -> Step:
        body = CodeBlock([], steps, [r for step in steps for r in step.results if r in wanted])
        self._arrange(path, body)
        body.inputs = _parameters(path, body)
        self.functions[path] = body
        arguments, unpacks = [Member(path=path), *body.inputs], len(body.outputs) > 1
        return Step(operator.call, arguments, body.outputs.copy(), unpacks=unpacks, is_needed=True)


def _shared(
    units: Mapping[Step, _Unit],
    needs: Mapping[Step, Sequence[Variable]],
    makers: Mapping[Variable, Step],
) -> list[Step]:
    """The steps that lie in a module only because it is the first to need them, as a mask may."""
    free: dict[Step, list[Step]] = {}
    users: dict[Step, set[_Unit]] = collections.defaultdict(set)
    for step, unit in units.items():
        before = [makers[variable] for variable in needs[step] if variable in makers]
        inside = [maker for maker in before if units[maker] == unit]
        is_held = any(isinstance(v, Stored) and v.role == "parameter" for v in needs[step])
        is_plain = not (isinstance(unit, Step) or step.blocks or layer_of(step) or is_held)
        if is_plain and all(maker in free for maker in inside):
            free[step] = inside
        for maker in before:
            users[maker].add(unit)
    shared: dict[Step, None] = {}
    for step in reversed(free):
        siblings = [unit for unit in users[step] if not isinstance(unit, Step)]
        # What a layer passes on to the next alone is its result, as the sum of a skip is.
        is_shared = units[step] in siblings and len(siblings) > 1
        is_check = step.is_needed and is_number(units[step][-1])  # type: ignore[index]
        if step in shared or is_check or (is_shared and not is_sum(step)):
            shared |= dict.fromkeys([step, *free[step]])
    return list(shared)


def _scheduled(
    waits: Mapping[_Unit, Sequence[_Unit]], spans: Mapping[_Unit, int]
) -> tuple[list[_Unit], set[_Unit]]:
    """An order in which each unit follows those it waits for, and the widest of each cycle."""
    done: dict[_Unit, None] = {}
    tangled: set[_Unit] = set()
    for start in waits:
        trail = {start: iter(waits[start])} if start not in done else {}
        while trail:
            unit = next(reversed(trail))
            other = next((each for each in trail[unit] if each != unit and each not in done), None)
            if other is None:
                done[trail.popitem()[0]] = None
            elif other not in trail:
                trail[other] = iter(waits[other])
            elif tangled.isdisjoint(cycle := list(trail)[list(trail).index(other) :]):
                tangled.add(max(cycle, key=spans.__getitem__))
    return list(done), tangled


def _parameters(path: Path, body: CodeBlock) -> list[Variable]:
    """What a `forward` is passed: what it does not hold, and sizes that it cannot measure."""
    free = body.free()
    passed_on = next((step.args[1:2] for step in body.steps if step.target is operator.call), ())
    free.sort(key=lambda variable: variable not in passed_on)
    tensors = [v for v in free if v.formula is None and not _is_at_hand(v, path)]
    measurable = {dim for tensor in tensors for dim in tensor.shape}
    own = {*tensors, *(variable for block in body.blocks() for variable in block.defined())}
    sizes: dict[Variable, bool] = {}

    def visit(variables: Iterable[Variable]) -> None:
        for size in variables:
            if size.formula is None or size in sizes or size.dim in measurable:
                continue
            is_symbol = isinstance(size.dim, Expr) and size.dim.name is not None
            sizes[size] = is_symbol and not all(
                o in own or _is_at_hand(o, path) for o in size.origins
            )
            if not is_symbol:
                visit(size.formula.operands())

    visit(free)
    return [*tensors, *(size for size, is_passed in sizes.items() if is_passed)]


def _is_at_hand(variable: Variable, path: Path) -> bool:
    if isinstance(variable, Stored):
        return variable.role == "constant" or variable.home[: len(path)] == path
    return isinstance(variable, Member)
