"""The four functions that take a model from a file to a callable."""

from irimport.api.converting import build, convert
from irimport.api.loading import load
from irimport.api.saving import save

__all__ = ["build", "convert", "load", "save"]
