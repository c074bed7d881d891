"""Checks and shape rules that the inference of many ops shares."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, TypeAlias

from irimport.core.graph import Value
from irimport.core.op import ACTIVE_BUILDER
from irimport.ir import Dim, DType, Expr, TensorType, dims
from irimport.ir.errors import OperandError
from irimport.ir.types import shape_text

ANY = frozenset(DType)
FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {DType.BOOL}
ORDERED = NUMBERS | {DType.BOOL}

# An operand's annotation declares the element types that it allows.
Floats: TypeAlias = Annotated[Value, FLOATS]
Integers: TypeAlias = Annotated[Value, INTEGERS]
Numbers: TypeAlias = Annotated[Value, NUMBERS]
Ordered: TypeAlias = Annotated[Value, ORDERED]
Indices: TypeAlias = Annotated[Value, frozenset({DType.INT32, DType.INT64})]
Bools: TypeAlias = Annotated[Value, frozenset({DType.BOOL})]
Bytes: TypeAlias = Annotated[Value, frozenset({DType.UINT8})]
Strings: TypeAlias = Annotated[Value, frozenset({DType.STRING})]


def expect(condition: bool, problem: str) -> None:
    """Raise `OperandError` unless `condition` holds."""
    if not condition:
        raise OperandError(problem)


def common_dtype(*operands: Value | None, among: Collection[DType] = ANY) -> DType:
    """The one dtype of the operands that are present, which must be `among` those given."""
    dtype = None
    for operand in operands:
        if operand is not None:
            if dtype is None:
                dtype = operand.dtype
            elif operand.dtype is not dtype:
                raise OperandError(f"operands are {dtype} and {operand.dtype}, but must be alike")
    if dtype is None or dtype not in among:
        raise OperandError(f"does not apply to {dtype}")
    return dtype


def note_meeting(a: Dim, b: Dim, *, is_required: bool) -> None:
    """Tell the builder that an op needs two dimensions to be equal, or else to broadcast."""
    if type(a) is Expr and type(b) is Expr and a != b and (builder := ACTIVE_BUILDER.get(None)):
        builder.note_meeting(a, b, is_required=is_required)


def note_cache(length: Dim) -> None:
    """Tell the builder that an op appends to a cache of this length."""
    if type(length) is Expr and (builder := ACTIVE_BUILDER.get(None)):
        builder.note_cache(length)


def same_dim(a: Dim, b: Dim, what: str = "dimensions") -> Dim:
    """The better known of two dimensions that must be equal."""
    if dims.differ(a, b):
        raise OperandError(f"{what} are {a} and {b}, but must be equal")
    note_meeting(a, b, is_required=True)
    return b if isinstance(b, int) else a


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The shape that `shapes` broadcast to, as in NumPy."""
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = {size for size in column if size != 1}
        if len(sizes) > 1 and sum(isinstance(size, int) for size in sizes) > 1:
            raise OperandError(f"shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
        for a, b in itertools.combinations(sizes, 2):
            note_meeting(a, b, is_required=False)
        result.append(dims.broadcast(*sizes) if len(sizes) > 1 else next(iter(sizes), 1))
    return tuple(reversed(result))


def broadcast_type(dtype: DType, operands: Iterable[Value | None]) -> TensorType:
    """The type of an elementwise result. Its rank is unknown if that of an operand is."""
    widest = None
    for operand in operands:
        if operand is not None:
            type_ = operand.tensor_type
            if type_.shape is None:
                return TensorType(dtype)
            if widest is None or not widest.shape:
                widest = type_
            elif type_.shape and type_.shape != widest.shape:
                widest = TensorType(dtype, broadcast_shapes(widest.shape, type_.shape))  # type: ignore[arg-type]
    assert widest is not None
    return widest if widest.dtype is dtype else TensorType(dtype, widest.shape)


def expect_broadcasts_to(operand: Value | None, shape: Sequence[Dim], what: str) -> None:
    """Raise `OperandError` if `operand` provably cannot be broadcast to `shape`."""
    if operand is not None:
        pairs = list(zip(reversed(operand.shape), reversed(shape), strict=False))
        for have, want in pairs:
            note_meeting(have, want, is_required=False)
        clash = any(dims.differ(have, 1) and dims.differ(have, want) for have, want in pairs)
        if clash or operand.rank > len(shape):
            raise OperandError(f"{what} {operand.type} does not broadcast to {shape_text(shape)}")


def replaced(shape: Sequence[Dim], axis: int, *sizes: Dim | None) -> tuple[Dim | None, ...]:
    """`shape` with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
