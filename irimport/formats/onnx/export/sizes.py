"""Symbolic dimensions as int64 tensors, in as few nodes as can be found.

A size is read off a tensor that has it, in whatever form. Only one that no tensor has is worked
out from its parts. Each is computed once, as a scalar or as a vector of one element.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from irimport.formats.onnx.export.emitter import Emitter, Term
from irimport.ir import Dim, DType, Expr, TensorType, dims
from irimport.ir.errors import UnsupportedError
from irimport.ir.polynomial import Atom, from_terms, terms_of


def _ints(*shape: Dim) -> TensorType:
    return TensorType(DType.INT64, shape)


def _offset(dim: Dim) -> int:
    terms = terms_of(dim)
    return terms[-1][1] if terms and not terms[-1][0] else 0


class Sizes:
    """Knows which tensors have which dimensions."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._in_choice = False

    def note_shape(self, term: Term, shape: Iterable[Dim | None]) -> None:
        """Remember that `term` has `shape`.

        An input is the best place to read a size. After that it is the latest tensor, since one
        more reader of an earlier one could keep a runtime from fusing it away.
        """
        memo, shape = self._out.memo, tuple(shape)
        keys: list[tuple[Any, Any]] = [
            (("axis", dim), axis) for axis, dim in enumerate(shape) if type(dim) is Expr
        ]
        keys += [(("shape", shape), None)] if keys else []
        for key, axis in keys:
            earlier = memo.get(key)
            if earlier is None or earlier[0].producer is not None:
                memo[key] = term, axis, shape
            if earlier is None and axis is not None and _offset(key[1]):
                memo["near", key[1] - _offset(key[1])] = key[1]

    def note_elements(self, vector: Term, elements: Sequence[Dim]) -> None:
        """Remember that the int64 `vector` holds `elements`."""
        self._out.memo["vector", tuple(elements)] = vector
        for position, dim in enumerate(elements):
            self._out.memo["element", dim] = vector, position

    def scalar(self, dim: Dim) -> Term:
        """`dim` as a tensor of rank 0."""
        return self._one(dim, ())

    def vector(self, values: Iterable[Dim]) -> Term:
        """`values` as a vector."""
        values, out = tuple(values), self._out
        if all(isinstance(dim, int) for dim in values):
            return out.constant(values)
        if (found := out.memo.get(("vector", values))) is None:
            found = out.memo["vector", values] = self._vector(values)
        return found

    def _vector(self, values: tuple[Dim, ...]) -> Term:
        if whole := self._read(values):
            return whole
        pieces = []
        for is_fixed, group in itertools.groupby(values, lambda dim: isinstance(dim, int)):
            run = tuple(group)
            if is_fixed or (len(run) < len(values) and self._pays_to_read(run)):
                pieces.append(self.vector(run))
            else:
                pieces += [self._one(dim, (1,)) for dim in run]
        if len(pieces) == 1:
            return pieces[0]
        return self._out.emit("Concat", _ints(len(values)), *pieces, axis=0)

    def _pays_to_read(self, run: tuple[Dim, ...]) -> bool:
        if ("vector", run) in self._out.memo:
            return True
        is_at_hand = all(("size", dim, (1,)) in self._out.memo for dim in run)
        return len(run) > 1 and not is_at_hand and self._holder(run) is not None

    def _holder(self, values: tuple[Dim, ...]) -> tuple[Term, list[int]] | None:
        """A tensor that has all of `values` among its dimensions, and at which axes."""
        memo = self._out.memo
        for key in [("shape", values), *(("axis", dim) for dim in values)]:
            if (noted := memo.get(key)) is None:
                continue
            term, _, shape = noted
            if shape == values:
                return term, [*range(len(values))]
            if all(dim in shape for dim in values):
                return term, [*map(shape.index, values)]
        return None

    def _read(self, values: tuple[Dim, ...]) -> Term | None:
        if len(values) == 1 or (holder := self._holder(values)) is None:
            return None
        return self.axes_of(*holder)

    def axes_of(self, term: Term, axes: int | list[int]) -> Term:
        """The sizes that `term` has at `axes`: a vector for a list, and else a scalar."""
        out = self._out
        if isinstance(axes, list) and axes == [*range(term.rank)]:
            return out.emit("Shape", _ints(term.rank), term)
        type_ = _ints() if isinstance(axes, int) else _ints(len(axes))
        if isinstance(axes, list) and out.opset >= 15 and axes == [*range(axes[0], axes[-1] + 1)]:
            return out.emit("Shape", type_, term, start=axes[0], end=axes[-1] + 1)
        return out.emit(
            "Gather", type_, self.axes_of(term, [*range(term.rank)]), out.constant(axes)
        )

    def _one(self, dim: Dim, shape: tuple[int, ...]) -> Term:
        """`dim` in `shape`, which is () or (1,)."""
        out = self._out
        if isinstance(dim, int):
            return out.constant([dim] if shape else dim)
        if (found := out.memo.get(("size", dim, shape))) is None:
            found = out.memo["size", dim, shape] = self._computed(dim, shape)
        return found

    def _computed(self, dim: Expr, shape: tuple[int, ...]) -> Term:
        out, memo, offset = self._out, self._out.memo, _offset(dim)
        if not shape and (place := memo.get(("size", dim, (1,)))):
            return out.emit("Squeeze", _ints(), place, out.constant([0]))
        if shape and (place := memo.get(("size", dim, ()))):
            return out.emit("Unsqueeze", _ints(1), place, out.constant([0]))
        if place := memo.get(("element", dim)):
            vector, position = place
            if vector.shape == shape:
                return vector  # type: ignore[no-any-return]
            index = out.constant([position] if shape else position)
            return out.emit("Gather", _ints(*shape), vector, index)
        if offset and ("size", dim - offset, shape) in memo:
            return self._apply("Add", shape, dim - offset, offset)
        if place := memo.get(("axis", dim)):
            return self.axes_of(place[0], [place[1]] if shape else place[1])
        near = memo.get(("near", dim - offset))
        if near is not None and ("axis", dim - offset) not in memo:
            return self._apply("Add", shape, near, dim - near)
        return self._from_parts(dim, shape)

    def _from_parts(self, dim: Expr, shape: tuple[int, ...]) -> Term:
        if atom := dim.atom:
            return self._call(atom, shape)
        added = from_terms(term for term in dim.terms if term[1] > 0)
        if added != 0 and added != dim:
            return self._apply("Sub", shape, added, added - dim)
        if offset := _offset(dim):
            return self._apply("Add", shape, dim - offset, offset)
        factor = math.gcd(*(c for _, c in dim.terms)) * (1 if added == dim else -1)
        if factor != 1:
            rest = from_terms((monomial, c // factor) for monomial, c in dim.terms)
            return self._apply("Mul", shape, rest, factor)
        if len(dim.terms) > 1:
            middle = len(dim.terms) // 2
            halves = from_terms(dim.terms[:middle]), from_terms(dim.terms[middle:])
            return self._apply("Add", shape, *halves)
        ((monomial, _),) = dim.terms
        factors = (from_terms([(part, 1)]) for part in (monomial[:-1], monomial[-1:]))
        return self._apply("Mul", shape, *factors)

    def _apply(self, op_type: str, shape: tuple[int, ...], *operands: Dim) -> Term:
        dtype = DType.BOOL if op_type in ("Equal", "Less") else DType.INT64
        terms = [self._one(operand, shape) for operand in operands]
        return self._out.emit(op_type, TensorType(dtype, shape), *terms)

    def _call(self, atom: Atom, shape: tuple[int, ...]) -> Term:
        arguments = atom.arguments
        if not arguments:
            raise UnsupportedError(f"the size {atom} is that of no tensor that ONNX can measure")
        if atom.name in ("min", "max"):
            return self._apply(atom.name.capitalize(), shape, *arguments)
        if atom.name == "floordiv":
            return self._quotient(arguments[0], arguments[1], shape)
        if atom.name == "broadcast":
            choice = functools.reduce(lambda a, b: dims.if_zero(a - 1, b, a), arguments)
            return self._one(choice, shape)
        test, then, otherwise = arguments
        operator = "Equal" if atom.name == "if_zero" else "Less"
        holds = self._apply(operator, shape, test - _offset(test), -_offset(test))
        outer, self._in_choice = self._in_choice, True
        arms = self._one(then, shape), self._one(otherwise, shape)
        self._in_choice = outer
        return self._out.emit("Where", _ints(*shape), holds, *arms)

    def _quotient(self, a: Dim, b: Dim, shape: tuple[int, ...]) -> Term:
        """Div rounds toward zero. Both arms of a choice run, so none may divide by zero."""
        out, type_ = self._out, _ints(*shape)
        is_natural = dims.at_most(0, a) and dims.at_most(0, b)
        if self._in_choice:
            b = dims.maximum(b, 1) if dims.at_most(0, b) else dims.if_zero(b, 1, b)
        dividend, divisor = self._one(a, shape), self._one(b, shape)
        if not is_natural:
            dividend = out.emit("Sub", type_, dividend, out.emit("Mod", type_, dividend, divisor))
        return out.quotient(type_, dividend, divisor)
