"""Recording torch calls in an fx graph. Kernels run on proxies, once, while a model is built."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import torch
from torch import fx, nn

from irimport.core.graph import CoreNode, Value
from irimport.ir import Array, Dim, DType, dims
from irimport.ir.polynomial import Atom
from irimport.targets.torch.tensors import TORCH_DTYPES

Traced: TypeAlias = Any
"""A proxy for a tensor, or for another run-time value."""

Size: TypeAlias = Any
"""An int, or a proxy for one."""

ORIGIN = "irimport_origin"
"""The key in an fx node's `meta` of the text that says which source node it came from."""

SOURCE, VALUE = "irimport_source", "irimport_value"
"""The keys in `meta`, for source code alone, of the core node of a call and of its core value."""

ROLE = "irimport_role"
"""The key in `meta` of the words with which the role of something recorded `once` begins."""

SIZE = "irimport_size"
"""The key in `meta` of a node that works out sizes. It holds the dimension, if the node is one."""

RECIPE = "irimport_recipe"
"""The key in `meta` of the class and the arguments of the module that a node calls."""

_current: contextvars.ContextVar[Recorder] = contextvars.ContextVar("recorder")


def current_recorder() -> Recorder:
    """The graph that calls are recorded in."""
    return _current.get()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Record a call that PyTorch would not hand to a proxy, such as one that has no tensor."""
    return _current.get().create_proxy("call_function", function, args, kwargs)


def create(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Record a call that makes a tensor, on the device that the module is on by then."""
    return call(factory, *args, **kwargs, device=_current.get().device)


def named(function: Callable[..., Any]) -> Callable[..., Traced]:
    """A decorator for torch code that is one idea.

    Source code has it as a function of this name, and the flat graph has the calls that it makes.
    """

    @functools.wraps(function)
    def recorded(*args: Any) -> Traced:
        return call(function, *args) if _current.get().store.is_for_source else function(*args)

    return recorded


class Store(Protocol):
    """Where the tensors of a model lie, for the code that is being recorded.

    Attributes:
        followed: The float types that are to follow the module's.
        is_for_source: Whether the calls are to be printed as source code, and not run as a graph.
    """

    followed: Collection[torch.dtype]
    is_for_source: bool

    def attribute_of(self, value: Value) -> str:
        """The path of a stored value."""

    def anchor_of(self, dtype: torch.dtype) -> str:
        """The path of the anchor of a float type."""


class Recorder(fx.proxy.GraphAppendingTracer):  # type: ignore[misc]
    """One fx graph: the model's, or that of a branch or a loop's body inside `outer`.

    Attributes:
        captured: What it reads from `outer`. Each is a further input, after its own.
        origin: Where the calls that are now recorded come from.
        source: The core node that they are for.
        params: The parameters of that node, with dimensions that can be reasoned about.
        submodules: What the graph calls, by name.
    """

    def __init__(self, outer: Recorder | None, store: Store) -> None:
        super().__init__(fx.Graph())
        self.outer = outer
        self.store = store
        self.captured: list[Traced] = []
        self.origin = ""
        self.source: CoreNode | None = None
        self.params: Mapping[str, Any] = {}
        self.submodules: dict[str, nn.Module] = {}
        self._values: dict[Value, Traced] = {}
        self._symbols: dict[str, tuple[Traced, Callable[[Traced], Size]]] = {}
        self._sizes: dict[object, Size] = {}
        self._recorded: dict[Hashable, Traced] = {}
        self._last_input: fx.Node | None = None
        self._is_measuring = False

    @contextlib.contextmanager
    def active(self) -> Iterator[Recorder]:
        """Make `call` and its kin record here."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def create_proxy(
        self,
        kind: str,
        target: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        name: str | None = None,
    ) -> Traced:
        """Add a node, without the stack traces and module paths that fx would spend time on."""
        args, kwargs = fx.node.map_aggregate((args, dict(kwargs)), self._as_argument)
        node = self.graph.create_node(kind, target, name=name)
        node.args = args  # `create_node` would spend a third of the time on searching them.
        if kwargs:
            node.kwargs = kwargs
        node.meta[ORIGIN] = self.origin
        if self.store.is_for_source:
            node.meta[SOURCE] = self.source
        if self._is_measuring:
            node.meta[SIZE] = None
        return fx.Proxy(node, self)

    def _as_argument(self, given: Any) -> Any:
        """A float type stands for what the module has made of it. `x.float()` stays as it is."""
        if isinstance(given, torch.dtype) and given in self.store.followed:
            given = self._of_anchor(given, "dtype")
        return given.node if isinstance(given, fx.Proxy) else given

    def module(self, class_: type[nn.Module], *arguments: Any) -> Callable[..., Traced]:
        """What records a call of a new `class_(*arguments)`. The arguments are plain literals."""

        def record(*args: Any) -> Traced:
            proxy = self.call_module(class_(*arguments), *args)
            proxy.node.meta[RECIPE] = class_, arguments
            return proxy

        return record

    def call_module(self, submodule: nn.Module, *args: Any) -> Traced:
        """Record a call of `submodule`, which the graph's module is to hold."""
        name = f"_{type(submodule).__name__.lower()}{len(self.submodules)}"
        self.submodules[name] = submodule
        return self.create_proxy("call_module", name, args, {})

    def once(self, role: Hashable, record: Callable[[], Traced]) -> Traced:
        """What `record` gives, unless an earlier kernel has recorded something in that `role`."""
        if role not in self._recorded:
            recorded = self._recorded[role] = record()
            words = role[0] if isinstance(role, tuple) else role
            if isinstance(words, str) and type(recorded) is fx.Proxy:
                recorded.node.meta.setdefault(ROLE, words)
        return self._recorded[role]

    def input(self, parameter: str, name: str | None = None) -> Traced:
        """A further parameter of the graph's function."""
        last, graph = self._last_input, self.graph
        with graph.inserting_before(None) if last is None else graph.inserting_after(last):
            proxy = self.create_proxy("placeholder", parameter, (), {}, name)
        self._last_input = proxy.node
        return proxy

    def define(self, value: Value, proxy: Traced) -> None:
        """Note what holds `value`."""
        self._values[value] = proxy

    def bind(self, symbol: str, holder: Traced, measure: Callable[[Traced], Size]) -> None:
        """Note that `symbol` is `measure(holder)`, unless it has a meaning already."""
        self._symbols.setdefault(symbol, (holder, measure))

    def __getitem__(self, value: Value) -> Traced:
        if value not in self._values:
            if self.outer is not None:
                self._values[value] = self._capture(self.outer[value])
            else:
                path = self.store.attribute_of(value)  # fx would let it name a variable `self`.
                self._values[value] = self.create_proxy("get_attr", path, (), {}, f"{path}_")
        return self._values[value]

    @property
    def device(self) -> Traced:
        """The module's device."""
        return self._of_anchor(torch.float32, "device")

    def _of_anchor(self, dtype: torch.dtype, fact: str) -> Traced:
        def record() -> Traced:
            if self.outer is not None:
                return self._capture(self.outer._of_anchor(dtype, fact))
            anchor = self.create_proxy("get_attr", self.store.anchor_of(dtype), (), {})
            return self.create_proxy("call_function", getattr, (anchor, fact), {})

        return self.once((dtype, fact), record)

    def _capture(self, proxy: Traced) -> Traced:
        self.captured.append(proxy)
        return self.input(f"outer{len(self.captured)}")

    def size(self, dim: Dim, *, may_be_unused: bool = False) -> Size:
        """`dim` as arithmetic on sizes. It has no branch, so `torch.export` needs no guard."""
        if isinstance(dim, int):
            return dim
        key = dim, may_be_unused
        if key not in self._sizes:
            with self._measuring():
                added: list[Size] = []
                taken: list[Size] = []
                for monomial, coefficient in dim.terms:
                    factors = [self._atom(atom, may_be_unused) for atom in monomial]
                    factors += [abs(coefficient)] if abs(coefficient) != 1 or not factors else []
                    term = functools.reduce(operator.mul, factors)
                    (added if coefficient > 0 else taken).append(term)
                total = functools.reduce(operator.add, added) if added else -taken.pop(0)
                self._sizes[key] = functools.reduce(operator.sub, taken, total)
            if not may_be_unused:
                self._sizes[key].node.meta[SIZE] = dim
        return self._sizes[key]

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        before, self._is_measuring = self._is_measuring, True
        try:
            yield
        finally:
            self._is_measuring = before

    def _atom(self, atom: Atom, may_be_unused: bool) -> Size:
        if not atom.arguments:
            return self._symbol(atom.name)
        key = atom, may_be_unused
        if key not in self._sizes:
            unsure = may_be_unused or atom.name in ("if_zero", "if_negative")
            sizes = [self.size(argument, may_be_unused=unsure) for argument in atom.arguments]
            if atom.name == "floordiv" and unsure and not isinstance(sizes[1], int):
                # Both arms of a choice are computed, and the one not taken may divide by zero.
                sizes[1] = sizes[1] + (1 - _is_nonzero(sizes[1]))
            self._sizes[key] = _FUNCTIONS[atom.name](*sizes)
        return self._sizes[key]

    def _symbol(self, name: str) -> Size:
        if name not in self._sizes:
            if name not in self._symbols and self.outer is not None:
                self._sizes[name] = self._capture(self.outer._symbol(name))
            else:
                holder, measure = self._symbols[name]
                # Measuring a tensor at once lets it be freed after its last real use.
                is_input = holder.node.op == "placeholder"
                with self.graph.inserting_after(self._last_input if is_input else holder.node):
                    self._sizes[name] = measure(holder)
                self._sizes[name].node.meta[SIZE] = dims.symbol(name)
        return self._sizes[name]


def _minimum(size: Size, limit: Size) -> Size:
    """`torch.export` knows from its ranges that `max(512 - n, 0)` is `512 - n`, but no such min."""
    if isinstance(limit, int) and limit > 2:
        return limit - torch.sym_max(limit - size, 0)
    return torch.sym_min(size, limit)


def _is_nonzero(size: Size) -> Size:
    return torch.sym_min(torch.sym_max(size, -size), 1)


def _if_zero(test: Size, then: Size, otherwise: Size) -> Size:
    return then + (otherwise - then) * _is_nonzero(test)


def _if_negative(test: Size, then: Size, otherwise: Size) -> Size:
    return otherwise + (then - otherwise) * torch.sym_min(torch.sym_max(-test, 0), 1)


def _broadcast(*sizes: Size) -> Size:
    """The greatest of `sizes`, unless one is 0."""
    return functools.reduce(torch.sym_max, sizes) * functools.reduce(torch.sym_min, sizes, 1)


_FUNCTIONS: Mapping[str, Callable[..., Size]] = {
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
    def node(self) -> fx.Node:
        """The fx node. A constant gets one, and a buffer, only if a kernel uses it as a tensor."""
        return (self.tracer[self.value] if self._proxy is None else self._proxy).node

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
        if isinstance(dim, int) or (dim.name is not None and self.tracer.store.is_for_source):
            return self.tracer.size(dim)
        return fx.Proxy(self.node, self.tracer).size(axis)


def inlined(x: Operand) -> Any:
    """`x` as a Python number if it is a constant scalar, and otherwise itself."""
    known, dtype = x.known, x.value.dtype
    if known is None or known.ndim or dtype is DType.UINT64:
        return x
    return float(known) if dtype.is_float else int(known) if dtype.is_integer else x
