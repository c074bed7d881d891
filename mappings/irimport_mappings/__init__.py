"""The built-in rules, written against irimport's public API like anyone's plug-in.

Each format has a package, which loads when a model of that format is met.
"""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """`rules` is the set for ONNX."""
    if name == "rules":
        return importlib.import_module(f"{__name__}.onnx").rules
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
