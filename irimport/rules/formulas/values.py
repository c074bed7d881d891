"""What formulas compute with: numbers, strings, dimensions, lists, tables and tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from irimport.core.constancy import follows_from_weights
from irimport.core.folding import dims_of
from irimport.core.graph import Value
from irimport.core.signature import Parameter
from irimport.ir import DType, Expr, Kind, dims
from irimport.ir.errors import UnsupportedError

MAX_ITEMS = 4096
"""No list is longer, whatever numbers a model holds."""

_PRECISION = 2.0**-22
"""Files hold float32, so two floats are the same if they agree that far."""


class NoValueError(UnsupportedError):
    """A formula has no value for this node, so what it belongs to does not apply."""


class UndecidedError(NoValueError):
    """Only a run of the model would tell."""


CONSTANTS: Mapping[str, Any] = {
    **{dtype.value: dtype.value for dtype in DType},
    **{"true": True, "false": False, "inf": math.inf, "pi": math.pi},
}
"""The names that every formula knows. An element type is its own name."""

PROPERTIES: Mapping[str, Callable[[Value], Any]] = {
    "shape": lambda x: x.shape,
    "rank": lambda x: x.rank,
    "size": lambda x: x.size,
    "dtype": lambda x: x.dtype.value,
    "is_constant": follows_from_weights,
}


def plain(value: Any) -> Any:
    """`value` without tensors: a small constant or a computed shape gives its elements."""
    if isinstance(value, Value):
        array = dims_of(value) if value.known is None else value.known
        if array is None:
            raise UndecidedError("a tensor in it is not a small constant")
        return plain(array.tolist())
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return value.value if isinstance(value, DType) else value


def present(value: Any) -> Any:
    """`value`, which must not be absent."""
    if value is None:
        raise NoValueError("something in it is absent")
    return value


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal. Raises `UndecidedError` if that depends on open sizes."""
    if a is None or b is None:
        return a is b
    a, b = (plain(x) for x in (_unwrapped(a, b), _unwrapped(b, a)))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and every(lambda pair: same(*pair), zip(a, b, strict=True))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=_PRECISION) or (math.isnan(a) and math.isnan(b))
    if a != b and Expr in (type(a), type(b)):
        if isinstance(a, int | Expr) and isinstance(b, int | Expr) and dims.differ(a, b):
            return False
        raise UndecidedError(f"{a} and {b} may be equal or not")
    return bool(a == b)


def _unwrapped(value: Any, other: Any) -> Any:
    """Beside a number, a constant of one element is that element, whatever its rank."""
    if isinstance(value, Value) and isinstance(other, int | float) and value.known is not None:
        return value.known.item() if value.known.size == 1 else value
    return value


def at_most(a: Any, b: Any) -> bool:
    """Whether `a <= b`. Raises `UndecidedError` if that depends on open sizes."""
    a, b = (plain(present(x)) for x in (_unwrapped(a, b), _unwrapped(b, a)))
    if Expr not in (type(a), type(b)):
        return same(a, b) or bool(a <= b)
    if dims.at_most(a, b) or dims.at_most(b + 1, a):
        return dims.at_most(a, b)
    raise UndecidedError(f"{a} may exceed {b} or not")


def is_true(value: Any) -> bool:
    """What `value` means as a condition."""
    value = plain(_unwrapped(value, 0))
    return not same(value, 0) if isinstance(value, Expr) else bool(value)


def every(test: Callable[[Any], bool], items: Iterable[Any]) -> bool:
    """`all`, where one item that fails outweighs those that cannot be decided."""
    doubt = None
    for item in items:
        try:
            if not test(item):
                return False
        except UndecidedError as error:
            doubt = error
    if doubt is not None:
        raise doubt
    return True


def number(value: Any) -> Any:
    """`value`, which must not be an open size."""
    if isinstance(value, Expr):
        raise UndecidedError(f"the size {value} is open")
    return value


def check_length(length: int) -> None:
    """Raise unless a list may be so long."""
    if length > MAX_ITEMS:
        raise NoValueError(f"a list would have more than {MAX_ITEMS} items")


def _range(*ends: Any) -> tuple[int, ...]:
    numbers = range(*map(number, ends))
    check_length(len(numbers))
    return tuple(numbers)


def _extreme(of_numbers: Callable[..., Any], of_dims: Callable[..., Any]) -> Callable[..., Any]:
    def pick(*items: Any) -> Any:
        items = items[0] if len(items) == 1 else items
        return of_dims(*items) if Expr in map(type, items) else of_numbers(items)

    return pick


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "len": len,
    "range": _range,
    "reversed": lambda items: items[::-1],
    "sorted": lambda items: tuple(sorted(map(number, items))),
    "sum": sum,
    "prod": math.prod,
    "min": _extreme(min, dims.minimum),
    "max": _extreme(max, dims.maximum),
    "all": lambda items: every(is_true, items),
    "any": lambda items: not every(lambda item: not is_true(item), items),
    "abs": lambda x: abs(number(x)),
    "int": lambda x: int(number(x)),
    "float": lambda x: float(number(x)),
    "sqrt": lambda x: math.sqrt(number(x)),
}
"""`sqrt` is a core op too, and is that on a tensor."""

ITEMS: Mapping[Kind, Kind] = {
    Kind.INTS: Kind.INT,
    Kind.FLOATS: Kind.FLOAT,
    Kind.STRINGS: Kind.STRING,
    Kind.DIMS: Kind.DIM,
}
"""The kind of the items of each kind of list."""

_TYPES: Mapping[Kind, Any] = {
    Kind.BOOL: int,
    Kind.INT: int,
    Kind.FLOAT: int | float,
    Kind.DIM: int | Expr,
    Kind.STRING: str,
    Kind.DTYPE: str,
}


def as_parameter(value: Any, parameter: Parameter) -> Any:
    """`value` as `parameter` holds it. Raises `NoValueError` if it cannot, without loss."""
    value, kind = plain(value), parameter.kind
    if value is None and parameter.nullable:
        return None
    items = value if kind in ITEMS and isinstance(value, tuple) else (value,)
    if Expr in map(type, items) and kind not in (Kind.DIM, Kind.DIMS):
        raise UndecidedError(f"{parameter.name} depends on an open size")
    wanted = _TYPES.get(ITEMS.get(kind, kind), object)
    fits = (items is value) == (kind in ITEMS) and all(isinstance(x, wanted) for x in items)
    if not fits or (kind is Kind.BOOL and value not in (0, 1)):
        found = "absent" if value is None else printed(value)
        raise NoValueError(f"{parameter.name} is {kind}, and cannot be {found}")
    try:
        return parameter.check(value)
    except (ValueError, TypeError) as error:
        raise NoValueError(str(error)) from error


def printed(value: Any) -> str:
    """A plain value as a formula would write it."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(printed, value))}]"
    return repr(value) if isinstance(value, str) else str(value)
