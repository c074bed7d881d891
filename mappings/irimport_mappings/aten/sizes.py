"""Sizes and other Python numbers, as scalars of bool, int64 or float64; and checks on them."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Literal

from irimport import Dim, DType, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.arithmetic import floor_divide, truncated
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted, promote_types, truth

rules = RuleSet("pt2")

_MAX_DENOMINATOR = 2**16


@lower(rules, "sym_size.int")
def size(x: Value, *, dim: int) -> Value:
    return ops.as_value(ops.as_dims(ops.shape_of(x))[dim])


@lower(rules, "sym_numel")
def numel(x: Value) -> Value:
    return ops.as_value(x.size)


@lower(rules, "sym_stride.int")
def stride(x: Value, *, dim: int) -> Value:
    """The reader refuses a tensor whose elements do not lie in row-major order."""
    later = x.shape[ops.normalize_axis(dim, x.rank) + 1 :]
    return ops.as_value(dims.product(dims.maximum(each, 1) for each in later))


@lower(rules, "sym_storage_offset", ignore=["self"])
def storage_offset() -> Value:
    return ops.constant(0)


@lower(rules, "sym_is_contiguous", ignore=["self"])
def is_contiguous(*, memory_format: str = "contiguous_format") -> Value:
    if memory_format != "contiguous_format":
        raise UnsupportedError(f"a converted model has no memory format such as {memory_format}")
    return ops.constant(True)


@lower(rules, "item _local_scalar_dense prims::item")
def item(x: Value) -> Value:
    wide = DType.FLOAT64 if x.dtype.is_float else DType.INT64 if x.dtype.is_integer else None
    return converted(ops.reshape(x, shape=()), wide)


@lower(rules, "is_nonzero")
def is_nonzero(x: Value) -> Value:
    return truth(ops.reshape(x, shape=()))


@lower(rules, "python::list")
def list_(*items: Value) -> Value:
    return ops.as_value([ops.as_dim(converted(each, DType.INT64)) for each in items])


@lower(rules, "python::sym_sum")
def sum_(*items: Value) -> Value:
    return sum(items, ops.constant(0))


def _ratio(x: Value, depth: int = 8) -> tuple[Dim, Dim] | None:
    """A float64 as a quotient of sizes, if it is that exactly, or is one rounding away from it.

    So `int(height * 0.5)` and `math.ceil(length / 3)` stay expressions of the sizes.
    """
    if x.known is not None:
        exact = Fraction(x.known.item()) if abs(x.known) < 2**32 else None
        is_plain = exact is not None and exact.denominator <= _MAX_DENOMINATOR
        return (exact.numerator, exact.denominator) if exact is not None and is_plain else None
    if ops.is_size(x):
        return ops.as_dim(x), 1
    node = x.producer
    if node is None or not depth or node.op not in (ops.cast, ops.add, ops.sub, ops.mul, ops.div):
        return None
    parts = [each and _ratio(each, depth - 1) for each in node.inputs]
    exact_parts = [each for each in parts if each and _is_power_of_two(each[1])]
    if len(exact_parts) < len(parts) or x.dtype is not DType.FLOAT64:
        return None
    if node.op is ops.cast:
        return exact_parts[0]
    (a, b), (c, d) = exact_parts
    if node.op in (ops.add, ops.sub):
        return a * d + (c * b if node.op is ops.add else -c * b), b * d
    return (a * c, b * d) if node.op is ops.mul else (a * d, b * c)


def _is_power_of_two(dim: Dim) -> bool:
    return isinstance(dim, int) and dim > 0 and dim.bit_count() == 1


def whole_number(x: Value) -> Dim | None:
    """The integer that a float64 is known to hold."""
    ratio = _ratio(x)
    return ratio[0] if ratio and ratio[1] == 1 else None


def floored(x: Value) -> Value:
    """`math.floor`."""
    if ratio := x.dtype.is_float and _ratio(x):
        return ops.as_value(ratio[0] // ratio[1])
    return ops.cast(ops.floor(x) if x.dtype.is_float else x, dtype=DType.INT64)


@lower(rules, "python::floor")
def floor(x: Number) -> Value:
    return floored(x.value)


@lower(rules, "python::ceil")
def ceil(x: Number) -> Value:
    if ratio := _ratio(x.value):
        return ops.as_value(dims.ceil_div(*ratio))
    return ops.cast(ops.ceil(converted(x, DType.FLOAT64)), dtype=DType.INT64)


@lower(rules, "python::trunc python::sym_int")
def trunc(x: Number) -> Value:
    ratio = _ratio(x.value)
    if ratio and all(dims.at_most(0, each) for each in ratio):
        return floored(x.value)
    return ops.cast(truncated(x.value), dtype=DType.INT64)


@lower(rules, "python::round")
def round_(x: Number) -> Value:
    return ops.cast(ops.round_even(converted(x, DType.FLOAT64)), dtype=DType.INT64)


def _function(names: str, function: Callable[..., Value], least: DType = DType.INT64) -> None:
    """Add a function of one or two numbers, which are converted to a type of at least `least`."""

    def rule(a: Number, b: Number | None = None) -> Value:
        given = [each.value for each in (a, b) if each]
        dtype = promote_types(promote_types(given[0].dtype, given[-1].dtype), least)
        return function(*(converted(each, dtype) for each in given))

    rule.__name__ = names.split()[0]
    lower(rules, " ".join(f"python::{name}" for name in names.split()))(rule)


def _on_sizes(
    on_dims: Callable[[Dim, Dim], Dim], on_values: Callable[[Value, Value], Value]
) -> Callable[[Value, Value], Value]:
    def function(a: Value, b: Value) -> Value:
        if all(v.dtype is DType.INT64 and (v.known is not None or ops.is_size(v)) for v in (a, b)):
            return ops.as_value(on_dims(ops.as_dim(a), ops.as_dim(b)))
        return on_values(a, b)

    return function


def _power(a: Value, b: Value) -> Value:
    if ops.is_size(a) and b.known is not None and 0 <= b.known <= 4:
        return ops.as_value(dims.product([ops.as_dim(a)] * int(b.known)))
    return ops.power(a, b)


_function("add", ops.add)
_function("sub", ops.sub)
_function("mul", ops.mul)
_function("neg", ops.neg)
_function("abs", ops.absolute)
_function("pos", lambda x: x)
_function("pow", _power)
_function("floordiv", _on_sizes(operator.floordiv, floor_divide))
_function("mod", _on_sizes(operator.mod, ops.mod))
_function("sym_max", _on_sizes(dims.maximum, ops.maximum))
_function("sym_min", _on_sizes(dims.minimum, ops.minimum))
_function("lshift", ops.shift_left)
_function("rshift", ops.shift_right)
_function("truediv", ops.div, DType.FLOAT64)
_function("sym_float", lambda x: x, DType.FLOAT64)
_function("sym_sqrt _sym_sqrt", ops.sqrt, DType.FLOAT64)
_function("eq", ops.equal, DType.BOOL)
_function("ne", lambda a, b: ~ops.equal(a, b), DType.BOOL)
_function("lt", ops.less)
_function("le", ops.less_equal)
_function("gt", lambda a, b: b < a)
_function("ge", lambda a, b: b <= a)
_function("and_", ops.bit_and, DType.BOOL)
_function("or_", ops.bit_or, DType.BOOL)
_function("sym_not not_", lambda x: ~truth(x), DType.BOOL)


@lower(rules, "python::sym_ite")
def choice(condition: Number, a: Number, b: Number) -> Value:
    return ops.select(truth(condition.value), a.value, b.value)


@lower(rules, "_assert_scalar _assert_async _assert_async.msg")
def assertion(condition: Number | Value, *, assert_msg: str = "an assertion failed") -> tuple[()]:
    ops.require(truth(converted(condition, None)), assert_msg)
    return ()


@lower(rules, "sym_constrain_range sym_constrain_range_for_size")
def constrain_range(x: Number, *, min: int | None = None, max: int | None = None) -> tuple[()]:
    if min is not None:
        ops.require(x.value >= min, f"a size is below {min}")
    if max is not None:
        ops.require(x.value <= max, f"a size is above {max}")
    return ()


@lower(rules, "_assert_tensor_metadata", ignore=["a", "size", "stride", "dtype"])
def assert_metadata() -> tuple[()]:
    """It guards against a change of types after the export, and every type is known here."""
    return ()


@lower(rules, "pt2::guard")
def guard(
    *sizes: Value,
    symbols: Sequence[str],
    left: Dim,
    relation: Literal["==", "!=", ">="],
    right: Dim,
    message: str,
) -> tuple[()]:
    """`sizes` has the value of each of the `symbols` in `left` and `right`."""
    values = dict(zip(symbols, map(ops.as_dim, sizes), strict=True))
    a, b = dims.substitute(left, values), dims.substitute(right, values)
    if relation == "==":
        ops.require_equal(a, b, message)
    else:
        ops.require(
            ops.as_value(a) >= b if relation == ">=" else ~ops.equal(ops.as_value(a), b), message
        )
    return ()


@lower(rules, "pt2::unsupported")
def unsupported(*, reason: str) -> tuple[()]:
    raise UnsupportedError(reason)
