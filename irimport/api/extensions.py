"""Gathering the target, the rules and the source format of one conversion."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import TypeAlias

from irimport import plugins
from irimport.ir import IRModel
from irimport.ir.errors import PluginError
from irimport.rules import RuleSet, load_rules
from irimport.rules.lookup import Lookup, RuleLayers
from irimport.targets import Target

Rules: TypeAlias = RuleSet | str | os.PathLike[str] | Iterable[RuleSet | str | os.PathLike[str]]
"""Rule sets, or the .py and .toml files that hold them."""


def find_target(target: str | Target) -> Target:
    """The target itself, or the installed one of that name."""
    found: Target = (
        plugins.load_plugin("targets", target, Target) if isinstance(target, str) else target
    )
    return found


def rule_sets(rules: Rules) -> list[RuleSet]:
    """`rules` as a list, with files read."""
    given = [rules] if isinstance(rules, RuleSet | str | os.PathLike) else rules
    return [item if isinstance(item, RuleSet) else load_rules(item) for item in given]


def rule_layers(rules: Rules, target: Target | None) -> RuleLayers:
    """The caller's rules, the target's, and those of all installed packages.

    A package that fails to load is left out with a warning, and named if a rule is then missing.
    """
    installed, broken = [], []
    for name in plugins.installed("rules"):
        try:
            installed.append(plugins.load_plugin("rules", name, RuleSet))
        except PluginError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)
            broken.append(str(error))
    own = [target.rules] if target and target.rules else []
    return RuleLayers(rule_sets(rules), own, installed, broken)


def lookup_for(model: IRModel, rules: Rules = (), target: Target | None = None) -> Lookup:
    """What decides how the nodes of `model` are imported. Rules may bring its format along."""
    layers = rule_layers(rules, target)
    brought = (each.format for each in layers.in_order() if each.format.name == model.format)
    return Lookup(
        next(brought, None) or plugins.source_format(model.format), layers, model.functions
    )
