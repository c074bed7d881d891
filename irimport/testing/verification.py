"""Comparing a model's results with those of its format's runtime, and telling why they differ."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from irimport.api.extensions import TargetLike, find_target, load_with_rules, rule_sets
from irimport.api.extract import load_unconverted
from irimport.api.load import ModelSource, format_of, load
from irimport.api.partition_folder import read_manifest
from irimport.api.runner import ArrayRunner
from irimport.core.graph import CORE
from irimport.ir import Array, Expr, IRModel, IRValue, TensorType
from irimport.ir.errors import FileError, InputError, RunError
from irimport.ir.formats import Oracle
from irimport.ir.quotes import quoted
from irimport.ir.types import shape_text
from irimport.passes.inputs.initializers import with_open_inputs
from irimport.passes.inputs.values import fixed_tensors
from irimport.surgery.queries import op_name
from irimport.targets import Target
from irimport.targets.inputs import InputChecker, in_order
from irimport.targets.numpy import NUMPY
from irimport.testing.comparison import mismatch
from irimport.testing.deviation import largest_error
from irimport.testing.first_fault import Divergence, Localizer
from irimport.testing.inputs import candidate_inputs, unequal_inputs


@attrs.frozen
class Verification:
    """The verdict on a model. `str` gives it in words.

    Attributes:
        passed: Whether the outputs match, or differ only by amplified rounding or random numbers.
        errors: The largest absolute error of each output.
        divergence: The first node that is wrong on its own, if one is.
        explanation: The reason for the verdict.
    """

    passed: bool
    errors: Mapping[str, float]
    divergence: Divergence | None
    explanation: str

    def __str__(self) -> str:
        lines = [f"output {quoted(name)}: largest error {e:.3g}" for name, e in self.errors.items()]
        return "\n".join([*lines, f"{'passed' if self.passed else 'FAILED'}: {self.explanation}"])


def verify(
    source: ModelSource,
    inputs: Mapping[str, Any] | None = None,
    target: TargetLike | None = None,
    *,
    tolerance: float = 1e-3,
    each_node: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Verification:
    """Compare a model on a target with its format's runtime, or a partition with its whole model.

    If the outputs differ, each node is run alone on the runtime's inputs. A wrong rule shows
    there, and amplified rounding does not.

    Args:
        source: What `load` takes, or the folder of a partition.
        inputs: Arrays by name. By default they are made up.
        target: By default NumPy; for a partition, the runtime itself.
        tolerance: Both the absolute and the relative one, for the outputs.
        each_node: Check each node even if the outputs match.
        progress: Told how many nodes are checked, out of how many.
        **options: Those of `convert`.
    """
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        options["rules"] = rule_sets(options.get("rules", ()))
        found = find_target(target) if target else None
        return _verify_parts(Path(source), inputs, found, _within(tolerance), options)
    target = find_target(target or "numpy")
    model, options["rules"] = load_with_rules(source, options.get("rules", ()), [target])
    model = load(model, signature=options.pop("signature", None))
    values = options.get("values") or {}
    model = with_open_inputs(load_unconverted(model), options.pop("as_inputs", ()), values)
    runner, oracle = ArrayRunner(model, target, **options), format_of(model).oracle(model)
    _check_inputs_kept(model, runner.graph.inputs, options)
    trials = [_expected(model, oracle, runner.graph.inputs, inputs, values)]
    if inputs is None:
        trials += _unequal_trials(model, oracle, runner.graph.inputs, trials[0][0])
    remark = getattr(oracle, "remark", "")
    del oracle  # It holds a copy of the weights.

    def judge(feeds: Mapping[str, Any], expected: Sequence[Any], each_node: bool) -> Verification:
        localizer = functools.partial(Localizer, model, feeds, runner.graph, target, options)
        return _verdict(model, runner, feeds, expected, localizer, tolerance, each_node, progress)

    verdict = judge(*trials[0], each_node)
    for feeds, expected in trials[1:]:
        if verdict.passed and not (other := judge(feeds, expected, False)).passed:
            verdict = attrs.evolve(other, explanation=f"{_at(feeds)}, {other.explanation}")
    return attrs.evolve(
        verdict, explanation="\n  ".join(filter(None, [verdict.explanation, remark]))
    )


def verify_simplified(
    source: IRModel,
    simplified: IRModel,
    inputs: Mapping[str, Any] | None,
    tolerance: float,
    options: Mapping[str, Any],
) -> Verification:
    """Compare a model with what `simplify` made of it under `options`, each in its own runtime.

    The simplified one runs both with onnxruntime's optimizations off and in a default session.
    """
    values = options.get("values") or {}
    model = with_open_inputs(load_unconverted(source), options.get("as_inputs", ()), values)
    formals = [value for value in simplified.graph.inputs if value.initializer is None]
    oracle, differs = format_of(model).oracle(model), _within(tolerance)
    _check_inputs_kept(model, formals, options)
    is_made_up = inputs is None
    inputs, expected = _expected(model, oracle, formals, inputs, values)
    apart = _unequal_trials(model, oracle, formals, inputs) if is_made_up else []
    tied = _unequal_trials(model, oracle, formals, inputs, tied=True) if is_made_up else []
    is_random = not model.state and _compare(model, oracle(inputs), expected, differs)[1]
    del oracle  # It holds a copy of the weights.
    feeds = {value.name: inputs[value.name] for value in formals}
    run = format_of(simplified).oracle(simplified)

    def compare(
        given: Mapping[str, Any], wanted: Sequence[Any]
    ) -> tuple[dict[str, float], str | None]:
        actual = run({name: given[name] for name in feeds})
        return _compare(model, actual[: len(wanted)], wanted, differs)  # No state.

    errors, difference = compare(inputs, expected)
    for index, (given, wanted) in enumerate([*apart, *tied] if difference is None else ()):
        try:
            found, text = compare(given, wanted)
        except RunError as error:  # Sizes that the result takes to be equal may be refused.
            found, text = errors, str(error) if index < len(apart) else None
        if text is not None:
            return Verification(False, found, None, f"{_at(given)}, {text}")
    if difference is None:
        passed, remark = _in_default_session(model, inputs, expected, simplified, feeds, differs)
        matched = f"the two models match within {tolerance:g}"
        return Verification(passed, errors, None, f"{matched}{remark}")
    advice = (
        "The source differs from itself from run to run: give inputs that turn its noise off"
        if is_random
        else "If the model amplifies rounding, `verify` tells so node by node"
    )
    return Verification(False, errors, None, f"{difference}. {advice}")


def _check_inputs_kept(
    source: IRModel, formals: Sequence[IRValue], options: Mapping[str, Any]
) -> None:
    """The source's runtime cannot be given the inputs of a model whose ends a pass has edited."""
    declared = {value.name: value.type for value in source.graph.inputs}
    is_pinned = bool(options.get("shapes"))

    def is_kept(formal: IRValue) -> bool:
        old, new = declared.get(formal.name), formal.type
        if not (isinstance(old, TensorType) and isinstance(new, TensorType)):
            return formal.name in declared
        sizes = () if is_pinned else zip(old.shape or (), new.shape or (), strict=False)
        return old.dtype is new.dtype and not any(
            type(a) is type(b) is int and a != b for a, b in sizes
        )

    if options.get("passes") and (edited := [v.name for v in formals if not is_kept(v)]):
        raise InputError(
            f"a pass has changed input {quoted(edited[0])}, so the source cannot be compared. "
            "Verify without that pass, and check the written file with `convert --verify`"
        )


def _in_default_session(
    source: IRModel,
    inputs: Mapping[str, Any],
    expected: Sequence[Any],
    written: IRModel,
    feeds: Mapping[str, Any],
    differs: Callable[[Any, Any], str | None],
) -> tuple[bool, str]:
    """Whether onnxruntime's optimizations leave `written` no worse than its source, and why."""
    from irimport.formats.onnx.runtime import Session  # It imports onnx.

    def outcome(model: IRModel, given: Mapping[str, Any]) -> tuple[list[Any] | None, str | None]:
        try:
            outputs = Session(model, optimized=True)(given)[: len(expected)]
        except RunError as error:
            return None, str(error)
        return outputs, _compare(source, outputs, expected, differs)[1]

    actual, problem = outcome(written, feeds)
    if problem is None:
        return True, ", in a default session too"
    failure = False, f" with optimizations off, but not in a default session: {problem}"
    if source.format != written.format:
        return failure
    own, own_problem = outcome(source, inputs)
    if own_problem is None or (actual is None and own is not None):
        return failure
    if own is None:
        return (
            True,
            f" with optimizations off. A default session fails on the source: {own_problem}",
        )
    if actual is not None and _compare(source, actual, own, differs)[1] is None:
        return True, ", in a default session too"
    return True, (
        " with optimizations off. A default session cannot tell, since its optimizations change "
        f"the source's own results: {own_problem}"
    )


def _verdict(
    model: IRModel,
    runner: ArrayRunner,
    inputs: Mapping[str, Any],
    expected: Sequence[Any],
    make_localizer: Callable[[], Localizer],
    tolerance: float,
    each_node: bool,
    progress: Callable[[int, int], None] | None,
) -> Verification:
    differs, oracle = _within(tolerance), format_of(model).oracle_name
    try:
        actual = runner([inputs[value.name] for value in runner.graph.inputs])
        errors, difference = _compare(model, actual, expected, differs)
        failure = None
    except RunError as error:
        errors, difference = {}, str(error)
        failure = difference
    if difference is None and not each_node:
        return Verification(True, errors, None, f"matches {oracle} within {tolerance:g}")

    localizer = make_localizer()
    found = localizer.first_divergence(progress)
    right = f"each of the {len(localizer.nodes)} nodes matches {oracle} on its inputs"
    if found is None and difference is None:
        return Verification(True, errors, None, f"the outputs match, and {right}")
    cause = found or (None if failure else localizer.first_drift(differs))
    if isinstance(cause, Divergence):
        return Verification(False, errors, cause, str(cause))
    if cause is None:
        reason = f"{right}, but the simplified whole does not: {difference}. Try skipping passes"
        return Verification(False, errors, None, reason)
    origin = "random numbers, or amplified rounding" if runner.is_random else "amplified rounding"
    reason = (
        f"{right}, so the outputs differ by {origin}. "
        f"The difference first exceeds {tolerance:g} at {op_name(cause)} node {quoted(cause.label)}"
    )
    if math.inf in errors.values() and not runner.is_random:
        return Verification(False, errors, None, f"{reason}, and ends in NaN or another shape")
    return Verification(True, errors, None, reason)


def _within(tolerance: float) -> Callable[[Any, Any], str | None]:
    return functools.partial(mismatch, rtol=tolerance, atol=tolerance)


def _expected(
    model: IRModel,
    oracle: Oracle,
    formals: Sequence[IRValue],
    inputs: Mapping[str, Any] | None,
    values: Mapping[str, Any],
) -> tuple[Mapping[str, Any], list[Any]]:
    """The inputs given, or else the first made-up ones that the runtime takes; and its outputs.

    `formals` are the inputs that are left, with their pinned types, once `values` are set.
    """
    fixed = {name: t.numpy() for name, t in fixed_tensors(model.graph.inputs, values).items()}
    failures = []
    if inputs is not None:
        checker, given = InputChecker(NUMPY), in_order(formals, (), inputs)
        pairs = zip(formals, given, strict=True)
        inputs = {v.name: checker.check(v.name, v.type, x) if v.type else x for v, x in pairs}
        return fixed | inputs, oracle(fixed | inputs)
    for candidate in candidate_inputs(formals, _pinned_sizes(model, formals, fixed)):
        try:
            return fixed | candidate, oracle(fixed | candidate)
        except RunError as error:
            failures.append(error)
    raise InputError(f"made-up inputs do not suit this model, so give real ones ({failures[0]})")


def _unequal_trials(
    model: IRModel,
    oracle: Oracle,
    formals: Sequence[IRValue],
    inputs: Mapping[str, Any],
    *,
    tied: bool = False,
) -> list[tuple[Mapping[str, Any], list[Any]]]:
    """Those of `unequal_inputs` that the reference runtime takes, each with its outputs."""
    trials: list[tuple[Mapping[str, Any], list[Any]]] = []
    for feeds in () if model.state else unequal_inputs(formals, inputs, tied=tied):
        with contextlib.suppress(RunError):
            trials.append((feeds, oracle(feeds)))
    return trials


def _at(feeds: Mapping[str, Array]) -> str:
    shapes = ", ".join(f"{quoted(name)} {shape_text(x.shape)}" for name, x in feeds.items())
    return f"with the shapes {shapes}"


def _pinned_sizes(
    model: IRModel, formals: Sequence[IRValue], fixed: Mapping[str, Array]
) -> dict[str, int]:
    """The sizes that the model's named dimensions have been given."""
    shapes = {value.name: getattr(value.type, "shape", None) for value in formals}
    shapes |= {name: array.shape for name, array in fixed.items()}
    return {
        dim.name: size
        for value in model.graph.inputs
        for dim, size in zip(
            getattr(value.type, "shape", None) or (), shapes.get(value.name) or (), strict=False
        )
        if isinstance(dim, Expr) and dim.name and isinstance(size, int)
    }


def _compare(
    model: IRModel,
    actual: Sequence[Any],
    expected: Sequence[Any],
    differs: Callable[[Any, Any], str | None],
) -> tuple[dict[str, float], str | None]:
    rows = list(zip((value.name for value in model.graph.outputs), actual, expected, strict=True))
    found = (f"output {quoted(name)}: {text}" for name, a, e in rows if (text := differs(a, e)))
    return {name: largest_error(a, e) for name, a, e in rows}, next(found, None)


def _verify_parts(
    folder: Path,
    inputs: Mapping[str, Any] | None,
    target: Target | None,
    differs: Callable[[Any, Any], str | None],
    options: dict[str, Any],
) -> Verification:
    manifest = read_manifest(folder)
    if manifest.model is None:
        raise FileError(f"{folder}: the whole model that these parts are from cannot be found")
    model = load_with_rules(manifest.model, options["rules"])[0]
    if list(manifest.outputs) != [value.name for value in model.graph.outputs]:
        raise FileError(f"{folder}: these parts are not from {manifest.model} as it is now")
    values = options.pop("values", None) or {}
    formals = [v for v in model.graph.inputs if v.initializer is None and v.name not in values]

    def reference(each: IRModel) -> Oracle:
        """A converted model has no runtime, and runs on the reference kernels."""
        if each.format == CORE:
            return ArrayRunner(each, NUMPY, rules=options["rules"])
        return format_of(each).oracle(each)

    inputs, expected = _expected(model, reference(model), formals, inputs, values)

    def run(path: Path, feeds: Mapping[str, Any]) -> list[Any]:
        part = load_with_rules(path, options["rules"])[0]
        return (ArrayRunner(part, target, **options) if target else reference(part))(feeds)

    errors, difference = _compare(model, manifest.run(inputs, run), expected, differs)
    chained = f"the {len(manifest.parts)} parts, chained,"
    reason = (
        f"differ from the whole model in {difference}" if difference else "match the whole model"
    )
    return Verification(difference is None, errors, None, f"{chained} {reason}")
