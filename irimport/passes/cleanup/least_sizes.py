"""Simplifying dimensions with the least size that each axis of the inputs can have.

An exporter writes sizes that are right from 0 up, with a case for each sign. But no tensor has a
negative size, so one of `2 * n - 1` shows that n is not 0, and settles those cases.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from irimport import ops
from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, CoreNode, all_nodes
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.ir.errors import OperandError
from irimport.ir.polynomial import bounds, within
from irimport.passes.cleanup.dead_code import remove_dead_code

_MOST = 2**24
"""The search for a least size ends here."""

_MAX_ROUNDS = 8
"""What is assumed may settle the size of a later convolution, which then tells more."""

_CASES = ("if_negative(", "if_zero(", "min(", "max(")


def use_least_sizes(graph: CoreGraph) -> CoreGraph:
    """`graph` with the cases settled that its inputs are too large for.

    It also assumes that each convolution's window fits, and checks that, where this settles the
    sign of a dividend: PyTorch's exporter computes such sizes again, with a Div that truncates.
    """
    result, least, checked = graph, dict[str, int](), dict[str, int]()
    for _ in range(_MAX_ROUNDS):
        if not _with_cases(result.nodes, _CASES):
            break
        found, assumed = _settling(remove_dead_code(result))
        if all(size <= least.get(name, 0) for name, size in found.items()):
            break
        least |= {name: max(size, least.get(name, 0)) for name, size in found.items()}
        checked |= {name: least[name] for name in assumed}
        try:
            result = _rebuilt(graph, _bounded(least), checked)
        except OperandError:  # No size is valid, which the run will report.
            break
        if not assumed:
            break
    return result


def _settling(live: CoreGraph) -> tuple[dict[str, int], Collection[str]]:
    """The least sizes of symbols, if they settle anything, and which of them are assumed."""
    open_ = _with_cases(all_nodes(live), _CASES)
    names = {dim.name for value in live.inputs for dim in _shape(value.type) if dim.name}
    names &= {name for dim in open_ for name in dim.symbols}
    sizes = {dim for node in live.nodes for value in node.outputs for dim in _shape(value.type)}
    counts = {
        dim
        for node in live.nodes
        if node.op is ops.conv and not node.params["channels_last"]
        for dim in node.outputs[0].shape[2:]
        if isinstance(dim, Expr)
    }
    certain = {name: _least(name, sizes) for name in names}
    assumed = {}
    for name in sorted(names):
        least = _least(name, (count - 1 for count in counts))
        if least > certain[name] and (
            _signs_left(open_, certain | {name: least}) < _signs_left(open_, certain)
        ):
            assumed[name] = least
    symbols = _bounded(certain | assumed)
    is_idle = all(dims.substitute(dim, symbols) == dim for dim in open_)
    return {} if is_idle else certain | assumed, assumed


def _shape(type_: object) -> list[Expr]:
    shape = type_.shape if isinstance(type_, TensorType) else None
    return [dim for dim in shape or () if isinstance(dim, Expr)]


def _with_cases(nodes: Iterable[CoreNode], functions: Sequence[str]) -> set[Expr]:
    """The dimensions in the parameters of `nodes` that call one of `functions`."""
    held = (node.params[name] for node in nodes for name in node.op.dim_parameters)
    found = {
        dim
        for each in held
        for dim in (each if isinstance(each, tuple) else [each])
        if isinstance(dim, Expr)
    }
    return {dim for dim in found if any(function in dim.key for function in functions)}


def _least(name: str, sizes: Iterable[Dim]) -> int:
    """A number below which the symbol `name` makes one of `sizes` negative."""
    least = 0
    for size in sizes:
        if isinstance(size, Expr) and size.symbols == {name}:
            may_hold = functools.partial(_may_hold, size, name)
            if not may_hold(least) and may_hold(_MOST):
                least = bisect.bisect_left(range(_MOST), True, least, key=may_hold)
    return least


def _may_hold(size: Expr, name: str, most: int) -> bool:
    """Whether `size` may be 0 or more while the symbol `name` is at most `most`."""
    try:
        return bounds(dims.substitute(size, {name: within(dims.symbol(name), 0, most)}))[1] >= 0
    except (ZeroDivisionError, ValueError):
        return True


def _bounded(least: Mapping[str, int]) -> dict[str, Dim]:
    symbols = {name: dims.symbol(name) for name, size in least.items() if size}
    return {name: within(each, least[name], each.high) for name, each in symbols.items()}


def _signs_left(open_: Iterable[Dim], least: Mapping[str, int]) -> int:
    settled = (dims.substitute(dim, _bounded(least)) for dim in open_)
    return sum(dim.key.count("if_negative(") for dim in settled if isinstance(dim, Expr))


def _rebuilt(graph: CoreGraph, symbols: Mapping[str, Dim], checked: Mapping[str, int]) -> CoreGraph:
    with Builder(first_symbol=first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        rebuilder = _Bounding(builder, symbols)
        inputs = [rebuilder.input(old, None) for old in graph.inputs]
        for name, least in checked.items():
            size = dims.symbol(name)
            message = f"{size} must be at least {least}, for each convolution to have a result"
            ops.check(ops.as_value(size) > least - 1, message=message)
        return finish_as(graph, builder, inputs, rebuilder.inline(graph, inputs))


class _Bounding(Rebuilder):
    def __init__(self, builder: Builder, symbols: Mapping[str, Dim]) -> None:
        super().__init__(builder, None)
        self._dims.update(symbols)
