"""Einsum, and its meaning as diagonals, sums, transposes and matrix products."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import (
    Numbers,
    broadcast_shapes,
    common_dtype,
    expect,
    same_dim,
)
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.control.flow import require_equal
from irimport.ops.math.casts import widened
from irimport.ops.math.reductions import reduce_sum
from irimport.ops.tensor.movement import broadcast, narrow, reshape, transpose

__all__ = ["einsum"]

_EQUATION = re.compile(r"[A-Za-z,]*->[A-Za-z]*")


class _Factor(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Value:
        return transpose(self.value, perm=[self.labels.index(label) for label in labels])


def _parsed(xs: Sequence[Value], equation: str) -> tuple[list[_Factor], str]:
    expect(bool(_EQUATION.fullmatch(equation)), "an equation is letters, commas and an arrow")
    inputs, _, output = equation.partition("->")
    terms = inputs.split(",")
    expect(len(terms) == len(xs), f"the equation has {len(terms)} terms for {len(xs)} inputs")
    fits = len(set(output)) == len(output) and set(output) <= set(inputs)
    expect(fits, "each label of the output must occur once there, and in an input")
    return list(map(_Factor, xs, terms)), output


@composite
def einsum(*xs: Numbers, equation: str) -> TensorType:
    """The product of `xs`, summed over the labels that the output lacks, as in "ij,jk->ik".

    The equation has an arrow and a letter for each axis. Between operands a size of 1 broadcasts.
    """
    factors, output = _parsed(xs, equation)
    sizes: dict[str, Dim] = {}
    for x, labels in factors:
        expect(len(labels) == x.rank, f"the term {labels!r} does not fit {x.type}")
        own: dict[str, Dim] = {}
        for label, size in zip(labels, x.shape, strict=True):
            own[label] = same_dim(own.get(label, size), size, "axes with the same label")
        for label, size in own.items():
            (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    return TensorType(common_dtype(*xs), [sizes[label] for label in output])


@einsum.kernel
@in_float32
def _(*xs: Array, equation: str) -> Any:
    # Under NumPy's own limit on intermediate results, it falls back to one loop over all labels.
    result = np.einsum(equation, *xs, optimize=("greedy", sys.maxsize))
    return np.array(result) if len(xs) == 1 else result  # A diagonal is a view.


def _is_plain(factors: Sequence[_Factor], output: str) -> bool:
    """Whether it is a transpose, a sum, or a product of stacks of matrices, which passes know."""
    sets = [set(factor.labels) for factor in factors]
    if any(len(own) < len(factor.labels) for own, factor in zip(sets, factors, strict=True)):
        return False
    if len(sets) != 2:
        return len(sets) == 1
    left, right = sets
    is_stack = len(left - right) == 1 or len(right) == 2
    sums_one = (left | right) - {*output} == (left & right) - {*output} != set()
    return is_stack and sums_one and len(right - left) == len((left & right) - {*output}) == 1


@einsum.simplification
def _(*xs: Value, equation: str) -> Value | None:
    return _contracted(*xs, equation=equation) if _is_plain(*_parsed(xs, equation)) else None


@einsum.decomposition
def _contracted(*xs: Value, equation: str) -> Value:
    factors, output = _parsed(xs, equation)
    if len(xs) > 2:
        return _in_pairs(*xs, equation=equation)
    left, *others = map(_diagonals, factors)
    for right in others:
        left, right = _sum(left, {*output, *right.labels}), _sum(right, {*output, *left.labels})
        left = _product(left, right, output)
    return _sum(left, output).ordered(output)


@widened
def _in_pairs(*xs: Value, equation: str) -> Value:
    (left, *rest), output = _parsed(xs, equation)
    while rest:
        # Taking a partner that shares a label avoids an outer product, which may be huge.
        shared = [len({*left.labels} & {*other.labels} - {*output}) for other in rest]
        right = rest.pop(shared.index(max(shared)))
        needed = {*output}.union(*(other.labels for other in rest))
        labels = dict.fromkeys([*left.labels, *right.labels])
        kept = "".join(label for label in labels if label in needed) if rest else output
        step = f"{left.labels},{right.labels}->{kept}"
        left = _Factor(einsum(left.value, right.value, equation=step), kept)
    return left.value


def _diagonals(factor: _Factor) -> _Factor:
    """`factor` with one axis for each label."""
    x, labels = factor.value, list(factor.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        x, labels = transpose(x, perm=others + pair), [labels[a] for a in (*others, pair[0])]
        *shape, side, other_side = x.shape
        require_equal(side, other_side, "axes with the same label must have the same size")
        x = narrow(reshape(x, shape=[*shape, side * side]), -1, 0, side, side + 1)
    return _Factor(x, labels)


def _sum(factor: _Factor, kept: Collection[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    labels = [label for label in factor.labels if label in kept]
    return _Factor(reduce_sum(factor.value, axes=axes), labels)


def _product(left: _Factor, right: _Factor, needed: Collection[str]) -> _Factor:
    """The product, summed over the shared labels that are not `needed`. A size of 1 broadcasts."""
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label in right.labels and label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    depth = broadcast_shapes(left.sizes(inner), right.sizes(inner))
    # Against one matrix, all but the last of the rows can stay apart as a batch.
    outer = rows[:-1] if not batch else []

    def matrices(factor: _Factor, lead: list[str], first: list[str], second: list[str]) -> Value:
        groups = [depth if g is inner else factor.sizes(g) for g in (first, second)]
        x = factor.ordered(lead + first + second)
        x = broadcast(x, shape=[*factor.sizes(lead), *groups[0], *groups[1]])
        return reshape(x, shape=[*factor.sizes(lead), *map(dims.product, groups)])

    a = matrices(left, batch + outer, rows[len(outer) :], inner)
    b = matrices(right, batch, inner, columns)
    product = a @ b if inner else a * b
    shape = [*product.shape[: len(batch)], *left.sizes(rows), *right.sizes(columns)]
    return _Factor(reshape(product, shape=shape), batch + rows + columns)
