"""Operators that find extreme, non-zero or distinct elements."""

from collections.abc import Callable

from irimport import DType, Value, ops
from irimport_mappings.common.indexing import merge_leading
from irimport_mappings.common.search import coordinates_of, distinct
from irimport_mappings.onnx.constants import zero
from irimport_mappings.onnx.family import new_family

rules = new_family()


def _position_of_extreme(op_type: str, find: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def position_of_extreme(
        data: Value, *, axis: int, keepdims: bool, select_last_index: bool = False
    ) -> Value:
        if not select_last_index:
            return find(data, axis=axis, keep=keepdims)
        from_end = find(ops.flip(data, axis), axis=axis, keep=keepdims)
        return data.shape[axis] - 1 - from_end


_position_of_extreme("ArgMax", ops.argmax)
_position_of_extreme("ArgMin", ops.argmin)


# Without `sorted` any order will do, so the sorted one does too.
@rules.lower("TopK", ignore=["sorted"])
def top_k(x: Value, k: Value, *, axis: int, largest: bool = True) -> tuple[Value, ...]:
    return ops.top_k(x, k=ops.as_dim(k), axis=axis, largest=largest)


@rules.lower("NonZero")
def non_zero(x: Value) -> Value:
    mask = ~ops.equal(x, zero(x.dtype)) if x.dtype is not DType.BOOL else x
    return coordinates_of(mask)


@rules.lower("Unique")
def unique(x: Value, *, sorted: bool, axis: int | None = None) -> list[Value]:
    x, axis = (merge_leading(x, x.rank), 0) if axis is None else (x, axis)
    return distinct(x, axis, is_sorted=sorted)
