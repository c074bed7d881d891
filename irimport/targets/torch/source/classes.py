"""The modules of the tree as classes. Those that differ only in their layers' sizes share one."""

from __future__ import annotations

import ast
import builtins
import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from irimport.ir.names import Names, ascii_word
from irimport.modules import Module
from irimport.modules.tree import is_index
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.variables import with_names


@attrs.define(eq=False)
class Construction:
    """The expression that makes a module or a tensor: `callee` of `items`, then of `arguments`.

    Attributes:
        callee: A name, a generated class, or the whole expression.
        arguments: Python values. A class gets its own once all its modules are known.
        defaults: The arguments that are passed by name, and only if they differ from these.
        keys: Those of the items, if they are passed as a dictionary.
    """

    callee: str | Class | ast.expr
    arguments: Mapping[str, Any] = attrs.Factory(dict)
    defaults: Mapping[str, Any] = attrs.Factory(dict)
    items: Sequence[Construction] = ()
    keys: Sequence[str] = ()

    @property
    def outline(self) -> Hashable:
        """All of it but the values of the arguments."""
        callee = ast.dump(self.callee) if isinstance(self.callee, ast.expr) else self.callee
        names = () if isinstance(callee, Class) else tuple(self.arguments)
        return callee, names, tuple(self.keys), tuple(item.outline for item in self.items)

    def all_arguments(self) -> list[tuple[str, Any]]:
        """Those of the items and its own, in the order of the code."""
        return [*(each for i in self.items for each in i.all_arguments()), *self.arguments.items()]

    def expression(self, values: Iterator[Any]) -> ast.expr:
        """The code, with the next of `values` for each argument."""
        if isinstance(self.callee, ast.expr):
            return self.callee
        items: list[Any] = [item.expression(values) for item in self.items]
        items = [dict(zip(self.keys, items, strict=True))] if self.keys else _runs(items)
        if self.callee == "nn.ModuleList":
            is_one_run = len(items) == 1 and isinstance(items[0], ast.Starred)
            items = [items[0].value if is_one_run else items]
        given = dict(zip(self.arguments, values, strict=False))
        if isinstance(self.callee, Class):
            return syntax.call(self.callee.name, **given)
        items += [value for name, value in given.items() if name not in self.defaults]
        named = {k: v for k, v in given.items() if k in self.defaults and v != self.defaults[k]}
        return syntax.call(self.callee, *items, **named)


def _runs(items: Sequence[ast.expr]) -> list[Any]:
    """`items`, with a generator in place of several equal ones."""
    found: list[Any] = []
    for _, equal in itertools.groupby(items, ast.dump):
        run = list(equal)
        counted = ast.comprehension(syntax.name("_"), syntax.call("range", len(run)), [], 0)
        is_long = len(run) > 2 or len(items) == len(run) > 1
        found += [ast.Starred(ast.ListComp(run[0], [counted]))] if is_long else run
    return found


@attrs.frozen
class Entry:
    """A statement of `__init__`, which makes the attribute `name`. That of "base" calls `super`."""

    kind: Literal["module", "parameter", "buffer", "constant", "base"]
    name: str
    made: Construction

    def statement(self, values: Iterator[Any]) -> ast.stmt:
        """The code, with the next of `values` for each argument."""
        made: Any = self.made.expression(values)
        if self.kind == "base":
            return ast.Expr(ast.Call(_super_init().func, made.args, []))
        if self.kind in ("buffer", "constant"):
            options = {"persistent": False} if self.kind == "constant" else {}
            return ast.Expr(syntax.call("self.register_buffer", self.name, made, **options))
        if is_index(self.name):
            return ast.Expr(syntax.call("self.add_module", self.name, made))
        made = syntax.call("nn.Parameter", made) if self.kind == "parameter" else made
        return syntax.assign(syntax.name(f"self.{self.name}"), made)


def _super_init() -> ast.Call:
    return syntax.call(syntax.attribute(syntax.call("super"), "__init__"))


@attrs.define(eq=False)
class Class:
    """A class: its first module, and for each module the entries and its own construction."""

    first: Module
    forward: Code | None
    last_statements: Sequence[ast.stmt]
    instances: list[tuple[Sequence[Entry], Construction]] = attrs.Factory(list)
    name: str = ""


class Classes:
    """Collects the classes of a file, each after those that it uses."""

    def __init__(self) -> None:
        self._classes: dict[Hashable, Class] = {}

    def construction(
        self,
        module: Module,
        entries: Sequence[Entry],
        forward: Code | None,
        last_statements: Sequence[ast.stmt] = (),
    ) -> Construction:
        """That of `module`, whose `__init__` has `entries` and then `last_statements`."""
        outline = tuple((entry.kind, entry.name, entry.made.outline) for entry in entries)
        key = outline, forward and forward.outline(), not module.path
        class_ = self._classes.setdefault(key, Class(module, forward, last_statements))
        class_.instances.append((entries, made := Construction(class_)))
        return made

    def definitions(self, taken: set[str]) -> list[ast.stmt]:
        """The code of each class. Their names are added to `taken`."""
        for class_ in sorted(self._classes.values(), key=lambda each: len(each.first.path)):
            wishes = _class_names(class_.first)
            numbered = (f"{wishes[0]}{n}" for n in itertools.count(2))
            free = (wish for wish in itertools.chain(wishes, numbered) if wish not in taken)
            class_.name = next(free) if class_.first.path else "Model"
            taken.add(class_.name)
        return [_definition(class_, taken) for class_ in self._classes.values()]


def _definition(class_: Class, taken: set[str]) -> ast.stmt:
    parameters, values = _parameters(class_)
    entries, _ = class_.instances[0]
    is_chain = any(entry.kind == "base" for entry in entries)
    statements = [*(entry.statement(values) for entry in entries), *class_.last_statements]
    statements = statements if is_chain else [ast.Expr(_super_init()), *statements]
    body: list[ast.stmt] = [syntax.function("__init__", ["self", *parameters], statements)]
    body = body if entries else []
    if class_.forward:
        class_.forward.inline()
        is_model, is_shared = not class_.first.path, len(class_.instances) > 1
        body.append(with_names(class_.forward, taken, is_model=is_model, is_shared=is_shared))
    base = syntax.name("nn.Sequential" if is_chain else "nn.Module")
    return ast.ClassDef(class_.name, [base], [], body, [])


def _parameters(class_: Class) -> tuple[list[str], Iterator[Any]]:
    """A parameter for each way in which the modules differ, and the code of each argument."""
    rows = [[a for e in entries for a in e.made.all_arguments()] for entries, _ in class_.instances]
    parameters: dict[str, tuple[str, Sequence[Any]]] = {}
    names, values = Names(), []
    for column in zip(*rows, strict=True):
        own = [value for _, value in column]
        if len(set(map(repr, own))) == 1:
            values.append(own[0])
            continue
        if repr(own) not in parameters:
            parameters[repr(own)] = names.fresh(re.sub(r"_\d+$", "", column[0][0])), own
        values.append(syntax.name(parameters[repr(own)][0]))
    for index, (_, made) in enumerate(class_.instances):
        made.arguments = {name: own[index] for name, own in parameters.values()}
    return [name for name, _ in parameters.values()], iter(values)


def _class_names(module: Module) -> list[str]:
    """What the file calls the class, and else the end of its path, ever longer."""
    words: list[str] = []
    for word in module.path:
        if not is_index(word):
            words.append(word)
        elif words:
            words[-1] = re.sub(r"s$|_?\d+$", "", words[-1]) or words[-1]
    words = [word for word, _ in itertools.groupby(words)]
    wishes = [_capitalized(words[-count:]) for count in (1, 2, 3) if words]
    if words and (words[-1] == "self" or len(words[-1]) < 3):
        del wishes[0]
    told = [_capitalized([ascii_word(module.class_name)])] if module.class_name else []
    wishes = [*told, *wishes, *["Backbone"] * (words == ["model"])]
    return [w for w in wishes if w[:1].isalpha() and w[1:] and not hasattr(builtins, w)] or [
        "Block"
    ]


def _capitalized(words: Sequence[str]) -> str:
    return "".join(part[:1].upper() + part[1:] for word in words for part in word.split("_"))
