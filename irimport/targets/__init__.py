"""Targets: what a framework takes, and how a converted model runs on it."""

from irimport.targets.program import Program
from irimport.targets.target import Target

__all__ = ["Program", "Target"]
