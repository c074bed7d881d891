"""The definition of each class, from the modules that share it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from irimport.ir.names import Names
from irimport.modules.hyperparameters import Hyperparameter, Hyperparameters
from irimport.modules.tree import values_in
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.class_names import name_classes
from irimport.targets.torch.source.constructions import Entry, Instance, super_init
from irimport.targets.torch.source.members import RESERVED
from irimport.targets.torch.source.methods import in_methods
from irimport.targets.torch.source.outlines import value_of
from irimport.targets.torch.source.parameters import ABSENT, Parameters
from irimport.targets.torch.source.sharing import Class, Option, shared_classes
from irimport.targets.torch.source.variables import name_variables


def class_definitions(root: Instance, sizes: Hyperparameters, taken: set[str]) -> list[ast.stmt]:
    """The code of the classes of a model. Their names are added to `taken`."""
    classes = shared_classes(root)
    name_classes(classes, taken)
    inputs = {value.name for value in values_in(root.module.forward.inputs)}  # type: ignore[union-attr]
    return [_definition(class_, sizes, taken, inputs) for class_ in classes]


def _definition(
    class_: Class, sizes: Hyperparameters, taken: Collection[str], inputs: Collection[str]
) -> ast.stmt:
    first, is_model = class_.first, not class_.first.module.path
    made = [column for entry in first.entries for column in _columns(class_, entry)]
    numbers = [
        (word, [member.numbers.get(number, ABSENT) for member in class_.members])
        for number, word in class_.numbers.items()
    ]
    switches = {
        option: _switch(class_, option, sizes) for option in class_.options if option.statement
    }
    flags = [(o.word, _has(class_, o)) for o, columns in switches.items() if not columns]
    parameters = Parameters([*made, *numbers, *flags], len(class_.members), sizes, taken)
    for member, arguments in zip(class_.members, parameters.arguments, strict=True):
        member.instance.arguments = arguments
    class_.defaults = parameters.defaults
    given, rest = parameters.codes[: len(made)], iter(parameters.codes[len(made) :])
    attributes = _Attributes({*RESERVED, *(entry.name for entry in first.entries)})
    for (number, word), code in zip(class_.numbers.items(), rest, strict=False):
        attributes.replace(number, sizes.role(value_of(number)) or word, code)
    conditions = {}
    for option, columns in switches.items():
        sides = [given[made.index(column)] for column in columns]
        condition = ast.Compare(sides[0], [ast.NotEq()], sides[1:]) if sides else next(rest)
        if option.is_module:
            conditions[option.word] = condition
        elif option.statement:
            test = attributes.holding(option.word, condition)
            option.statement.value = ast.IfExp(test, option.statement.value, option.operand)
    if not first.bases:
        result = ast.Return(first.entries[0].made.expression(iter(given)))
        return syntax.function(class_.name, [*parameters.arguments[0]], [result], class_.defaults)
    body: list[ast.stmt] = []
    if statements := _initializer(first, given, conditions, attributes.statements()):
        names = parameters.arguments[0]
        defaults = {k: _number(v, sizes) for k, v in names.items()} if is_model else class_.defaults
        body.append(syntax.function("__init__", ["self", *names], statements, defaults))
    if code := first.forward:
        code.body[:] = map(attributes.visit, code.body)
        is_shared = len(class_.members) > 1
        name_variables(code, taken, inputs, is_model=is_model, is_shared=is_shared)
        code.inline()  # It needs to know how long the names are, and then makes some free.
        name_variables(code, taken, inputs, is_model=is_model, is_shared=is_shared)
        forward = code.definition([each.operand for each in class_.options if not each.statement])
        body += in_methods(forward, {variable.id for variable in code.variables()} - {"_"})
    return ast.ClassDef(class_.name, [*map(syntax.name, first.bases)], [], body, [])


def _initializer(
    instance: Instance,
    codes: Sequence[Any],
    conditions: Mapping[str, ast.expr],
    attributes: Sequence[ast.stmt],
) -> list[ast.stmt]:
    """The statements of `__init__`, if it has anything to do."""
    statements, values = [], iter(codes)
    for entry in instance.entries:
        made = entry.made.expression(values)
        if entry.name in conditions:
            made = ast.IfExp(conditions[entry.name], made, syntax.call("nn.Identity"))
        statements.append(entry.statement(made))
    if not any(entry.kind == "base" for entry in instance.entries):
        statements.insert(0, super_init())
    statements = [statements[0], *attributes, *statements[1:], *instance.last_statements]
    return statements if instance.entries or attributes else []


def _columns(class_: Class, entry: Entry) -> list[tuple[str, Sequence[Any]]]:
    """For each argument in `entry`, its name and what each member has for it."""
    words = [word for word, _ in entry.made.all_arguments()]
    rows = []
    for member in class_.members:
        own = [each.made for each in member.instance.entries if each.name == entry.name]
        rows.append([v for _, v in own[0].all_arguments()] if own else [ABSENT] * len(words))
    return list(zip(words, zip(*rows, strict=True), strict=True))


def _has(class_: Class, option: Option) -> list[bool]:
    return [option not in member.lacks for member in class_.members]


def _switch(
    class_: Class, option: Option, sizes: Hyperparameters
) -> list[tuple[str, Sequence[Any]]]:
    """The two widths that differ in just those members that have a shortcut, if there are such."""
    own = [
        entry for entry in class_.first.entries if option.is_module and entry.name == option.word
    ]
    ends = [c for entry in own for c in _columns(class_, entry) if c[0].startswith(("in_", "out_"))]
    whole = [c for e in class_.first.entries for c in _columns(class_, e) if ABSENT not in c[1]]
    found = []
    for _, values in ends:
        pairs = ((c, zip(values, c[1], strict=True)) for c in whole)
        found += [c for c, rows in pairs if all(a is ABSENT or a == b for a, b in rows)][:1]
    strides = {
        n for entry in own for word, row in _columns(class_, entry) if word == "stride" for n in row
    }
    if len(ends) != 2 or len(found) != 2 or strides - {1, ABSENT}:
        return []
    rows = zip(found[0][1], found[1][1], strict=True)
    differs = [sizes.number(a) != sizes.number(b) for a, b in rows]
    return found if differs == _has(class_, option) else []


def _number(value: Any, sizes: Hyperparameters) -> Any:
    """The default of one of the model's arguments."""
    if isinstance(value, Hyperparameter):
        return tuple(map(sizes.number, value.symbols))
    return sizes.number(value)


class _Attributes(ast.NodeTransformer):
    """What `__init__` keeps for `forward`. As a visitor it puts that in place of the numbers."""

    def __init__(self, taken: Collection[str]) -> None:
        self._names = Names(taken)
        self._held: dict[str, tuple[ast.expr, ast.expr]] = {}
        self._numbers: dict[ast.expr, ast.expr] = {}

    def holding(self, word: str, code: ast.expr) -> ast.expr:
        if (key := ast.dump(code)) not in self._held:
            name = self._names.fresh(code.id if isinstance(code, ast.Name) else word)
            self._held[key] = syntax.name(f"self.{name}"), code
        return self._held[key][0]

    def replace(self, number: ast.expr, word: str, code: Any) -> None:
        if isinstance(code, ast.expr):
            self._numbers[number] = self.holding(word, code)

    def statements(self) -> list[ast.stmt]:
        pairs = list(self._held.values())
        if len(pairs) in (2, 3):
            return [syntax.assign(*zip(*pairs, strict=True))]
        return [syntax.assign(*pair) for pair in pairs]

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.keyword) and node.value not in self._numbers:
            is_default = node.arg == "is_causal" and ast.unparse(node.value) == "False"
            return None if is_default else self.generic_visit(node)
        return self._numbers.get(node) or self.generic_visit(node)
