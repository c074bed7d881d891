"""The default passes, and the order in which they and all others run."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport import plugins
from irimport.core.graph import CoreModel
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.options import split_options
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.cleanup.identities import IDENTITIES
from irimport.passes.definition import Pass, with_graph
from irimport.passes.fusion import FUSIONS
from irimport.passes.rewrite.pattern import Pattern, PatternFamily
from irimport.passes.rewrite.rewriter import Rewriter

PassLike: TypeAlias = str | Pass | Pattern | Callable[[CoreModel], CoreModel]
"""A pass, its name with any options as in "name:key=value", or what one is made of."""


@attrs.frozen
class _Rewrites:
    """The function of a pass that can share one copy of the graph with its neighbours.

    These patterns are written as steps, each of which builds on what those before have made.
    """

    patterns: tuple[Pattern | PatternFamily, ...] = ()
    merge: bool = False
    keep_dead: bool = True

    def __call__(self, model: CoreModel) -> CoreModel:
        rewriter = Rewriter(model.graph, self.patterns, merge=self.merge)
        return with_graph(model, rewriter.rewritten(keep_dead=self.keep_dead))


DEAD_CODE = Pass("dead_code", lambda model: with_graph(model, remove_dead_code(model.graph)))
FUSION = Pass("fusion", _Rewrites(FUSIONS))
CLEANUP = (
    DEAD_CODE,
    Pass("common_subexpressions", _Rewrites(merge=True)),
    Pass("identities", _Rewrites(IDENTITIES)),
)
DEFAULT_PASSES: Mapping[str, Pass] = {each.name: each for each in (*CLEANUP, FUSION)}


def default_passes(skip: str | Iterable[str] = ()) -> list[Pass]:
    """The default passes that are not skipped. Raises `InputError` for a name that is unknown."""
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in DEFAULT_PASSES:
            listed = ", ".join(DEFAULT_PASSES)
            raise InputError(f"there is no pass {quoted(name)} to skip: the passes are {listed}")
    return [each for name, each in DEFAULT_PASSES.items() if name not in skipped]


def find_passes(given: PassLike | Iterable[PassLike], own: Mapping[str, Pass]) -> list[Pass]:
    """`given` as passes. A name is one of `own`, a default pass, or an installed one."""

    def found(item: PassLike) -> Pass:
        if isinstance(item, Pass):
            return item
        if isinstance(item, Pattern):
            return Pass.from_patterns(item._replace.__name__, [item])
        if isinstance(item, str):
            name, _, options = item.partition(":")
            named = own.get(name) or DEFAULT_PASSES.get(name) or _installed(name, own)
            return named.with_options(**split_options(options)) if options else named
        if not callable(item):
            raise InputError(f"a {type(item).__name__} is neither a pass nor the name of one")
        return Pass(getattr(item, "__name__", type(item).__name__), item)

    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(found, given if is_several else [given]))  # type: ignore[arg-type]


def _installed(name: str, own: Iterable[str]) -> Pass:
    known = [*own, *plugins.installed("passes"), *DEFAULT_PASSES]
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The passes are {', '.join(known)}"
        raise InputError(f"there is no pass {quoted(name)}. {hint}")
    found: Pass = plugins.load_plugin("passes", name, Pass)
    return found


def simplify(model: CoreModel, passes: Sequence[Pass]) -> CoreModel:
    """`model` after some of the default passes. Those that rewrite do so in one sweep."""
    keep_dead = DEAD_CODE not in passes
    model = model if keep_dead else DEAD_CODE.function(model)
    parts = [each.function for each in passes if isinstance(each.function, _Rewrites)]
    patterns = tuple(pattern for part in parts for pattern in part.patterns)
    together = _Rewrites(patterns, any(part.merge for part in parts), keep_dead)
    return together(model) if parts else model


def run_passes(
    model: CoreModel, passes: Iterable[Pass], defaults: Sequence[Pass], asked: Container[Pass] = ()
) -> CoreModel:
    """`model` after each pass. What one changes gets the clean-up among `defaults`.

    One that a user has `asked` for gives a warning if it changes nothing.
    """
    cleanup = [each for each in defaults if each in CLEANUP]
    for each in passes:
        if (changed := each(model)) is not model:
            model = simplify(changed, cleanup)
        elif each in asked and each.needs is not None:
            why = f": it needs {each.needs}" if each.needs else ""
            warnings.warn(f"pass {quoted(each.name)} found nothing to do{why}", stacklevel=4)
    return model
