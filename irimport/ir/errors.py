"""Every error that irimport raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from irimport.ir.quotes import qualified, quoted


class IRImportError(Exception):
    """The base class of all of irimport's errors."""


class FileError(IRImportError):
    """A file is missing, damaged, of another format, or cannot be written."""


class InvalidModelError(IRImportError):
    """A model breaks the rules of its format."""


class OperandError(InvalidModelError):
    """An op cannot apply to operands of these types, shapes or values.

    Inside a branch it is no fault of the model, which may never take that branch: there it is
    raised at run time, if the branch is taken.
    """


class LimitError(IRImportError):
    """A model exceeds one of the limits that bound the work spent on untrusted files."""


class RuleError(IRImportError):
    """A rule, or the definition of an op, is wrong."""


class PluginError(IRImportError):
    """A target, rule set or source format is unknown, or failed to load."""


class InputError(IRImportError):
    """What was passed does not fit the model: a name, a dtype, a shape or a dimension."""


class RunError(IRImportError):
    """An op failed while a model was running."""


@attrs.frozen
class Refusal:
    """The nodes of one operator that cannot be imported for one reason.

    `missing_op` names the op that the target lacks, where that is the reason. A composite has
    one refusal for each missing primitive of its decomposition, and they read alike.
    """

    domain: str
    op_type: str
    version: int
    count: int
    first_node: str
    reason: str
    missing_op: str = ""

    def __str__(self) -> str:
        op = quoted(qualified(self.domain, self.op_type))[1:-1]
        version = f"version {self.version}" if self.domain else f"opset {self.version}"
        nodes = "1 node," if self.count == 1 else f"{self.count} nodes, first"
        return f"{op} ({version}), {nodes} {quoted(self.first_node)}: {self.reason}"


class UnsupportedError(IRImportError):
    """A valid model needs something that no rule, or the target, provides.

    A rule raises it with a reason; `convert` raises it once, with all `refusals`.
    """

    def __init__(self, message: str, refusals: Iterable[Refusal] = (), advice: str = "") -> None:
        self.refusals = tuple(refusals)
        lines = [message, *dict.fromkeys(map(str, self.refusals)), *filter(None, [advice])]
        super().__init__("\n  ".join(lines))
