"""Which of ONNX's operators arrive at a target, found by converting their node cases."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable, Collection, Sequence

import attrs

from irimport.api.convert import convert
from irimport.api.extensions import Rules
from irimport.api.load import load
from irimport.ir.errors import IRImportError, UnsupportedError
from irimport.ir.quotes import qualified
from irimport.targets import Target
from irimport.testing.cases import Case, node_cases, stored_inputs


@attrs.frozen
class Arrival:
    """How many of the cases that were tried convert, and the ops that the others lack."""

    converted: int
    tried: int
    missing: Sequence[str]


def arrivals(
    target: Target,
    rules: Rules,
    operators: Collection[str],
    most: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Arrival]:
    """The arrival of those `operators` that have cases, from up to `most` cases of each."""
    short = {name.rpartition("::")[2] for name in operators}
    groups = collections.defaultdict(list)
    for case in node_cases():
        if "_expanded" not in case.name and case.operator in short:
            node = load(case.model).graph.nodes[-1]
            if (name := qualified(node.domain, node.op_type)) in operators:
                groups[name].append(case)
    found = {}
    for operator, cases in groups.items():
        count = min(len(cases), most or len(cases))
        chosen = (cases[index * len(cases) // count] for index in range(count))
        lacks = [each for case in chosen if (each := _lacking(case, target, rules)) is not None]
        counts = collections.Counter(op for each in lacks for op in each)
        found[operator] = Arrival(count - len(lacks), count, [op for op, _ in counts.most_common()])
        if progress:
            progress(len(found), len(groups))
    return found


def _lacking(case: Case, target: Target, rules: Rules) -> list[str] | None:
    """The ops that `case` lacks, or None if it converts."""
    try:
        with warnings.catch_warnings(action="ignore"):
            convert(case.model, target, rules=rules, values=stored_inputs(case, rules))
    except UnsupportedError as error:
        return sorted({each.missing_op for each in error.refusals if each.missing_op})
    except IRImportError:
        return []
    return None
