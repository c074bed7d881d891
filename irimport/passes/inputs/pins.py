"""Fixing or renaming the dimensions of a model's inputs."""

from __future__ import annotations

import collections
import numbers
from collections.abc import Iterable, Mapping, Sequence

import attrs

from irimport.core.graph import Value
from irimport.ir import (
    Dim,
    Expr,
    IRTensor,
    IRValue,
    OptionalType,
    SparseTensorType,
    TensorType,
    Type,
)
from irimport.ir.dims import is_anonymous, symbol
from irimport.ir.errors import InputError
from irimport.ir.polynomial import declared_name, namesake
from irimport.ir.quotes import listed, quoted
from irimport.ir.types import map_dims, shape_text

_MAX_SIZE = 2**63 - 1


@attrs.frozen
class Pins:
    """What a caller says of dimensions, by name, and of the shapes and values of inputs.

    An int is a size, and a string is a new name. None in a shape leaves that dimension as it is,
    and None for a name makes each axis that has it a dimension of its own. If the format
    `resizes` inputs, one whose sizes are all fixed may be given any shape.
    """

    dims: Mapping[str, int | str | None]
    shapes: Mapping[str, Sequence[int | str | None]]
    values: Mapping[str, IRTensor]
    resizes: bool = False

    def __bool__(self) -> bool:
        return bool(self.dims or self.shapes or self.values)

    def __str__(self) -> str:
        said = [f"dimension {quoted(name)} = {size}" for name, size in self.dims.items()]
        said += [f"shape {_text(s)} of input {quoted(name)}" for name, s in self.shapes.items()]
        said += [f"the value of input {quoted(name)}" for name in self.values]
        return " and ".join(said)

    def input_types(self, inputs: Iterable[IRValue], *, apart: bool = True) -> dict[str, Type]:
        """The pinned type of each tensor input. Raises `InputError` if the pins do not fit.

        With `apart`, axes of one name in a source model may be given different sizes or names.
        """
        formals = [v for v in inputs if v.initializer is None]
        types = {v.name: _dense(v.type) for v in formals if v.type}
        # A converted model has relied on the dimensions of one name being equal.
        is_converted = any(isinstance(v, Value) for v in formals)
        if apart and not is_converted:
            types |= self._told_apart(types)
        named = _named_dimensions(types.values())
        pinned: dict[str, tuple[Dim, str]] = {}
        for name, size in self.dims.items():
            if name not in named:
                raise _unknown("dimension", name, named)
            if size is not None:
                pinned[name] = _as_dim(size, f"dimension {quoted(name)}"), "by its name"
            elif is_converted:
                raise InputError(
                    f"a converted model relies on dimension {quoted(name)} being one size: "
                    "convert the source file with this option"
                )
            else:
                types = {key: _without_name(type_, name) for key, type_ in types.items()}
        implied = [(name, tensor.shape) for name, tensor in self.values.items()]
        for name, shape in [*self.shapes.items(), *implied]:
            if name not in types:
                raise _unknown("input", name, types)
            declared = _resizable(types[name], shape) if self.resizes else types[name]
            types[name] = _with_shape(name, declared, shape, pinned)

        numbers_of: dict[Dim | None, int] = {}

        def replace(dim: Dim | None) -> Dim | None:
            renamed = pinned[name][0] if (name := _name_of(dim)) in pinned else dim
            is_apart = isinstance(dim, Expr) and dim.name != name
            # To take the name of a dimension that is given a size is to take that size.
            size = pinned[name][0] if (name := _name_of(renamed)) in pinned else None
            if isinstance(size, int) or not is_apart or not isinstance(renamed, Expr):
                return size if isinstance(size, int) else renamed
            # Sizes that only share a name still do under a new one.
            number = numbers_of.setdefault(dim, len(numbers_of) + 1)
            return dim if name == _name_of(dim) else symbol(namesake(str(name), number))

        return {name: map_dims(t, replace) for name, t in types.items() if _tensor_in(t)}

    def _told_apart(self, types: Mapping[str, Type]) -> dict[str, Type]:
        """The types in which axes of one name, being given different names or sizes, have those."""
        renamed = {
            (name, axis): (old, _as_dim(new, f"axis {axis} of input {quoted(name)}"))
            for name, shape in self.shapes.items()
            if isinstance(type_ := types.get(name), TensorType) and isinstance(shape, Sequence)
            for axis, (old, new) in enumerate(zip(type_.shape or (), shape, strict=False))
            if _name_of(old) and (type(new) is int or (type(new) is str and new.isidentifier()))
        }
        counts = collections.Counter(old for old, _ in set(renamed.values()))
        result: dict[str, Type] = {}
        for (name, axis), (old, new) in renamed.items():
            type_ = result.get(name, types[name])
            if counts[old] > 1 and isinstance(type_, TensorType) and type_.shape:
                shape = [new if i == axis else dim for i, dim in enumerate(type_.shape)]
                result[name] = TensorType(type_.dtype, shape)
        return result


def _without_name(type_: Type, name: str) -> Type:
    return map_dims(type_, lambda dim: None if _name_of(dim) == name else dim)


def _resizable(type_: Type, shape: Sequence[int | str | None]) -> Type:
    """`type_`, open wherever `shape` says something, unless it has open sizes of its own."""
    if not isinstance(type_, TensorType) or type_.shape is None or not isinstance(shape, Sequence):
        return type_
    if not all(isinstance(size, int) for size in type_.shape):
        return type_
    kept = [
        size if given is None else None for size, given in zip(type_.shape, shape, strict=False)
    ]
    return TensorType(type_.dtype, kept if len(shape) == len(type_.shape) else None)


def _with_shape(
    name: str, type_: Type, shape: Sequence[int | str | None], pinned: dict[str, tuple[Dim, str]]
) -> TensorType:
    """`type_` with its unknown dimensions as in `shape`. Its symbols are added to `pinned`."""
    what = f"input {quoted(name)}"
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise InputError(f"the shape of {what} must be a list of dimensions, not {shape!r}")
    clash = f"{what} is given the shape {_text(shape)}, but the model declares {type_}"
    if not isinstance(type_, TensorType):
        raise InputError(clash)
    declared: list[Dim | None] = [None] * len(shape) if type_.shape is None else [*type_.shape]
    if len(declared) != len(shape):
        raise InputError(clash)
    for axis, (old, given) in enumerate(zip(declared, shape, strict=True)):
        if given is None or given == _name_of(old):
            continue
        new = _as_dim(given, f"axis {axis} of {what}")
        if old is None:
            declared[axis] = new
        elif (old_name := _name_of(old)) is not None:
            earlier, origin = pinned.setdefault(old_name, (new, f"in {what}"))
            if earlier != new:
                raise InputError(
                    f"dimension {quoted(old_name)} is given as {earlier} {origin}, "
                    f"but as {new} in {what}"
                )
        elif old != new:
            raise InputError(clash)
    return TensorType(type_.dtype, declared)


def _as_dim(given: object, what: str) -> Dim:
    if isinstance(given, str) and given.isidentifier():
        return symbol(given)
    is_int = isinstance(given, numbers.Integral) and not isinstance(given, bool)
    if is_int and 0 <= (size := int(given)) <= _MAX_SIZE:  # type: ignore[call-overload]
        return size  # type: ignore[no-any-return]
    raise InputError(f"{what} is given as {given!r}, which is neither a size nor a name")


def _name_of(dim: Dim | None) -> str | None:
    return declared_name(dim.name) if isinstance(dim, Expr) and dim.name is not None else None


def _named_dimensions(types: Iterable[Type]) -> list[str]:
    found = [dim for type_ in types if (tensor := _tensor_in(type_)) for dim in tensor.shape or ()]
    return [*dict.fromkeys(name for d in found if (name := _name_of(d)) and not is_anonymous(d))]


def _tensor_in(type_: Type) -> TensorType | None:
    """The items of a sequence are left out: a name may be another size in each of them."""
    inner = type_.element if isinstance(type_, OptionalType) else type_
    return inner if isinstance(inner, TensorType) else None


def _dense(type_: Type) -> Type:
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, SparseTensorType) else type_


def _text(shape: Iterable[int | str | None]) -> str:
    return shape_text(symbol(dim) if isinstance(dim, str) else dim for dim in shape)


def _unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = listed(known)
    have = f"the model's {kind}s are {names}" if names else f"the model names no {kind}"
    return InputError(f"there is no {kind} {quoted(str(name))}: {have}")
