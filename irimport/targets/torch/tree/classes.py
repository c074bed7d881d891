"""The modules of the tree as classes. Those that differ in sizes alone share one."""

from __future__ import annotations

import builtins
import inspect
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch

from irimport.targets.torch.naming import Names, word_of
from irimport.targets.torch.tree.definitions import Definitions
from irimport.targets.torch.tree.layers import Layer
from irimport.targets.torch.tree.literals import literal
from irimport.targets.torch.tree.places import is_number
from irimport.targets.torch.tree.statements import INDENT, Function
from irimport.targets.torch.tree.steps import Path
from irimport.targets.torch.tree.variables import with_names


@attrs.frozen
class Argument:
    """An argument in a constructor. One with a `default` is passed by name, unless it is that."""

    name: str
    text: str
    default: str | None = None


@attrs.define(eq=False)
class Made:
    """The expression that makes a module or a tensor: `callee` of `items`, then of `arguments`.

    For a module of a generated class, the callee and the arguments follow from `class_`.
    """

    callee: str = ""
    arguments: Sequence[Argument] = ()
    items: Sequence[Made] = ()
    class_: Class | None = None

    @property
    def outline(self) -> Hashable:
        """All of it but the values of the arguments."""
        names = () if self.class_ else tuple(argument.name for argument in self.arguments)
        return self.class_ or self.callee, names, tuple(item.outline for item in self.items)

    def all_arguments(self) -> list[Argument]:
        """Those of the items and its own, in the order of the code."""
        return [*(each for item in self.items for each in item.all_arguments()), *self.arguments]

    def text(self, texts: Iterator[str]) -> str:
        """The code, with the next of `texts` for each argument."""
        items = _runs([item.text(texts) for item in self.items])
        if self.callee == "nn.ModuleList":
            only = len(items) == 1 and items[0].startswith("*")
            items = [items[0][2:-1] if only else f"[{', '.join(items)}]"]
        for argument, text in zip(self.arguments, texts, strict=False):
            if text != argument.default:
                items.append(text if argument.default is None else f"{argument.name}={text}")
        return f"{self.class_.name if self.class_ else self.callee}({', '.join(items)})"


def _runs(texts: Sequence[str]) -> list[str]:
    items = []
    for text, run in itertools.groupby(texts):
        count = len(list(run))
        items += [f"*({text} for _ in range({count}))"] if count > 2 else [text] * count
    return items


def layer_made(layer: Layer, name_of: Callable[[Any], str]) -> Made:
    """The construction of a layer, with its arguments in the order of its signature."""
    arguments, formals = [], inspect.signature(layer.class_).parameters
    if issubclass(layer.class_, torch.nn.RNNBase):  # Their own signatures say nothing.
        formals = inspect.signature(torch.nn.RNNBase).parameters
    order = {name: index for index, name in enumerate(formals)}
    for name in sorted(layer.arguments, key=lambda name: order.get(name, len(order))):
        default = formals[name].default if name in formals else None
        default = torch.float32 if name == "dtype" and default is None else default
        text = None if default is inspect.Parameter.empty else literal(default)
        arguments.append(Argument(name, literal(layer.arguments[name]), text))
    return Made(name_of(layer.class_), arguments)


@attrs.frozen
class Entry:
    """A statement of `__init__`: `before`, what is `made`, and `after`."""

    before: str
    made: Made | None = None
    after: str = ""


@attrs.define(eq=False)
class Class:
    """A class, and for each module of it the statements that make it and its own construction."""

    base: str
    function: Function | None
    path: Path
    modules: list[tuple[Sequence[Entry], Made]] = attrs.Factory(list)
    name: str = ""


class Classes:
    """Collects the classes of a file, each after those that it uses."""

    def __init__(self, definitions: Definitions, class_names: Mapping[Path, str]) -> None:
        self._definitions, self._class_names = definitions, class_names
        self._classes: dict[Hashable, Class] = {}

    def module(
        self, path: Path, entries: Sequence[Entry], function: Function | None, base: str
    ) -> Made:
        """The construction of the module at `path`."""
        outline = tuple((e.before, e.made and e.made.outline, e.after) for e in entries)
        key = outline, function and tuple(function.lines), not path
        made = Made(class_=self._classes.setdefault(key, Class(base, function, path)))
        self._classes[key].modules.append((entries, made))
        return made

    def sources(self) -> list[list[str]]:
        """The lines of each class."""
        taken = self._definitions.names
        for class_ in sorted(self._classes.values(), key=lambda each: len(each.path)):
            wishes = self._wishes(class_.path)
            numbered = (f"{wishes[0]}{n}" for n in itertools.count(2))
            free = (wish for wish in itertools.chain(wishes, numbered) if wish not in taken)
            class_.name = next(free) if class_.path else "Model"
            taken.add(class_.name)
        return [self._source(class_) for class_ in self._classes.values()]

    def _wishes(self, path: Path) -> list[str]:
        words: list[str] = []
        for word in path:
            if not is_number(word):
                words.append(word)
            elif words:
                words[-1] = re.sub(r"s$|_?\d+$", "", words[-1]) or words[-1]
        told = [word_of(self._class_names[path])] if path in self._class_names else []
        wishes = [_capitalized(words[-count:]) for count in (1, 2, 3) if words]
        if words and (words[-1] == "self" or len(words[-1]) < 3) and len(wishes) > 1:
            del wishes[0]
        wishes = [*map(_capitalized, zip(told)), *wishes, *["Backbone"] * (words == ["model"])]
        return list(filter(_is_class_name, wishes)) or ["Block"]

    def _source(self, class_: Class) -> list[str]:
        parameters, texts = self._parameters(class_)
        lines = [f"def __init__({', '.join(['self', *parameters])}):"]
        entries, _ = class_.modules[0]
        if class_.base == "nn.Module":
            lines.append(f"{INDENT}super().__init__()")
        for entry in entries:
            made = entry.made.text(texts) if entry.made else ""
            lines.append(f"{INDENT}{entry.before}{made}{entry.after}")
        lines = lines if entries else []
        if class_.function:
            kind = {"is_model": not class_.path, "is_shared": len(class_.modules) > 1}
            forward = with_names(class_.function, self._definitions.names, **kind)
            lines += [*[""] * bool(lines), *forward]
        return [f"class {class_.name}({class_.base}):", *(line and INDENT + line for line in lines)]

    def _parameters(self, class_: Class) -> tuple[list[str], Iterator[str]]:
        """A parameter for each way in which the modules differ, and the code of each argument."""
        rows = [
            [each for entry in entries if entry.made for each in entry.made.all_arguments()]
            for entries, _ in class_.modules
        ]
        parameters: dict[tuple[str, ...], str] = {}
        names, texts = Names(), []
        for column in zip(*rows, strict=True):
            values = tuple(argument.text for argument in column)
            if len(set(values)) > 1 and values not in parameters:
                word = re.sub(r"_\d+$", "", column[0].name)
                parameters[values] = names.free(word, lambda name: name in parameters.values())
            texts.append(parameters.get(values, values[0]))
        for index, (_, made) in enumerate(class_.modules):
            made.arguments = [Argument(name, v[index], "") for v, name in parameters.items()]
        return list(parameters.values()), iter(texts)


def _capitalized(words: Sequence[str]) -> str:
    return "".join(part[:1].upper() + part[1:] for word in words for part in word.split("_"))


def _is_class_name(word: str) -> bool:
    return word[:1].isalpha() and len(word) > 1 and not hasattr(builtins, word)
