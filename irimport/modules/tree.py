"""The module tree, as data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.ir import Dim

Path: TypeAlias = tuple[str, ...]
"""The attributes that lead from the model to a module or a weight: identifiers and indices."""

Argument: TypeAlias = Value | tuple[Value, ...]
"""A value, or a list of values that a loop takes or gives one by one, such as a decoder's cache."""


@attrs.frozen(eq=False)
class Call:
    """A call of the module or layer at `path`, on `inputs` and then on `sizes`."""

    path: Path
    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    sizes: Sequence[Dim] = ()


@attrs.frozen(eq=False)
class Control:
    """An `if` or `while` node. `blocks` stand for its subgraphs, and read outer values."""

    node: CoreNode
    blocks: Sequence[Function]


@attrs.frozen(eq=False)
class Repeat:
    """Steps that repeat for the items of lists of modules. `unrolled` is the same without a loop.

    Attributes:
        body: One iteration. It takes the state and an item of each of `items`, and gives the next
            state and an item of each of `collected`.
        callees: For a module that `body` calls, the one that each iteration calls in its place.
            A module that all iterations call is left out.
        state: The state before the first iteration.
        results: The state after the last.
    """

    unrolled: Sequence[CoreNode | Call]
    body: Function
    callees: Mapping[Path, Sequence[Path]]
    state: Sequence[Value]
    results: Sequence[Value]
    items: Sequence[tuple[Value, ...]]
    collected: Sequence[tuple[Value, ...]]

    @property
    def count(self) -> int:
        """The number of iterations."""
        return len(self.unrolled) // len(self.body.steps)


Step: TypeAlias = CoreNode | Call | Control | Repeat


@attrs.frozen(eq=False)
class Function:
    """Steps in running order. They also read constants, and the weights inside their module.

    Attributes:
        sizes: The dimensions that it is passed, since it cannot measure them on its tensors.
    """

    inputs: Sequence[Argument]
    steps: Sequence[Step]
    outputs: Sequence[Argument]
    sizes: Sequence[Dim] = ()


@attrs.frozen(eq=False)
class Layer:
    """A module that is one op.

    Attributes:
        node: Its first call, which has the op and its parameters.
        weights: Its stored operands, by the names that checkpoints give them, such as "weight",
            "bias" and "running_mean". It is called with the other operands that are present.
    """

    path: Path
    node: CoreNode
    weights: Mapping[str, Value]


@attrs.frozen(eq=False)
class Module:
    """A module with submodules or code of its own.

    Attributes:
        class_name: What the file calls its class, if it tells.
        children: Its submodules, in running order.
        weights: Those that it holds outside of layers.
        forward: None for a module that only holds others, such as a list.
        is_chain: Whether it is a list whose `forward` passes one value through all its items.
    """

    path: Path
    class_name: str
    children: Mapping[str, Module | Layer]
    weights: Mapping[str, Value]
    forward: Function | None
    is_chain: bool = False

    def walk(self) -> Iterator[Module | Layer]:
        """Itself, then every module and layer inside it."""
        yield self
        for child in self.children.values():
            yield from child.walk() if isinstance(child, Module) else [child]


@attrs.frozen(eq=False)
class ModuleTree:
    """A model as modules. `tree[path]` is the one at a path, and `tree[()]` the model.

    Attributes:
        graph: The graph whose nodes and values the functions hold.
        lists: For each module that is a list, its indices. A few may be missing.
        paths: Where each weight lies. One that has several paths is tied.
        series: Inputs or outputs of the model that come one for each item of a list.
    """

    graph: CoreGraph
    modules: Mapping[Path, Module | Layer]
    lists: Mapping[Path, Sequence[int]]
    paths: Mapping[Value, Sequence[Path]]
    series: Sequence[tuple[Value, ...]] = ()

    def __getitem__(self, path: Path) -> Module | Layer:
        return self.modules[path]


def values_in(arguments: Iterable[Argument | None]) -> list[Value]:
    """The values that are present among `arguments`, with each list taken apart."""
    lists = ([each] if isinstance(each, Value) else each or () for each in arguments)
    return [value for each in lists for value in each]


def is_index(word: str) -> bool:
    """Whether a word of a path is an index of a list."""
    return word.isdigit() and len(word) < 5 and word == str(int(word))


def prefixes(path: Path) -> list[Path]:
    """`path` and the modules around it, the outermost first and the model left out."""
    return [path[: length + 1] for length in range(len(path))]
