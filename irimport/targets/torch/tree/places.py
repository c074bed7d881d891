"""Where each step, layer and tensor lies in the tree, by what scopes and weight names tell."""

from __future__ import annotations

import collections
import functools
import keyword
import operator
import os
import re
from collections.abc import Iterable, Sequence

from torch import nn

from irimport.ir import Scope
from irimport.ir.scopes import MAX_SCOPE_DEPTH
from irimport.targets.torch.naming import Names, word_of
from irimport.targets.torch.tree.layers import Layer, layer_of
from irimport.targets.torch.tree.steps import CodeBlock, Path, Step, Stored, origins

_TAKEN = frozenset([*dir(nn.Module), "training", "expect"])
_KIND = re.compile(r"_?(weights?|bias|kernel|gamma|beta)$")


def is_number(word: str) -> bool:
    """Whether `word` is an index of a list."""
    return word.isdigit() and len(word) < 5 and word == str(int(word))


@functools.lru_cache(maxsize=4096)
def attribute(text: str) -> str:
    """What a module may call a part of it: an identifier, or an index."""
    word = word_of(text)
    if word[0].isdigit() and not is_number(word):
        return f"n{word}"
    return f"{word}_" if keyword.iskeyword(word) or word in _TAKEN else word


def snake_case(word: str) -> str:
    """`LayerNorm` as `layer_norm`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", word).lower()


def common(paths: Iterable[Path]) -> Path:
    """The innermost module that holds all of `paths`."""
    return tuple(os.path.commonprefix(list(paths)))  # noqa: RUF071


def prefixes(path: Path) -> list[Path]:
    """`path` and the modules around it, the outermost first and the model left out."""
    return [path[: length + 1] for length in range(len(path))]


class Places:
    """Gives each step, layer and stored tensor of a block its path.

    Attributes:
        class_names: What the file calls the class at a path.
        layers: The layers, by path.
        order: The paths of the steps, or of their layers, as they run.
        tensors: The tensors of the `state_dict`, each of which has a home.
    """

    def __init__(self, block: CodeBlock) -> None:
        self.class_names: dict[Path, str] = {}
        self.layers: dict[Path, Layer] = {}
        self._names: dict[Path, Names] = collections.defaultdict(Names)
        self._prefixed: dict[str, Path] = {}
        steps = list(block.walk())
        calls = {step: layer for step in steps if (layer := layer_of(step))}
        self._read_scopes(steps, calls)
        users: dict[Stored, list[Step]] = collections.defaultdict(list)
        for step in [*steps, Step(None, block.outputs, [])]:
            outputs = [output for inner in step.blocks for output in inner.outputs]
            for variable in origins([*step.operands(), *outputs]):
                if isinstance(variable, Stored) and variable.role != "constant":
                    users[variable].append(step)
        held = [stored for layer in calls.values() for stored in layer.tensors.values()]
        self.tensors = list(dict.fromkeys([*held, *users]))
        loose = self.tensors[len(set(held)) :]
        owners = [self._dotted(stored.name)[:-1] for stored in loose]
        self._place_layers(calls, owners, steps)
        for step in steps:
            step.path = self._outside_layers(calls[step].path if step in calls else step.path)
        _fill_gaps(block)
        _return_sums(steps)
        self.order = [calls[step].path if step in calls else step.path for step in steps]
        for step in reversed(steps):
            inner_paths = (inner.path for each in step.blocks for inner in each.steps)
            step.path = common([step.path, *inner_paths])
        taken = {
            prefix for path in (*self.layers, *(s.path for s in steps)) for prefix in prefixes(path)
        }
        taken.update(prefix for owner in owners for prefix in prefixes(owner))
        for stored in loose:
            *owner, leaf = self._dotted(stored.name) or _home(stored, users[stored])
            stored.home = self._free(self._outside_layers(tuple(owner)), leaf, taken)
            taken.add(stored.home)

    def _read_scopes(self, steps: Sequence[Step], calls: dict[Step, Layer]) -> None:
        """A scope leaves out the modules that were not called, which a weight's name has."""
        scope_path = functools.cache(self._scope_path)
        for step in steps:
            step.path = scope_path(step.source.scope) if step.source else ()
        starts = {step.path[:2] for step in steps}
        roots = {start[0] for start in starts if start}
        self._prefixed = {"".join(s): s for s in starts if "".join(s) not in roots}
        uses = _uses(calls)
        pairs = [
            (step.path, self._dotted(name)[:-1])
            for step, layer in calls.items()
            for name in layer.names
            if uses[name] == 1
        ]
        whole: dict[Path, Path] = {}
        for scope, owner in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
            while scope and owner and scope[-1] == owner[-1]:
                whole.setdefault(scope, owner)
                scope, owner = scope[:-1], owner[:-1]

        def completed(path: Path) -> Path:
            known = next((prefix for prefix in reversed(prefixes(path)) if prefix in whole), ())
            return whole.get(known, ()) + path[len(known) :]

        self.class_names = {completed(path): name for path, name in self.class_names.items()}
        for step in steps:
            step.path = completed(step.path)

    def _dotted(self, name: str) -> Path:
        """The path that a weight's name is, if it is one, as "layer.0.bias" is.

        A tool that puts "a_" before all names makes a scope "a_/fc" of a weight "a_fc.bias".
        """
        *owner, leaf = name.split(".")
        if not (owner and leaf.isidentifier()) or re.search("[/:]", name):
            return ()
        first, *rest = map(attribute, [*owner[:MAX_SCOPE_DEPTH], leaf])
        return (*self._prefixed.get(first, (first,)), *rest)

    def _scope_path(self, scopes: Sequence[Scope]) -> Path:
        path: Path = ()
        for scope in scopes:
            path = (*path, *map(attribute, scope.name.split(".")))[:MAX_SCOPE_DEPTH]
            if scope.class_name:
                self.class_names.setdefault(path, scope.class_name.rpartition(".")[2])
        return path

    def _place_layers(
        self, calls: dict[Step, Layer], owners: Sequence[Path], steps: Sequence[Step]
    ) -> None:
        uses = _uses(calls)
        wishes: dict[Step, Path] = {}
        alike: dict[object, Step] = {}
        for step, layer in list(calls.items()):
            key = layer.class_, repr(layer.arguments), *layer.tensors.values()
            first = alike.setdefault(key, step) if layer.tensors else step
            if first is not step and _is_same_module(first.path, step.path):
                calls[step] = calls[first]
                step.args = [calls[first], *step.args[1:]]
                continue
            # The name of a tied weight tells of one of its layers only.
            named = [self._dotted(n)[:-1] for n in layer.names if uses[n] == 1 or not step.path]
            named = [path for path in named if path]
            is_scope = not named or step.path in (*named, _without_op(named[0], step))
            wishes[step] = step.path if is_scope else named[0]
        claims = collections.Counter(p for path in wishes.values() for p in prefixes(path))
        claims.update(p for path in owners for p in prefixes(path))
        parents = {prefix for step in steps for prefix in prefixes(step.path[:-1])}
        others = collections.Counter(step.path for step in steps if step not in calls)
        taken = {*claims, *parents, *others}
        for step, path in wishes.items():
            layer = calls[step]
            is_own = claims[path] == 1 and path not in parents
            if not is_own or (others[path] and not layer.tensors):
                path = self._free(path, _stem(layer), taken)
            layer.path, self.layers[path] = path, layer
            taken.add(path)
            for name, stored in layer.tensors.items():
                stored.home = stored.home or (*path, name)

    def _free(self, owner: Path, word: str, taken: set[Path]) -> Path:
        word = f"n{word}" if is_number(word := attribute(word)) else word
        return (*owner, self._names[owner].free(word, lambda name: (*owner, name) in taken))

    def _outside_layers(self, path: Path) -> Path:
        return next((prefix[:-1] for prefix in prefixes(path) if prefix in self.layers), path)


def _uses(calls: dict[Step, Layer]) -> collections.Counter[str]:
    """How many layers hold a weight of each name. The two directions of a recurrent one are one."""
    held = {(step.path, name) for step, layer in calls.items() for name in layer.names}
    return collections.Counter(name for _, name in held)


def _without_op(owner: Path, step: Step) -> Path:
    """Some builders put the operator into a weight's name: "q_proj.MatMul.weight"."""
    types = [source.op_type for source in step.source.sources] if step.source else []
    return owner[:-1] if owner[-1] in (t.removesuffix("NBits") for t in types) else owner


def _is_same_module(first: Path, second: Path) -> bool:
    """An exporter calls the second run of `fc` either `fc` again or `fc_1`."""
    return first == second or (
        first[:-1] == second[:-1]
        and bool(first and second)
        and re.sub(r"_\d+$", "", second[-1]) == first[-1]
    )


def _stem(layer: Layer) -> str:
    """What the name of the weight calls its layer, as "fc1_weight" does; or else its kind."""
    for name in layer.names:
        leaf = name.rpartition(".")[2]
        if leaf.isidentifier() and (stem := _KIND.sub("", leaf)) not in ("", leaf):
            return word_of(stem)
    return re.sub(r"\dd$", "", snake_case(layer.class_.__name__))


def _home(stored: Stored, users: Sequence[Step]) -> Path:
    """For a name that is no path. A weight that an exporter has named lies where it is used."""
    if stored.name.isidentifier() and not re.fullmatch(r"val_\d+", stored.name):
        return (stored.name,)
    fallback = "weight" if stored.role == "parameter" else "table"
    return (*common(step.path for step in users), next(iter(stored.hints), fallback))


def _fill_gaps(block: CodeBlock) -> None:
    """Where only weights tell of modules, a step that lies between two of one module joins it."""

    def nearest(steps: Iterable[Step], before: str, after: str) -> dict[Step, Path]:
        paths: dict[object, list[Path]] = collections.defaultdict(list)
        found = {}
        for step in steps:
            ends = {"reads": origins(step.reads()), "results": step.results}
            near = [path for variable in ends[before] for path in paths[variable]]
            if step.path or layer_of(step) or near:
                found[step] = step.path if step.path or layer_of(step) else common(near)
                for variable in ends[after]:
                    paths[variable].append(found[step])
        return found

    for each in block.blocks():
        if any(step.path and not _has_weights(step) for step in each.steps):
            continue
        above = nearest(each.steps, "reads", "results")
        below = nearest(reversed(each.steps), "results", "reads")
        for step in above.keys() & below.keys():
            step.path = common([above[step], below[step]])


def is_sum(step: Step) -> bool:
    """Whether `step` adds two values, as at the end of a skip."""
    return step.target is operator.add and len(step.operands()) == 2


def _return_sums(steps: Sequence[Step]) -> None:
    """An optimizer fuses a layer's last sum into the next layer's norm. It is put back."""
    makers = {result: step for step in steps for result in step.results}
    for step in filter(is_sum, steps):
        paths = [makers[term].path if term in makers else () for term in step.operands()]
        depth = len(common([step.path, *paths]))
        before, own = common(paths)[: depth + 1], step.path[: depth + 1]
        if len(before) == len(own) > depth and is_number(before[-1]) and is_number(own[-1]):
            step.path = before


def _has_weights(step: Step) -> bool:
    operands = step.source.inputs if step.source else ()
    return layer_of(step) is not None or any(v is not None and v.is_weight for v in operands)
