"""The sizes for which a program holds, as calls that check them.

Tracing follows one path through the Python code. The file's ranges and guards tell for which
sizes that path is taken, so for any other the program may compute something else.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import attrs

from irimport.formats.pt2.expressions import Condition, Resolver, parse_conditions, sizes_in
from irimport.formats.pt2.program import Call, Variable
from irimport.ir import Dim, DType, Expr, TensorType, dims
from irimport.ir.polynomial import terms_of

Range = tuple[int, int | None]

_ASSUMED_LEAST = 2
"""Export takes every open size to be at least this, and PyTorch runs smaller ones all the same."""

_MAX_RAISE = 256
_ADVICE = "Export it again, with an example of such a size"


class Sizes:
    """The open sizes of some inputs. Each axis has a symbol of its own here, like `x.shape[0]`."""

    def __init__(self, inputs: Sequence[Variable]) -> None:
        self._places: dict[str, tuple[Variable, int | None]] = {}
        self._declared: dict[str, Expr] = {}
        for variable in inputs:
            shape = (variable.type and variable.type.shape) or ()
            for axis, dim in [(None, variable.number)] if variable.is_number else enumerate(shape):
                if isinstance(dim, Expr):
                    name = variable.name if axis is None else f"{variable.name}.shape[{axis}]"
                    self._places[name], self._declared[name] = (variable, axis), dim
        self._solved: dict[str, Dim] = {}
        for name, dim in sorted(self._declared.items(), key=lambda item: item[1].name is None):
            if len(dim.symbols) == 1 and dim.symbols.isdisjoint(self._solved):
                self._solve(dims.symbol(name), dim)

    def _solve(self, axis: Dim, dim: Expr) -> None:
        """An axis may be `2 * n + 1` where none is `n` itself."""
        (symbol,) = dim.symbols
        offset = dict(dim.terms).get((), 0)
        factor = (dim - offset) // dims.symbol(symbol)
        if isinstance(factor, int) and factor > 0:
            self._solved[symbol] = (axis - offset) // factor

    def checks(self, ranges: Mapping[str, Range], conditions: Iterable[Condition]) -> list[Call]:
        """Calls that fail unless the axes agree with their symbols, `ranges` and `conditions`."""
        bounds = {name: ranges.get(name, (0, None)) for name in self._solved}
        known = dict.fromkeys(
            each
            for each in conditions
            if isinstance(each.test, Expr) and each.test.symbols <= self._solved.keys()
        )
        for condition in known:
            _raise_least(bounds, condition)
        multiples = {each: found for each in known if (found := _multiple(each))}
        steps = dict(sorted(multiples.values()))  # Of several, the greatest.
        stated = [*_bounds(bounds)]
        for each in filter(_can_fail, known):
            if multiples.get(each, ("", 0)) in steps.items() or not _follows(each, bounds, steps):
                stated.append(_as_equality(each, known))
        wanted = [
            *self._agreements(),
            *(attrs.evolve(c, test=dims.substitute(c.test, self._solved)) for c in stated),
        ]
        sizes: dict[str, Variable] = {}
        return [call for each in dict.fromkeys(wanted) for call in self._check(each, sizes)]

    def _agreements(self) -> Iterator[Condition]:
        for name, dim in self._declared.items():
            if dim.symbols <= self._solved.keys():
                yield Condition(dims.symbol(name) - dims.substitute(dim, self._solved), "==")

    def _check(self, condition: Condition, sizes: dict[str, Variable]) -> Iterator[Call]:
        if not isinstance(condition.test, Expr):
            return
        symbols = sorted(condition.test.symbols)
        for name in symbols:
            variable, axis = self._places[name]
            if axis is None:
                sizes[name] = variable
            elif name not in sizes:
                sizes[name] = Variable("size", TensorType(DType.INT64, ()), is_number=True)
                arguments = {"self": variable, "dim": axis}
                yield Call("aten::sym_size.int", arguments, [sizes[name]], "size")
        (left, right), relation = condition.sides, condition.relation
        message = f"the program holds only for {left} {relation} {right}. {_ADVICE}"
        operands = {"sizes": [sizes[name] for name in symbols], "symbols": symbols}
        stated = {"left": left, "relation": relation, "right": right, "message": message}
        yield Call("pt2::guard", operands | stated, name="guard")


def _bounds(bounds: Mapping[str, Range]) -> Iterator[Condition]:
    for name, (least, most) in bounds.items():
        if least > _ASSUMED_LEAST:
            yield Condition(dims.symbol(name) - least, ">=")
        if most is not None and most < 2**62:
            yield Condition(most - dims.symbol(name), ">=")


def _raise_least(bounds: dict[str, Range], condition: Condition) -> None:
    """Most guards only rule out small sizes, such as those that a stride brings down to 1."""
    assert isinstance(condition.test, Expr)
    if len(condition.test.symbols) == 1 and condition.relation != "==":
        (symbol,) = condition.test.symbols
        (least, most), violation = bounds[symbol], condition.violation
        with contextlib.suppress(ArithmeticError):
            sizes = range(least, least + _MAX_RAISE)
            met = (size for size in sizes if not dims.evaluate(violation, {symbol: size}))
            bounds[symbol] = next(met, least), most


def _can_fail(condition: Condition) -> bool:
    """No tensor is large enough to break a guard that sizes fit in 64 bits."""
    return condition.relation == "==" or not any(
        not monomial and abs(constant) >= 2**62 for monomial, constant in terms_of(condition.test)
    )


def _multiple(condition: Condition) -> tuple[str, int] | None:
    """The symbol and the number, if `condition` says that one is a multiple of the other."""
    test = condition.test
    if isinstance(test, Expr) and len(test.symbols) == 1 and condition.relation == "==":
        (name,), step = test.symbols, max(abs(factor) for _, factor in test.terms)
        if dims.symbol(name) % step in (test, -test):
            return name, step
    return None


def _as_equality(condition: Condition, others: Collection[Condition]) -> Condition:
    """`a >= b` and `b >= a` both become the same `a == b`."""
    if condition.relation == ">=" and Condition(-condition.test, ">=") in others:
        return Condition(min(condition.test, -condition.test, key=str), "==")
    return condition


def _follows(condition: Condition, bounds: Mapping[str, Range], steps: Mapping[str, int]) -> bool:
    """Whether `condition` holds for all sizes within `bounds` that are multiples of `steps`."""
    assert isinstance(condition.test, Expr)
    ranges = {name: bounds[name] for name in condition.test.symbols}
    above = {
        name: (dims.symbol(name) + dims.ceil_div(least, steps.get(name, 1))) * steps.get(name, 1)
        for name, (least, _) in ranges.items()
    }
    within = {
        name: above[name] if most is None else dims.minimum(above[name], most)
        for name, (_, most) in ranges.items()
    }
    with contextlib.suppress(ArithmeticError):
        return any(dims.substitute(condition.violation, each) == 0 for each in (above, within))
    return False


def derived_sizes(conditions: Iterable[Condition]) -> dict[str, Dim]:
    """The symbols that `conditions` make sums of others, as a mask's length is `past + new`."""
    known = dict.fromkeys(conditions)
    found: dict[str, Dim] = {}
    for condition in (_as_equality(each, known) for each in known):
        sides = [dims.substitute(side, found) for side in condition.sides]
        for one, other in (sides[::-1], sides) if condition.relation == "==" else ():
            name = one.name if isinstance(one, Expr) else None
            is_sum = isinstance(other, Expr) and not any(
                len(atoms) > 1 or any(atom.arguments for atom in atoms) for atoms, _ in other.terms
            )
            if name and is_sum and name not in other.symbols:  # type: ignore[union-attr]
                found = {k: dims.substitute(v, {name: other}) for k, v in found.items()}
                found[name] = other
                break
    return found


def conditions_of(guard: str, resolve: Resolver, examples: Mapping[Dim, int]) -> list[Condition]:
    """A guard that is beyond integer arithmetic is known to hold only for the traced sizes.

    One about memory layout says nothing about a converted model.
    """
    if (found := parse_conditions(guard, resolve)) is not None:
        return found
    sizes = [] if re.search(r"\.(stride|storage_offset)\(", guard) else sizes_in(guard, resolve)
    return [Condition(size - examples[size], "==") for size in sizes if size in examples]


def source_resolver(inputs: Mapping[str, Variable]) -> Resolver:
    """Reads `L['batch']['image'].size()[0]`, given `inputs` by their paths: "batch_image"."""

    def path(tree: ast.expr) -> list[str]:
        match tree:
            case ast.Subscript(owner, ast.Constant(key)) | ast.Attribute(owner, key):
                return [*path(owner), str(key)]
        return []

    def find(tree: ast.expr) -> Variable | None:
        steps = path(tree)  # What `**kwargs` collects is named without it.
        return inputs.get("_".join(steps)) or inputs.get("_".join(steps[1:]))

    def resolve(tree: ast.expr) -> Dim | None:
        match tree:
            case ast.Subscript(ast.Call(ast.Attribute(owner, "size")), ast.Constant(int(axis))):
                variable = find(owner)
                return (variable.type.shape or ())[axis] if variable and variable.type else None
        return variable.number if (variable := find(tree)) else None

    return resolve
