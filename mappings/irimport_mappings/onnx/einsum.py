"""Einsum, as diagonals, sums, transposes and matrix products."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from irimport import Dim, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Factor(NamedTuple):
    """A tensor with a label for each axis. Those of an ellipsis are "-1", "-2" and so on."""

    value: Value
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Value:
        return ops.transpose(self.value, perm=[self.labels.index(label) for label in labels])


@rules.lower("Einsum")
@ops.widened
def einsum(*operands: Value, equation: str) -> Value:
    factors, output = _parse(equation, operands)
    factors = [_diagonals(factor) for factor in factors]
    while len(factors) > 1:
        # Taking a partner that shares a label avoids an outer product, which may be huge.
        left, *rest = factors
        shared = [len({*left.labels} & {*other.labels} - {*output}) for other in rest]
        right = rest.pop(shared.index(max(shared)))
        needed = {*output}.union(*(other.labels for other in rest))
        left, right = _sum(left, {*needed, *right.labels}), _sum(right, {*needed, *left.labels})
        factors = [_product(left, right, needed), *rest]
    return _sum(factors[0], output).ordered(output)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Factor], list[str]]:
    """The labelled operands, and the labels of the output."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise InvalidModelError(f"the equation has {len(terms)} terms for {len(operands)} inputs")
    factors = []
    for term, x in zip(terms, operands, strict=True):
        factors.append(_Factor(x, _labels(term, x.rank - len(term.replace("...", "")))))
        if len(factors[-1].labels) != x.rank:
            raise OperandError(f"the term {term!r} does not fit {x.type}")
    uses = Counter(label for factor in factors for label in factor.labels)
    if not arrow:
        result = "..." + "".join(sorted(k for k, n in uses.items() if n == 1 and k.isalpha()))
    output = _labels(result, sum(not label.isalpha() for label in uses))
    if len(set(output)) != len(output) or not uses.keys() >= set(output):
        raise InvalidModelError("each label of the output must occur once there, and in an input")
    return factors, output


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise InvalidModelError("a term of the equation must be letters and at most one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *(map(str, range(-ellipsis_rank, 0)) if ellipsis else ()), *after]


def _diagonals(factor: _Factor) -> _Factor:
    """`factor` with one axis for each label."""
    x, labels = factor.value, list(factor.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        x, labels = ops.transpose(x, perm=others + pair), [labels[a] for a in (*others, pair[0])]
        *shape, side, other_side = x.shape
        ops.require_equal(side, other_side, "axes with the same label must have the same size")
        x = ops.narrow(ops.reshape(x, shape=[*shape, side * side]), -1, 0, side, side + 1)
    return _Factor(x, labels)


def _sum(factor: _Factor, kept: Collection[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    labels = [label for label in factor.labels if label in kept]
    return _Factor(ops.reduce_sum(factor.value, axes=axes), labels)


def _product(left: _Factor, right: _Factor, needed: Collection[str]) -> _Factor:
    """The product, summed over the shared labels that are not `needed`. A size of 1 broadcasts."""
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label in right.labels and label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    depth = ops.broadcast_shapes(left.sizes(inner), right.sizes(inner))

    def matrices(factor: _Factor, first: list[str], second: list[str]) -> Value:
        groups = [depth if g is inner else factor.sizes(g) for g in (first, second)]
        lead = factor.sizes(batch)
        x = factor.ordered(batch + first + second)
        x = ops.broadcast(x, shape=[*lead, *groups[0], *groups[1]])
        return ops.reshape(x, shape=[*lead, *map(dims.product, groups)])

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    product = a @ b if inner else a * b
    shape = [*product.shape[:-2], *left.sizes(rows), *right.sizes(columns)]
    return _Factor(ops.reshape(product, shape=shape), batch + rows + columns)
