"""Joining tensors, and cutting one into several."""

import itertools
from collections.abc import Sequence

from irimport import Dim, NodeContext, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import flat, per_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import promoted
from irimport_mappings.common.slices import FAR, python_slice

rules = RuleSet("pt2")


@lower(rules, "cat concat concatenate prims::cat")
def cat(*xs: Value, dim: int) -> Value:
    """An empty vector goes with tensors of any shape."""
    alike = promoted(*xs)
    kept = [x for x in alike if x.shape != (0,)]
    return ops.concat(*kept, axis=dim) if kept else alike[0]


@lower(rules, "stack")
def stack(*xs: Value, dim: int) -> Value:
    return cat(*(ops.unsqueeze(x, dim) for x in xs), dim=dim)


def _at_least(x: Value, rank: int) -> Value:
    return ops.unsqueeze(x, *range(rank - x.rank))


@lower(rules, "hstack")
def hstack(*xs: Value) -> Value:
    return cat(*(_at_least(x, 1) for x in xs), dim=int(xs[0].rank > 1))


@lower(rules, "vstack row_stack")
def vstack(*xs: Value) -> Value:
    return cat(*(_at_least(x, 2) for x in xs), dim=0)


@lower(rules, "split_with_sizes split_with_sizes_copy unsafe_split_with_sizes")
def split_with_sizes(x: Value, *, split_sizes: Sequence[Dim], dim: int) -> Sequence[Value]:
    return ops.split(x, axis=dim, sizes=split_sizes)


@lower(rules, "split.sizes")
def split_sizes(x: Value, *, split_size: Sequence[Dim], dim: int) -> Sequence[Value]:
    return ops.split(x, axis=dim, sizes=split_size)


@lower(rules, "split.Tensor split_copy.Tensor unsafe_split.Tensor")
def split(x: Value, *, node: NodeContext, split_size: Dim, dim: int) -> Sequence[Value]:
    """The export has fixed the number of pieces. The last one has what is left."""
    whole = [split_size] * (node.output_count - 1)
    return ops.split(x, axis=dim, sizes=[*whole, x.shape[dim] - sum(whole)])


@lower(rules, "chunk unsafe_chunk")
def chunk(x: Value, *, node: NodeContext, chunks: int, dim: int) -> Sequence[Value]:
    return split(x, node=node, split_size=dims.ceil_div(x.shape[dim], chunks), dim=dim)


@lower(rules, "tensor_split.sections")
def split_evenly(x: Value, *, sections: int, dim: int) -> Sequence[Value]:
    sizes = [dims.ceil_div(x.shape[dim] - index, sections) for index in range(sections)]
    return ops.split(x, axis=dim, sizes=sizes)


@lower(rules, "tensor_split.indices")
def split_at(x: Value, *, indices: Sequence[Dim], dim: int) -> list[Value]:
    ends = itertools.pairwise([0, *indices, FAR])
    return [ops.narrow(x, dim, *python_slice(x.shape[dim], *each, 1)) for each in ends]


@lower(rules, "tensor_split.tensor_indices_or_sections")
def split_at_tensor(x: Value, where: Value, *, node: NodeContext, dim: int) -> Sequence[Value]:
    if where.rank:
        return split_at(x, indices=ops.as_dims(where), dim=dim)
    ops.require(ops.equal(where, node.output_count), "the number of sections was fixed on export")
    return split_evenly(x, sections=node.output_count, dim=dim)


@lower(rules, "unbind.int unbind_copy.int")
def unbind(x: Value, *, node: NodeContext, dim: int) -> list[Value]:
    if not node.output_count:
        return []
    return [
        ops.squeeze(each, dim) for each in ops.split(x, axis=dim, sizes=[1] * node.output_count)
    ]


@lower(rules, "roll")
def roll(x: Value, *, shifts: Sequence[Dim], dims: Sequence[int]) -> Value:
    if not dims:
        return ops.reshape(roll(flat(x), shifts=shifts, dims=[0]), shape=x.shape)
    for axis, shift in zip(dims, per_axis(shifts, len(dims)), strict=True):
        if x.size != 0 and (moved := shift % x.shape[axis]) != 0:
            head, tail = ops.split(x, axis=axis, sizes=[x.shape[axis] - moved, moved])
            x = ops.reshape(ops.concat(tail, head, axis=axis), shape=x.shape)
    return x


def _centring(name: str, sign: int) -> None:
    @lower(rules, name)
    def shift(x: Value, *, dim: Sequence[int] | None = None) -> Value:
        axes = range(x.rank) if dim is None else dim
        return roll(x, shifts=[sign * (x.shape[n] // 2) for n in axes], dims=axes) if axes else x


_centring("fft_fftshift", 1)
_centring("fft_ifftshift", -1)


@lower(rules, "atleast_1d atleast_2d")
def atleast(x: Value, *, node: NodeContext) -> Value:
    return _at_least(x, 1 if node.source.op_type.endswith("1d") else 2)
