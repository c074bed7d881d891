"""A rule: which nodes it covers, what it calls for them, and where each argument comes from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from irimport.core.op import Op
from irimport.core.signature import Signature
from irimport.ir.quotes import qualified
from irimport.rules.conversions import Conversions
from irimport.rules.formulas.syntax import Formula


@attrs.frozen
class SameAs:
    """What a rule maps to that treats its nodes as those of another operator.

    Attributes:
        opset: The version of that operator's domain; None for the one that the model imports.
    """

    operator: str
    opset: int | None


@attrs.frozen(eq=False)
class Rule:
    """A mapping of one operator, for its versions from `since` to `until`.

    Attributes:
        to: The op of a declarative rule, the function of a function rule, or another operator.
        bindings: For an operand or parameter of `to`, a `Binding`, a `Formula` or a fixed value.
        context: The parameter of `to` that takes the `NodeContext`, if there is one.
        ignore: The attributes and inputs that the rule knowingly leaves unread.
        override: Whether the rule is meant to replace a built-in one.
        schemaless: Whether the operator has no schema, although its domain is a standard one.
        location: Where it is defined, as "file:line".
        when: The condition under which it applies, if there is one.
        partial: Whether it is for only some nodes, so that another may cover the same versions.
    """

    domain: str
    op_type: str
    since: int
    until: int | None
    to: Callable[..., Any] | SameAs
    signature: Signature
    bindings: Mapping[str, Any]
    context: str | None
    ignore: frozenset[str | int]
    override: bool
    schemaless: bool
    conversions: Conversions
    location: str
    when: Formula | None = None
    partial: bool = False

    @property
    def operator(self) -> str:
        """The op type, after its domain if it has one."""
        return qualified(self.domain, self.op_type)

    @property
    def name(self) -> str:
        """The name of the op or function that the rule calls."""
        if isinstance(self.to, SameAs):
            return f"same_as {self.to.operator}"
        return self.to.full_name if isinstance(self.to, Op) else self.to.__name__

    def covers(self, version: int) -> bool:
        """Whether the rule is for this version of its operator."""
        return self.since <= version and (self.until is None or version <= self.until)

    def __str__(self) -> str:
        return f"rule {self.name} for {self.operator} ({self.location})"
