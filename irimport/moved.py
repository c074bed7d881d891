"""Where the names are now that released versions wrote into pickled torch modules.

Unpickling imports a module and takes a name from it. So each module that is gone is made anew, with
just those names, when it is asked for.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import pkgutil
import sys
import types
from collections.abc import Mapping
from typing import Any

_TORCH = "irimport.targets.torch"
_OLD = f"{_TORCH}.old_pickles"

MOVED: Mapping[str, Mapping[str, str]] = {
    "irimport.ops.core": {},
    "irimport.ops.core.graph": {"Value": "irimport.core.graph:Value"},
    f"{_TORCH}.control": {name: f"{_TORCH}.flat.control:{name}" for name in ("If", "While")},
    f"{_TORCH}.emitting": {"size_in": f"{_TORCH}.emitter:size_in"},
    f"{_TORCH}.kernels.containers": {
        "container_op": f"{_OLD}:container_op",
        **{
            name: f"{_TORCH}.kernels.sequences:{name}"
            for name in ("chunks", "erased", "inserted", "present", "zipped")
        },
    },
    f"{_TORCH}.kernels.layout": {"count_steps": f"{_TORCH}.kernels.movement:count_steps"},
    f"{_TORCH}.kernels.randomness": {"Seeded": f"{_TORCH}.kernels.random:Seeded"},
    f"{_TORCH}.module": {
        "Block": f"{_OLD}:Block",
        "FxModule": f"{_OLD}:Block",
        "ImportedModule": f"{_OLD}:WholeModel",
        "_FlatNode": f"{_OLD}:Node",
        "_Reference": f"{_OLD}:Reference",
    },
    f"{_TORCH}.sizes": {"sizes_in": f"{_TORCH}.traced_sizes:sizes_in"},
    f"{_TORCH}.stateful": {"StatefulModule": f"{_OLD}:StatefulModel"},
    f"{_TORCH}.tree": {},
    f"{_TORCH}.tree.running": {"restored": f"{_TORCH}.source.loader:blank"},
    f"{_TORCH}.tree.target": {"TORCH_NN": f"{_TORCH}.source.target:TORCH_NN"},
}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return (
            importlib.machinery.ModuleSpec(name, self, is_package=True) if name in MOVED else None
        )

    def exec_module(self, module: types.ModuleType) -> None:
        for name, place in MOVED[module.__name__].items():
            setattr(module, name, pkgutil.resolve_name(place))


sys.meta_path.append(_Finder())
