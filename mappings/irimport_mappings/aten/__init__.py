"""The built-in rules for PyTorch. Every module here that has a `rules` is part of the set."""

from irimport import RuleSet
from irimport_mappings.common.families import families_in

rules = RuleSet("pt2").merged(*families_in(__name__, __path__))
