"""The module that a built model is, and those of its subgraphs."""

from __future__ import annotations

import copy
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
from torch import fx

from irimport.targets.torch.calling import Checked, Explained
from irimport.targets.torch.folder import write_folder
from irimport.targets.torch.tracing import ORIGIN


@attrs.frozen
class _Reference:
    """A node as an argument of another, by its name."""

    name: str


class _FlatNode(NamedTuple):
    op: str
    target: Any
    arguments: Any
    name: str
    origin: str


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

    def __reduce__(self) -> tuple[Any, ...]:
        """fx would trace the code anew, which loses the class, the origins and the hooks."""
        nodes = [
            _FlatNode(
                node.op,
                node.target,
                fx.map_arg((node.args, dict(node.kwargs)), lambda n: _Reference(n.name)),
                node.name,
                node.meta.get(ORIGIN, ""),
            )
            for node in self.graph.nodes
        ]
        state = {key: value for key, value in vars(self).items() if key != "_graph"}
        return type(self).__base__, (), (state, nodes)

    def __setstate__(self, pickled: tuple[dict[str, Any], Sequence[_FlatNode]]) -> None:
        state, nodes = pickled
        super().__setstate__(state)
        graph = fx.Graph()
        made: dict[str, fx.Node] = {}
        for flat in nodes:
            args, kwargs = fx.node.map_aggregate(
                flat.arguments, lambda a: made[a.name] if isinstance(a, _Reference) else a
            )
            made[flat.name] = graph.create_node(flat.op, flat.target, args, kwargs, flat.name)
            made[flat.name].meta[ORIGIN] = flat.origin
        self.graph = graph

    def __copy__(self) -> FxModule:
        make, _, (state, nodes) = self.__reduce__()
        twin: FxModule = make()
        owned = {key: copy.copy(state[key]) for key in ("_parameters", "_buffers", "_modules")}
        twin.__setstate__((state | owned, nodes))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> FxModule:
        make, _, (state, nodes) = self.__reduce__()
        twin: FxModule = memo.setdefault(id(self), make())
        twin.__setstate__((copy.deepcopy(state, memo), nodes))
        return twin


Block = FxModule  # Saved modules of the first release name it so.


class ImportedModule(Checked, FxModule):
    """A model as one graph."""

    def _parameter_names(self) -> Sequence[str]:
        return [node.target for node in self.graph.find_nodes(op="placeholder")]
