"""Einsum."""

from irimport_mappings.common.einsum import einsum
from irimport_mappings.onnx.family import new_family

rules = new_family()
rules.lower("Einsum")(einsum)
