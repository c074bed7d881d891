"""An output file: the ops that it takes, and how it is written."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from irimport.core.op import CORE_OPS, AnyOp
from irimport.ir import IRModel
from irimport.ops import identity
from irimport.passes.pipeline import PassLike
from irimport.passes.rewrite.pattern import Pattern
from irimport.plugins import Named
from irimport.targets.target import Target
from irimport.targets.walker import STRUCTURAL


class Exporter(Named, abc.ABC):
    """A kind of output. A model is converted for `target`, translated, and written.

    The keyword-only parameters of those three methods are the exporter's options. Each method gets
    those that it names. `progress`, if `write` names it, is told the bytes done and the total.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    """The file endings by which `save` finds it, in lower case."""
    ops: Iterable[AnyOp] | None = None
    """The ops that it takes. Any other is decomposed, or refused. None takes a model as it is."""
    passes: Iterable[PassLike] = ()
    """Passes, or their names, that every model is to go through."""
    patterns: Iterable[Pattern] = ()
    """Rewrites of its own, as a target has them."""

    def target(self) -> Target | None:
        """What the model is converted for. Override it for conditions, lowerings or rules."""
        if self.ops is None and not (self.passes or self.patterns):
            return None
        target = Target(self.name, patterns=self.patterns, passes=self.passes)
        every = CORE_OPS.values()
        variants = (name for op in every for name in op.traits.variants if self.ops is None)
        target.declare(*(every if self.ops is None else self.ops), parameters=variants)
        # A file runs nothing by itself, so it has the structural ops only if it lists them.
        target.declare(*STRUCTURAL - {identity}, when=lambda _: False)
        return target

    def target_for_own(self, model: IRModel) -> Target | None:  # noqa: ARG002
        """What to use in place of `target` for a loaded model that is in this format already.

        Its rules can pass on the operators that mean nothing to any other output.
        """
        return None

    def translate(self, model: Any) -> IRModel:
        """The converted model as `write` is to get it: by default, as it is."""
        return model  # type: ignore[no-any-return]

    def writes_as_is(self, model: IRModel, options: Mapping[str, Any]) -> bool:  # noqa: ARG002
        """Whether `write` can take a loaded model without converting it, given these options."""
        return False

    def remark(self, model: IRModel) -> str:  # noqa: ARG002
        """What the command line is to print about a model that `translate` gave."""
        return ""

    @abc.abstractmethod
    def write(self, model: Any, path: Path) -> None:
        """Store what `translate` gave."""
