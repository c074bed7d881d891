"""Sequences and optionals."""

from irimport import (
    DType,
    InvalidModelError,
    OperandError,
    SequenceType,
    Subgraph,
    Type,
    Value,
    attr,
    operand,
    ops,
)
from irimport_mappings.onnx.family import new_family

rules = new_family()

_MAX_PIECES = 1024
"""A longer list of sizes is worked through by a loop, and not with a node for each."""

rules.map("ConcatFromSequence", to=ops.sequence_concat, axis=attr("axis"), stack=attr("new_axis"))
rules.map("SequenceAt", to=ops.sequence_at, position=operand("position"))
rules.map("SequenceErase", to=ops.sequence_erase, position=operand("position"))
rules.map("SequenceInsert", to=ops.sequence_insert, position=operand("position"))
rules.map("SequenceLength", to=ops.sequence_length)
rules.map("OptionalGetElement", to=ops.present_value)


@rules.lower("SequenceEmpty")
def sequence_empty(*, dtype: DType = DType.FLOAT32) -> Value:
    return ops.sequence(dtype=dtype)


@rules.lower("SequenceConstruct")
def sequence_construct(first: Value, *rest: Value) -> Value:
    return ops.sequence(first, *rest, dtype=first.dtype)


@rules.lower("SplitToSequence")
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int, keepdims: bool) -> Value:
    """The specification has `keepdims` ignored where there is a `split`.

    But PyTorch exports `unbind` with a split of 1 and counts on it, and onnxruntime obliges.
    """
    if split is None:
        return ops.chunks(x, axis=axis, keep=keepdims)
    if split.rank == 0:
        return ops.cond(
            ops.constant(False) if keepdims else ops.equal(split, 1),
            lambda: [ops.chunks(x, axis=axis, keep=False)],
            lambda: [ops.chunks(x, axis=axis, size=ops.as_dim(split))],
        )[0]
    if split.rank != 1:
        raise OperandError(f"split must be a scalar or a vector, not {split.type}")
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    problem = "the pieces of a SplitToSequence must add up to the whole"
    ops.require(split >= 0, "the size of a piece is negative")
    if isinstance(split.size, int) and split.size <= _MAX_PIECES:
        sizes = ops.as_dims(split)
        ops.require_equal(sum(sizes), length, problem)
        return ops.sequence(*ops.pieces(x, axis, sizes), dtype=x.dtype)

    def step(index: Value, start: Value, pieces: Value) -> list[Value]:
        size = ops.cast(ops.gather(split, index, axis=0), dtype=DType.INT64)
        piece = ops.narrow(x, axis, ops.as_dim(start), ops.as_dim(size))
        return [start + size, ops.sequence_insert(pieces, piece)]

    end, pieces = ops.loop(split.size, [ops.constant(0), ops.sequence(dtype=x.dtype)], step)
    ops.require(ops.equal(end, length), problem)
    return pieces


@rules.lower("SequenceMap")
def sequence_map(first: Value, *rest: Value, body: Subgraph) -> list[Value]:
    """An input that is a tensor is passed whole for every item."""

    def for_items(item: Value, *others: Value) -> tuple[Value, ...]:
        remaining = iter(others)
        return body(item, *(next(remaining) if _is_sequence(x) else x for x in rest))

    return ops.map_sequence(for_items, first, *filter(_is_sequence, rest))


def _is_sequence(x: Value) -> bool:
    return isinstance(x.type, SequenceType)


@rules.lower("Optional")
def optional(x: Value | None = None, *, type: Type | None = None) -> Value:
    if x is None and type is None:
        raise InvalidModelError("needs an input or a type")
    return x or ops.absent(element=type)  # type: ignore[arg-type]


@rules.lower("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Value:
    return ops.is_present(x) if x else ops.constant(False)
