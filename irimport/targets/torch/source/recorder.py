"""Recording the calls of one `forward` as statements."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from irimport.core.graph import Value, binds_elements
from irimport.ir import Dim, DType, Expr, TensorType
from irimport.ir.polynomial import declared_name
from irimport.targets.torch.recorder import Operand, Recorder, Size, Traced, call
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.expressions import expression
from irimport.targets.torch.source.members import Members
from irimport.targets.torch.tensors import TORCH_DTYPES
from irimport.targets.torch.traced_sizes import sizes_in


class SourceRecorder(Recorder):
    """Appends a statement to `code` for each call. A proxy's `node` is an expression."""

    keeps_helpers = True

    def __init__(
        self,
        members: Members,
        followed: Collection[torch.dtype],
        hints: Mapping[Value, Sequence[str]],
    ) -> None:
        super().__init__(followed)
        self.code = Code()
        self.statements = self.code.body
        self._members, self._hints = members, hints
        self._values: dict[Value, Traced] = {}
        self._sizes_of: dict[Value, Traced | ast.Tuple] = {}
        self._tensors: dict[Value, ast.Name] = {}
        self._facts: dict[tuple[torch.dtype | None, str], Traced] = {}
        self._is_single = False

    def proxy(self, node: ast.expr) -> Traced:
        """A proxy for an expression."""
        return fx.Proxy(node, self)

    def variable(self, *hints: str) -> Traced:
        """A proxy for a new variable, which the first free one of `hints` will name."""
        return self.proxy(self.code.variable(hints))

    def syntax(self, held: Any) -> Any:
        """The expression for nested proxies and Python values."""
        return syntax.literal(held, self._as_argument)

    def assign(self, target: Any, value: Any) -> None:
        """Record `target = value`."""
        self.statements.append(syntax.assign(self.syntax(target), self.syntax(value)))

    def create_proxy(
        self,
        kind: str,  # noqa: ARG002
        target: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        name: str | None = None,  # noqa: ARG002
    ) -> Traced:
        """Record a call, and return the variable that holds its result."""
        args, kwargs = fx.node.map_aggregate((args, dict(kwargs)), self._as_argument)
        result = self.variable()
        self.assign(result, expression(target, args, kwargs, self._members.name_of))
        return result

    def _as_argument(self, given: Any) -> Any:
        if isinstance(given, torch.dtype) and given in self.followed:
            given = self._fact(given, "dtype")
        if isinstance(given, fx.Proxy):
            return given.node
        return syntax.shortest(given) if self._is_single else given

    @contextlib.contextmanager
    def recording(self, node: Any) -> Iterator[None]:
        """Record the kernel of a core node. The numbers of one in float32 are float32 too."""
        types = (getattr(value.type, "dtype", None) for value in node.outputs)
        self.node, self._is_single = node, set(types) == {DType.FLOAT32}
        yield
        self._is_single = False
        if not node.outputs:
            self.keep_last()

    def keep_last(self) -> None:
        """Make the last call a statement of its own, which stays although nothing reads it."""
        if isinstance(last := self.statements[-1], ast.Assign):
            self.statements[-1] = ast.Expr(last.value)

    @contextlib.contextmanager
    def nested(self, statements: list[ast.stmt]) -> Iterator[None]:
        """Record into a branch, or into the body of a loop."""
        outer, self.statements = self.statements, statements
        with self.block():
            yield
        self.statements = outer

    def add_parameter(self, proxy: Traced, value: object = None) -> None:
        """Make a variable the next parameter. A tensor tells the device and its float type."""
        self.code.parameters.append(proxy.node)
        if isinstance(value, Value) and isinstance(value.type, TensorType):
            self._tensors[value] = proxy.node

    def define(self, value: Value, proxy: Traced) -> None:
        """Sizes are read right behind their tensor. A statement that reads none is dropped."""
        self._values[value] = proxy
        self.code.suggest(proxy.node, self.hints_of(value))
        self.offer(value)
        if binds_elements(value):
            self._sizes_of[value] = call(sizes_in, proxy)
        elif isinstance(value.type, TensorType) and Expr in map(type, value.type.shape or ()):
            sizes = syntax.literal(tuple(self.code.variable(size_hints(d)) for d in value.shape))
            self._sizes_of[value] = sizes
            self.statements.append(syntax.assign(sizes, syntax.attribute(proxy.node, "shape")))

    def proxy_of(self, value: Value) -> Traced:
        """A variable, or an attribute of the module."""
        if value in self._values:
            return self._values[value]
        return self.proxy(self._members.stored(value, self.hints_of(value)))

    def hints_of(self, value: Value | None) -> Sequence[str]:
        """What to call a variable that holds `value`."""
        return self._hints.get(value, ()) if value else ()

    def measure(self, value: Value, position: int) -> Size:
        """One of the sizes that `define` has read."""
        sizes = self._sizes_of[value]
        return self.proxy(sizes.elts[position]) if isinstance(sizes, ast.Tuple) else sizes[position]

    def apply(self, function: str, *arguments: Size) -> Size:
        """Arithmetic on sizes."""
        result = super().apply(function, *arguments)
        if isinstance(result, fx.Proxy):
            self.code.suggest(result.node, ["size"])
            self.code.slight.add(result.node)
        return result

    def size_of(self, x: Operand, axis: int) -> Size:
        """The variable that holds that dimension."""
        dim = x.value.shape[axis]
        return self[dim] if self.has(dim) else self.proxy(x.node).size(axis)

    def device(self) -> Traced:
        """That of a parameter of the function, or else of a tensor of its module."""
        return self._fact(None, "device")

    def training(self) -> Traced:
        """The module's mode."""
        return self.proxy(syntax.name("self.training"))

    def _fact(self, dtype: torch.dtype | None, name: str) -> Traced:
        if (dtype, name) not in self._facts:
            fits = (v for v in self._tensors if dtype in (None, TORCH_DTYPES[v.dtype]))
            given = next(map(self._tensors.get, fits), None)
            fact = self._facts[dtype, name] = self.variable(name)
            holder = given or self._members.tensor_like(dtype or torch.float32, dtype is None)
            self.code.body.insert(0, syntax.assign(fact.node, syntax.attribute(holder, name)))
        return self._facts[dtype, name]

    def submodule(self, class_: type[nn.Module], *arguments: Any) -> Callable[..., Traced]:
        """It becomes an attribute of the module."""
        return functools.partial(self.call_module, self._members.helper_module(class_, arguments))

    def call_module(self, callee: ast.expr, *args: Any) -> Traced:
        """Record a call of a submodule."""
        result = self.variable()
        self.assign(result, syntax.call(callee, *map(self.syntax, args)))
        return result


def size_hints(dim: Dim) -> list[str]:
    """What to call a variable that holds `dim`."""
    names = [declared_name(name) for name in dim.symbols] if isinstance(dim, Expr) else []
    return [*names[: len(names) == 1], "size"]
