"""Quantizing a float model, with or without samples of its inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import attrs

from irimport.api.convert import convert
from irimport.api.extensions import passes_of, rule_sets
from irimport.api.load import ModelSource
from irimport.core.graph import CoreModel
from irimport.ir import DType
from irimport.ir.errors import InputError
from irimport.passes.definition import Pass
from irimport.passes.pipeline import CLEANUP, find_passes, run_passes, simplify
from irimport.passes.quantization import DEQUANTIZE, QDQ, QUANTIZED
from irimport.quantizer.calibration import calibrate
from irimport.quantizer.compensation import compensated
from irimport.quantizer.correction import bias_shifts
from irimport.quantizer.emission import with_scheme
from irimport.quantizer.equalization import equalized
from irimport.quantizer.layers import check_globs
from irimport.quantizer.placement import place
from irimport.quantizer.preparation import prepared, with_stored_weights
from irimport.quantizer.report import QuantizationReport, layer_ratios, output_ratios, weight_ratios
from irimport.quantizer.samples import Samples, spooled
from irimport.quantizer.simulation import Scheme, integer_scheme
from irimport.quantizer.weights import rounded_weights, with_weights
from irimport.rules.importer import Progress
from irimport.targets.numpy.probe import Probe

_MAX_MEASURED = 64
"""Means and ratios have settled after so many samples. Ranges are taken from all."""

_NO_LAYER = "there is nothing to quantize: no convolution or product has a stored float weight"


def quantize(
    source: ModelSource,
    samples: Iterable[Any] | None = None,
    *,
    activations: Literal["int8", "int16", "float"] | None = None,
    weights: Literal["int8", "int4"] = "int8",
    block_size: int = 32,
    exclude: str | Iterable[str] = (),
    integer_ends: bool = False,
    report: Callable[[QuantizationReport], None] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> CoreModel:
    """A converted model whose layers compute in integers, or only store their weights so.

    Args:
        source: What `load` takes, or a loaded or converted model.
        samples: Real inputs, which are read once. Each is an array, or the arrays of one call in
            order or by name. One in eight is held back for the report.
        activations: By default int8, and float with int4 weights. Float ones need no samples.
        weights: int8 with a scale for each channel, or int4 with one for each block.
        block_size: For int4. A product whose depth it does not divide gets int8.
        exclude: Globs for the scopes, or the names, of nodes that stay in floats.
        integer_ends: Whether float inputs and outputs become integers too.
        report: Given what the outputs and the layers have lost.
        progress: Told how many steps are done, out of how many.
        **options: Those of `convert`, but for the target. Of the passes, `quantized`, `qdq` and
            `dequantize` run last, and all others first.

    Raises:
        InputError: Naming a sample that is empty, misshapen or not finite.
    """
    activations = activations or ("float" if weights == "int4" else "int8")
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    rules = options["rules"] = rule_sets(options.get("rules", ()))
    first, last = before_and_after(find_passes(options.pop("passes", ()), passes_of(rules)))
    integer_ends |= any(each.options.get("ends") for each in last)
    _check_choices(samples is not None, activations, weights, block_size, integer_ends)
    model = convert(source, "numpy", passes=first, **options)
    check_globs(model.graph, exclude)

    runs = _Runs(progress)
    with tempfile.TemporaryFile() as file:
        given = None if samples is None else spooled(model, samples, file, runs.advance)
        if given is None or activations == "float":
            block = block_size if weights == "int4" else None
            result = _weights_only(model, given, exclude, block, report, runs)
        else:
            dtype = DType.INT8 if activations == "int8" else DType.INT16
            result = _in_integers(model, given, exclude, dtype, integer_ends, report, runs)
    ends: list[Pass] = [QUANTIZED.with_options(ends=True)] if integer_ends else []
    return run_passes(result, ends + last, CLEANUP)


def before_and_after(passes: Sequence[Pass]) -> tuple[list[Pass], list[Pass]]:
    """The passes for the float model, and those that work on a quantized one."""
    after = [each for each in passes if each.name in (QUANTIZED.name, QDQ.name, DEQUANTIZE.name)]
    return [each for each in passes if each not in after], after


def _check_choices(
    has_samples: bool, activations: str, weights: str, block_size: int, integer_ends: bool
) -> None:
    if activations not in ("int8", "int16", "float") or weights not in ("int8", "int4"):
        raise InputError("activations are int8, int16 or float, and weights are int8 or int4")
    if activations != "float" and weights == "int4":
        raise InputError("int4 weights go only with float activations")
    if activations == "float" and integer_ends:
        raise InputError("integer inputs and outputs need integer activations")
    if block_size < 16 or block_size & (block_size - 1):
        raise InputError(f"a block of {block_size} is not a power of 2 from 16 up")
    if activations != "float" and not has_samples:
        raise InputError(
            f"{activations} activations need samples to calibrate on. To quantize only the "
            'weights, give activations="float", or --activations float'
        )


@attrs.define
class _Runs:
    _progress: Progress | None
    total: int = 0
    _done: int = 0

    def advance(self) -> None:
        self._done += 1
        if self._progress:
            self._progress(self._done, self.total)


def _weights_only(
    model: CoreModel,
    samples: Samples | None,
    exclude: Sequence[str],
    block: int | None,
    report: Callable[[QuantizationReport], None] | None,
    runs: _Runs,
) -> CoreModel:
    model = with_stored_weights(model)
    if not (weights := rounded_weights(model, exclude, block)):
        raise InputError(_NO_LAYER)
    result, scheme = simplify(with_weights(model, weights), CLEANUP), Scheme({}, {}, weights)
    if report and samples:
        samples = samples.spread(_MAX_MEASURED)
        runs.total = 2 * len(samples)
        outputs = output_ratios(model, result, samples)
        layers = layer_ratios(model, None, scheme, samples)
        report(QuantizationReport(outputs, layers, 0, len(samples)))
    elif report:
        report(QuantizationReport({}, weight_ratios(scheme), 0, 0))
    return result


def _in_integers(
    model: CoreModel,
    samples: Samples,
    exclude: Sequence[str],
    dtype: DType,
    integer_ends: bool,
    report: Callable[[QuantizationReport], None] | None,
    runs: _Runs,
) -> CoreModel:
    kept, held = samples.parted()
    few, judged = kept.spread(_MAX_MEASURED), (held or kept).spread(_MAX_MEASURED)
    model = prepared(model, exclude)
    if not (placement := place(model, exclude, integer_ends)).layers:
        raise InputError(_NO_LAYER)
    runs.total = 2 * (len(kept) + len(few) + len(judged) * bool(report))
    model = equalized(model, placement, kept, dtype.bits)
    placement, probe = place(model, exclude, integer_ends), Probe(model.graph)
    grids = calibrate(probe, placement, kept, dtype)
    scheme = compensated(probe, placement, integer_scheme(model, placement, grids, exclude), few)
    scheme = attrs.evolve(scheme, shifts=bias_shifts(probe, placement, scheme, few))
    result = simplify(with_scheme(model, placement, scheme), CLEANUP)
    result = run_passes(result, [QUANTIZED], CLEANUP)
    if report:
        outputs = output_ratios(model, result, judged)
        layers = layer_ratios(model, placement, scheme, judged)
        report(QuantizationReport(outputs, layers, len(kept), len(held)))
    return result
