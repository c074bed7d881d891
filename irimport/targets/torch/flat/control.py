"""Branches and loops as submodules. They run eagerly, and take another form for `torch.export`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from irimport.targets.torch.flat.module import FxModule


def _closed(block: FxModule, captured: Sequence[Any]) -> Callable[..., tuple[Any, ...]]:
    """A block for `cond` or `scan`, which take sizes only from tensors, and allow no aliases."""
    are_sizes = [isinstance(x, torch.SymInt) for x in captured]
    held = list(map(_held, captured))

    def run(*inputs: Any) -> tuple[Any, ...]:
        pairs = zip(held, are_sizes, strict=True)
        results = block.forward(*inputs, *[x.size(0) if is_size else x for x, is_size in pairs])
        return tuple(_dense(result) for result in results)

    return run


def _held(x: Any) -> Any:
    if isinstance(x, torch.SymInt):
        return torch.empty(x, 0)
    return _dense(x) if isinstance(x, torch.Tensor) and x._is_view() else x


def _dense(x: Any) -> Any:
    return x.clone(memory_format=torch.contiguous_format)


class If(nn.Module):  # type: ignore[misc]
    """Runs one of two graphs, each on the values that it reads from around it."""

    def __init__(self, then: FxModule, otherwise: FxModule) -> None:
        super().__init__()
        self.then, self.otherwise = then, otherwise

    def forward(self, condition: Any, for_then: Sequence[Any], for_otherwise: Sequence[Any]) -> Any:
        """The results of the branch that `condition` picks."""
        if isinstance(condition, torch.Tensor) and torch.compiler.is_exporting():
            branches = _closed(self.then, for_then), _closed(self.otherwise, for_otherwise)
            return torch.cond(condition, *branches)
        return self.then(*for_then) if condition else self.otherwise(*for_otherwise)


class While(nn.Module):  # type: ignore[misc]
    """Runs a graph for as long as its first result is true."""

    def __init__(self, body: FxModule) -> None:
        super().__init__()
        self.body = body

    def forward(
        self,
        condition: Any,
        count: Any,
        state: Sequence[Any],
        captured: Sequence[Any],
        empty: Sequence[Any],
    ) -> Any:
        """The last state, then the joined pieces, or `empty` in their place after no pass.

        `count` is the number of iterations, if that is known before the first, and otherwise None.
        """
        if isinstance(count, torch.SymInt) and torch.compiler.is_exporting():
            return self._scan(count, state, captured)
        passes: list[Sequence[Any]] = []
        while condition if count is None else len(passes) < count:
            condition, *results = self.body(*state, *captured)
            passes.append(results[len(state) :])
            state = results[: len(state)]
        return (*state, *(map(torch.cat, zip(*passes, strict=True)) if passes else empty))

    def _scan(self, count: Any, state: Sequence[Any], captured: Sequence[Any]) -> Any:
        """The counter is scanned over: `scan` cannot carry an integer beside a gradient."""
        from torch._higher_order_ops import scan  # It is private, and only export needs it.

        body, (zero, *carried) = _closed(self.body, captured), state

        def step(current: Sequence[Any], index: Any) -> Any:
            results = body(index, *current)[2:]
            return list(results[: len(current)]), list(results[len(current) :])

        indices = torch.arange(count, dtype=zero.dtype, device=zero.device)
        last, pieces = scan(step, [_dense(x) for x in carried], indices)
        return (zero + count, *last, *(piece.flatten(0, 1) for piece in pieces))
