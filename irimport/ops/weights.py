"""The tensors that a model stores."""

from __future__ import annotations

from irimport.core.builder import stored
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.ir import DType, IRTensor, SparseTensor
from irimport.ops.constants import constant, full
from irimport.ops.layout import reshape
from irimport.ops.scattering import scatter

__all__ = ["weight"]


def weight(tensor: IRTensor, name: str = "") -> Value:
    """A tensor that the model stores, without reading or copying it.

    Scalars, indices, masks and strings are mere constants, which folding may use up. Anything
    else stays a weight under its own name, however small.
    """
    if isinstance(tensor, SparseTensor):
        zeros = full([tensor.size], "" if tensor.dtype is DType.STRING else 0, tensor.dtype)
        values = reshape(weight(tensor.values, name), shape=[tensor.values.size])
        dense = scatter(zeros, constant(tensor.positions()), values)
        return reshape(dense, shape=tensor.shape)
    if not tensor.shape or tensor.dtype in (*INDEX_DTYPES, DType.BOOL, DType.STRING):
        return constant(tensor.numpy()) if tensor.size <= 16 else stored(tensor, name)
    return stored(tensor, name, is_weight=tensor.size > 0)
