"""How well a target does on ONNX's node cases, and what it should implement next."""

from __future__ import annotations

import collections
import random
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from irimport.api.extensions import TargetLike, find_target
from irimport.ir.errors import InputError
from irimport.testing.cases import Outcome, Status, node_cases, run_case


@attrs.frozen
class Conformance:
    """The outcome of each case that was run."""

    outcomes: Sequence[Outcome] = attrs.field(repr=False)

    def having(self, status: Status) -> list[Outcome]:
        """The outcomes of one status."""
        return [outcome for outcome in self.outcomes if outcome.status == status]

    def by_operator(self) -> Mapping[str, collections.Counter[Status]]:
        """How many cases of each operator have each status."""
        counts: dict[str, collections.Counter[Status]] = {}
        for outcome in sorted(self.outcomes, key=lambda outcome: outcome.case.operator):
            counts.setdefault(outcome.case.operator, collections.Counter())[outcome.status] += 1
        return counts

    def missing_ops(self) -> list[tuple[str, int, int]]:
        """Each op that the target lacks, how many cases lack only that, and how many need it.

        The op that would unlock the most comes first.
        """
        needed = collections.Counter(op for outcome in self.outcomes for op in outcome.missing)
        alone = collections.Counter(o.missing[0] for o in self.outcomes if len(o.missing) == 1)
        rows = [(op, alone[op], count) for op, count in needed.items()]
        return sorted(rows, key=lambda row: (-row[1], -row[2], row[0]))


def conformance(
    target: TargetLike,
    *,
    operators: Collection[str] = (),
    sample: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Conformance:
    """Run ONNX's node cases on a target.

    Args:
        target: A target, the name of an installed one, or its .py or .toml file.
        operators: Run only the cases of these operators.
        sample: Run only so many cases: a random choice, but the same one each time.
        progress: Told how many cases are done, out of how many.
    """
    target = find_target(target)
    cases = [case for case in node_cases() if not operators or case.operator in operators]
    if unknown := set(operators) - {case.operator for case in cases}:
        raise InputError(f"ONNX has no node cases for {', '.join(sorted(unknown))}")
    if sample is not None and sample < len(cases):
        cases = [cases[i] for i in sorted(random.Random(0).sample(range(len(cases)), sample))]
    outcomes = []
    for case in cases:
        outcomes.append(run_case(case, target))
        if progress:
            progress(len(outcomes), len(cases))
    return Conformance(outcomes)
