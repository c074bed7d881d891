"""Recording torch calls. Kernels run on proxies, once, while a model is built."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import fx, nn

from irimport.core.graph import CoreNode, Value
from irimport.core.sizes import SizeReader
from irimport.ir import Array, Dim, DType
from irimport.targets.torch.mixed_precision import is_wide
from irimport.targets.torch.tensors import TORCH_DTYPES

Traced: TypeAlias = Any
"""A proxy for a tensor, or for another run-time value."""

Size: TypeAlias = Any
"""An int, or a proxy for one."""

_current: contextvars.ContextVar[Recorder] = contextvars.ContextVar("recorder")


def current_recorder() -> Recorder:
    """What calls are recorded by."""
    return _current.get()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Record a call that PyTorch would not hand to a proxy, such as one that has no tensor."""
    return _current.get().create_proxy("call_function", function, args, kwargs)


def create(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Record a call that makes a tensor, on the device that the module is on by then."""
    return call(factory, *args, **kwargs, device=_current.get().device())


def named(function: Callable[..., Any]) -> Callable[..., Traced]:
    """A decorator for torch code that is one idea.

    Source code has it as a function of this name, and the flat graph has the calls that it makes.
    """

    @functools.wraps(function)
    def recorded(*args: Any) -> Traced:
        return call(function, *args) if _current.get().keeps_helpers else function(*args)

    return recorded


class Recorder(fx.proxy.GraphAppendingTracer, SizeReader):  # type: ignore[misc]
    """The calls of one function: as an fx graph, or as a syntax tree.

    Attributes:
        followed: The float types that are to follow the module's.
        node: The core node that the calls which are now recorded are for.
    """

    keeps_helpers: bool

    def __init__(self, followed: Collection[torch.dtype]) -> None:
        fx.proxy.GraphAppendingTracer.__init__(self, fx.Graph())
        SizeReader.__init__(self)
        self.followed = followed
        self.node: CoreNode

    def follows(self, dtype: object) -> bool:
        """Whether an argument is a type that is to be what the module has made of it."""
        if not (isinstance(dtype, torch.dtype) and dtype in self.followed):
            return False
        node: CoreNode | None = getattr(self, "node", None)
        return dtype is not torch.float32 or node is None or not any(map(is_wide, node.outputs))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make `call` and its kin record here."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @abc.abstractmethod
    def create_proxy(
        self,
        kind: str,
        target: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        name: str | None = None,
    ) -> Traced:
        """Record a call. A followed type among the arguments is what the module has made of it."""

    @abc.abstractmethod
    def define(self, value: Value, proxy: Traced) -> None:
        """Note what holds `value`."""

    @abc.abstractmethod
    def proxy_of(self, value: Value) -> Traced:
        """What holds `value`."""

    @abc.abstractmethod
    def device(self) -> Traced:
        """The module's device."""

    @abc.abstractmethod
    def training(self) -> Traced:
        """Whether the module is in training mode."""

    @abc.abstractmethod
    def submodule(self, class_: type[nn.Module], *arguments: Any) -> Callable[..., Traced]:
        """What records a call of a new `class_(*arguments)`. The arguments are plain literals."""

    @abc.abstractmethod
    def size_of(self, x: Operand, axis: int) -> Size:
        """The size of an axis that is not fixed."""

    def apply(self, function: str, *arguments: Size) -> Size:
        """Arithmetic on sizes. It has no branch, so `torch.export` needs no guard."""
        return _FUNCTIONS[function](*arguments)

    def size(self, dim: Dim) -> Size:
        """`dim` as arithmetic on the sizes of tensors."""
        return self[dim]


def _minimum(size: Size, limit: Size) -> Size:
    """`torch.export` knows from its ranges that `max(512 - n, 0)` is `512 - n`, but no such min."""
    if isinstance(limit, int) and limit > 2:
        return limit - torch.sym_max(limit - size, 0)
    return torch.sym_min(size, limit)


def _if_zero(test: Size, then: Size, otherwise: Size) -> Size:
    return then + (otherwise - then) * torch.sym_min(torch.sym_max(test, -test), 1)


def _if_negative(test: Size, then: Size, otherwise: Size) -> Size:
    return otherwise + (then - otherwise) * torch.sym_min(torch.sym_max(-test, 0), 1)


def _broadcast(*sizes: Size) -> Size:
    """The greatest of `sizes`, unless one is 0."""
    return functools.reduce(torch.sym_max, sizes) * functools.reduce(torch.sym_min, sizes, 1)


_FUNCTIONS: Mapping[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": lambda a, b: -b if type(a) is int and a == 0 else a - b,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": lambda *sizes: functools.reduce(_minimum, sizes),
    "max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
    "if_zero": _if_zero,
    "if_negative": _if_negative,
    "broadcast": _broadcast,
}


class Operand(fx.Proxy):  # type: ignore[misc]
    """A kernel's operand: a proxy that knows its type, and its elements if they are constant.

    Attributes:
        value: The core value.
    """

    def __init__(
        self, value: Value, proxy: Traced | None = None, dtype: DType | None = None
    ) -> None:
        """With `proxy` it stands for that form of `value`, of `dtype`."""
        self.tracer = _current.get()
        self.value = value
        self._proxy = proxy
        self._dtype = dtype

    @property
    def node(self) -> Any:
        """What the recorder has for it. A constant is stored only if a kernel reads this."""
        return (self.tracer.proxy_of(self.value) if self._proxy is None else self._proxy).node

    @property
    def dtype(self) -> torch.dtype:
        """The element type."""
        return TORCH_DTYPES[self._dtype or self.value.dtype]

    @property
    def ndim(self) -> int:
        """The rank."""
        return self.value.rank

    @property
    def known(self) -> Array | None:
        """The elements, if they are a small constant that neither training nor loading changes."""
        value = self.value
        is_fixed = value.initializer is not None and not value.is_weight
        return value.known if is_fixed else None

    def size(self, axis: int) -> Size:
        """The size of `axis`: an int where that is fixed."""
        dim = self.value.shape[axis]
        return dim if isinstance(dim, int) else self.tracer.size_of(self, axis)

    def sizes(self) -> Sequence[Size]:
        """The size of each axis."""
        return [self.size(axis) for axis in range(self.ndim)]


def inlined(x: Operand) -> Any:
    """`x` as a Python number if it is a constant scalar, and otherwise itself."""
    known, dtype = x.known, x.value.dtype
    if known is None or known.ndim or dtype is DType.UINT64:
        return x
    return float(known) if dtype.is_float else int(known) if dtype.is_integer else x
