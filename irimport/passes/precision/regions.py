"""The nodes of a graph that must compute in float32 when the others get 16 bits."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Mapping, Sequence, Set

import attrs

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.core.views import viewed
from irimport.ir import DType, Role
from irimport.passes.precision.needs import (
    PRODUCTS,
    ROUNDING,
    SAMPLING,
    Need,
    Needs,
    Step,
    descendants,
    steps_of,
)

_ARITHMETIC = frozenset(
    {ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.absolute, ops.exp, ops.cast, *ROUNDING}
    | {ops.clip, ops.maximum, ops.minimum, ops.reduce_sum, ops.cumsum}
)


@attrs.frozen
class Regions:
    """What is wide, that is, stays in float32. Everything else is narrow.

    Attributes:
        nodes: The wide nodes, without branches and loops.
        values: The wide results, those of branches and loops too, and the stored tensors and
            inputs that are read as they are.
        huge: The values that must saturate when they are narrowed.
        readers: The nodes that read each float, and whether they read it wide.
    """

    nodes: Set[CoreNode]
    values: Set[Value]
    huge: Set[Value]
    readers: Mapping[Value, Sequence[tuple[CoreNode, bool]]]


def wide_regions(
    graph: CoreGraph,
    takes_either: Callable[[CoreNode], Container[Value | None]],
    *,
    has_wide_ends: bool = False,
    pinned: Container[CoreNode] = (),
    seeds: Mapping[Value, Need] | None = None,
) -> Regions:
    """The regions in which positions, sizes, masks and sums keep their precision and range.

    Args:
        graph: A graph before or after it is legalized.
        takes_either: The operands that a narrow node also takes wide.
        has_wide_ends: Whether the inputs and outputs are wide.
        pinned: Nodes that are wide in any case.
        seeds: Needs beyond those that every output has.
    """
    steps = steps_of(graph)
    needs = Needs(graph, steps, seeds or {})
    forced = {index for index, step in enumerate(steps) if step.node in pinned}
    wide = _with_sources(steps, needs, needs.wide) | forced
    ends = {*graph.inputs, *graph.outputs} if has_wide_ends else set()
    either = {v for step in steps for v in step.operands if v in takes_either(step.node)}
    wide = _without_idle(steps, needs, wide, forced, ends | either, ends)
    values = {value for index in wide for value in steps[index].results}
    values |= {v for v in either if (v.initializer is not None and needs[v]) or v in ends}
    readers = collections.defaultdict(list)
    for index, (node, operands, _) in enumerate(steps):
        for value in operands:
            is_wide = index in wide or (value in values and value in takes_either(node))
            readers[value].append((node, is_wide))
    read_wide = (value for index in wide for value in steps[index].operands)
    return Regions(
        {steps[index].node for index in wide if not steps[index].node.subgraphs},
        values,
        {v for v in {*values, *read_wide} if needs[v] is Need.HUGE},
        dict(readers),
    )


def _with_sources(steps: Sequence[Step], needs: Needs, wide: Set[int]) -> set[int]:
    """`wide` with the steps that lead to an angle or a place, or that make a wide step's tables.

    Rounding in those is as bad as rounding their result. Layers stay narrow.
    """
    layers = (step for step in steps if _is_layer(step, needs))
    learned = descendants(steps, {value for step in layers for value in step.results})
    makers = {value: index for index, step in enumerate(steps) for value in step.results}
    found = set(wide)

    def follow(starts: Sequence[int], passes: Callable[[Step], bool]) -> None:
        pending, seen = list(starts), set(starts)
        while pending:
            reader = steps[pending.pop()]
            for value in reader.operands[reader.node.op in SAMPLING :]:
                if (index := makers.get(value)) is None or index in seen:
                    continue
                step = steps[index]
                if (step.is_light or step.node.op in PRODUCTS) and passes(step):
                    seen.add(index)
                    pending.append(index)
        found.update(seen)

    def is_unlearned(step: Step) -> bool:
        return learned.isdisjoint(step.results)

    def is_arithmetic(step: Step) -> bool:
        """A sum of two layers' results would lead back through a whole residual network."""
        is_residual = step.node.op is ops.add and learned.issuperset(step.operands)
        is_plain = (step.moves or step.node.op in _ARITHMETIC) and not _is_layer(step, needs)
        return is_unlearned(step) or (is_plain and not is_residual)

    def is_factor(step: Step) -> bool:
        return step.node.op.traits.view or step.node.op in (ops.mul, ops.div)

    follow([i for i, step in enumerate(steps) if _wants_digits(step, learned)], is_unlearned)
    follow([i for i, step in enumerate(steps) if _finds_places(step)], is_arithmetic)
    follow([i for i in wide if _scales_integers(steps[i], needs)], is_factor)
    follow(list(found), lambda step: needs.activations.isdisjoint(step.results))
    return found


def _is_layer(step: Step, needs: Needs) -> bool:
    if step.is_light:
        return step.node.op is ops.gather and any(v.role is Role.PARAMETER for v in step.operands)
    return not (needs.activations.isdisjoint(step.operands) or _is_outer_product(step.node))


def _is_outer_product(node: CoreNode) -> bool:
    if node.op is ops.einsum:
        operands, result = node.params["equation"].split("->")
        return set(operands) <= {",", *result}
    x = node.inputs[0] if node.op is ops.matmul else None
    return x is not None and x.has_rank and x.shape[-1] == 1


def _scales_integers(step: Step, needs: Needs) -> bool:
    """The factor for a sum of quantized values is a product of two scales, and so is tiny."""
    makers = (viewed(v).producer for v in step.operands if needs[v] is Need.RANGE)
    ends = (ops.cast, *PRODUCTS)
    return step.node.op is ops.mul and any(
        node and (node.op in ends or node.op.traits.weights) for node in makers
    )


def _wants_digits(step: Step, learned: Set[Value]) -> bool:
    is_widening = step.node.op is ops.cast and step.node.params["dtype"] is DType.FLOAT64
    return (step.is_periodic or is_widening) and learned.isdisjoint(step.operands)


def _finds_places(step: Step) -> bool:
    op = step.node.op
    if op is ops.cast:
        dtype: DType = step.node.params["dtype"]
        return dtype.is_integer or (dtype.is_float and dtype.bits <= 8)
    return op in ROUNDING or op in SAMPLING or op is ops.count_steps


def _without_idle(
    steps: Sequence[Step],
    needs: Needs,
    wide: Set[int],
    forced: Set[int],
    read_wide: Set[Value],
    ends: Set[Value],
) -> set[int]:
    """`wide` without the steps that gain nothing: their result is rounded once either way."""
    given = {*ends, *(value for index in wide for value in steps[index].results)}
    kept, wanted = set(), set(read_wide)
    # A loop's step comes behind its body, and yet gives the body its state.
    for index in sorted(wide, key=lambda index: (steps[index].node.op is not ops.while_, -index)):
        step = steps[index]
        is_fed = any(v in given or (v.initializer is not None and needs[v]) for v in step.operands)
        is_idle = step.is_light and (step.moves or not is_fed) and step.node.op is not ops.while_
        is_wanted = any(v in wanted or needs[v] is Need.HUGE for v in step.results)
        gives_positions = step.node.op is ops.top_k
        if index in forced or is_wanted or not is_idle or (is_fed and gives_positions):
            kept.add(index)
            wanted.update(step.operands)
    return kept
