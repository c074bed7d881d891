"""Naming classes: as the file does, or else by where their modules lie and what they hold."""

from __future__ import annotations

import ast
import builtins
import collections
import itertools
import os
import re
from collections.abc import Iterable, Sequence

from irimport.ir.names import ascii_word
from irimport.modules.tree import Path, is_index
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.sharing import Class

_WORDS = {"h": "block", "m": "block", "ff": "feed_forward", "self": "self_attention"}
_VAGUE = ("model", "net", "module", "n")
_TOWERS = re.compile("backbone|encoder|decoder|text|vision|audio|down|mid|up(?=_|$)")
_CROSS = re.compile("cross|encoder_attn|attn2|multihead_attn|EncDec")
_TRAITS = {"roll": "shifted", "pad": "padded", "reflect": "padded"}
_KINDS = {
    "Transpose": "transposed",
    "Conv": "conv",
    "Linear": "dense",
    "Norm": "norm",
    "LSTM": "recurrent",
}


def name_classes(classes: Sequence[Class], taken: set[str]) -> None:
    """Name each class. Of those that would have one name, each says what sets it apart."""
    rivals: dict[str, list[Class]] = collections.defaultdict(list)
    for class_ in sorted(classes, key=lambda each: len(each.first.module.path)):
        rivals[_plain_name(class_) if class_.first.module.path else ""].append(class_)
    wishes = {c: wish for name, group in rivals.items() for c, wish in _apart(group, name).items()}
    for class_ in sorted(classes, key=lambda each: len(each.first.module.path)):
        wish, separator = wishes[class_], ""
        if not class_.first.bases:
            wish, separator = "_".join([*dict.fromkeys(_kinds(class_)), "block"]), "_"
        outer = (_joined(word, wish) for word in _ancestors(class_) if not separator)
        numbered = (f"{wish}{separator}{number}" for number in itertools.count(2))
        free = (name for name in itertools.chain([wish], outer, numbered) if name not in taken)
        class_.name = next(free) if class_.first.module.path else "Model"
        taken.add(class_.name)


def _apart(group: Sequence[Class], name: str, level: int = 0) -> dict[Class, str]:
    """`name` for each class, after words that do not hold for all. One may do without any."""
    tests = (_crossings, _towers, _own_classes, _traits, _firsts, _ancestors, _kinds, _parts)
    if len(group) == 1 or level == len(tests):
        return dict.fromkeys(group, name)
    words = {class_: list(tests[level](class_)) for class_ in group}
    common = set.intersection(*map(set, words.values()))
    if tests[level] in (_kinds, _parts):  # These say little, so the commonest class goes without.
        words[max(group, key=_frequency)] = []
    parts: dict[str, list[Class]] = collections.defaultdict(list)
    for class_, own in words.items():
        telling = (_joined(word, name) for word in own if word not in common)
        parts[next((longer for longer in telling if longer != name), name)].append(class_)
    return {
        c: found for n, part in parts.items() for c, found in _apart(part, n, level + 1).items()
    }


def _plain_name(class_: Class) -> str:
    modules = [member.instance.module for member in class_.members]
    told = [_capitalized(ascii_word(m.class_name)) for m in modules if m.class_name]
    paths = [words for module in modules if (words := _words(module.path))]
    ends = collections.Counter(words[-1] for words in paths)
    if told:
        name = collections.Counter(told).most_common(1)[0][0]
    elif not ends or (ends.keys() - {"layer", "block"} and len(ends) > 1):
        stems = [end.rstrip("_0123456789") for end in ends]
        suffix = os.path.commonprefix([stem[::-1] for stem in stems])[::-1]  # noqa: RUF071
        word = suffix if len(set(stems)) == 1 else suffix.rpartition("_")[2]
        if len(word) < 4 or word == "conv":
            is_large = len(class_.first.entries) > 2 and ends
            word = stems[0] if is_large else "_".join([*dict.fromkeys(_kinds(class_)), "layer"])
        name = _capitalized(word)
    elif (word := next(iter(ends))) in _VAGUE or len(word) < 3:
        outer = [each for each in paths[0][:-1] if each not in _VAGUE]
        name = _joined(outer[-1], _capitalized(word)) if outer else "BaseModel"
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


def _frequency(class_: Class) -> int:
    return sum(1 + 2 * member.instance.is_repeated for member in class_.members)


def _crossings(class_: Class) -> Iterable[str]:
    """Attention to another sequence often has the class of that to its own."""
    ends = (member.instance.module.path[-1] for member in class_.members)
    return ["cross"] * all(_CROSS.search(end) for end in ends)


def _towers(class_: Class) -> Iterable[str]:
    """The main parts of the model that all its members lie in, the outermost first."""
    first, *others = (_words(m.instance.module.path) for m in class_.members)
    shared = (word for word in first if all(word in words for words in others))
    return [found[0] for word in shared if (found := _TOWERS.match(word)) and "attn" not in word]


def _firsts(class_: Class) -> Iterable[str]:
    """The first item of a list often differs from the others, as by what it computes for them."""
    paths = [member.instance.module.path for member in class_.members]
    if any(member.instance.is_repeated for member in class_.members):
        return []
    return ["first"] * all({word for word in path if is_index(word)} == {"0"} for path in paths)


def _ancestors(class_: Class) -> Iterable[str]:
    """The modules that all its members lie in, the innermost first."""
    first, *others = (_words(member.instance.module.path)[:-1] for member in class_.members)
    shared = [word for word in first if all(word in words for words in others)]
    return [word for word in reversed(shared) if word not in _VAGUE]


def _own_classes(class_: Class) -> Iterable[str]:
    """A module that is little more than another is named after that."""
    own = [entry.name for entry in class_.first.entries if entry.made.instances()]
    return (
        own if len(own) == 1 and len(class_.first.entries) < 3 and not own[0].endswith("s") else []
    )


def _parts(class_: Class) -> Iterable[str]:
    return [e.name for e in class_.first.entries if e.kind == "module" and len(e.name) < 16]


def _traits(class_: Class) -> Iterable[str]:
    body = class_.first.forward.body if class_.first.forward else []
    called = (syntax.callee_of(node) for statement in body for node in ast.walk(statement))
    return [_TRAITS[name] for name in called if name in _TRAITS]


def _joined(word: str, name: str) -> str:
    """`name` after the parts of `word` that it does not have already."""
    parts = re.findall("[A-Z][a-z]*|[0-9]+", _capitalized(word))
    own = re.findall("[A-Z][a-z]*|[0-9]+", name)
    joined = "".join(part for part in parts if not {part, part.rstrip("s")} & {*own}) + name
    return joined if joined[0].isalpha() else name


def _capitalized(word: str) -> str:
    return "".join(part[:1].upper() + part[1:] for part in word.split("_"))
