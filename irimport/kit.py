"""For a framework that builds graphs or layers: docs/targets.md."""

from irimport.targets.inputs import checked_inputs
from irimport.targets.module_walker import ModuleWalker
from irimport.targets.walk import Walk
from irimport.targets.walker import Walker

__all__ = ["ModuleWalker", "Walk", "Walker", "checked_inputs"]
