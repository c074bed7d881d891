"""Deciding how the nodes of each operator are imported."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport.ir import IRFunction, IRNode, IROpDef, SourceFormat
from irimport.ir.errors import InvalidModelError, RuleError
from irimport.ir.quotes import quoted
from irimport.rules.plan import Plan
from irimport.rules.registry import RuleSet
from irimport.rules.rule import Rule, SameAs


@attrs.frozen
class Missing:
    """Why an operator cannot be imported."""

    reason: str


Handler: TypeAlias = Plan | IRFunction | IROpDef | Missing
"""A rule, a function of the model, or the schema's function body."""


@attrs.frozen
class RuleLayers:
    """The rule sets of one conversion, and why any installed one is `broken`."""

    caller: Sequence[RuleSet] = ()
    target: Sequence[RuleSet] = ()
    installed: Sequence[RuleSet] = ()
    broken: Sequence[str] = ()

    def in_order(self) -> list[RuleSet]:
        """Every set. The earlier one wins."""
        return [*self.caller, *self.target, *self.installed]


class Lookup:
    """Tries the caller's rules, the target's, the model's functions, installed rules, schemas.

    A `Plan` has the next of these as its `otherwise`.
    """

    def __init__(
        self, format: SourceFormat, layers: RuleLayers, functions: Iterable[IRFunction]
    ) -> None:
        ours = (rules for rules in layers.in_order() if rules.format.name == format.name)
        self.hooks = [hook for rules in ours for hook in rules.hooks]
        self.format = format
        self._layers = layers
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._handlers: dict[tuple[str, str, str, int], tuple[Handler, int]] = {}

    def find(self, node: IRNode, opsets: Mapping[str, int]) -> tuple[Handler, int]:
        """How to import `node`, and its version: its own, or else the opset of its domain."""
        domain, version = node.domain, node.version
        if version is None and (version := opsets.get(domain)) is None:
            version = self._only_version(node)
        key = (domain, node.op_type, node.overload if self._functions else "", version)
        if (found := self._handlers.get(key)) is None:
            handler = self._search(*key)
            if isinstance(handler, Rule):
                return self.find_other(handler, opsets)
            found = self._handlers[key] = handler, version
        return found

    def _only_version(self, node: IRNode) -> int:
        """The version of a node whose domain the model does not import, if it can be only one."""
        domain, op_type = node.domain, node.op_type
        versions = {each.version for each in self.format.definitions(domain, op_type)}
        if not versions:
            ours = (r for r in self._layers.in_order() if r.format.name == self.format.name)
            rules = (rule for rules in ours for rule in rules._rules.get((domain, op_type), ()))
            versions = {rule.since for rule in rules}
        if (domain, op_type, node.overload) in self._functions and not versions:
            return 1
        if len(versions) != 1:
            raise InvalidModelError(
                f"node {quoted(node.label)} is of the domain {quoted(domain)}, "
                "for which the model imports no opset"
            )
        return versions.pop()

    def find_other(self, rule: Rule, opsets: Mapping[str, int]) -> tuple[Handler, int]:
        """`find` for the operator that a `same_as` rule names. A function has opsets of its own."""
        assert isinstance(rule.to, SameAs)
        domain, _, op_type = rule.to.operator.rpartition("::")
        version = rule.to.opset or opsets.get(domain)
        if version is None:
            return Missing(f"{rule} needs an `opset`, since the model imports none for it"), 1
        key = (domain, op_type, "", version)
        if key not in self._handlers:
            handler = self._search(*key)
            if isinstance(handler, Rule):
                raise RuleError(f"{rule} leads to {handler}: name the operator itself")
            self._handlers[key] = handler, version
        return self._handlers[key]

    def _search(self, domain: str, op_type: str, overload: str, opset: int) -> Handler | Rule:
        """The handler, or else a `same_as` rule."""
        newest = self.format.newest_opset(domain)
        if newest is not None and opset > newest:
            return Missing(
                f"the newest opset known is {newest}. Upgrade irimport and {self.format.name}, "
                "or export the model at an older opset"
            )
        newest = self.format.newest_version(domain, op_type)
        if newest is not None and opset > newest:
            return Missing(f"the newest version known is {newest}. Upgrade irimport")
        definition = self.format.definition(domain, op_type, opset)
        versions = self.format.definitions(domain, op_type)
        function = self._functions.get((domain, op_type, overload))
        is_too_early = bool(versions) and definition is None

        def matching(sets: Iterable[RuleSet]) -> list[Rule]:
            version = definition.version if definition else opset
            ours = (rules for rules in sets if rules.format.name == self.format.name)
            found = (rule for rules in ours for rule in rules._covering(domain, op_type, version))
            return [rule for rule in found if rule.schemaless or not is_too_early]

        own, installed = matching(self._layers.caller), matching(self._layers.installed)
        installed.sort(key=lambda rule: not (rule.override or rule.partial))
        for winner, loser in itertools.pairwise([*own, *installed]):
            if not (winner.override or winner.partial):
                raise RuleError(
                    f"{winner} would replace {loser}: say override=True if that is meant"
                )
        direct = matching(self._layers.target)
        plans: list[Plan] = []
        last: Handler | Rule | None = function
        for rule in [*own, *direct, *([] if function else installed)]:
            if isinstance(rule.to, SameAs):
                last = rule
                break
            plan = Plan(rule, definition)
            plan.check_all_is_read()
            plan.is_direct |= rule in direct
            if rule in installed and not (rule.override or rule.partial):
                last = plan
                break
            plans.append(plan)
        if last is None and definition and definition.has_body:
            last = definition
        for plan in reversed(plans):
            plan.otherwise, last = last, plan
        if last is not None:
            return last
        if is_too_early:
            return Missing(f"the operator exists from opset {versions[0].version} on")
        advice = f". {definition.advice}" if definition and definition.advice else ""
        reason = f"no rule. Add one: docs/mappings.md{advice}"
        return Missing(". Also, ".join([reason, *self._layers.broken]))
