"""Which versions of a format's operators can be imported, and by what."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from irimport.ir import IROpDef, SourceFormat
from irimport.ir.quotes import qualified
from irimport.rules import Rule, RuleSet


@attrs.frozen
class Version:
    """One version of an operator. A custom operator has a `rule` but no `definition`."""

    number: int
    definition: IROpDef | None
    rule: Rule | None

    @property
    def imported_by(self) -> str | None:
        """How its nodes are imported: by "rule", by the schema's "function body", or not at all."""
        if self.rule is not None:
            return "rule"
        return "function body" if self.definition and self.definition.has_body else None


def coverage(format: SourceFormat, sets: Iterable[RuleSet]) -> dict[str, Sequence[Version]]:
    """The versions of every operator that has a schema or a rule. The earlier rule set wins."""
    rules: dict[tuple[str, str], list[Rule]] = {key: [] for key in format.operators()}
    for rule in (rule for each in sets if each.format.name == format.name for rule in each):
        rules.setdefault((rule.domain, rule.op_type), []).append(rule)
    table: dict[str, Sequence[Version]] = {}
    for (domain, op_type), candidates in sorted(rules.items()):
        definitions = {d.version: d for d in format.definitions(domain, op_type)}
        custom = (r.since for r in candidates if r.schemaless or not definitions)
        table[qualified(domain, op_type)] = [
            Version(n, definitions.get(n), next((r for r in candidates if r.covers(n)), None))
            for n in sorted({*definitions, *custom})
        ]
    return table
