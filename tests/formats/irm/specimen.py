"""A model with every dtype, parameter kind, type and form of dimension that an .irm can hold.

`python -m tests.formats.irm.specimen FILE` writes it. The files of released format versions, beside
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
    Provenance,
    Quantization,
    Role,
    Scope,
    SequenceType,
    SparseTensorType,
    State,
    TensorType,
    Type,
    Value,
    dims,
    ops,
)
from irimport.ir import Metadata, Model, Tensor
from tests.support.models import sample_of

N = dims.symbol("n")
SCOPE = (Scope("encoder", "Encoder"), Scope("layer.0"))
PROVENANCE = Provenance(Role.BUFFER, "layer.scale", True)
QUANTIZATION = Quantization([0.1], [-3])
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


def emit(x, start, calls):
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
    stored = [ops.weight(Tensor(sample_of(d)), str(d)) for d in DType]
    return [signed, total, custom, *stored, calls + 1]


def specimen():
    scalar = TensorType(DType.INT64, [])
    graph = ops.trace(emit, TensorType(DType.FLOAT32, [N]), scalar, scalar)
    graph.outputs[0].producer.scope = SCOPE
    graph.inputs[1].quantization = QUANTIZATION
    graph.value("layer/weight").provenance = PROVENANCE
    state = State(graph.inputs[-1].name, graph.outputs[-1].name, Tensor(np.array(40)))
    metadata = Metadata("maker", "1.0", "org", 3, "doc", {"k": "v"})
    return Model("core", graph, metadata=metadata, state=[state])


if __name__ == "__main__":
    irimport.save(specimen(), sys.argv[1])
