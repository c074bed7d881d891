"""The way from a source model to a target's ops: import, simplify, legalize, build."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from irimport.api.extensions import (
    Rules,
    TargetLike,
    find_target,
    installed_format,
    load_with_rules,
    lookup_for,
    passes_of,
)
from irimport.api.load import ModelSource, known_format, load
from irimport.core.builder import Builder
from irimport.core.checkpoint import with_unread
from irimport.core.graph import CORE, CoreGraph, CoreModel, all_nodes
from irimport.core.rebuild import rebuild
from irimport.core.roles import settle_roles
from irimport.ir import IRModel, IRTensor, IRValue, Model, Type
from irimport.ir.errors import InputError, OperandError, UnsupportedError
from irimport.passes.cleanup.least_sizes import use_least_sizes
from irimport.passes.cleanup.ranks import recover_ranks
from irimport.passes.definition import with_graph
from irimport.passes.inputs.initializers import with_open_inputs
from irimport.passes.inputs.pins import Pins
from irimport.passes.inputs.values import fix_inputs, fixed_tensors
from irimport.passes.legalization import legalize
from irimport.passes.pipeline import (
    PassLike,
    default_passes,
    find_passes,
    run_passes,
    simplify,
)
from irimport.passes.stand_ins import redefine
from irimport.passes.training import TRAINING_OPS, for_inference
from irimport.rules.assumptions import import_with_assumptions
from irimport.rules.importer import Progress, import_graph
from irimport.rules.keeper import Keeper
from irimport.rules.refusals import Refusals
from irimport.targets import Target
from irimport.targets.refusals import note_refusals


def convert(
    source: ModelSource,
    target: TargetLike | None = None,
    *,
    rules: Rules = (),
    dims: Mapping[str, int | str | None] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    as_inputs: Iterable[str] = (),
    skip: Iterable[str] = (),
    passes: PassLike | Iterable[PassLike] = (),
    signature: str | None = None,
    progress: Progress | None = None,
) -> CoreModel:
    """A model in core ops, or in the ops that `target` accepts.

    Args:
        source: What `load` takes, or a loaded or converted model.
        target: A target, the name of an installed one, or its .py or .toml file.
        rules: Rule sets of your own, or their .py or .toml files, for this call alone.
        dims: A size, or a new name, for named dimensions of the inputs. None makes each axis of
            that name a dimension of its own.
        shapes: The shapes of inputs, as sizes and names; None leaves a dimension as it is.
        values: Constants that take the place of inputs or initializers.
        as_inputs: Initializers that become inputs, after the model's own.
        skip: Passes to leave out, of "dead_code", "common_subexpressions", "identities" and
            "fusion". A converted model is simplified again only if something is pinned or set.
        passes: Further passes, or their names with any options ("name:key=value"), which
            run in this order after the default ones.
        signature: As for `load`.
        progress: Told how many nodes are imported, out of how many.

    Raises:
        InputError: If `dims`, `shapes` or `values` contradict the model.
        UnsupportedError: Listing every operator that has no rule or that the target refuses.
    """
    pins = {"dims": dims, "shapes": shapes, "values": values, "as_inputs": as_inputs}
    how = {"rules": rules, "skip": skip, "passes": passes, "signature": signature}
    return converted_with(None, source, target, progress=progress, **pins, **how)  # type: ignore[arg-type]


def converted_with(
    keeper: Keeper | None,
    source: ModelSource,
    target: TargetLike | None = None,
    *,
    rules: Rules = (),
    dims: Mapping[str, int | str | None] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    as_inputs: Iterable[str] = (),
    skip: Iterable[str] = (),
    passes: PassLike | Iterable[PassLike] = (),
    signature: str | None = None,
    progress: Progress | None = None,
) -> CoreModel:
    """`convert`, in which `keeper` decides which source nodes are imported."""
    target = None if target is None else find_target(target)
    model, rules = load_with_rules(source, rules, [target])
    model = load(model, signature=signature)
    refusals = Refusals()
    format = None if as_core(model) else known_format(model) or installed_format(model.format)
    model = with_open_inputs(model, as_inputs, values or {})
    defaults = default_passes(skip)
    fixed = fixed_tensors(model.graph.inputs, values or {})
    pins = Pins(dims or {}, shapes or {}, fixed, bool(format and format.resizes_inputs))
    asked = find_passes(passes, passes_of(rules))
    wanted = find_passes(format.passes if format else (), {}) + asked
    if target is not None:
        names = {each.name for each in wanted}
        wanted += [each for each in find_passes(target.passes, {}) if each.name not in names]
    core = as_core(model)

    def imported(pins: Pins | None) -> CoreGraph:
        nonlocal refusals
        types, fixed = (pins.input_types(model.graph.inputs), pins.values) if pins else (None, None)
        if core is not None:
            graph = redefine(core.graph, target.ops) if target else core.graph
            for value in graph.initializers:  # Folding reads the small ones from their file.
                cast(IRTensor, value.initializer).check()
            graph = rebuild(graph, input_types=types) if types else graph
            return fix_inputs(graph, fixed) if fixed else graph
        lookup = lookup_for(model, rules, target)

        def emit(
            builder: Builder, given: Mapping[str, Type], refused: Refusals, report: Progress
        ) -> CoreGraph:
            return import_graph(
                model,
                lookup,
                refused,
                builder=builder,
                input_types=given,
                values=fixed,
                progress=report,
                keeper=keeper,
            )

        found = import_with_assumptions(model, types or {}, emit, _nodes_left, progress)
        refusals = found.refusals
        return use_least_sizes(recover_ranks(found.graph))

    graph = _pinned(imported, pins, model.graph.inputs) if pins else imported(None)
    converted = (
        with_graph(core, graph)
        if core
        else Model(CORE, graph, metadata=model.metadata, state=model.state)
    )
    del graph  # Each pass lets go of the graph before it.
    is_new = core is None or bool(pins)
    kept = [op for op in TRAINING_OPS if not keeper and (target is None or target.takes(op))]
    plain, converted = converted, for_inference(converted, kept)
    is_new |= plain is not converted
    del plain
    if not refusals.summary():
        converted = simplify(converted, defaults) if is_new else converted
        if core is None:
            settle_roles(converted.graph)
        if format and format.holds_checkpoint:
            converted = with_unread(converted, model.graph.initializers, format.provenance(model))
        converted = run_passes(converted, wanted, defaults, asked)
    if target is not None:
        whole, converted = converted.graph, legalize(converted, target, defaults)
        note_refusals(whole, converted.graph, target, refusals)
    if refused := refusals.summary():
        where = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        lines = len(set(map(str, refused)))
        count = "1 operator" if lines == 1 else f"{lines} operators"
        purpose = f' for target "{target.name}"' if target else ""
        message = f"{where}{count} cannot be imported{purpose}"
        raise UnsupportedError(message, refused, refusals.advice)
    return converted


def build(source: ModelSource, target: TargetLike = "numpy", **options: Any) -> Any:
    """A model as a callable of `target`; for "torch", a `torch.nn.Module`.

    It takes inputs by position or by name, and returns one output bare, several as a tuple.
    `options` are those of `convert`.
    """
    target = find_target(target)
    return built_for(target, convert(source, target, **options))


def built_for(target: Target, model: CoreModel) -> Any:
    """What `target` builds, inside something that keeps the model's state if it has any."""
    built = target.build(model)
    return target.with_state(built, model) if model.state and callable(built) else built


def as_core(model: IRModel) -> CoreModel | None:
    """`model` itself, if it is a converted one."""
    return cast(CoreModel, model) if model.format == CORE else None


def _nodes_left(graph: CoreGraph) -> int:
    """How many nodes the default passes leave of `graph`."""
    return len(all_nodes(simplify(Model(CORE, graph), default_passes()).graph))


def _pinned(
    imported: Callable[[Pins | None], CoreGraph], pins: Pins, inputs: Sequence[IRValue]
) -> CoreGraph:
    try:
        return imported(pins)
    except OperandError as error:
        contradiction = error
    imported(None)  # If this fails too, the fault is the model's own.
    pins.input_types(inputs, apart=False)  # Two sizes for one name are the likeliest cause.
    raise InputError(f"the model cannot run with {pins}: {contradiction}") from contradiction
