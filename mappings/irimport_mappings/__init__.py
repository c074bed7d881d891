"""The built-in rules for ONNX, written against irimport's public API like anyone's plug-in.

Every module here that has a `rules` is a family of operators, and is part of the set.
"""

import importlib
import pkgutil

from irimport_mappings.family import new_family

_modules = [
    importlib.import_module(m.name) for m in pkgutil.walk_packages(__path__, f"{__name__}.")
]

rules = new_family().merged(*(module.rules for module in _modules if hasattr(module, "rules")))
