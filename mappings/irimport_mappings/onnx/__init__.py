"""The built-in rules for ONNX. Every module here that has a `rules` is part of the set."""

from irimport_mappings.common.families import families_in
from irimport_mappings.onnx.family import new_family

rules = new_family().merged(*families_in(__name__, __path__))
