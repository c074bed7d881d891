"""What a pickled module holds: plain data, behind the one function `restore`.

Saved modules name that function, so it never moves, and it takes every kind that it ever took.
"""

from __future__ import annotations

import copyreg
import pkgutil
from collections.abc import Mapping
from typing import Any

_HOME = "irimport.targets.torch"
_KINDS: Mapping[str, str] = {
    "FlatModule": f"{_HOME}.flat.module:FlatModule",
    "FxModule": f"{_HOME}.flat.module:FxModule",
    "If": f"{_HOME}.flat.control:If",
    "While": f"{_HOME}.flat.control:While",
    "Mode": f"{_HOME}.flat.mode:Mode",
    "BlockProduct": f"{_HOME}.kernels.blocks:BlockProduct",
    "Seeded": f"{_HOME}.kernels.random:Seeded",
    "Stateful": f"{_HOME}.state:Stateful",
}


def restore(kind: str, data: Mapping[str, Any] | None) -> Any:
    """A module that is yet to get its state. A "generated" one has its code in `data`."""
    if kind == "generated":
        return pkgutil.resolve_name(f"{_HOME}.source.loader:blank")(**data or {})
    class_ = pkgutil.resolve_name(_KINDS[kind])
    return class_() if kind.endswith("Module") else class_.__new__(class_)


def reduced(kind: str, data: Mapping[str, Any] | None, state: Any) -> tuple[Any, ...]:
    """What `__reduce__` gives for a module."""
    return restore, (kind, data), state


def pickled_by_kind(*classes: type) -> None:
    """Have the modules of `classes` pickled so, without a method that generated code would copy."""
    for class_ in classes:
        copyreg.pickle(class_, lambda self: reduced(type(self).__name__, None, self.__getstate__()))
