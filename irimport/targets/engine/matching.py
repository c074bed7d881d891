"""Fitting one form of an engine's op to the nodes of a graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.core.signature import Parameter, normalize_axes, normalize_axis
from irimport.ir import DType
from irimport.ir.errors import OperandError
from irimport.passes.rewrite.expressions import scalar_of
from irimport.rules.formulas.evaluation import evaluate, failing_part
from irimport.rules.formulas.syntax import parse
from irimport.rules.formulas.values import NoValueError, as_parameter, plain, printed
from irimport.targets.engine.definitions import Definition
from irimport.targets.engine.equations import Equation, solve
from irimport.targets.engine.forms import Call, Form, Input, Scalar, Term
from irimport.targets.engine.spellings import (
    RESPELT_FROM,
    neutral_number,
    neutral_tensor,
    respellings,
    transposed,
)


@attrs.frozen
class Fit:
    """The arguments with which an engine's op computes what the nodes in `covered` do."""

    operands: Sequence[Value | None]
    params: Mapping[str, Any]
    covered: frozenset[CoreNode]


@attrs.frozen
class _Partial:
    """A match so far. `names` has the inputs, and each call's parameters as "op.parameter"."""

    names: Mapping[str, Any]
    equations: tuple[Equation, ...]
    covered: frozenset[CoreNode] = frozenset()


def fits(definition: Definition, form: Form, node: CoreNode) -> Iterator[Fit | str]:
    """Each way in which `form` computes the results of `node`, and what the other ways lack.

    Operands that the op needs and the graph lacks are emitted, so call it in a scratch builder.
    """
    formals = definition.op.inputs
    for partial in _Matcher(definition).call(form.root, node, _Partial({}, (*form.conditions,))):
        if isinstance(partial, str):
            yield partial
            continue
        given = {formal.name: () if formal.variadic else None for formal in formals}
        for known in solve(partial.equations, definition.attributes, given | dict(partial.names)):
            if isinstance(known, str):
                yield known
            elif unmet := definition.when and failing_part(definition.when.tree, known):
                yield unmet
            else:
                operands = [
                    x for f in formals for x in (known[f.name] if f.variadic else [known[f.name]])
                ]
                params = {name: known[name] for name in definition.attributes}
                yield Fit(operands, params, partial.covered)


class _Matcher:
    def __init__(self, definition: Definition) -> None:
        self._formals = {formal.name: formal for formal in definition.op.inputs}

    def call(self, call: Call, node: CoreNode | None, so_far: _Partial) -> Iterator[_Partial | str]:
        op, terms = call.op, call.operands
        if node is None or (node.op is not op and node.op not in RESPELT_FROM.get(op, ())):
            return
        last = terms[-1] if terms else None
        has_rest = isinstance(last, Input) and self._formals[last.name].variadic
        for operands, params in respellings(node, op):
            names = {**so_far.names, **{f"{op.name}.{k}": plain(v) for k, v in params.items()}}
            equations = (*so_far.equations, *_equations(call, operands, params))
            partial = _Partial(names, equations, so_far.covered | {node})
            if has_rest:
                names[last.name] = tuple(operands[len(terms) - 1 :])  # type: ignore[union-attr]
                operands, terms = operands[: len(call.operands) - 1], call.operands[:-1]
            if len(operands) != len(terms):
                yield f"{len(terms)} operands"
                continue
            for order in itertools.permutations(operands) if op.traits.commutative else [operands]:
                filled = [
                    self._filled(op, index, term, order, params, node)
                    for index, term in enumerate(terms)
                ]
                labels = [op.inputs[min(i, len(op.inputs) - 1)].name for i in range(len(terms))]
                yield from self._each(
                    op, list(zip(terms, filled, labels, strict=True)), partial, order
                )

    def _filled(
        self,
        op: AnyOp,
        index: int,
        term: Term,
        operands: Sequence[Value | None],
        params: Mapping[str, Any],
        node: CoreNode,
    ) -> Value | None:
        """The operand; or if it is absent and the op must have it, one that changes nothing."""
        if operands[index] or not isinstance(term, Input) or self._formals[term.name].optional:
            return operands[index]
        return neutral_tensor(op, op.inputs[index].name, operands, params, node.outputs[0])

    def _each(
        self, op: AnyOp, rows: Sequence[Any], so_far: _Partial, operands: Sequence[Any]
    ) -> Iterator[_Partial | str]:
        if not rows:
            yield so_far
            return
        term, value, label = rows[0]
        found: Iterator[_Partial | str]
        if isinstance(term, Scalar):
            found = _scalar(op, term, value, label, so_far, operands[0])
        elif isinstance(term, Input):
            found = self._input(term, value, so_far)
        else:
            found = self.call(term, value and value.producer, so_far)
        for each in found:
            yield from [each] if isinstance(each, str) else self._each(op, rows[1:], each, operands)

    def _input(
        self, term: Input, value: Value | None, so_far: _Partial
    ) -> Iterator[_Partial | str]:
        if value is None and (term.perm is not None or not self._formals[term.name].optional):
            yield f"an input {term.name}"
            return
        if value is not None and term.perm is not None:
            perm = evaluate(term.perm, {term.name: value}) if value.rank > 1 else ()
            if len(perm) != value.rank or not perm:
                yield f"{term.name} of another rank than {value.rank}"
                return
            value = transposed(value, np.argsort(normalize_axes(perm, value.rank)).tolist())
        if so_far.names.get(term.name, value) is value:
            yield attrs.evolve(so_far, names={**so_far.names, term.name: value})
        else:
            yield f"the same {term.name} throughout"


def _scalar(
    op: AnyOp, term: Scalar, value: Value | None, label: str, so_far: _Partial, first: Any
) -> Iterator[_Partial | str]:
    if value is None:
        neutral = neutral_number(op, label, first.dtype)
        equations = [Equation(term.tree, x, label) for x in dict.fromkeys([None, neutral])]
    elif (number := scalar_of(value)) is not None:
        equations = [Equation(term.tree, number, label, functools.partial(_rounded, value.dtype))]
    else:
        yield f"{label} to be {'absent' if getattr(term.tree, 'value', 0) is None else 'a number'}"
        return
    for equation in equations:
        yield attrs.evolve(so_far, equations=(*so_far.equations, equation))


def _rounded(dtype: DType, number: Any) -> Any:
    if not dtype.is_float or not isinstance(number, int | float):
        return number
    with np.errstate(over="ignore"):
        return float(np.asarray(float(number), dtype.numpy))


def _equations(
    call: Call, operands: Sequence[Any], params: Mapping[str, Any]
) -> Iterator[Equation]:
    """A parameter that the form leaves out must have its default."""
    op = call.op
    is_unordered = op.traits.axiswise and set(op.signature.parameters) == {"axes", "keep"}
    for name, parameter in op.signature.parameters.items():
        value = plain(params[name])
        if name in call.params:
            rank = operands[0].rank if parameter.is_axis else 0
            value = tuple(sorted(value)) if is_unordered and parameter.is_axis else value
            canonical = functools.partial(_canonical, parameter, rank, is_unordered)
            yield Equation(call.params[name], value, name, canonical)
        elif name not in op.traits.training and params[name] != parameter.default:
            yield Equation(parse(printed(plain(parameter.default))).tree, value, name)


def _canonical(parameter: Parameter, rank: int, is_unordered: bool, value: Any) -> Any:
    value = as_parameter(value, parameter)
    if not parameter.is_axis or value is None:
        return value
    try:
        if isinstance(value, int):
            return normalize_axis(value, rank)
        axes = normalize_axes(value, rank)
    except OperandError as error:
        raise NoValueError(str(error)) from error
    return tuple(sorted(axes)) if is_unordered else axes
