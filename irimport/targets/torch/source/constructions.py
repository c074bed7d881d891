"""What `__init__` makes, as data: a description of each module, apart from which class it gets."""

from __future__ import annotations

import ast
import functools
import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from irimport.ir import Dim
from irimport.modules import Module
from irimport.modules.tree import is_index
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.outlines import outline_of, value_of

_POSITIONAL = ("kernel_size", "stride", "padding")


@attrs.frozen(eq=False)
class Construction:
    """The expression that makes a module or a tensor: `callee` of `items`, then of `arguments`.

    Attributes:
        callee: A name, a module of a generated class, or the whole expression.
        arguments: Python values, and dimensions over the model's arguments.
        defaults: The arguments that are passed by name, and only if they differ from these.
        keys: Those of the items, if they are passed as a dictionary.
        count: How many of it stand one after another in a list.
    """

    callee: str | Instance | ast.expr
    arguments: Mapping[str, Any] = attrs.Factory(dict)
    defaults: Mapping[str, Any] = attrs.Factory(dict)
    items: Sequence[Construction] = ()
    keys: Sequence[str] = ()
    count: Dim = 1

    def walk(self) -> Iterator[Construction]:
        """Its items and theirs, and then itself."""
        for item in self.items:
            yield from item.walk()
        yield self

    def instances(self) -> list[Instance]:
        """The modules of generated classes that it makes itself."""
        return [each.callee for each in self.walk() if isinstance(each.callee, Instance)]

    def outline(self, *, exact: bool = False) -> Hashable:
        """All of it but the values of the arguments. If `exact`, those too."""
        callee: Hashable = self.callee
        if isinstance(self.callee, Instance):
            callee = self.callee.identity if exact else self.callee.class_
        elif isinstance(self.callee, ast.expr):
            callee = ast.dump(self.callee)
        own = (repr(self.arguments), self.count) if exact else tuple(self.arguments)
        return callee, own, tuple(self.keys), tuple(i.outline(exact=exact) for i in self.items)

    def all_arguments(self) -> list[tuple[str, Any]]:
        """Those of the items and its own, each followed by the count."""
        made = ([*each._given().items(), ("depth", each.count)] for each in self.walk())
        return [pair for pairs in made for pair in pairs]

    def _given(self) -> dict[str, Any]:
        return dict(self.callee.arguments if isinstance(self.callee, Instance) else self.arguments)

    def expression(self, values: Iterator[Any]) -> ast.expr:
        """The code, with the next of `values` for each argument. Several are a starred list."""
        items: list[Any] = [item.expression(values) for item in self.items]
        given, count = {name: next(values) for name in self._given()}, next(values)
        if self.keys:
            items = [dict(zip(self.keys, items, strict=True))]
        elif self.callee == "nn.ModuleList":
            is_one_run = len(items) == 1 and isinstance(items[0], ast.Starred)
            run = items[0].value if is_one_run else None
            items = [ast.GeneratorExp(run.elt, run.generators) if run else items]
        callee: Any = self.callee
        callee, defaults = (
            (callee.class_.name, callee.class_.defaults)
            if isinstance(callee, Instance)
            else (callee, self.defaults)
        )
        named = {k: v for k, v in given.items() if k in defaults and not _is(v, defaults[k])}
        items += [value for name, value in given.items() if name not in defaults]
        for name in filter(defaults.__contains__, given):  # `stride=stride` says no more.
            if name not in _POSITIONAL or not isinstance(named.get(name), ast.Name | ast.BinOp):
                break
            items.append(named.pop(name))
        made = callee if isinstance(callee, ast.expr) else syntax.call(callee, *items, **named)
        if count == 1:
            return made
        counted = ast.comprehension(syntax.name("_"), syntax.call("range", count), [], 0)
        return ast.Starred(ast.ListComp(made, [counted]))


def _is(value: Any, default: Any) -> bool:
    """1 is not 1.0, which would make floats of integers."""
    return repr(value) == repr(default)


@attrs.frozen
class Entry:
    """A statement of `__init__`, which makes the attribute `name`. That of "base" calls `super`."""

    kind: Literal["module", "parameter", "buffer", "constant", "base"]
    name: str
    made: Construction

    def statement(self, made: Any) -> ast.stmt:
        """The code, given that of its construction."""
        if self.kind == "base":
            return super_init(*made.args)
        if is_index(self.name):
            return ast.Expr(syntax.call("self.add_module", self.name, made))
        if self.kind != "module":
            options = {"persistent": False} if self.kind == "constant" else {}
            holder = "nn.Parameter" if self.kind == "parameter" else "nn.Buffer"
            made = syntax.call(holder, made, **options)
        return syntax.assign(syntax.name(f"self.{self.name}"), made)


def super_init(*arguments: ast.expr) -> ast.stmt:
    """The first statement of `__init__`."""
    return ast.Expr(syntax.call(syntax.attribute(syntax.call("super"), "__init__"), *arguments))


@attrs.define(eq=False, slots=False)
class Instance:
    """A module that gets a class of the generated code.

    Attributes:
        bases: Those of its class. With none it is a `Sequential`, which a function makes.
        last_statements: What `__init__` does after its entries.
        is_repeated: Whether it stands for the items after it in its list too.
        class_: Its class, once that is chosen.
        arguments: What that is then called with.
    """

    module: Module
    bases: tuple[str, ...]
    entries: Sequence[Entry]
    forward: Code | None
    last_statements: Sequence[ast.stmt] = ()
    is_repeated: bool = False
    class_: Any = None
    arguments: Mapping[str, Any] = attrs.Factory(dict)

    @functools.cached_property
    def height(self) -> int:
        """How many levels of generated classes it has, its own included."""
        inner = (each for entry in self.entries for each in entry.made.instances())
        return 1 + max((each.height for each in inner), default=0)

    @functools.cached_property
    def identity(self) -> str:
        """Text that is equal for modules which one expression can make."""
        entries = [(e.kind, e.name, e.made.outline(exact=True)) for e in self.entries]
        text, numbers = outline_of(self.forward, {}) if self.forward else ("", [])
        last = list(map(ast.dump, self.last_statements))
        whole = repr((self.bases, entries, last, text, [value_of(number) for number, _ in numbers]))
        return hashlib.sha256(whole.encode()).hexdigest()
