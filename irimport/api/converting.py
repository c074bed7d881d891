"""The way from a source model to a target's ops: import, simplify, legalize, build."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, cast

from irimport import plugins
from irimport.api.loading import Source, load
from irimport.ir import IRModel, Model
from irimport.ir.errors import UnsupportedError
from irimport.ops.core.graph import CORE, CoreGraph, CoreModel, all_nodes
from irimport.ops.core.graph import Source as SourceNode
from irimport.passes.legalize import legalize
from irimport.passes.pipeline import simplify
from irimport.rules import RuleSet
from irimport.rules.importer import Progress, import_graph
from irimport.rules.lookup import Lookup, RuleLayers
from irimport.rules.refusals import Refusals
from irimport.targets import Target


def convert(
    source: Source,
    target: str | Target | None = None,
    *,
    rules: RuleSet | Iterable[RuleSet] = (),
    progress: Progress | None = None,
) -> CoreModel:
    """A model in core ops, or in the ops that `target` accepts.

    Args:
        source: What `load` takes, or a loaded or converted model.
        target: A target, or the name of an installed one.
        rules: Rules of your own, for this call alone.
        progress: Told how many nodes are imported, out of how many.

    Raises:
        UnsupportedError: Listing every operator that has no rule or that the target refuses.
    """
    model = load(source)
    target = None if target is None else find_target(target)
    refusals = Refusals()
    if (core := as_core(model)) is not None:
        graph = core.graph
    else:
        layers = RuleLayers(
            caller=[rules] if isinstance(rules, RuleSet) else list(rules),
            target=[target.rules] if target and target.rules else [],
            installed=installed_rules(),
        )
        lookup = Lookup(plugins.source_format(model.format), layers, model.functions)
        graph = import_graph(model, lookup, refusals, progress=progress)
        if not refusals.summary():
            graph = simplify(graph)
    if target is not None:
        graph = legalize(graph, target.accepts)
        _note_refused(graph, target, refusals)
    if refused := refusals.summary():
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        count = "1 operator" if len(refused) == 1 else f"{len(refused)} operators"
        purpose = f' for target "{target.name}"' if target else ""
        raise UnsupportedError(f"{where}{count} cannot be imported{purpose}", refused)
    return Model(CORE, graph, metadata=model.metadata)


def build(source: Source, target: str | Target = "numpy", **options: Any) -> Any:
    """A model as a callable of `target`; for "torch", a `torch.nn.Module`.

    It takes inputs by position or by name, and returns one output bare, several as a tuple.
    `options` are those of `convert`.
    """
    target = find_target(target)
    return target.build(convert(source, target, **options))


def as_core(model: IRModel) -> CoreModel | None:
    """`model` itself, if it is a converted one."""
    return cast(CoreModel, model) if model.format == CORE else None


def find_target(target: str | Target) -> Target:
    """The target itself, or the installed one of that name."""
    found: Target = (
        plugins.load_plugin("targets", target, Target) if isinstance(target, str) else target
    )
    return found


def installed_rules() -> list[RuleSet]:
    """The rule sets of all installed packages, the built-in mappings among them."""
    return [plugins.load_plugin("rules", name, RuleSet) for name in plugins.installed("rules")]


def _note_refused(graph: CoreGraph, target: Target, refusals: Refusals) -> None:
    for node in all_nodes(graph):
        if not target.accepts(node):
            source = (
                node.sources[-1] if node.sources else SourceNode(node.label, node.op_type, "", 1)
            )
            dtypes = {str(getattr(v.type, "dtype", v.type)) for v in node.inputs if v is not None}
            operands = (
                f" on {', '.join(sorted(dtypes))}" if dtypes and target.takes(node.op) else ""
            )
            refusals.add(source, f"the target has no {node.op.full_name}{operands}")
