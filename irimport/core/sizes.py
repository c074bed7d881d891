"""Computing symbolic dimensions from the tensors at hand, in the arithmetic of any output."""

from __future__ import annotations

import abc
import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from irimport.core.graph import Value, binds_elements
from irimport.ir import Dim, Expr, TensorType, dims
from irimport.ir.polynomial import Atom, from_terms


class SizeReader(abc.ABC):
    """Gives each dimension as an int, or as what the methods below make of the known values.

    Each is computed once, when it is first asked for.
    """

    def __init__(self) -> None:
        self._places: collections.ChainMap[Dim, tuple[Value, int]] = collections.ChainMap()
        self._multiples: collections.ChainMap[Dim, Expr] = collections.ChainMap()
        self._computed: collections.ChainMap[object, Any] = collections.ChainMap()

    @abc.abstractmethod
    def measure(self, value: Value, position: int) -> Any:
        """The size of an axis of `value`, or an element of it if `read_dims` gave it."""

    @abc.abstractmethod
    def apply(self, function: str, *arguments: Any) -> Any:
        """The result of "add", "sub", "mul", or one of `dims.FUNCTIONS`. Some arguments are ints.

        Both arms of a choice are computed, and neither divides by zero.
        """

    def missing(self, symbol: Expr) -> Any:
        """A symbol that no known value has."""
        raise KeyError(f"no value at hand has the size {symbol}")

    def bind(self, value: Value) -> None:
        """Note the symbols that `value` binds."""
        for name, position in value.binds:
            self._places.setdefault(dims.symbol(name), (value, position))

    def offer(self, value: Value) -> None:
        """Note those, and every other dimension that can be measured on `value`."""
        self.bind(value)
        if isinstance(value.type, TensorType) and not binds_elements(value):
            for axis, dim in enumerate(value.type.shape or ()):
                if isinstance(dim, Expr):
                    self._places.setdefault(dim, (value, axis))
                    (monomial, factor), *rest = dim.terms
                    if len(monomial) == 1 and factor > 0 and not any(m for m, _ in rest):
                        self._multiples.setdefault(_alone(monomial[0]), dim)

    def assume(self, dim: Dim, size: Any) -> None:
        """Note that `size` is `dim`."""
        self._computed[dim] = size

    def has(self, dim: Dim) -> bool:
        """Whether `dim` follows from what is known."""
        if isinstance(dim, int) or dim in self._computed or dim in self._places:
            return True
        if (atom := dim.atom) is not None:
            return dim in self._multiples or self._can_call(atom)
        return all(self.has(_alone(atom)) for monomial, _ in dim.terms for atom in monomial)

    def _can_call(self, atom: Atom) -> bool:
        return bool(atom.arguments) and all(map(self.has, atom.arguments))

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Forget afterward what is learned inside, as in a branch or the body of a loop."""
        outer = self._places, self._multiples, self._computed
        self._places, self._multiples = self._places.new_child(), self._multiples.new_child()
        self._computed = self._computed.new_child()
        try:
            yield
        finally:
            self._places, self._multiples, self._computed = outer

    def __getitem__(self, dim: Dim) -> Any:
        return self._size(dim, False)

    def _size(self, dim: Dim, is_guarded: bool) -> Any:
        """With `is_guarded` it lies in the arm of a choice, which may divide by 0 if not taken."""
        if isinstance(dim, int):
            return dim
        if dim in self._computed:
            return self._computed[dim]
        if dim in self._places:
            return self._computed.setdefault(dim, self.measure(*self._places[dim]))
        if dim in self._multiples and dim.atom and not self._can_call(dim.atom):
            return self._computed.setdefault(dim, self._solved(self._multiples[dim]))
        if dim.name is not None:
            return self._computed.setdefault(dim, self.missing(dim))
        key = (dim, "guarded") if is_guarded else dim
        if key not in self._computed:
            atom = dim.atom
            size = self._call(atom, is_guarded) if atom else self._polynomial(dim, is_guarded)
            self._computed[key] = size
        return self._computed[key]

    def _solved(self, multiple: Expr) -> Any:
        """The `n` of a measured `a * n + b`."""
        (_, factor), *rest = multiple.terms
        size = self._size(multiple, False)
        for _, offset in rest:
            size = self.apply("sub" if offset > 0 else "add", size, abs(offset))
        return self.apply("floordiv", size, factor) if factor > 1 else size

    def _polynomial(self, dim: Expr, is_guarded: bool) -> Any:
        added: list[Any] = []
        taken: list[Any] = []
        for monomial, coefficient in dim.terms:
            factors = [self._size(_alone(atom), is_guarded) for atom in monomial]
            factors += [abs(coefficient)] if abs(coefficient) != 1 or not factors else []
            (added if coefficient > 0 else taken).append(self._fold("mul", factors))
        return self._fold("sub", [self._fold("add", added or [0]), *taken])

    def _fold(self, function: str, sizes: list[Any]) -> Any:
        return functools.reduce(functools.partial(self.apply, function), sizes)

    def _call(self, atom: Atom, is_guarded: bool) -> Any:
        inner = is_guarded or atom.name in ("if_zero", "if_negative")
        sizes = [self._size(argument, inner) for argument in atom.arguments]
        if atom.name == "floordiv" and is_guarded and not dims.differ(atom.arguments[1], 0):
            sizes[1] = self.apply("if_zero", sizes[1], 1, sizes[1])
        return self.apply(atom.name, *sizes)


def _alone(atom: Atom) -> Dim:
    return from_terms([((atom,), 1)])
