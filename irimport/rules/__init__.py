"""Rules that map a source format's operators onto ops, and the importer that applies them."""

from irimport.rules.bindings import attr, attr_or_input, operand
from irimport.rules.context import NodeContext, Subgraph
from irimport.rules.files import load_rules, save_rules
from irimport.rules.formulas.syntax import formula
from irimport.rules.registry import RuleSet
from irimport.rules.rule import Rule

__all__ = [
    "NodeContext",
    "Rule",
    "RuleSet",
    "Subgraph",
    "attr",
    "attr_or_input",
    "formula",
    "load_rules",
    "operand",
    "save_rules",
]
