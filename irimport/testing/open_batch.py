"""The pass `open_batch`, which runs the model to check what it has made."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport.api.convert import convert
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.ir import Array, DType, Expr, TensorType
from irimport.ir.errors import InputError, OperandError, RunError, UnsupportedError
from irimport.ir.quotes import listed, quoted
from irimport.passes.definition import Pass
from irimport.passes.edits.batch import with_open_batch
from irimport.passes.layout.sites import rank_of
from irimport.targets.numpy.probe import Call, Probe
from irimport.testing.inputs import candidate_inputs

_ITEMS = 3
_REFUSAL = 'pass "open_batch" cannot open this model'


def open_batch(
    model: CoreModel, *, name: str = "batch", inputs: Sequence[str] = (), axes: Sequence[int] = ()
) -> CoreModel:
    """Make the fixed batch the dimension `name`.

    It lies along `axes` of `inputs`: by default along the first axis of the first input, and of
    all others that have its size there.
    """
    if not (places := _batch_axes(model, inputs, axes)):
        return model
    (size,) = {x.shape[axis] for x, axis in places.items()}
    shapes = (getattr(x.type, "shape", None) or () for x in model.graph.inputs)
    if any(isinstance(d, Expr) and name in d.symbols for shape in shapes for d in shape):
        raise InputError(f"the model has a dimension {quoted(name)}: give another, as name=items")
    if model.state:
        raise UnsupportedError(f"{_REFUSAL}: its state has room for only {size} items")
    try:
        opened = with_open_batch(model, places, size, name)  # type: ignore[arg-type]
    except OperandError as error:
        raise UnsupportedError(f"{_REFUSAL}: {error}") from error
    if all(node.op.pure for node in all_nodes(model.graph)):
        _check(model, opened, {x.name: axis for x, axis in places.items()}, name)
    return opened


def _batch_axes(model: CoreModel, names: Sequence[str], axes: Sequence[int]) -> dict[Value, int]:
    known = {x.name: x for x in model.graph.inputs if rank_of(x)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no input {quoted(unknown[0])} with axes: {listed(known)}")
    chosen = [known[name] for name in names] or list(known.values())
    if len(axes) > 1 and len(axes) != len(chosen):
        raise InputError(f"open_batch: there are {len(axes)} axes for {len(chosen)} inputs")
    pairs = zip(chosen, axes if len(axes) > 1 else [*(axes or [0])] * len(chosen), strict=True)
    sizes = {(x, axis): x.shape[axis] if 0 <= axis < x.rank else None for x, axis in pairs}
    first = next(iter(sizes.values()), None)
    if (names or axes) and (len(set(sizes.values())) > 1 if names else first is None):
        raise InputError("open_batch: these inputs do not have one size along these axes")
    is_fixed = isinstance(first, int) and first > 0
    return dict(place for place, size in sizes.items() if is_fixed and size == first)


def _check(fixed: CoreModel, opened: CoreModel, axes: Mapping[str, int], name: str) -> None:
    """At its own size the model must be the old one, and a batch must give what its items do."""
    old, new = (Probe(convert(each, "numpy").graph) for each in (fixed, opened))
    feeds, expected = _made_up(old)
    names = [value.name for value in new.graph.outputs]
    for output, actual, wanted in zip(names, new.run([*feeds.values()]), expected, strict=True):
        if not _is_close(actual, wanted):
            raise UnsupportedError(
                f"{_REFUSAL}: output {quoted(output)} treats each place in the batch in its own way"
            )
    rng = np.random.default_rng(1)
    items = [_item(feeds, axes, rng) for _ in range(_ITEMS)]
    batch = [
        np.concatenate([item[index] for item in items], axes[key]) if key in axes else x
        for index, (key, x) in enumerate(feeds.items())
    ]
    try:
        outputs, alone = new.run(batch), list(zip(*map(new.run, items), strict=True))
    except RunError as error:
        raise UnsupportedError(f"{_REFUSAL}: with another batch, {error}") from error
    for value, actual, parts in zip(new.graph.outputs, outputs, alone, strict=True):
        axis = _axis_of(value, name)
        if not _is_close(actual, parts[0] if axis is None else np.concatenate(parts, axis)):
            node = _first_mixer(new, batch, items, name) or value.producer
            where = node.sources[-1] if node and node.sources else f"output {quoted(value.name)}"
            raise UnsupportedError(f"{_REFUSAL}: {where} mixes the items of the batch")


def _made_up(probe: Probe) -> tuple[dict[str, Array], Sequence[Any]]:
    for feeds in candidate_inputs(probe.graph.inputs, {}):
        with contextlib.suppress(RunError):
            return feeds, probe.run([*feeds.values()])
    raise UnsupportedError(f"{_REFUSAL}: made-up inputs do not suit it, so nothing can be checked")


def _item(feeds: Mapping[str, Array], axes: Mapping[str, int], rng: Any) -> list[Array]:
    """Inputs for one item, made of the elements of `feeds` in another order."""

    def drawn(x: Array, axis: int) -> Array:
        shuffled: Array = rng.permutation(x.reshape(-1)).reshape(x.shape).take([0], axis)
        is_float = x.dtype != object and DType.from_numpy(x.dtype).is_float
        return (shuffled * rng.uniform(0.5, 1.5)).astype(x.dtype) if is_float else shuffled

    return [drawn(x, axes[key]) if key in axes else x for key, x in feeds.items()]


def _axis_of(value: Value, name: str) -> int | None:
    shape = (value.type.shape if isinstance(value.type, TensorType) else None) or ()
    return next((a for a, d in enumerate(shape) if isinstance(d, Expr) and name in d.symbols), None)


def _is_close(actual: Any, expected: Any) -> bool:
    """Within what rounding does to sums that are grouped in another way."""
    if not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        return bool(np.array_equal(np.asarray(actual, object), np.asarray(expected, object)))
    if actual.shape != expected.shape or not (dtype := DType.from_numpy(actual.dtype)).is_float:
        return bool(np.array_equal(actual, expected))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    typical = (
        np.median(np.abs(expected[np.isfinite(expected)])) if np.isfinite(expected).any() else 0
    )
    share = 1e-3 if dtype.bits >= 32 else 5e-2
    return bool(np.allclose(actual, expected, share, share * typical + 1e-7, equal_nan=True))


def _first_mixer(
    probe: Probe, batch: Sequence[Array], items: Sequence[Sequence[Array]], name: str
) -> CoreNode | None:
    """The first node whose elements do not add up to those for the items, wherever they lie."""

    def add(totals: dict[CoreNode, float], call: Call) -> Sequence[Any]:
        results = call.results()
        for value, y in zip(call.node.outputs, results, strict=True):
            if _axis_of(value, name) is not None and y.dtype != object:
                total = np.tanh(np.abs(y.astype(np.float64))).sum()
                totals[call.node] = totals.get(call.node, 0) + float(total)
        return results

    together: dict[CoreNode, float] = {}
    alone: dict[CoreNode, float] = {}
    for inputs in (batch, *items):
        probe.run(inputs, functools.partial(add, together if inputs is batch else alone))
    differing = (n for n, total in together.items() if not np.isclose(total, alone.get(n, 0), 1e-5))
    return next(differing, None)


OPEN_BATCH = Pass("open_batch", open_batch, needs="an input whose first axis has a fixed size")
