"""Comparing an exported model, in its format's own runtime, with the model that it was made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.api.load import format_of
from irimport.api.runner import ArrayRunner
from irimport.core.graph import CoreModel, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.state import as_called
from irimport.ir import IRModel
from irimport.ir.errors import InputError, RunError
from irimport.ir.quotes import quoted
from irimport.ir.types import shape_text
from irimport.passes.definition import rebuild
from irimport.passes.quantization import DEQUANTIZE, QDQ
from irimport.testing.comparison import mismatch
from irimport.testing.deviation import largest_error
from irimport.testing.inputs import candidate_inputs
from irimport.testing.verification import Verification

_TOLERANCE = 1e-3
_QUANTIZATION_NOISE = 0.1
"""Two runtimes round some steps of a quantized model otherwise, and later layers amplify that."""

_ROUNDING = (ops.quantize, ops.dynamic_quantize, ops.block_quantized_linear)


def verify_written(
    converted: CoreModel,
    written: IRModel,
    inputs: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Run `written` with its runtime's default settings, and `converted` on NumPy.

    Without `inputs`, it makes some up, at two sizes if those are open. Without `tolerance`, floats
    may differ by 1e-3, and the outputs of a quantized model by a tenth of their own spread, or by
    twice what rounding its activations changes.
    """
    kinds = {node.op for node in all_nodes(converted.graph)}
    rounds = any(op in _ROUNDING or "rounding" in op.signature.parameters for op in kinds)
    is_noisy, within = rounds and tolerance is None, _TOLERANCE if tolerance is None else tolerance
    format, names = format_of(written), [value.name for value in as_called(converted).outputs]
    taken = {value.name for value in written.graph.inputs}
    state = {each.before: each.initial.numpy() for each in converted.state if each.before in taken}
    errors = dict.fromkeys(names, 0.0)
    for feeds, expected, is_random in _trials(converted, inputs):
        shapes = ", ".join(shape_text(np.shape(x)) for x in feeds.values())
        try:
            actual = format.oracle(written)({**feeds, **state})
        except RunError as error:
            return Verification(False, {}, None, f"with the shapes {shapes}, {error}")
        finer = functools.cache(functools.partial(_without_rounding, converted, feeds))
        for index, (name, theirs) in enumerate(zip(names, expected, strict=True)):
            ours = actual[index]
            errors[name] = max(errors[name], largest_error(ours, theirs))
            problem = mismatch(ours, theirs, rtol=within, atol=within)
            if problem and not (is_noisy and _is_noise(ours, theirs, finer, index)):
                advice = ". Give inputs that turn its random numbers off" if is_random else ""
                where = f"with the shapes {shapes}, output {quoted(name)}"
                return Verification(False, errors, None, f"{where}: {problem}{advice}")
    how = "the noise of quantization" if is_noisy else f"{within:g}"
    return Verification(True, errors, None, f"{format.oracle_name} matches the model within {how}")


def _trials(
    model: CoreModel, inputs: Mapping[str, Any] | None
) -> Iterator[tuple[Mapping[str, Any], Sequence[Any], bool]]:
    """Inputs that the model takes, each with its outputs, and whether those are random."""
    formals, seen, failure = as_called(model).inputs, set[object](), None
    for feeds in [inputs] if inputs is not None else candidate_inputs(formals, {}):
        shapes = tuple(np.shape(x) for x in feeds.values())
        if shapes in seen or len(seen) == 2:
            continue
        runner = ArrayRunner(model, "numpy")
        try:
            expected = runner([feeds[value.name] for value in formals])
        except RunError as error:
            if inputs is not None:
                raise
            failure = failure or error
            continue
        is_empty = any(np.size(y) == 0 for y in expected)
        if is_empty and inputs is None and not _is_fixed(formals):
            continue  # They are too short for the model's windows.
        seen.add(shapes)
        yield feeds, expected, runner.is_random
    if not seen:
        cause = failure or "an output is empty"
        raise InputError(f"made-up inputs do not suit this model, so give real ones ({cause})")


def _is_fixed(formals: Sequence[Value]) -> bool:
    return all(isinstance(size, int) for value in formals for size in value.shape)


def _without_rounding(model: CoreModel, feeds: Mapping[str, Any]) -> list[Any]:
    """The outputs of `model` if its activations are only clipped where they would be quantized."""

    def visit(node: Any, new: Rebuilder) -> Value | None:
        rounding = new.operands(node)[0].producer if node.op is ops.dequantize else None
        if rounding is None or rounding.op not in (ops.quantize, ops.dynamic_quantize):
            return None
        q, scale, zero = new.operands(node)
        ends = (ops.full(q.shape, end, q.dtype) for end in q.dtype.finite_range)
        x = ops.cast(rounding.inputs[0], dtype=scale.dtype)
        return ops.clip(x, *(ops.dequantize(end, scale, zero) for end in ends))

    runner = ArrayRunner(rebuild(DEQUANTIZE(QDQ(model)), visit), "numpy")
    return runner([feeds[value.name] for value in as_called(model).inputs])


def _is_noise(actual: Any, expected: Any, finer: Callable[[], list[Any]], index: int) -> bool:
    """Whether the error is small beside the output's spread, or beside the model's own rounding."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False

    def distance(other: Any) -> float:
        return float(np.sqrt(np.mean(np.square(expected.astype(np.float64) - other))))

    is_quantized = expected.dtype.kind in "iu" and expected.itemsize <= 2
    spread = distance(np.mean(expected) if expected.size > 1 else 0)
    is_small = distance(actual) <= max(_QUANTIZATION_NOISE * spread, is_quantized)
    return is_small or distance(actual) <= 2 * distance(finer()[index])
