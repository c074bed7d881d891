"""Matching what a caller passes against a graph's inputs."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport.core.graph import Value
from irimport.ir import DType, Expr, IRValue, MapType, OptionalType, SequenceType, TensorType, Type
from irimport.ir.errors import InputError
from irimport.ir.polynomial import declared_name
from irimport.ir.quotes import listed, quoted
from irimport.ir.tensors import as_array
from irimport.ir.types import shape_text
from irimport.targets.runtime import TensorKind


def in_order(
    formals: Sequence[IRValue], args: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """One argument for each input, from those given by position and by name."""
    if len(args) == len(formals) and not named:
        return list(args)
    names = [formal.name for formal in formals]
    expected = f"the model's inputs are {listed(names) or 'none'}"
    if len(args) > len(formals):
        raise InputError(f"{len(args)} inputs were given, but {expected}")
    given = dict(zip(names, args, strict=False))
    for name, argument in named.items():
        if name not in names:
            raise InputError(f"there is no input {quoted(name)}: {expected}. {_hint(name, names)}")
        if name in given:
            raise InputError(f"input {quoted(name)} was given twice")
        given[name] = argument
    required = (formal.name for formal in formals if not isinstance(formal.type, OptionalType))
    if missing := [name for name in required if name not in given]:
        first, *others = missing
        rest = f", as well as {listed(others)}" if others else f": {expected}"
        raise InputError(f"input {quoted(first)} is missing{rest}")
    return [given.get(name) for name in names]


def _hint(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
    guess = f"Did you mean {quoted(close[0])}? " if close else ""
    return f"{guess}To feed an initializer, convert with as_inputs=[{quoted(name)}], or --as-input"


def map_tensors(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A run-time value of any type, with `convert` applied to each tensor in it."""
    if isinstance(value, list):
        return [map_tensors(item, convert) for item in value]
    return value if value is None or isinstance(value, dict) else convert(value)


def unshared(outputs: Iterable[Any], given: Iterable[Any]) -> list[Any]:
    """`outputs` as the caller's to change: no array or map shares memory with another, or `given`.

    A framework's own tensors are left as they are.
    """
    taken: set[int] = set()
    for value in given:
        taken.update(map(id, value) if isinstance(value, list | tuple) else (id(value),))

    def own(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(own, value))
        if isinstance(value, dict):
            return {key: own(item) for key, item in value.items()}
        if type(value) is not np.ndarray:
            return value
        if value.base is not None or not value.flags.writeable or id(value) in taken:
            return value.copy()
        taken.add(id(value))
        return value

    return list(map(own, outputs))


def checked_inputs(
    target: TensorKind, formals: Sequence[Value], /, *args: Any, **named: Any
) -> list[Any]:
    """The arguments of a call, in the order of a graph's inputs and as the target's tensors.

    Raises:
        InputError: For a wrong name, dtype or shape, or two sizes of one dimension.
    """
    return InputChecker(target).check_call(formals, args, named)


class InputChecker:
    """Checks the arguments of one call, and learns the size of each symbol from them."""

    def __init__(self, target: TensorKind) -> None:
        self.sizes: dict[str, int] = {}
        self._target = target
        self._origins: dict[str, str] = {}

    def check_call(
        self, formals: Sequence[Value], args: Sequence[Any], named: Mapping[str, Any]
    ) -> list[Any]:
        """The checked value of each input, from those given by position and by name."""
        pairs = zip(formals, in_order(formals, args, named), strict=True)
        return [self.check(formal.name, formal.type, given) for formal, given in pairs]

    def check(self, name: str, type_: Type, argument: Any) -> Any:
        """`argument` as the target's run-time value of `type_`."""
        if isinstance(type_, OptionalType):
            return None if argument is None else self.check(name, type_.element, argument)
        if isinstance(type_, SequenceType) and isinstance(argument, list | tuple):
            return [self.check(name, type_.element, item) for item in argument]
        if isinstance(type_, MapType) and isinstance(argument, Mapping):
            return dict(argument)
        if not isinstance(type_, TensorType) or argument is None:
            raise InputError(f"input {quoted(name)} must be {type_}, not {type(argument).__name__}")
        tensor = self._tensor(name, type_.dtype, argument)
        if type_.shape is not None:
            self._check_shape(name, type_, tuple(tensor.shape))
        return tensor

    def _tensor(self, name: str, dtype: DType, argument: Any) -> Any:
        try:
            if not hasattr(argument, "dtype"):
                argument = _from_python(argument, dtype)
            is_numpy = isinstance(argument, np.ndarray | np.generic)
            if is_numpy:
                argument = as_array(argument)
            found = (
                DType.from_numpy(argument.dtype) if is_numpy else self._target.dtype_of(argument)
            )
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"input {quoted(name)} is not a tensor of {dtype}: {error}") from error
        needed = dtype if is_numpy else self._target.carrier(dtype)
        if found is not needed:
            raise InputError(f"input {quoted(name)} is {found}, but must be {needed}: cast it")
        return self._target.from_numpy(argument) if is_numpy else argument

    def _check_shape(self, name: str, type_: TensorType, shape: tuple[int, ...]) -> None:
        declared = type_.shape or ()
        pairs = list(zip(declared, shape, strict=False))
        if len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in pairs):
            raise InputError(
                f"input {quoted(name)} has shape {shape_text(shape)}, "
                f"but the model needs {shape_text(declared)}"
            )
        for dim, size in pairs:
            if isinstance(dim, Expr) and (symbol := dim.name) is not None:
                origin = self._origins.setdefault(symbol, name)
                if self.sizes.setdefault(symbol, size) != size:
                    given = declared_name(symbol)
                    raise InputError(
                        f"dimension {dim} is {size} in input {quoted(name)}, "
                        f"but {self.sizes[symbol]} in input {quoted(origin)}. If the model lets "
                        "them differ, as by broadcasting, convert the source file with "
                        f"dims={{{quoted(given)}: None}}, or --dim {quoted(f'{given}=?')}, "
                        "or with shapes that name them apart"
                    )


def _from_python(data: Any, dtype: DType) -> Any:
    """Numbers and lists have no dtype of their own: they take the model's, if they fit it."""
    array = as_array(data)
    fits = "O" if dtype is DType.STRING else "b" if dtype is DType.BOOL else "iu"
    if array.size == 0 or array.dtype.kind in (fits + "f" * dtype.is_float):
        return as_array(data, dtype)
    return array
