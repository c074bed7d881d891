"""Choosing what an imported graph may assume about its sizes.

Two things would keep an exported network from being fused, though they hardly ever happen: sizes
of one name that an op lets differ, as by broadcasting, and a computed size of 0 that a reshape
reads as "copy". A graph may assume that they do not, and then fails if they do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import attrs

from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph
from irimport.core.ties import Ties
from irimport.ir import IRModel, Type
from irimport.ir.errors import InvalidModelError, LimitError, RuleError
from irimport.rules.importer import Progress, input_type
from irimport.rules.refusals import Refusals

Import: TypeAlias = Callable[[Builder, Mapping[str, Type], Refusals, Progress], CoreGraph]
"""Imports the model with a builder, for these types of its inputs."""


@attrs.frozen
class Imported:
    """A graph, the nodes that it lacks, and whether it takes a computed size to be positive."""

    graph: CoreGraph
    refusals: Refusals
    assumes_positive: bool


class _AllTiedError(Exception):
    """Nothing is left to learn from the rest of the model."""


def import_with_assumptions(
    model: IRModel,
    pinned: Mapping[str, Type],
    emit: Import,
    cost: Callable[[CoreGraph], int],
    progress: Progress | None,
) -> Imported:
    """The model with the assumptions that lower its `cost`.

    Trying one takes another conversion, so a model large enough to report progress makes them all.
    """
    formals = (v for v in model.graph.inputs if v.initializer is None and v.type is not None)
    declared = {value.name: pinned.get(value.name) or input_type(value) for value in formals}
    ties, is_large, reported = Ties(declared), False, 0
    has_namesakes = not ties.is_whole(ties.required)

    def attempt(
        types: Mapping[str, Type], observer: Ties | None = None, *, may_assume: bool = True
    ) -> Imported:
        def report(done: int, total: int) -> None:
            nonlocal is_large, reported
            is_large = True
            if observer and observer.is_whole(observer.likely):
                raise _AllTiedError
            if progress and done > reported:
                progress(reported := done, total)

        builder, refusals = Builder(ties=observer, may_assume=may_assume), Refusals()
        return Imported(emit(builder, types, refusals, report), refusals, builder.has_assumed)

    def tried(
        types: Mapping[str, Type], observer: Ties | None = None, *, may_assume: bool = True
    ) -> Imported | None:
        """A rule may need what is left open here. The model as declared then has the last word."""
        try:
            found = attempt(types, observer, may_assume=may_assume)
        except (_AllTiedError, InvalidModelError, LimitError, RuleError):
            return None
        return None if found.refusals.summary() else found

    types, best = declared, tried(ties.types, ties) if has_namesakes else None
    if best is None:
        best = attempt(declared)
    elif (types := ties.likely.types(ties.types)) != ties.types:
        required = ties.required.types(ties.types)
        cautious = best if required == ties.types else None
        best = attempt(types)
        if not is_large and required != types:
            cautious = cautious or tried(required)
            if cautious and cost(cautious.graph) <= cost(best.graph):
                types, best = required, cautious
    if best.assumes_positive and not is_large and not best.refusals.summary():
        exact = tried(types, may_assume=False)
        if exact and cost(exact.graph) <= cost(best.graph):
            return exact
    return best
