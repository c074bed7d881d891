"""Recorded calls in a form that can be regrouped: variables, steps and blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import torch

from irimport.core.graph import CoreNode
from irimport.ir import Dim

Path: TypeAlias = tuple[str, ...]
"""The attributes that lead from the model to one of its modules or tensors."""


@attrs.define(eq=False, slots=False)
class Variable:
    """A run-time value.

    Attributes:
        hints: What it might be called, the best first.
        shape: A tensor's dimensions, where they are known.
        formula: For a size, how it is worked out. That is done in each function that needs it.
        dim: The dimension that such a size is.
    """

    hints: list[str] = attrs.Factory(list)
    shape: Sequence[Dim] = ()
    formula: Step | None = None
    dim: Dim | None = None

    @functools.cached_property
    def origins(self) -> Sequence[Variable]:
        """Itself; or, for a size, the tensors that it is measured on."""
        return origins(self.formula.reads()) if self.formula else [self]


@attrs.define(eq=False, slots=False, kw_only=True)
class Stored(Variable):
    """A tensor that the module holds. A constant is spelt out by each class that needs it."""

    name: str
    role: Literal["parameter", "buffer", "constant"]
    load: Callable[[], torch.Tensor]
    home: Path = ()


@attrs.define(eq=False, slots=False, kw_only=True)
class Member(Variable):
    """A submodule, or a slice of a list of them."""

    path: Path
    part: slice | None = None


@attrs.define(eq=False)
class CodeBlock:
    """Steps in running order. They may read the variables of the blocks around them."""

    inputs: list[Variable]
    steps: list[Step]
    outputs: list[Variable]

    def defined(self) -> list[Variable]:
        """Its inputs, and the results of its steps."""
        return [*self.inputs, *(result for step in self.steps for result in step.results)]

    def free(self) -> list[Variable]:
        """What it reads from around it, in the order of first use."""
        own = set(self.defined())
        read = [*(variable for step in self.steps for variable in step.reads()), *self.outputs]
        return [variable for variable in dict.fromkeys(read) if variable not in own]

    def walk(self) -> Iterator[Step]:
        """Every step, each followed by those of its blocks."""
        for step in self.steps:
            yield step
            for block in step.blocks:
                yield from block.walk()

    def blocks(self) -> list[CodeBlock]:
        """Itself and every block inside it."""
        return [self, *(block for step in self.walk() for block in step.blocks)]


@attrs.define(eq=False)
class Step:
    """`results = target(*args, **kwargs)`, where a target that is a string names a method.

    Attributes:
        unpacks: Whether the results are the items of what is returned.
        is_needed: Whether it must run even if nothing reads its results, as a check must.
        path: The module whose `forward` it belongs in.
        source: The core node that it was recorded for.
    """

    target: Any
    args: Sequence[Any]
    results: list[Variable]
    kwargs: dict[str, Any] = attrs.Factory(dict)
    blocks: Sequence[CodeBlock] = ()
    unpacks: bool = False
    is_needed: bool = False
    path: Path = ()
    source: CoreNode | None = None

    def operands(self) -> list[Variable]:
        """The variables among the arguments."""
        return variables_in((self.args, self.kwargs))

    def reads(self) -> list[Variable]:
        """The operands, and what the blocks read from around them."""
        return [*self.operands(), *(v for block in self.blocks for v in block.free())]


class Branch(Step):
    """Runs its first block if its argument is true, and otherwise its second."""


class Loop(Step):
    """Runs its block for each item of its arguments; without any, while its first state is true.

    The block takes the items and the state, and gives the next state and further values. The
    results are the last state, and a list of each of those.
    """

    @property
    def state(self) -> list[Any]:
        """The state before the first pass."""
        return self.kwargs["state"]  # type: ignore[no-any-return]


def variables_in(held: Any) -> list[Variable]:
    """The variables in nested arguments."""
    leaves: list[Any] = []
    mapped(held, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Variable)]


def mapped(held: Any, convert: Callable[[Any], Any]) -> Any:
    """Nested arguments with `convert` applied to each leaf."""
    if isinstance(held, dict):
        return {key: mapped(item, convert) for key, item in held.items()}
    if isinstance(held, slice):
        return slice(*mapped((held.start, held.stop, held.step), convert))
    if isinstance(held, list | tuple):
        items = [mapped(item, convert) for item in held]
        return items if isinstance(held, list) else tuple(items)
    return convert(held)


def origins(variables: Iterable[Variable]) -> list[Variable]:
    """What must exist before `variables` can be read."""
    return list(dict.fromkeys(origin for variable in variables for origin in variable.origins))


def pruned(block: CodeBlock, kept: Iterable[int] | None = None) -> CodeBlock:
    """`block` with the outputs at `kept`, or with all, and only the steps that it then needs."""
    outputs = block.outputs if kept is None else [block.outputs[index] for index in kept]
    wanted, steps = set(origins(outputs)), []
    for step in reversed(block.steps):
        used = [index for index, result in enumerate(step.results) if result in wanted]
        if not (used or step.is_needed):
            continue
        if isinstance(step, Loop):
            step = _pruned_loop(step, used)
        elif isinstance(step, Branch):
            blocks = [pruned(branch, used) for branch in step.blocks]
            step = attrs.evolve(step, blocks=blocks, results=[step.results[i] for i in used])
        wanted.update(origins(step.reads()))
        steps.append(step)
    return CodeBlock(block.inputs, steps[::-1], outputs)


def _pruned_loop(loop: Loop, used: list[int]) -> Loop:
    (whole,), count = loop.blocks, len(loop.args)
    items, state = whole.inputs[:count], whole.inputs[count:]
    kept = set(used) if loop.args else {0, *used}
    while True:
        body = pruned(whole, sorted(kept))
        read = set(origins(CodeBlock([], body.steps, body.outputs).free()))
        if not (more := {i for i, variable in enumerate(state) if variable in read} - kept):
            break
        kept |= more
    carried = [index for index in sorted(kept) if index < len(state)]
    body.inputs = [*items, *(state[index] for index in carried)]
    results = [loop.results[index] for index in sorted(kept)]
    start = [loop.state[index] for index in carried]
    return attrs.evolve(loop, blocks=[body], results=results, kwargs={"state": start})
