"""The way from a source model to a target's ops: import, simplify, legalize, build."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from irimport.api.extensions import Rules, find_target, lookup_for, rule_sets
from irimport.api.loading import Source, load
from irimport.collector import collector_paused
from irimport.ir import IRModel, Model, Type
from irimport.ir.errors import InputError, OperandError, UnsupportedError
from irimport.ops.core.graph import CORE, CoreGraph, CoreModel, all_nodes
from irimport.ops.core.graph import Source as SourceNode
from irimport.ops.core.rebuild import rebuild
from irimport.passes.legalize import legalize
from irimport.passes.pinning import Pins
from irimport.passes.pipeline import passes_without, simplify
from irimport.passes.redefining import redefine
from irimport.passes.rewriting import rewrite_graph
from irimport.rules.importer import Progress, import_graph
from irimport.rules.refusals import Refusals
from irimport.targets import Target


@collector_paused()
def convert(
    source: Source,
    target: str | Target | None = None,
    *,
    rules: Rules = (),
    dims: Mapping[str, int | str] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    skip: Iterable[str] = (),
    progress: Progress | None = None,
) -> CoreModel:
    """A model in core ops, or in the ops that `target` accepts.

    Args:
        source: What `load` takes, or a loaded or converted model.
        target: A target, or the name of an installed one.
        rules: Rule sets of your own, or their .py or .toml files, for this call alone.
        dims: A size, or a new name, for named dimensions of the inputs.
        shapes: The shapes of inputs, as sizes and names; None leaves a dimension as it is.
        skip: Passes to leave out, of "dead_code", "common_subexpressions", "identities" and
            "fusion". A converted model is simplified again only if `dims` or `shapes` are given.
        progress: Told how many nodes are imported, out of how many.

    Raises:
        InputError: If `dims` or `shapes` contradict the model.
        UnsupportedError: Listing every operator that has no rule or that the target refuses.
    """
    model = load(source)
    target = None if target is None else find_target(target)
    rules = rule_sets(rules)
    refusals = Refusals()
    passes, pins = passes_without(skip), Pins(dims or {}, shapes or {})
    core = as_core(model)

    def typed_as(input_types: Mapping[str, Type] | None) -> CoreGraph:
        if core is not None:
            graph = redefine(core.graph, target.ops) if target else core.graph
            return rebuild(graph, input_types=input_types) if input_types else graph
        lookup = lookup_for(model, rules, target)
        return import_graph(model, lookup, refusals, input_types=input_types, progress=progress)

    graph = _pinned(typed_as, pins, model) if pins else typed_as(None)
    if (core is None or pins) and not refusals.summary():
        graph = simplify(graph, passes, consume=core is None)
    if target is not None:
        if "fusion" in passes:
            graph = rewrite_graph(graph, target.patterns, keep_dead="dead_code" not in passes)
        graph = legalize(graph, target.accepts)
        _note_refused(graph, target, refusals)
    if refused := refusals.summary():
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        count = "1 operator" if len(refused) == 1 else f"{len(refused)} operators"
        purpose = f' for target "{target.name}"' if target else ""
        raise UnsupportedError(f"{where}{count} cannot be imported{purpose}", refused)
    return Model(CORE, graph, metadata=model.metadata)


@collector_paused()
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


def _pinned(
    typed_as: Callable[[Mapping[str, Type] | None], CoreGraph], pins: Pins, model: IRModel
) -> CoreGraph:
    try:
        return typed_as(pins.input_types(model.graph.inputs))
    except OperandError as error:
        contradiction = error
    typed_as(None)  # If this fails too, the fault is the model's own.
    raise InputError(f"the model cannot run with {pins}: {contradiction}") from contradiction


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
            refusals.add(
                source,
                f"the target has no {node.op.full_name}{operands}",
                missing_op=node.op.full_name,
            )
