"""Functions that see, and may replace, the inputs or the outputs of chosen nodes."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from irimport.core.graph import Value
from irimport.ir import IRNode
from irimport.ir.errors import IRImportError, RuleError
from irimport.ir.quotes import qualified

Values: TypeAlias = Sequence[Value | None]
Moment: TypeAlias = Literal["before", "after"]


@attrs.frozen
class Hook:
    """A function for the nodes of `operator` whose name matches `name`. None matches all."""

    moment: Moment
    operator: str | None
    name: str | None
    function: Callable[[IRNode, list[Value | None]], Values | None]

    def matches(self, node: IRNode) -> bool:
        """Whether the hook is for `node`."""
        operator = qualified(node.domain, node.op_type)
        if self.operator not in (None, operator):
            return False
        return self.name in (None, node.label) or fnmatch.fnmatchcase(node.label, self.name or "")

    def __str__(self) -> str:
        return f"hook {getattr(self.function, '__name__', self.function)}"


def run_hooks(hooks: Iterable[Hook], moment: Moment, node: IRNode, values: Values) -> Values:
    """`values` after each hook for this moment and node, in order."""
    for hook in hooks:
        if hook.moment == moment and hook.matches(node):
            try:
                changed = hook.function(node, list(values))
            except IRImportError:
                raise
            except Exception as error:
                raise RuleError(f"{hook} failed: {type(error).__name__}: {error}") from error
            if changed is not None:
                if not isinstance(changed, list | tuple) or len(changed) != len(values):
                    raise RuleError(f"{hook} must return None, or a list of {len(values)} values")
                values = changed
    return values
