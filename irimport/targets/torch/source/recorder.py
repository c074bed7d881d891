"""Recording the calls of one `forward` as statements."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from irimport import ops
from irimport.core.graph import Value, binds_elements
from irimport.ir import Dim, DType, Expr, TensorType
from irimport.ir.polynomial import declared_name
from irimport.modules.tree import is_index
from irimport.targets.torch.mixed_precision import is_wide
from irimport.targets.torch.recorder import Operand, Recorder, Size, Traced, call
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code, Fact
from irimport.targets.torch.source.expressions import expression
from irimport.targets.torch.source.members import Members
from irimport.targets.torch.tensors import TORCH_DTYPES
from irimport.targets.torch.traced_sizes import sizes_in

_PAIRS = {"fit_mask": ("query", "mask"), "top_k": ("values", "indices")}
"""The functions whose two results are unpacked, and what those are."""

_INVENTED = re.compile(r"(dim_|unk__|axes_|^[sdu?])\d+$")
"""The names that exporters give to a size that has none."""

_AXES = {
    2: ("batch", "length"),
    3: ("batch", "length", "dim"),
    4: ("batch", "channels", "height", "width"),
}


class SourceRecorder(Recorder):
    """Appends a statement to `code` for each call. A proxy's `node` is an expression."""

    keeps_helpers = True

    def __init__(self, members: Members) -> None:
        super().__init__(members.context.followed)
        self.code = Code()
        self.statements = self.code.body
        self.context = members.context
        self._members, self._sizes = members, members.context.sizes
        self._values: dict[Value, Traced] = {}
        self._sizes_of: dict[Value, Traced | ast.Tuple] = {}
        self._tensors: dict[Value, ast.Name] = {}
        self._measurable: set[Dim] = set()
        self._measured: set[Value] = set()
        self._facts: dict[Fact, Traced] = {}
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
        if (words := _PAIRS.get(getattr(target, "__name__", ""))) is None:
            return result
        for part, word in zip(parts := self.unpacked(result, 2), words, strict=True):
            self.code.suggest(part.node, [word])
        return tuple(parts)

    def unpacked(self, several: Traced, count: int) -> list[Traced]:
        """A variable for each result of the last call."""
        last, parts = self.statements[-1], [self.variable() for _ in range(count)]
        assert isinstance(last, ast.Assign) and last.targets[0] is several.node
        last.targets[0] = self.syntax(tuple(parts))
        return parts

    def _as_argument(self, given: Any) -> Any:
        if self.follows(given):
            given = self.fact(given)
        if isinstance(given, fx.Proxy):
            return given.node
        return syntax.shortest(given) if self._is_single else given

    @contextlib.contextmanager
    def recording(self, node: Any) -> Iterator[None]:
        """Record the kernel of a core node. The numbers of one in float32 are float32 too."""
        operands = node.inputs if node.op in (ops.less, ops.less_equal, ops.equal) else ()
        types = (getattr(value.type, "dtype", None) for value in (*node.outputs, *operands))
        self.node, self._is_single = node, set(types) - {DType.BOOL} == {DType.FLOAT32}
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
            # The inputs of the model are checked against their fixed sizes instead.
            is_telling = len(self._tensors) == 1 or len(value.type.shape or ()) == 3
            if self._members.path and is_telling:
                self._measurable.update(self._sizes.shape(value))
                self._measured.add(value)

    def define(self, value: Value, proxy: Traced) -> None:
        """Sizes are read right behind their tensor. A statement that reads none is dropped."""
        self._values[value] = proxy
        self.code.suggest(proxy.node, self.hints_of(value))
        self.offer(value)
        if binds_elements(value):
            self._sizes_of[value] = call(sizes_in, proxy)
        elif isinstance(value.type, TensorType) and value.type.shape:
            for axis, dim in enumerate(self._sizes.shape(value)):
                if isinstance(value.shape[axis], Expr):
                    self._places.setdefault(self._sizes.named(dim, self._measurable), (value, axis))
                elif value in self._measured and isinstance(dim, Expr):
                    self._places.setdefault(dim, (value, axis))
            words = (self._axis_hints(value, axis) for axis in range(value.rank))
            self._sizes_of[value] = sizes = syntax.literal(tuple(map(self.code.variable, words)))
            self.statements.append(syntax.assign(sizes, syntax.attribute(proxy.node, "shape")))

    def _axis_hints(self, value: Value, axis: int) -> list[str]:
        usual = _AXES.get(value.rank, ())[axis : axis + 1]
        others = [f"other_{word}" for word in usual]
        if isinstance(dim := value.shape[axis], Expr):
            *own, last = size_hints(dim)
            return [*own, *usual, last, *(f"other_{name}" for name in own), *others]
        role = self._sizes.role(self._sizes.shape(value)[axis]) or ""
        return [*[role] * role.endswith("heads"), *usual, *others, "size"]

    def holds(self, value: Value) -> bool:
        """Whether a variable holds `value`."""
        return value in self._values

    def size_at(self, value: Value, axis: int) -> Size:
        """That of an axis, from the function's tensors and from the model's arguments."""
        dim = self._sizes.shape(value)[axis]
        forms = dim, self._sizes.named(dim, self._measurable), self._sizes.named(dim)
        return self[next(filter(self.has, forms), value.shape[axis])]

    def sizes_of(self, value: Value) -> list[Size]:
        """Those of all axes."""
        return [self.size_at(value, axis) for axis in range(value.rank)]

    def shape_of(self, value: Value) -> Any:
        """`sizes_of`. A long shape is a variable, since several tensors may get it."""
        sizes = self.sizes_of(value)
        if sum(not isinstance(size, int) for size in sizes) < 3 or len(sizes) < 4:
            return sizes
        if (key := tuple(getattr(size, "node", size) for size in sizes)) not in self._computed:
            self._computed[key] = shape = self.variable("shape", "other_shape")
            self.code.slight.add(shape.node)
            self.assign(shape, tuple(sizes))
        return self._computed[key]

    def has(self, dim: Dim) -> bool:
        """An argument of the model is at hand everywhere."""
        return bool(self._sizes.role(dim)) or super().has(dim)

    def missing(self, symbol: Expr) -> Size:
        """It stands in the code until its class has made an attribute of it."""
        is_argument = self._sizes.role(symbol)
        return self.proxy(ast.Constant(symbol)) if is_argument else super().missing(symbol)  # type: ignore[arg-type]

    def proxy_of(self, value: Value) -> Traced:
        """A variable, or an attribute of the module."""
        if value in self._values:
            return self._values[value]
        return self.proxy(self._members.stored(value, self.hints_of(value)))

    def hints_of(self, value: Value | None) -> Sequence[str]:
        """What to call a variable that holds `value`."""
        return self.context.hints.get(value, ()) if value else ()

    def name_like(self, values: Sequence[Value], others: Sequence[Value]) -> None:
        """Give each of `values` the hints of one of `others`."""
        hints = self.context.hints
        hints.update(zip(values, map(self.hints_of, others), strict=False))

    def measure(self, value: Value, position: int) -> Size:
        """One of the sizes that `define` has read."""
        sizes = self._sizes_of[value]
        return self.proxy(sizes.elts[position]) if isinstance(sizes, ast.Tuple) else sizes[position]

    def apply(self, function: str, *arguments: Size) -> Size:
        """Arithmetic on sizes."""
        result = super().apply(function, *arguments)
        if isinstance(result, fx.Proxy):
            self.code.suggest(result.node, ["size", "count", "extent"])
            self.code.slight.add(result.node)
        return result

    def size_of(self, x: Operand, axis: int) -> Size:
        """The variable that holds that dimension."""
        dim = x.value.shape[axis]
        return self[dim] if self.has(dim) else self.proxy(x.node).size(axis)

    def device(self) -> Traced:
        """That of a parameter of the function, or else of a tensor of its module."""
        return self.fact(None)

    def training(self) -> Traced:
        """The module's mode."""
        return self.proxy(syntax.name("self.training"))

    def fact(self, fact: Fact) -> Traced:
        """A tensor tells it. Outside of lists, a module that has none is told by its caller."""
        if fact not in self._facts:
            members, name = self._members, "dtype" if fact else "device"
            self._facts[fact] = variable = self.variable(name)
            fits = (v for v in self._tensors if not fact or self._tells(v, fact))
            holder = next(map(self._tensors.get, fits), None) or members.weight_like(fact)
            if holder is None and members.path and not is_index(members.path[-1]):
                self.code.facts[variable.node] = fact
            else:
                told = syntax.attribute(holder or members.anchor(fact or torch.float32), name)
                self.code.body.insert(0, syntax.assign(variable.node, told))
        return self._facts[fact]

    def _tells(self, value: Value, dtype: torch.dtype) -> bool:
        is_either = is_wide(value) or value in self.context.either_type
        return TORCH_DTYPES[value.dtype] is dtype and value.dtype.bits >= 16 and not is_either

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
    names = [name for name in names[: len(names) == 1] if not _INVENTED.search(name)]
    return [*names, "size"]
