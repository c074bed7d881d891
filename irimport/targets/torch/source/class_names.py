"""Naming classes: as the file does, or else by where their modules lie and what they hold."""

from __future__ import annotations

import ast
import builtins
import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from irimport.ir.names import ascii_word
from irimport.modules.tree import Path, is_index
from irimport.targets.torch.source.sharing import Class

_WORDS = {"h": "block", "m": "block", "ff": "feed_forward", "self": "self_attention"}
_VAGUE = ("model", "net", "module", "n")
_TRAITS = {"roll": "shifted", "scaled_dot_product_attention": "attention", "cat": "merging"}
_KINDS = {"Conv": "conv", "Linear": "dense", "Norm": "norm", "LSTM": "recurrent"}


def name_classes(classes: Sequence[Class], taken: set[str]) -> None:
    """Name each class. Of those that would have one name, each says what sets it apart."""
    rivals: dict[str, list[Class]] = collections.defaultdict(list)
    for class_ in sorted(classes, key=lambda each: len(each.first.module.path)):
        rivals[_plain_name(class_)].append(class_)
    for name, group in rivals.items():
        for class_ in group:
            others = [each for each in group if each is not class_]
            qualified = (_joined(word, name) for word in _distinctions(class_, others))
            wishes = [*[name] * (not others), *(w for w in qualified if w not in rivals), name]
            numbered = (f"{name}{number}" for number in itertools.count(2))
            free = (wish for wish in itertools.chain(wishes, numbered) if wish not in taken)
            if not class_.first.bases:
                wishes = ["_".join([*dict.fromkeys(_kinds(class_)), "block"])]
                numbered = (f"{wishes[0]}_{number}" for number in itertools.count(2))
                free = (wish for wish in itertools.chain(wishes, numbered) if wish not in taken)
            class_.name = next(free) if class_.first.module.path else "Model"
            taken.add(class_.name)


def _plain_name(class_: Class) -> str:
    modules = [member.instance.module for member in class_.members]
    told = [_capitalized(ascii_word(m.class_name)) for m in modules if m.class_name]
    paths = [words for module in modules if (words := _words(module.path))]
    ends = collections.Counter(words[-1] for words in paths)
    if told:
        name = collections.Counter(told).most_common(1)[0][0]
    elif len(ends) > 2 or not ends or (ends.keys() - {"layer", "block"} and len(ends) > 1):
        shared = set.intersection(*(set(end.split("_")) for end in ends)) if ends else set()
        own = [part for end in list(ends)[:1] for part in end.split("_") if part in shared]
        kinds = dict.fromkeys(_kinds(class_))
        if len(class_.first.entries) > 2 and not own and ends:
            own = [ends.most_common(1)[0][0]]
        own = own if len("".join(own)) > 4 else [*kinds, "layer"]
        name = _capitalized("_".join(own))
    elif (word := next(iter(ends))) in _VAGUE or len(word) < 3:
        outer = [each for each in paths[0][:-1] if each not in _VAGUE]
        name = _joined(outer[-1], _capitalized(word)) if outer else "Backbone"
    else:
        name = _capitalized(word)
    return name if name[:1].isalpha() and name[1:] and not hasattr(builtins, name) else "Block"


def _words(path: Path) -> list[str]:
    """Those of a path, with a list in the singular and without numbers."""
    words: list[str] = []
    for word in path:
        if not is_index(word):
            words.append(word)
        elif words:
            words[-1] = re.sub(r"(?<!s)s$", "", re.sub(r"_?\d+$", "", words[-1])) or words[-1]
    return [_WORDS.get(word, word) for word in words]


def _kinds(class_: Class) -> list[str]:
    """A word for each kind of layer that the class makes itself."""
    made = (each.callee for entry in class_.first.entries for each in entry.made.walk())
    names = [callee for callee in made if isinstance(callee, str)]
    return [word for name in names for part, word in _KINDS.items() if part in name]


def _distinctions(class_: Class, others: Sequence[Class]) -> Iterator[str]:
    """Words that hold for `class_`. Those that hold for none of `others` come first."""
    for words_of in (_ancestors, _own_classes, _traits, _kinds, _parts):
        theirs = {word for other in others for word in words_of(other)}
        yield from (word for word in words_of(class_) if word not in theirs)
    paths = [member.instance.module.path for member in class_.members]
    if others and all(next(filter(is_index, reversed(path)), "") == "0" for path in paths):
        yield "first"
    elif len(others) != 1:
        yield from _ancestors(class_)


def _ancestors(class_: Class) -> Iterable[str]:
    """The modules that all its members lie in, the innermost first."""
    first, *others = (_words(member.instance.module.path)[:-1] for member in class_.members)
    shared = [word for word in first if all(word in words for words in others)]
    return [word for word in reversed(shared) if word not in _VAGUE]


def _own_classes(class_: Class) -> Iterable[str]:
    return [entry.name for entry in class_.first.entries if entry.made.instances()]


def _parts(class_: Class) -> Iterable[str]:
    return [e.name for e in class_.first.entries if e.kind == "module" and len(e.name) < 16]


def _traits(class_: Class) -> Iterable[str]:
    body = class_.first.forward.body if class_.first.forward else []
    called = (getattr(node, "attr", "") for statement in body for node in ast.walk(statement))
    return [_TRAITS[name] for name in called if name in _TRAITS]


def _joined(word: str, name: str) -> str:
    """`name` after the parts of `word` that it does not have already."""
    parts = re.findall("[A-Z][a-z]*|[0-9]+", _capitalized(word))
    joined = "".join(part for part in parts if part.rstrip("s") not in name) + name
    return joined if joined[0].isalpha() else name


def _capitalized(word: str) -> str:
    return "".join(part[:1].upper() + part[1:] for part in word.split("_"))
