"""What a function takes and gives beside single values: sizes, and lists of values."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from irimport.core.graph import Value
from irimport.core.sizes import SizeReader
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.modules.tree import Argument, Call, Control, Repeat, Step, values_in
from irimport.ops.control.loops import iteration_count, shape_without_iterations


class _Known(SizeReader):
    """Tells which sizes can be computed, and computes none."""

    def measure(self, value: Value, position: int) -> Any: ...

    def apply(self, function: str, *arguments: Any) -> Any: ...


def sizes_of(step: Step) -> list[Expr]:
    """The dimensions that must be known before `step`, the simplest first."""
    found: list[Any]
    if isinstance(step, Repeat):
        found = [dim for inner in step.body.steps for dim in sizes_of(inner)]
    elif isinstance(step, Call):
        found = list(step.sizes)
    elif isinstance(step, Control):
        node = step.node
        pieces = node.outputs[len(node.inputs) - 1 :] if len(step.blocks) == 1 else ()
        found = [dim for piece in pieces for dim in shape_without_iterations(piece)]
        found += [iteration_count(node)] if len(step.blocks) == 1 else []
    else:
        held = (step.params[name] for name in step.op.dim_parameters)
        found = [dim for each in held for dim in (each if isinstance(each, tuple) else [each])]
    symbolic = dict.fromkeys(dim for dim in found if isinstance(dim, Expr))
    return sorted(symbolic, key=lambda dim: (dim.complexity, dim.atom is None))


def results_of(step: Step) -> Sequence[Argument]:
    """What `step` gives."""
    if isinstance(step, Repeat):
        return [*step.results, *step.collected]
    return step.node.outputs if isinstance(step, Control) else step.outputs


def passed_sizes(inputs: Iterable[Value], steps: Sequence[Step]) -> list[Dim]:
    """The dimensions that `steps` need, and that neither `inputs` nor earlier results have."""
    known, passed = _Known(), list[Dim]()

    def visit(given: Iterable[Value], steps: Sequence[Step]) -> None:
        for value in given:
            known.offer(value)
        for step in steps:
            for dim in sizes_of(step):
                # The caller may not know a size that only data tells, so it is never passed whole.
                parts = map(dims.symbol, sorted(dim.symbols)) if dims.is_anonymous(dim) else [dim]
                for part in () if known.has(dim) else parts:
                    if not known.has(part):
                        passed.append(part)
                        known.assume(part, None)
            for block in step.blocks if isinstance(step, Control) else ():
                with known.block():
                    visit(values_in(block.inputs), block.steps)
            visit(values_in(results_of(step)), ())

    visit(inputs, steps)
    return list(dict.fromkeys(passed))


def without_spare(
    inputs: Sequence[Value], read: Container[object], steps: Sequence[Step]
) -> list[Value]:
    """`inputs`, less those that only tell a size which the others tell too."""
    passed_on = {v for step in steps for v in values_in(_arguments(step))}
    kept, sizes = list(inputs), passed_sizes(inputs, steps)
    for value in inputs:
        others = [other for other in kept if other is not value]
        if value not in read and value not in passed_on and passed_sizes(others, steps) == sizes:
            kept = others
    return kept


def main_first(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value]
) -> list[Value]:
    """`inputs`, starting with the one that the function transforms.

    That is the one that its first submodule gets, unless only other floats are like its result.
    """
    firsts = (value for step in steps for value in values_in(_arguments(step)[:1]))
    passed = [value for value in itertools.islice(firsts, 1) if value in inputs]
    floats = [v for v in inputs if isinstance(v.type, TensorType) and v.dtype.is_float]
    ranks = {value: len(getattr(value.type, "shape", None) or ()) for value in (*floats, *outputs)}
    alike = [value for value in floats if ranks[value] in map(ranks.get, outputs[:1])]
    mains = [value for value in passed if value in alike or value not in floats]
    return list(dict.fromkeys([*[*mains, *alike, *passed, *floats][:1], *inputs]))


def _arguments(step: Step) -> Sequence[Argument]:
    if isinstance(step, Repeat):
        return [each for inner in step.unrolled for each in _arguments(inner)]
    if isinstance(step, Control):
        return [a for block in step.blocks for inner in block.steps for a in _arguments(inner)]
    return step.inputs if isinstance(step, Call) else ()


def grouped(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    steps: Sequence[Step],
    series: Sequence[Argument],
) -> tuple[list[Argument], list[Argument]]:
    """`inputs` and `outputs`, with a list for each of `series` and each that `steps` have."""
    taken = (step.items if isinstance(step, Repeat) else _arguments(step) for step in steps)
    given = map(results_of, steps)
    return list(_as_lists(inputs, [series, *taken])), list(_as_lists(outputs, [series, *given]))


def _as_lists(values: Sequence[Value], seen: Iterable[Sequence[Argument]]) -> Iterator[Argument]:
    loose, lists = set(values), {}
    for each in (argument for arguments in seen for argument in arguments):
        if isinstance(each, tuple) and len(set(each)) == len(each) and loose.issuperset(each):
            loose.difference_update(each)
            lists[each[0]] = each
    yield from (value for value in values if value in loose)
    yield from lists.values()
