"""A model with every dtype, parameter kind, type and form of dimension that an .irm can hold.

`python -m tests.storage.specimen FILE` writes it. The files of released format versions, beside
this one, were written so and are never written again.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np

import irimport
from irimport import (
    Array,
    Dim,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    Value,
    dims,
    ops,
)
from irimport.ir import Metadata, Model, Tensor
from tests.support.models import sample_of

N = dims.symbol("n")
NESTED = OptionalType(SequenceType(MapType(DType.STRING, SparseTensorType(DType.INT8, [None, 2]))))


@ops.define("specimen")
def everything(
    x: Value,
    *,
    flag: bool,
    count: int,
    ratio: float,
    text: str,
    dtype: DType,
    size: Dim,
    held: Type,
    table: Array,
    counts: Sequence[int],
    ratios: Sequence[float],
    texts: Sequence[str],
    sizes: Sequence[Dim],
) -> TensorType:
    return TensorType(x.dtype)


def emit(x, start):
    s = ops.as_dim(start)
    tail = ops.narrow(x, 0, s, N - s) * ops.weight(Tensor(np.float32([2])), "layer/weight")
    total, _ = ops.loop(N, [ops.constant(0)], lambda index, total: [total + index, index])
    (signed,) = ops.cond(total > 2, lambda: [tail], lambda: [-tail])
    custom = everything(
        x,
        flag=True,
        count=-(2**63),
        ratio=0.1,
        text="é\udcff",
        dtype=DType.BFLOAT16,
        size=(N + 1) // 2,
        held=NESTED,
        table=np.int16([[1, 2]]),
        counts=[1, 2],
        ratios=[math.inf, -math.inf, math.nan, -0.0],
        texts=["a", ""],
        sizes=[
            3 * N * N - s,
            dims.minimum(N, 4),
            dims.maximum(N, 4),
            dims.if_zero(N, 7, s),
            dims.if_negative(s, N, 1),
            dims.broadcast(N, s - 2),
        ],
    )
    return [signed, total, custom, *(ops.weight(Tensor(sample_of(d)), str(d)) for d in DType)]


def specimen():
    graph = ops.trace(emit, TensorType(DType.FLOAT32, [N]), TensorType(DType.INT64, []))
    return Model("core", graph, metadata=Metadata("maker", "1.0", "org", 3, "doc", {"k": "v"}))


if __name__ == "__main__":
    irimport.save(specimen(), sys.argv[1])
