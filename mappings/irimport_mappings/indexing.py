"""Operators that read or write elements at given indices."""

from irimport import attr, ops
from irimport_mappings.family import new_family

rules = new_family()

rules.map("Gather", to=ops.gather, axis=attr("axis"))
