"""The modules of a converted model: its hierarchy, layers, shared modules and repeated blocks.

The tree is plain data and knows no framework. docs/modules.md describes it.
"""

from irimport.modules.layer_ops import channel_prelu, embedding
from irimport.modules.recovery import module_tree
from irimport.modules.recurrent import recurrent
from irimport.modules.report import WeightReport
from irimport.modules.tree import Call, Control, Function, Layer, Module, ModuleTree, Repeat

__all__ = [
    "Call",
    "Control",
    "Function",
    "Layer",
    "Module",
    "ModuleTree",
    "Repeat",
    "WeightReport",
    "channel_prelu",
    "embedding",
    "module_tree",
    "recurrent",
]
