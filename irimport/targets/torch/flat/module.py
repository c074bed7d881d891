"""The module that a built model is, and those of its subgraphs."""

from __future__ import annotations

import copy
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import fx

from irimport.targets.torch.checkpoints.loading import Migrating
from irimport.targets.torch.checks import Checked, Explained
from irimport.targets.torch.flat.folder import write_folder
from irimport.targets.torch.flat.nodes import ORIGIN, graph_of, plain_nodes, saved
from irimport.targets.torch.kept import KeepsTypes
from irimport.targets.torch.pickles import reduced


class FxModule(Explained, fx.GraphModule):  # type: ignore[misc]
    """An fx graph whose errors name the source node, and that copying and pickling keep whole."""

    def __init__(self, graph: fx.Graph | None = None) -> None:
        super().__init__({}, fx.Graph() if graph is None else graph, type(self).__base__.__name__)  # type: ignore[union-attr]

    def recompile(self) -> Any:
        """Generate `forward` from the graph."""
        code = super().recompile()
        # fx's wrapper prints generated code on errors, and takes inputs called `self` or `obj`.
        del type(self).__call__
        return code

    def to_folder(self, folder: str | os.PathLike[str], module_name: str = "FxModule") -> None:
        """Write a package from which `module_name` can be imported. It checks no inputs."""
        write_folder(self, Path(folder), module_name)

    def _origin_of(self, error: Exception) -> str:
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code is type(self).forward.__code__:
                name = self.code.split("\n")[line - 1].split()[0]
                return next(
                    (n.meta.get(ORIGIN, "") for n in self.graph.nodes if n.name == name), ""
                )
        return ""

    def __getstate__(self) -> dict[str, Any]:
        """fx would trace the code anew, which loses the class, the origins and the hooks."""
        state = {key: value for key, value in vars(self).items() if key != "_graph"}
        return state | {"_nodes": plain_nodes(self.graph)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: held for key, held in state.items() if key != "_nodes"})
        self.graph = graph_of(state["_nodes"])

    @property
    def _class(self) -> Any:
        """fx gives each module a subclass of its own."""
        return type(self).__base__

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.__getstate__()
        return reduced(self._class.__name__, None, state | {"_nodes": saved(state["_nodes"])})

    def __copy__(self) -> FxModule:
        state = self.__getstate__()
        owned = {key: copy.copy(state[key]) for key in ("_parameters", "_buffers", "_modules")}
        twin: FxModule = self._class()
        twin.__setstate__(state | owned)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> FxModule:
        twin: FxModule = memo.setdefault(id(self), self._class())
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


class FlatModule(Checked, FxModule, KeepsTypes, Migrating):
    """A model as one graph."""

    def _parameter_names(self) -> Sequence[str]:
        return [node.target for node in self.graph.find_nodes(op="placeholder")]
