"""Calling a built module: inputs by their names and checked, and errors that say where."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import torch
from torch import fx, nn

from irimport.core.graph import CoreGraph, Value
from irimport.ir import OptionalType, SequenceType, TensorType, Type
from irimport.ir.errors import RunError
from irimport.ir.json_types import decode_type, encode_type
from irimport.targets.inputs import InputChecker, in_order
from irimport.targets.torch import tensors
from irimport.targets.torch.anchors import ANCHORS, followed_types
from irimport.targets.torch.mixed_precision import is_autocast, read_only_wide
from irimport.targets.torch.tensors import TORCH_DTYPES
from irimport.targets.torch.torchscript_export import Tracing


class Explained:
    """A mixin for a module, which turns what its code raises into a `RunError`."""

    def __call__(self, /, *args: Any) -> Any:
        """Run the module."""
        try:
            return nn.Module.__call__(self, *args)
        except (RuntimeError, LookupError, ValueError, ArithmeticError) as error:
            # Callers catch PyTorch's own subclasses, such as the one for lack of memory.
            is_special = type(error).__module__ != "builtins"
            if is_special or not (origin := self._origin_of(error)):
                raise
            raise RunError(f"{origin}: {error}") from error

    def _origin_of(self, error: Exception) -> str:
        """Where `error` arose. Reading the traceback costs nothing until something fails."""
        raise NotImplementedError


class Checked(Explained):
    """A mixin for a model. It takes inputs by position or by name; `forward` checks nothing."""

    _inputs: Sequence[Value]
    _float_types: dict[torch.dtype, torch.dtype]
    _may_be_wide: list[str]

    def expect(self, graph: CoreGraph) -> None:
        """Set what calls are checked against, from the graph that was recorded."""
        self._inputs = [Value(value.type, value.name) for value in graph.inputs]
        self._float_types = {dtype: dtype for dtype in followed_types(graph)}
        self._may_be_wide = sorted(value.name for value in read_only_wide(graph))

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Float inputs follow the module's type."""
        self._float_types = {
            named: fn(torch.empty(0, dtype=held, device="cpu")).dtype
            for named, held in self._float_types.items()
        }
        return super()._apply(fn, recurse)  # type: ignore[misc]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model."""
        if named or len(args) != len(self._inputs):
            args = tuple(in_order(self._inputs, args, self._by_source_name(named)))
        # A check would fix the sizes that it saw.
        if torch.compiler.is_compiling():
            return nn.Module.__call__(self, *args)
        if torch.jit.is_tracing():
            with Tracing():
                return nn.Module.__call__(self, *args)
        checker = InputChecker(tensors)
        checked = [self._checked(checker, *pair) for pair in zip(self._inputs, args, strict=True)]
        return super().__call__(*checked)

    def __getstate__(self) -> dict[str, Any]:
        """The inputs are pickled as plain data."""
        inputs = [(value.name, encode_type(value.type)) for value in self._inputs]
        return super().__getstate__() | {"_inputs": inputs}  # type: ignore[operator]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first releases pickled values and their target, and read types off anchors."""
        buffers = state["_buffers"]
        types = {dtype: buffers[name].dtype for dtype, name in ANCHORS.items() if name in buffers}
        state = {"_float_types": types, "_may_be_wide": []} | state
        inputs = [
            each if isinstance(each, Value) else Value(decode_type(each[1]), each[0])
            for each in state["_inputs"]
        ]
        state = {key: held for key, held in state.items() if key != "_target"}
        super().__setstate__(state | {"_inputs": [Value(v.type, v.name) for v in inputs]})  # type: ignore[misc]

    def _parameter_names(self) -> Sequence[str]:
        """What `forward` calls the inputs."""
        raise NotImplementedError

    def _by_source_name(self, named: dict[str, Any]) -> dict[str, Any]:
        """The names in the signature of `forward` serve too: `torch.export` passes those."""
        sources = [value.name for value in self._inputs]
        if all(name in sources for name in named):
            return named
        pairs = zip(self._parameter_names(), sources, strict=False)
        aliases = {own: s for own, s in pairs if own not in sources and s not in named}
        return {aliases.get(name, name): argument for name, argument in named.items()}

    def _checked(self, checker: InputChecker, formal: Value, argument: Any) -> Any:
        if isinstance(argument, fx.Proxy):
            return argument
        return checker.check(formal.name, self._type_now(formal, formal.type, argument), argument)

    def _type_now(self, formal: Value, type_: Type, argument: Any) -> Type:
        """`type_` after `.half()` or its kin. Under autocast any float will do."""
        if isinstance(type_, SequenceType | OptionalType):
            return attrs.evolve(type_, element=self._type_now(formal, type_.element, argument))
        named = TORCH_DTYPES[type_.dtype] if isinstance(type_, TensorType) else None
        if named not in self._float_types or type_.dtype in tensors.CARRIERS:  # type: ignore[union-attr]
            return type_
        held, given = self._float_types[named], getattr(argument, "dtype", None)
        if given is not held and isinstance(argument, torch.Tensor) and given in ANCHORS:
            is_wide = given is torch.float32 and formal.name in self._may_be_wide
            held = given if is_wide or is_autocast(argument) else held
        return type_ if held is named else attrs.evolve(type_, dtype=tensors.DTYPES[held])  # type: ignore[arg-type]
