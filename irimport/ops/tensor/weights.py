"""The tensors that a model stores."""

from __future__ import annotations

from irimport.core.builder import stored
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.ir import DType, IRTensor, Provenance, Role, SparseTensor
from irimport.ops.tensor.constants import constant, full
from irimport.ops.tensor.movement import reshape
from irimport.ops.tensor.scatter import scatter

__all__ = ["weight"]


def weight(tensor: IRTensor, name: str = "", provenance: Provenance | None = None) -> Value:
    """A tensor that the model stores, without reading or copying it.

    Indices, masks and strings are mere constants, which folding may use up, and so is a scalar
    unless `provenance` makes it a parameter or a buffer. Anything else stays a weight under its own
    name, however small. By default its provenance is what that name tells.
    """
    provenance = provenance or Provenance.of_name(name)
    if isinstance(tensor, SparseTensor):
        zeros = full([tensor.size], "" if tensor.dtype is DType.STRING else 0, tensor.dtype)
        values = reshape(
            weight(tensor.values, name, provenance.derived()), shape=[tensor.values.size]
        )
        dense = scatter(zeros, constant(tensor.positions()), values)
        return reshape(dense, shape=tensor.shape)
    is_number = not tensor.shape and provenance.role in (None, Role.CONSTANT)
    if is_number or tensor.dtype in (*INDEX_DTYPES, DType.BOOL, DType.STRING):
        return constant(tensor.numpy()) if tensor.size <= 16 else stored(tensor, name)
    return stored(tensor, name, provenance if tensor.size else None)
