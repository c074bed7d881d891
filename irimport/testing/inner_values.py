"""Finding where two models begin to differ, by the names and the scopes that they share."""

from __future__ import annotations

import collections
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.ir import Array, DType
from irimport.ir.quotes import quoted
from irimport.ir.scopes import scope_path
from irimport.quantizer.noise import Noise
from irimport.targets.numpy.probe import Call, Watcher
from irimport.testing.comparison import mismatch
from irimport.testing.deviation import largest_error

_MAX_CANDIDATES = 16
"""A value is compared with so many of the last ones in its scope, at most."""

Run: TypeAlias = tuple[CoreGraph, Callable[[Watcher], object]]
"""A graph, and what runs it on the inputs."""


class Difference(NamedTuple):
    """A value of the first model, with the largest absolute error of its match in the second."""

    name: str
    error: float
    snr: float | None
    """The signal-to-noise ratio in dB, if both are numbers of one shape."""

    def __str__(self) -> str:
        ratio = f", {self.snr:.1f} dB" if self.snr is not None and self.error else ""
        return f"{quoted(self.name)}: largest error {self.error:.3g}{ratio}"


def alike(actual: Any, expected: Any) -> tuple[Any, Any]:
    """Two arrays of numbers in one type that holds both."""
    both = actual, expected
    if not all(isinstance(x, np.ndarray) and x.dtype != object for x in both):
        return both
    has_floats = any(DType.from_numpy(x.dtype).is_float for x in both)
    if not has_floats and actual.dtype == expected.dtype:
        return both
    return actual.astype(wide := np.float64 if has_floats else np.int64), expected.astype(wide)


def difference(name: str, actual: Any, expected: Any) -> Difference:
    """That of two values which are `alike`."""
    is_numeric = isinstance(expected, np.ndarray) and expected.dtype != object
    has_ratio = is_numeric and getattr(actual, "shape", None) == expected.shape
    ratio = Noise().add(actual, expected).ratio if has_ratio else None
    return Difference(name, largest_error(actual, expected), ratio)


def parted_values(
    first: Run, second: Run, outputs: Sequence[str], tolerance: float
) -> list[Difference]:
    """The values of `first` that differ from their match, with none that agrees before `outputs`.

    One model may have folded into a layer what follows it in the other. Such a value differs
    too, but a later one agrees again.
    """
    matches = _matches(first[0], second[0])
    wanted = {other for others in matches.values() for other in others}
    offsets: dict[Value, int] = {}
    found: dict[Value, Difference | None] = {}
    with tempfile.TemporaryFile() as file:  # All inner values may not fit in memory.

        def store(value: Value, array: Array) -> None:
            if value in wanted and value not in offsets:
                offsets[value] = file.tell()
                np.save(file, array if array.dtype.isbuiltin == 1 else array.astype(np.float32))

        def candidates(value: Value, like: Array) -> Iterator[Array]:
            for other in filter(offsets.__contains__, matches[value]):
                file.seek(offsets[other])
                yield from _in_layout_of(like, np.load(file))

        def judge(value: Value, array: Array) -> None:
            if value in matches and value not in found:
                pairs = (alike(each, array) for each in candidates(value, array))
                if best := min(pairs, key=lambda pair: largest_error(*pair), default=None):
                    differs = mismatch(*best, rtol=tolerance, atol=tolerance)
                    found[value] = difference(_label(value), *best) if differs else None

        second[1](_watching(store))
        first[1](_watching(judge))
    pending = [value for value in first[0].outputs if value.name in outputs]
    reached = set(pending)
    while pending:
        if node := pending.pop().producer:
            before: Any = [
                *node.dependencies,
                *(v for graph in node.subgraphs for v in graph.outputs),
            ]
            pending += (fresh := [v for v in before if v not in reached and found.get(v, True)])
            reached.update(fresh)
    return [each for value, each in found.items() if each and value in reached]


def _watching(note: Callable[[Value, Array], None]) -> Watcher:
    def watch(call: Call) -> Sequence[Any]:
        results = call.results()
        for value, result in zip(call.node.outputs, results, strict=True):
            if isinstance(result, np.ndarray) and result.dtype != object:
                note(value, result)
        return results

    return watch


def _matches(graph: CoreGraph, other: CoreGraph) -> dict[Value, list[Value]]:
    """What may be the same in `other`: for each named value, and for each result of a module."""
    known = collections.defaultdict[str, list[Value]](list)
    for node in all_nodes(other):
        for value in node.outputs:
            paths = (scope_path(node.scope[: end + 1]) for end in range(len(node.scope)))
            sources = (f"node {source.name}" for source in node.sources if source.name)
            for key in (f"value {value.name}", *sources, *paths):
                known[key].append(value)
    readers = collections.defaultdict[Value | None, set[str]](set)
    for node in all_nodes(graph):
        for operand in node.inputs:
            readers[operand].add(scope_path(node.scope))
    matches = {}
    for node in all_nodes(graph):
        path = scope_path(node.scope)
        for value in node.outputs:
            is_numbered = re.fullmatch(rf"{re.escape(node.op.name)}\.\d+", value.name)
            keys = [] if is_numbered else [f"value {value.name}"]
            keys += [f"node {node.name}"] * (known.get(f"value {value.name}") is None)
            is_inner = readers[value] and all(
                f"{p}.".startswith(f"{path}.") for p in readers[value]
            )
            keys += [path] * bool(path and not is_inner)
            if others := [v for key in keys for v in known.get(key, [])[-_MAX_CANDIDATES:]]:
                matches[value] = list(dict.fromkeys(others))
    return matches


def _in_layout_of(like: Array, array: Array) -> Iterator[Array]:
    """`array` as it is and with its channels moved, where that has the shape of `like`."""
    if DType.from_numpy(like.dtype).is_float == (array.dtype.kind == "f"):
        moved = [np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else []
        yield from (each for each in (array, *moved) if each.shape == like.shape)


def _label(value: Value) -> str:
    return (value.producer and scope_path(value.producer.scope)) or value.name
