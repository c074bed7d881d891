"""The trees of core ops that an engine's op can stand for: one for each way through its choices."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport import ops
from irimport.core.op import CORE_OPS, AnyOp
from irimport.ir import Kind, OperandDef
from irimport.ir.errors import RuleError
from irimport.rules.formulas.evaluation import TENSOR_OPERATORS, evaluate
from irimport.rules.formulas.syntax import (
    check_plain,
    is_presence,
    is_property,
    mentions,
    names_in,
    parse,
    shown,
)
from irimport.rules.formulas.values import CONSTANTS, FUNCTIONS
from irimport.targets.engine.equations import Equation

MAX_FORMS = 256


@attrs.frozen
class Input:
    """An input of the engine's op, transposed by `perm` if there is one."""

    name: str
    perm: ast.expr | None = None


@attrs.frozen
class Scalar:
    """An operand that is a number, or absent."""

    tree: ast.expr


@attrs.frozen(eq=False)
class Call:
    """A core op on an `Input`, a `Scalar` or another `Call` for each of its operands."""

    op: AnyOp
    operands: Sequence[Term]
    params: Mapping[str, ast.expr] = attrs.field(factory=dict)

    def walk(self) -> Iterator[Call]:
        """This call, and those inside it."""
        yield self
        for operand in self.operands:
            if isinstance(operand, Call):
                yield from operand.walk()


Term: TypeAlias = Input | Scalar | Call


@attrs.frozen(eq=False)
class Form:
    """What an op computes, where its attributes and inputs meet `conditions`."""

    root: Call
    conditions: Sequence[Equation]

    @property
    def is_fused(self) -> bool:
        """Whether it covers several nodes."""
        return any(isinstance(operand, Call) for operand in self.root.operands)

    def terms(self) -> Iterator[Term]:
        """Every operand of every call."""
        return (operand for call in self.root.walk() for operand in call.operands)


_Way: TypeAlias = tuple[Any, tuple[Equation, ...]]


def forms_of(tree: ast.expr, inputs: Sequence[OperandDef]) -> list[Form]:
    """The forms of `tree`. Raises `RuleError` if it is not something that a graph can hold."""
    formals = {formal.name: formal for formal in inputs}
    forms = []
    for root, conditions in _Expander(formals).ways(tree, is_root=True):
        if not isinstance(root, Call):
            raise RuleError(
                f"`{shown(tree)}` may come to no core op. For a copy, write identity(x)"
            )
        forms.append(Form(root, conditions))
        _check(forms[-1], formals)
        if len(forms) > MAX_FORMS:
            raise RuleError(f"it has more than {MAX_FORMS} combinations of choices")
    if len({form.root.op.signature.returns_tuple for form in forms}) != 1:
        raise RuleError("its choices must all give one result, or all several")
    return forms


def check_usable(op: AnyOp) -> None:
    """Raise `RuleError` unless attributes can hold all that a node of `op` tells."""
    kinds = {each.kind for each in op.signature.parameters.values()}
    if op is ops.read_dims or kinds & {Kind.GRAPH, Kind.TENSOR, Kind.TYPE}:
        raise RuleError(f"{op.name} cannot be part of an op: list it under core_ops")


def _check(form: Form, formals: Mapping[str, OperandDef]) -> None:
    has_rest = any(isinstance(t, Input) and formals[t.name].variadic for t in form.terms())
    for call in form.root.walk():
        check_usable(call.op)
        name = call.op.name
        if form.is_fused and (has_rest or call.op.signature.returns_tuple):
            raise RuleError(
                f"with several results or any number of inputs, {name} must stand alone"
            )


@attrs.frozen
class _Expander:
    inputs: Mapping[str, OperandDef]

    def ways(self, tree: ast.expr, *, is_root: bool = False) -> Iterator[_Way]:
        """Each term that `tree` may be, with the conditions under which it is that."""
        if not self._is_tensor(tree):
            yield Scalar(self._plain(tree)), ()
            return
        for branch, condition in self._branches(tree):
            for term, conditions in self.ways(branch, is_root=is_root):
                yield term, (condition, *conditions)
        match tree:
            case ast.Name(name) if not self.inputs[name].variadic:
                yield Input(name), ()
            case ast.Attribute(ast.Name(name), "T") if name in self.inputs:
                perm = parse(f"[*range({name}.rank - 2), {name}.rank - 1, {name}.rank - 2]").tree
                yield from self._calls(ops.transpose, [tree.value], {"perm": perm}, is_root)
            case ast.Call(ast.Name(name), operands, keywords) if name in CORE_OPS:
                params = {str(each.arg): self._plain(each.value) for each in keywords}
                yield from self._calls(CORE_OPS[name], operands, params, is_root)
            case ast.BinOp(left, sign, right) if type(sign) in TENSOR_OPERATORS:
                yield from self._calls(CORE_OPS[TENSOR_OPERATORS[type(sign)]], [left, right], {})
            case ast.UnaryOp(ast.USub(), operand):
                yield from self._calls(ops.neg, [operand], {})
            case _ if not self._branches(tree):
                raise RuleError(f"`{shown(tree)}` is not a core op on inputs and numbers")

    def _branches(self, tree: ast.expr) -> list[tuple[ast.expr, Equation]]:
        match tree:
            case ast.IfExp(test, then, otherwise):
                pairs = (then, True), (otherwise, False)
                return [(each, Equation.test(self._plain(test), truth)) for each, truth in pairs]
            case ast.Subscript(ast.Dict(keys, entries), key):
                rows = zip(map(_literal, keys), entries, strict=True)
            case ast.Subscript(ast.List(entries) | ast.Tuple(entries), key):
                rows = zip(range(len(entries)), entries, strict=True)
            case _:
                return []
        return [(entry, Equation(self._plain(key), found)) for found, entry in rows]

    def _calls(
        self,
        op: AnyOp,
        operands: Sequence[ast.expr],
        params: Mapping[str, ast.expr],
        is_root: bool = False,
    ) -> Iterator[_Way]:
        absent: list[_Way] = [(Scalar(ast.Constant(None)), ())]
        choices = [self._operand(op, each, each is operands[-1]) for each in operands]
        choices += [absent for formal in op.inputs[len(operands) :] if not formal.variadic]
        for chosen in itertools.product(*choices):
            terms = [term for term, _ in chosen]
            conditions = tuple(each for _, some in chosen for each in some)
            # A layout that an input must have is not looked for, but brought about.
            if op is ops.transpose and not is_root and _is_layout(terms[0], params["perm"]):
                yield Input(terms[0].name, params["perm"]), conditions
            else:
                yield Call(op, terms, params), conditions

    def _operand(self, op: AnyOp, tree: ast.expr, is_last: bool) -> list[_Way]:
        match tree:
            case ast.Starred(ast.Name(name)) if name in self.inputs and self.inputs[name].variadic:
                if not (op.signature.is_variadic and is_last):
                    raise RuleError(f"{op.name} does not take any number of operands there")
                return [(Input(name), ())]
        return list(itertools.islice(self.ways(tree), MAX_FORMS + 1))

    def _is_tensor(self, tree: ast.expr) -> bool:
        called = (part.func for part in ast.walk(tree) if isinstance(part, ast.Call))
        return any(shown(name) not in FUNCTIONS for name in called) or any(
            name in self.inputs and not (is_property(around) or is_presence(around))
            for name, around in mentions(tree)
            if not (isinstance(around, ast.Call) and shown(around.func) == "len")
        )

    def _plain(self, tree: ast.expr) -> ast.expr:
        check_plain(tree)
        if self._is_tensor(tree):
            raise RuleError(f"`{shown(tree)}` must follow from attributes and shapes alone")
        return tree


def _is_layout(term: Term, perm: ast.expr) -> bool:
    if not isinstance(term, Input) or term.perm is not None:
        return False
    return all(
        name == term.name and isinstance(around, ast.Attribute) and around.attr == "rank"
        for name, around in mentions(perm)
    )


def _literal(tree: ast.expr | None) -> Any:
    assert tree is not None
    if names_in(tree) - CONSTANTS.keys():
        raise RuleError(f"the key `{shown(tree)}` of a table must be a number or a quoted string")
    return evaluate(tree, {})
