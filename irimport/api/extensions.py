"""Gathering the target, the rules and the source format of one conversion."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable
from typing import TypeAlias

from irimport import plugins
from irimport.api.load import ModelSource, known_format, load_among
from irimport.exporter import Exporter
from irimport.ir import IRModel, SourceFormat
from irimport.ir.errors import PluginError
from irimport.passes.definition import Pass
from irimport.rules import RuleSet, load_rules
from irimport.rules.lookup import Lookup, RuleLayers
from irimport.targets import Target
from irimport.targets.files import SUFFIXES, load_target

Rules: TypeAlias = RuleSet | str | os.PathLike[str] | Iterable[RuleSet | str | os.PathLike[str]]
"""Rule sets, or the .py and .toml files that hold them."""

TargetLike: TypeAlias = Target | str | os.PathLike[str]
"""A target, the name of an installed one, or the .py or .toml file that defines it."""


def find_target(target: TargetLike) -> Target:
    """The target itself, the installed one of that name, or the one in that file."""
    if not isinstance(target, str | os.PathLike):
        return target
    name = os.fspath(target)
    is_file = name != target or name.lower().endswith(SUFFIXES) or os.path.isfile(name)  # noqa: PTH113
    if is_file and name not in plugins.installed("targets"):
        return load_target(name)
    found: Target = plugins.load_plugin("targets", name, Target)
    return found


def rule_sets(rules: Rules, formats: Iterable[SourceFormat] = ()) -> list[RuleSet]:
    """`rules` as a list, with files read. TOML may name one of `formats`, or of the other sets'."""
    given = [rules] if isinstance(rules, RuleSet | str | os.PathLike) else list(rules)
    read = [
        load_rules(item) if not isinstance(item, RuleSet) and not _is_toml(item) else item
        for item in given
    ]
    known = [*formats, *(item.format for item in read if isinstance(item, RuleSet))]
    return [item if isinstance(item, RuleSet) else load_rules(item, formats=known) for item in read]


def _is_toml(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".toml")


def load_with_rules(
    source: ModelSource, rules: Rules, targets: Iterable[Target | None] = ()
) -> tuple[IRModel, list[RuleSet]]:
    """A model, and `rules` as a list. They and the targets' rules may bring its format along."""
    formats = [target.rules.format for target in targets if target and target.rules]
    if isinstance(source, IRModel) and (own := known_format(source)):
        formats.append(own)
    sets = rule_sets(rules, formats)
    return load_among(source, [*(each.format for each in sets), *formats]), sets


def rule_layers(format: SourceFormat, rules: Rules, target: Target | None) -> RuleLayers:
    """The caller's rules, the target's, and those that are installed for `format` or for any.

    A package that fails to load is left out with a warning, and named if a rule is then missing.
    """
    installed, broken = [], []
    for group in (f"rules.{format.name}", "rules"):
        for name in plugins.installed(group):
            try:
                installed.append(plugins.load_plugin(group, name, RuleSet))
            except PluginError as error:
                warnings.warn(str(error), RuntimeWarning, stacklevel=1)
                broken.append(str(error))
    own = [target.rules] if target and target.rules else []
    return RuleLayers(rule_sets(rules, [format]), own, installed, broken)


def lookup_for(model: IRModel, rules: Rules = (), target: Target | None = None) -> Lookup:
    """What decides how the nodes of `model` are imported. Rules may bring its format along."""
    model, sets = load_with_rules(model, rules, [target])
    format = known_format(model) or installed_format(model.format)
    return Lookup(format, rule_layers(format, sets, target), model.functions)


def installed_format(name: str) -> SourceFormat:
    """The installed format of that name, or else the one that an installed rule set brings."""
    if name not in plugins.installed("sources"):
        for plugin in plugins.installed("rules"):
            with contextlib.suppress(PluginError):
                rules: RuleSet = plugins.load_plugin("rules", plugin, RuleSet)
                if rules.format.name == name:
                    return rules.format
    return plugins.source_format(name)


def passes_of(sets: Iterable[RuleSet]) -> dict[str, Pass]:
    """The passes that the files of `sets` define, by name. The earlier file wins."""
    defined = (each for rules in reversed([*sets]) for each in rules._plugins)
    return {each.name: each for each in defined if isinstance(each, Pass)}


def exporters_of(sets: Iterable[RuleSet]) -> list[Exporter]:
    """The exporters that the files of `sets` define."""
    return [each for rules in sets for each in rules._plugins if isinstance(each, Exporter)]


def chosen_format(format: str | SourceFormat | None, sets: Iterable[RuleSet]) -> SourceFormat:
    """The format that is named, or else that of the first set that has rules, or the default."""
    if isinstance(format, SourceFormat):
        return format
    brought = (rules.format for rules in sets if any(rules) and format in (None, rules.format.name))
    return next(brought, None) or installed_format(format or plugins.DEFAULT_FORMAT)
