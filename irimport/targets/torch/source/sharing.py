"""Which modules share a class: those that differ only in sizes, or in a part that some lack."""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from irimport.ir import Expr
from irimport.modules.tree import is_index
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.constructions import Instance
from irimport.targets.torch.source.outlines import is_straight, outline_of, value_of

_MAX_VARYING = 3
"""In how many ways the plain numbers of one `forward` may differ. Each is a parameter."""

_MAX_OPTIONS = 12
_FLAGS = {"pad": "pad", "reflect": "pad"} | dict.fromkeys(
    ["relu", "gelu", "silu", "relu6", "leaky_relu", "elu", "hardswish", "mish"], "activation"
)


@attrs.frozen(eq=False)
class Option:
    """A statement that some modules of a class leave out, and then have `operand` for its result.

    Attributes:
        statement: None if they lack the parameter `operand` instead, such as a mask.
        word: The submodule that it calls if `is_module`, and else a name for it.
    """

    statement: ast.Assign | None
    operand: ast.Name
    word: str = ""
    is_module: bool = False


@attrs.frozen
class Member:
    """A module of a class, with what it lacks and its own number for each in the class's code."""

    instance: Instance
    lacks: Sequence[Option]
    numbers: Mapping[ast.expr, Any]


@attrs.define(eq=False)
class Class:
    """A class, whose code is that of its first member.

    Attributes:
        numbers: Those in `forward` that may vary, with a word for each.
        defaults: Those of its parameters that have one.
    """

    members: list[Member]
    numbers: Mapping[ast.expr, str]
    name: str = ""
    defaults: Mapping[str, Any] = attrs.Factory(dict)

    @property
    def first(self) -> Instance:
        """The module that has all its parts."""
        return self.members[0].instance

    @property
    def options(self) -> list[Option]:
        """The statements that a member lacks."""
        return list(dict.fromkeys(option for member in self.members for option in member.lacks))


def shared_classes(root: Instance) -> list[Class]:
    """Give a class to each module in `root`. Each class comes after those that it uses."""
    instances = list(_inside(root))
    forms: dict[Hashable, list[tuple[Class, Sequence[Option], list[ast.expr]]]] = {}
    for instance in sorted(instances, key=lambda each: (each.height, -_length(each))):
        key, numbers = _form(instance, ())
        for class_, lacks, places in forms.get(key, ()):
            own = {
                place: value_of(number) for place, (number, _) in zip(places, numbers, strict=True)
            }
            if _fits(class_, member := Member(instance, lacks, own)):
                class_.members.append(member)
                break
        else:
            class_ = Class(
                [Member(instance, (), {n: value_of(n) for n, _ in numbers})], dict(numbers)
            )
            options = list(itertools.islice(_options(instance), _MAX_OPTIONS))
            for lacks in (each for n in range(3) for each in itertools.combinations(options, n)):
                key, numbers = _form(instance, lacks)
                forms.setdefault(key, []).append((class_, lacks, [n for n, _ in numbers]))
        instance.class_ = class_
    ordered: dict[Class, None] = {}

    def visit(class_: Class) -> None:
        if class_ not in ordered:
            for each in _children(class_.first):
                visit(each.class_)
            ordered[class_] = None

    visit(root.class_)
    return list(ordered)


def _children(instance: Instance) -> list[Instance]:
    return [each for entry in instance.entries for each in entry.made.instances()]


def _inside(instance: Instance) -> Iterator[Instance]:
    for each in _children(instance):
        yield from _inside(each)
    yield instance


def _length(instance: Instance) -> int:
    code = instance.forward
    return len(code.body) + len(code.parameters) if code else 0


def _form(
    instance: Instance, lacks: Sequence[Option]
) -> tuple[Hashable, list[tuple[ast.expr, str]]]:
    """What is equal for modules with the same code. The height keeps a class out of itself."""
    absent = {option.word for option in lacks if option.is_module}
    entries = [(e.kind, e.name, e.made.outline()) for e in instance.entries if e.name not in absent]
    bypassed = {syntax.writes(each.statement)[0]: each.operand for each in lacks if each.statement}
    unused = [option.operand for option in lacks if not option.statement]
    text, numbers = outline_of(instance.forward, bypassed, unused) if instance.forward else ("", [])
    rest = instance.bases, *map(ast.dump, instance.last_statements), not instance.module.path
    return (instance.height, frozenset(entries), text, rest), numbers


def _options(instance: Instance) -> Iterator[Option]:
    """A last parameter, calls of a submodule, activations, paddings and residual sums."""
    code = instance.forward
    if code is None or not is_straight(code) or not instance.entries:
        return
    if code.parameters[1:] and not code.facts and _is_passed_on(code, code.parameters[-1]):
        yield Option(None, code.parameters[-1])
    attributes = (node for each in code.body for node in ast.walk(each))
    uses = collections.Counter(node.attr for node in attributes if isinstance(node, ast.Attribute))
    modules = {entry.name for entry in instance.entries if entry.kind == "module"}
    for each in code.body:
        if not isinstance(each, ast.Assign) or not isinstance(each.targets[0], ast.Name):
            continue
        value, read = each.value, [name for name in syntax.reads(each) if name in code.hints]
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add) and len(read) == 2:
            if (read[0] in code.parameters) != (read[1] in code.parameters):
                yield Option(each, read[read[0] in code.parameters], "residual")
        elif isinstance(value, ast.Call) and value.args[:1] == read and len(read) == 1:
            owner, _, word = ast.unparse(value.func).rpartition(".")
            if owner == "self" and word in modules and uses[word] == 1 and not value.args[1:]:
                yield Option(each, read[0], word, is_module=True)
            elif owner in ("F", "torch", "") and word in _FLAGS:
                yield Option(each, read[0], _FLAGS[word])


def _is_passed_on(code: Code, parameter: ast.Name) -> bool:
    """Whether it is only ever the last argument of a submodule, or the mask of attention."""
    values = [getattr(each, "value") for each in code.body if parameter in syntax.reads(each)]  # noqa: B009
    return all(
        isinstance(value, ast.Call)
        and ast.unparse(value.func).startswith(("self.", "F.scaled_dot_product_attention"))
        and syntax.names_in(value).count(parameter) == 1
        and value.args[1:][-1:] == [parameter]
        for value in values
    )


def _fits(class_: Class, member: Member) -> bool:
    """Whether the class stays plain with one more member, which is then of its kind."""
    members = [*class_.members, member]
    columns = {tuple(each.numbers.get(number) for each in members) for number in class_.numbers}
    plain = (set(each) - {None} for each in columns if Expr not in map(type, each))
    if sum(len(values) > 1 for values in plain) > _MAX_VARYING:
        return False
    options = {*class_.options, *member.lacks}
    if len({option.statement for option in options}) < len(options) or len(options) > 3:
        return False
    told = {each.instance.module.class_name for each in members} - {""}
    is_kin = _word(member.instance) in [_word(each.instance) for each in class_.members]
    lacks_module = any(option.is_module for option in member.lacks)
    return not member.lacks or (len(told) < 2 and (is_kin or bool(told) or not lacks_module))


def _word(instance: Instance) -> str:
    return next((word for word in reversed(instance.module.path) if not is_index(word)), "")
