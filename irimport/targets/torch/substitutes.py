"""Stand-ins for torch calls that are slow on the CPU at certain sizes.

Each gives what the call gives, up to rounding, and is that call outside the sizes given here.
`python -m tests.benchmarks.substitutes` measures the gains that the limits here come from.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import fx, nn
from torch.nn import functional

_PANEL_WIDTH = 64
_FEW_ROWS = range(4, 65)
_LEAST_WEIGHTS = 2**17
_LEAST_CHANNELS = 16
_LEAST_POOLED = 2**16

_Layout: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


@functools.cache
def panels_pay() -> bool:
    """Whether this is MKL on an AMD processor, as far as this version of PyTorch tells.

    There MKL shares a product of few rows badly among its threads, but a batch of products well.
    Its code for Intel's processors is faster without panels.
    """
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return str(facts.get("cpu_name")).startswith("AMD") and bool(torch.backends.mkl.is_available())


def substitute(call: fx.Node) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function to call in place of a `call_function` node, and its positional arguments."""
    function, args = call.target, call.args
    if call.kwargs:
        return function, args
    if function is torch.max_pool2d:
        return max_pool2d, args
    if function is torch.matmul and panels_pay():
        return Product(is_transposed=False).matmul, args
    if function is functional.linear and panels_pay():
        x, weight, *bias = args
        if weight.op == "call_method" and weight.target == "t":
            return Product(is_transposed=False).linear, (x, *weight.args, *bias)
        return Product(is_transposed=True).linear, args
    return function, args


def _is_plain(x: Any) -> bool:
    """A subclass, such as a quantized weight, may know only the very call that the model makes."""
    is_ordinary = type(x) is torch.Tensor or type(x) is nn.Parameter
    return is_ordinary and x.is_cpu and x.dtype is torch.float32 and x.layout is torch.strided


def max_pool2d(x: Any, *options: Any) -> Any:
    """`torch.max_pool2d`, which is vectorized over channels only, and only if they come last."""
    is_large = x.ndim == 4 and x.size(1) >= _LEAST_CHANNELS and x.numel() >= _LEAST_POOLED
    if not (is_large and _is_plain(x) and x.is_contiguous()):
        return torch.max_pool2d(x, *options)
    return torch.max_pool2d(x.contiguous(memory_format=torch.channels_last), *options).contiguous()


class _Plan(NamedTuple):
    """How an operand of `shape` is multiplied by `weight`. Without `panels`, by the plain call.

    Attributes:
        panels: The weight's columns as a batch of matrices. They share the weight's memory.
        rows: The sizes and strides that show the operand once for each panel.
        columns: Those that show the result as the batch of products.
    """

    shape: tuple[int, ...]
    weight: Any
    panels: Any = None
    rows: _Layout = ((), ())
    columns: _Layout = ((), ())
    result_shape: tuple[int, ...] = ()


def _plan(shape: tuple[int, ...], weight: Any, *, is_transposed: bool) -> _Plan:
    plain = _Plan(shape, weight)
    if weight.ndim != 2 or weight.numel() < _LEAST_WEIGHTS:
        return plain
    matrix = weight.t() if is_transposed else weight
    (depth, width), height = matrix.shape, math.prod(shape[:-1])
    count, rest = divmod(width, _PANEL_WIDTH)
    is_shared_out = 2 <= torch.get_num_threads() <= count
    if rest or height not in _FEW_ROWS or shape[-1] != depth or not is_shared_out:
        return plain
    return plain._replace(
        panels=matrix.view(depth, count, _PANEL_WIDTH).transpose(0, 1),
        rows=((count, height, depth), (0, depth, 1)),
        columns=((count, height, _PANEL_WIDTH), (_PANEL_WIDTH, width, 1)),
        result_shape=(*shape[:-1], width),
    )


class Product:
    """One product with a parameter, which few rows go through in panels of its columns.

    The panels are a view, so training shows in them, and a replaced weight gets new ones. A call
    does as little else as it can: each product drives the interpreter out of the caches.
    """

    def __init__(self, *, is_transposed: bool) -> None:
        self._is_transposed = is_transposed
        self._plan: _Plan | None = None

    def matmul(self, x: Any, weight: Any) -> Any:
        """`x @ weight`."""
        result = self._in_panels(x, weight, None)
        return torch.matmul(x, weight) if result is None else result

    def linear(self, x: Any, weight: Any, bias: Any = None) -> Any:
        """`x @ weight + bias`, or the same with the transpose of `weight`."""
        result = self._in_panels(x, weight, bias)
        if result is None:
            return functional.linear(x, weight if self._is_transposed else weight.t(), bias)
        return result

    def _in_panels(self, x: Any, weight: Any, bias: Any) -> Any:
        # A plan would keep a computed weight alive.
        if type(weight) is not nn.Parameter or not _is_plain(weight) or type(x) is not torch.Tensor:
            self._plan = None
            return None
        plan = self._plan
        if plan is None or x.shape != plan.shape or not weight.is_set_to(plan.weight):
            plan = self._plan = _plan(x.shape, weight.detach(), is_transposed=self._is_transposed)
        if plan.panels is None or not (bias is None or bias.shape == plan.result_shape[-1:]):
            return None
        products = torch.bmm(x.contiguous().as_strided(*plan.rows), plan.panels)
        result = x.new_empty(plan.result_shape)
        columns = result.as_strided(*plan.columns)
        if bias is None:
            columns.copy_(products)
        else:
            torch.add(products, bias.view(-1, 1, _PANEL_WIDTH), out=columns)
        return result
