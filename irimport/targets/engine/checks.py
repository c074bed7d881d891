"""What can be told to be wrong with an op's definition before any model is seen."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence

from irimport.core.signature import Parameter
from irimport.ir import Kind, OperandDef
from irimport.ir.errors import RuleError
from irimport.ir.quotes import suggestion
from irimport.rules.formulas.evaluation import evaluate
from irimport.rules.formulas.syntax import is_property, mentions, names_in, shown
from irimport.rules.formulas.values import CONSTANTS, ITEMS, as_parameter
from irimport.targets.engine.equations import Unknown, guessable
from irimport.targets.engine.forms import Call, Form, Input, Scalar

_MADE_FROM: Mapping[Kind, Collection[Kind]] = {
    Kind.BOOL: (Kind.BOOL, Kind.INT),
    Kind.INT: (Kind.INT, Kind.DIM, Kind.BOOL),
    Kind.DIM: (Kind.INT, Kind.DIM),
    Kind.FLOAT: (Kind.FLOAT, Kind.INT),
    Kind.DTYPE: (Kind.DTYPE, Kind.STRING),
    Kind.INTS: (Kind.INTS, Kind.DIMS),
    Kind.DIMS: (Kind.INTS, Kind.DIMS),
    Kind.FLOATS: (Kind.FLOATS, Kind.INTS),
}


def check_inputs(inputs: Sequence[OperandDef], attributes: Collection[str]) -> None:
    """Each name stands for one thing, and only the last input for any number."""
    names = [*(formal.name for formal in inputs), *attributes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise RuleError(f"{twice[0]} is the name of two inputs, or of an attribute too")
    if any(formal.variadic for formal in inputs[:-1]):
        raise RuleError("only the last input can stand for any number")


def check_names(tree: ast.expr, known: Collection[str]) -> None:
    """Each name in `tree` is one of `known`, or a constant."""
    if unknown := names_in(tree).difference(known, CONSTANTS):
        name = min(unknown)
        hint = suggestion(name, [*known, *CONSTANTS]) or ": list it under inputs or attributes"
        raise RuleError(f"{name} is neither an input nor an attribute{hint}")


def check_properties(tree: ast.expr, attributes: Collection[str]) -> None:
    """Only a tensor has a shape."""
    for name, around in mentions(tree):
        if name in attributes and around and is_property(around):
            raise RuleError(f"there is no `{shown(around)}`, since {name} is an attribute")


def check_arguments(
    forms: Sequence[Form], inputs: Sequence[OperandDef], attributes: Mapping[str, Unknown]
) -> None:
    """Each input is used, and each argument of a core op is of its kind."""
    for form in forms:
        used = {term.name for term in form.terms() if isinstance(term, Input)}
        if unused := [f.name for f in inputs if f.name not in used and not f.optional]:
            choice = f" in one of its choices. If it may be absent, write {unused[0]}?"
            raise RuleError(f"it does not use the input {unused[0]}{choice * (len(forms) > 1)}")
        for call in form.root.walk():
            _check_operands(call, attributes)
            for name, tree in call.params.items():
                check_properties(tree, attributes)
                _check_kind(tree, call.op.signature.parameters[name], attributes, call.op.name)
    used = {term.name for form in forms for term in form.terms() if isinstance(term, Input)}
    if unused := [formal.name for formal in inputs if formal.name not in used]:
        raise RuleError(f"it does not use the input {unused[0]}")


def _check_operands(call: Call, attributes: Mapping[str, Unknown]) -> None:
    if call.operands and all(isinstance(term, Scalar) for term in call.operands):
        raise RuleError(f"{call.op.name} needs an input among its operands")
    for formal, term in zip(call.op.inputs, call.operands, strict=False):
        if isinstance(term, Scalar):
            number = Parameter(formal.name, Kind.FLOAT, nullable=formal.optional)
            _check_kind(term.tree, number, attributes, call.op.name)
        elif isinstance(term, Input) and term.perm is not None and not names_in(term.perm):
            perm = as_parameter(evaluate(term.perm, {}), Parameter("perm", Kind.INTS))
            if not perm or sorted(axis % len(perm) for axis in perm) != [*range(len(perm))]:
                raise RuleError(f"`{shown(term.perm)}` is not a permutation")


def _check_kind(
    tree: ast.expr, parameter: Parameter, attributes: Mapping[str, Unknown], op: str
) -> None:
    """Constants, attributes, and lists and tables of those. The rest is checked as it is used."""
    wanted, subject = parameter.kind, f"{parameter.name} of {op} is {parameter.kind}"
    if names_in(tree) <= CONSTANTS.keys() - attributes.keys():
        as_parameter(evaluate(tree, {}), parameter)
        return
    match tree:
        case ast.Name(name) if name in attributes:
            kind = attributes[name].parameter.kind
            if kind not in _MADE_FROM.get(wanted, [wanted]):
                raise RuleError(f"{subject}, but the attribute {name} is {kind}")
            for choice in attributes[name].choices:
                as_parameter(choice, parameter)
        case ast.List(items) | ast.Tuple(items):
            if wanted not in ITEMS:
                raise RuleError(f"{subject}, but `{shown(tree)}` is a list")
            for item in (each for each in items if not isinstance(each, ast.Starred)):
                _check_kind(
                    item, Parameter(f"an item of {parameter.name}", ITEMS[wanted]), attributes, op
                )
        case ast.Subscript(ast.Name(name)) if name in attributes:
            if (kind := attributes[name].parameter.kind) not in ITEMS:
                raise RuleError(f"there is no `{shown(tree)}`, since {name} is {kind}")
        case ast.Subscript(ast.Dict(_, entries)):
            for entry in entries:
                _check_kind(entry, parameter, attributes, op)
        case ast.IfExp(_, then, otherwise):
            for entry in (then, otherwise):
                _check_kind(entry, parameter, attributes, op)


def check_determined(name: str, attributes: Mapping[str, Unknown], forms: Sequence[Form]) -> None:
    """In each form, something gives the attribute `name` its value."""
    unknown = attributes[name]
    if unknown.formula is not None:
        reached, pending = set[str](), [name]
        while pending:
            formula = attributes[pending.pop()].formula
            found = (names_in(formula) & attributes.keys()) - reached if formula else set()
            reached |= found
            pending += found
        if name in reached:
            raise RuleError("its value depends on itself")
        return
    for form in forms:
        trees = [tree for call in form.root.walk() for tree in call.params.values()]
        trees += [term.tree for term in form.terms() if isinstance(term, Scalar)]
        told = [
            guessable(each.tree, each.canonical is not bool or each.value)
            for each in form.conditions
        ]
        if not unknown.candidates and name not in set().union(*told, *map(guessable, trees)):
            where = " in one of its choices" * (len(forms) > 1)
            raise RuleError(
                f"nothing in `computes` tells its value{where}. Use it there, "
                "or give it a `value`, a `default` or `choices`"
            )
