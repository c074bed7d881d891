"""The module that a built model is, and those of its subgraphs."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import torch
from torch import fx, nn

from irimport.core.graph import Value
from irimport.ir import DType, TensorType
from irimport.ir.errors import RunError
from irimport.targets.inputs import InputChecker, in_order
from irimport.targets.target import Target
from irimport.targets.torch.tracing import ANCHOR, ORIGIN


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


class FxModule(fx.GraphModule):  # type: ignore[misc]
    """An fx graph whose errors name the source node, and that copying and pickling keep whole."""

    def __init__(self, graph: fx.Graph | None = None) -> None:
        super().__init__({}, fx.Graph() if graph is None else graph, type(self).__base__.__name__)  # type: ignore[union-attr]

    def recompile(self) -> Any:
        """Generate `forward` from the graph."""
        code = super().recompile()
        # fx's wrapper prints generated code on errors, and takes inputs called `self` or `obj`.
        del type(self).__call__
        return code

    def __call__(self, /, *args: Any) -> Any:
        """Run the graph."""
        try:
            return nn.Module.__call__(self, *args)
        except (RuntimeError, LookupError, ValueError, ArithmeticError) as error:
            # Callers catch PyTorch's own subclasses, such as the one for lack of memory.
            is_special = type(error).__module__ != "builtins"
            if is_special or not (origin := self._origin_of(error)):
                raise
            raise RunError(f"{origin}: {error}") from error

    def _origin_of(self, error: Exception) -> str:
        """Reading the traceback costs nothing until something fails."""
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


class ImportedModule(FxModule):
    """A model. It takes inputs by position or by name; `forward` is the same without checks."""

    _target: Target
    _inputs: Sequence[Value]

    def expect(self, inputs: Sequence[Value], target: Target) -> None:
        """Set what calls are checked against."""
        self._inputs = [Value(value.type, value.name) for value in inputs]
        self._target = target

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model."""
        if named or len(args) != len(self._inputs):
            args = tuple(in_order(self._inputs, args, self._by_source_name(named)))
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return nn.Module.__call__(self, *args)  # A check would fix the sizes that it saw.
        checker = InputChecker(self._target)
        checked = [self._checked(checker, *pair) for pair in zip(self._inputs, args, strict=True)]
        return super().__call__(*checked)

    def _by_source_name(self, named: dict[str, Any]) -> dict[str, Any]:
        """The names in the signature of `forward` serve too: `torch.export` passes those."""
        sources = [value.name for value in self._inputs]
        if all(name in sources for name in named):
            return named
        pairs = zip(self.graph.find_nodes(op="placeholder"), sources, strict=False)
        aliases = {n.target: s for n, s in pairs if n.target not in sources and s not in named}
        return {aliases.get(name, name): argument for name, argument in named.items()}

    def _checked(self, checker: InputChecker, formal: Value, argument: Any) -> Any:
        if isinstance(argument, fx.Proxy):
            return argument
        type_, anchor = formal.type, getattr(self, ANCHOR)
        is_float32 = isinstance(type_, TensorType) and type_.dtype is DType.FLOAT32
        if is_float32 and anchor.dtype is not torch.float32:  # As after `.double()`.
            type_ = TensorType(self._target.dtype_of(anchor), formal.tensor_type.shape)
        return checker.check(formal.name, type_, argument)
