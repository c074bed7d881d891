"""An exported program as PyTorch runs it: calls with named arguments, which may write in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from irimport.ir import Dim, DType, IRTensor, Provenance, Scope, TensorType


@attrs.frozen
class Layout:
    """Where a tensor's elements lie in its storage. None is a number that could not be read."""

    strides: Sequence[Dim | None]
    offset: Dim | None


@attrs.define(eq=False)
class Variable:
    """A tensor, or a number that the program computes.

    Attributes:
        type: What the file declares. A number has rank 0.
        number: The value of an integer, in the file's symbols.
    """

    name: str
    type: TensorType | None = None
    layout: Layout | None = None
    is_number: bool = False
    number: Dim | None = None

    @property
    def dtype(self) -> DType | None:
        """The declared type of its elements."""
        return self.type.dtype if self.type else None


@attrs.frozen(eq=False)
class Call:
    """One application of an operator. An argument is a variable, a body, a literal or a list."""

    operator: str
    arguments: Mapping[str, Any]
    results: Sequence[Variable | None] = ()
    name: str = ""
    scope: Sequence[Scope] = ()

    def variables(self) -> Iterator[Variable]:
        """Those among its arguments."""
        for argument in self.arguments.values():
            items = argument if isinstance(argument, list) else [argument]
            yield from (item for item in items if isinstance(item, Variable))

    def reading(self, change: Callable[[Variable], Any]) -> Call:
        """The same call, of what `change` gives for each variable."""

        def changed(item: Any) -> Any:
            if isinstance(item, list):
                return [*map(changed, item)]
            return change(item) if isinstance(item, Variable) else item

        return attrs.evolve(self, arguments={k: changed(v) for k, v in self.arguments.items()})

    def helper(self, operator: str, like: Variable | None = None, /, **arguments: Any) -> Call:
        """A call that serves this one. Its one result is declared as `like` is."""
        result = attrs.evolve(like) if like else Variable(self.name)
        return Call(operator, arguments, [result], self.name, self.scope)

    def refused(self, reason: str) -> Call:
        """What takes the place of a call that cannot be imported, and is reported with the rest."""
        return attrs.evolve(self, operator="pt2::unsupported", arguments={"reason": reason})

    @property
    def result(self) -> Variable:
        """The first one."""
        assert self.results[0] is not None
        return self.results[0]


@attrs.frozen(eq=False)
class Body:
    """Calls between inputs and outputs. It reads no variable of a body around it."""

    inputs: Sequence[Variable]
    calls: Sequence[Call]
    outputs: Sequence[Variable]


@attrs.frozen
class Stored:
    """A parameter, a buffer or a constant."""

    tensor: IRTensor
    provenance: Provenance


@attrs.frozen(eq=False)
class Program:
    """The main body, which also reads what is `stored`.

    Attributes:
        overlapping: The stored tensors that share a part of their memory with another.
        derived: The symbols that the guards fix as sums of others.
    """

    body: Body
    stored: Mapping[Variable, Stored]
    output_names: Sequence[str]
    overlapping: frozenset[Variable]
    derived: Mapping[str, Dim]
