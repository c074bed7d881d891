"""Gathering the nodes that cannot be imported, so that all are reported at once."""

from __future__ import annotations

from irimport.core.graph import SourceNode, Value
from irimport.ir import DType, TensorType
from irimport.ir.errors import Refusal

REFUSED = Value(TensorType(DType.BOOL))
"""Stands for the outputs of a node that cannot be imported, and for all that depends on them."""


class DependsOnRefusedError(Exception):
    """Leaves a rule whose subgraph holds a node that cannot be imported."""


class Refusals:
    """Source nodes, grouped by operator and reason, and `advice` on what would help the most."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, int, str, str], dict[object, str]] = {}
        self.advice = ""

    def add(
        self, source: SourceNode, reason: str, identity: object = None, missing_op: str = ""
    ) -> None:
        """Record a node, once however often it is met. `identity` tells apart those of one name."""
        key = (source.domain, source.op_type, source.version, reason, missing_op)
        self._groups.setdefault(key, {}).setdefault(identity or source, source.name)

    def summary(self) -> list[Refusal]:
        """One entry for each group, in the order in which they were met."""
        return [
            Refusal(domain, op_type, version, len(nodes), next(iter(nodes.values())), reason, op)
            for (domain, op_type, version, reason, op), nodes in self._groups.items()
        ]
