"""Working out sizes in the function that needs them, from the tensors that it has."""

from __future__ import annotations

import collections

from irimport.ir import Dim, Expr
from irimport.targets.torch.tree.steps import CodeBlock, Step, Variable


def measure_sizes(function: CodeBlock) -> None:
    """Give `function` a step for each size that it reads and is not passed."""
    places: dict[Dim | None, tuple[Variable, int]] = {}
    for tensor in function.inputs:
        for axis, dim in enumerate(tensor.shape):
            if isinstance(dim, Expr):
                places.setdefault(dim, (tensor, axis))
    measured: dict[Variable, dict[int, Variable]] = collections.defaultdict(dict)

    def provide(size: Variable, steps: list[Step], known: set[Variable]) -> None:
        if size.formula is None or size in known:
            return
        known.add(size)
        if size.dim not in places:
            for operand in size.formula.operands():
                provide(operand, steps, known)
            steps.append(size.formula)
            return
        tensor, axis = places[size.dim]
        if measured[tensor].setdefault(axis, size) is not size:
            steps.append(Step("size", [tensor, axis], [size]))

    def complete(block: CodeBlock, known: set[Variable]) -> None:
        steps: list[Step] = []
        for step in block.steps:
            for operand in step.operands():
                provide(operand, steps, known)
            for inner in step.blocks:
                complete(inner, known.copy())
            steps.append(step)
        block.steps = steps

    complete(function, set(function.inputs))
    function.steps[:0] = [_reading(tensor, sizes) for tensor, sizes in measured.items()]


def _reading(tensor: Variable, sizes: dict[int, Variable]) -> Step:
    if len(sizes) == 1:
        return Step("size", [tensor, *sizes], list(sizes.values()))
    results = [sizes.get(axis) or Variable() for axis in range(len(tensor.shape))]
    return Step(getattr, [tensor, "shape"], results, unpacks=True)
