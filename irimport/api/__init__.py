"""The functions that take a model from a file to a callable, and those that cut it."""

from irimport.api.converting import build, convert
from irimport.api.cutting import extract, merge
from irimport.api.drawing import draw
from irimport.api.loading import load
from irimport.api.partitioning import partition
from irimport.api.saving import save
from irimport.api.simplifying import simplify

__all__ = ["build", "convert", "draw", "extract", "load", "merge", "partition", "save", "simplify"]
