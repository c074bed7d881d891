"""The `prims` operators that PyTorch's decompositions use, where no `aten` rule serves."""

from collections.abc import Callable, Sequence

from irimport import Dim, DType, RuleSet, Value, ops
from irimport_mappings.aten import random, reductions, shapes
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted

rules = RuleSet("pt2")


@lower(rules, "prims::broadcast_in_dim")
def broadcast_in_dim(
    x: Value, *, shape: Sequence[Dim], broadcast_dimensions: Sequence[int]
) -> Value:
    added = (axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return ops.broadcast(ops.unsqueeze(x, *added), shape=shape)


@lower(rules, "prims::collapse prims::collapse_view")
def collapse(x: Value, *, start: int, end: int) -> Value:
    return shapes.flatten(x, start_dim=start, end_dim=end)


@lower(rules, "prims::split_dim")
def split_dim(x: Value, *, dim: int, outer_length: Dim) -> Value:
    return shapes.unflatten(x, dim=dim, sizes=[outer_length, -1])


@lower(rules, "prims::squeeze")
def squeeze(x: Value, *, dimensions: Sequence[int]) -> Value:
    return ops.squeeze(x, *dimensions)


@lower(rules, "prims::transpose")
def transpose(x: Value, *, permutation: Sequence[int]) -> Value:
    return ops.transpose(x, perm=permutation)


@lower(
    rules,
    "prims::empty prims::empty_strided prims::empty_permuted",
    ignore=["strides", "physical_layout"],
)
def empty(*, shape: Sequence[Dim], dtype: DType) -> Value:
    return ops.full(shape, 0, dtype)


@lower(rules, "prims::full")
def full(fill: Number, *, shape: Sequence[Dim], dtype: DType) -> Value:
    return ops.broadcast(converted(fill, dtype), shape=shape)


@lower(rules, "prims::iota")
def iota(*, length: Dim, start: Dim, step: Dim, dtype: DType) -> Value:
    return ops.cast(ops.iota(size=length) * step + start, dtype=dtype)


@lower(rules, "prims::uniform", ignore=["stride"])
def uniform(*, shape: Sequence[Dim], low: float, high: float, dtype: DType) -> Value:
    return random.rand(size=shape, dtype=dtype) * (high - low) + low


@lower(rules, "prims::normal")
def normal(*, shape: Sequence[Dim], mean: float, std: float, dtype: DType) -> Value:
    return random.randn(size=shape, dtype=dtype) * std + mean


def _reduction(name: str, reduce: Callable[..., Value]) -> None:
    def rule(
        x: Value, *, dims: Sequence[int] | None = None, output_dtype: DType | None = None
    ) -> Value:
        return converted(x if dims == () else reduce(x, dim=dims), output_dtype or x.dtype)

    rule.__name__ = name
    lower(rules, f"prims::{name}")(rule)


_reduction("sum", reductions.sum_)
_reduction("prod", reductions.prod)
_reduction("amax", reductions.amax)
_reduction("amin", reductions.amin)


@lower(rules, "prims::var", ignore=["output_dtype"])
def var(x: Value, *, dims: Sequence[int] | None = None, correction: float) -> Value:
    return reductions.var_mean(x, dim=dims, correction=correction)[0]
