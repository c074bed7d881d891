"""Writing out the casts of an autocast region.

The calls in a region are recorded without them, but with the types that their results had.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from irimport.formats.pt2.program import Call, Variable
from irimport.formats.pt2.schemas import schema_of
from irimport.ir import DType

_NARROWED = (
    *("linear", "matmul", "mm", "bmm", "mv", "addmm", "addmv", "addr", "addbmm", "baddbmm", "conv"),
    *("_convolution", "einsum", "prelu", "scaled_dot_product_attention", "lstm", "gru", "rnn_"),
    *("linalg_vecdot", "linalg_multi_dot", "tensordot"),
)
"""How the names of the operators begin that autocast runs in 16 bits."""


def with_casts(calls: Sequence[Call]) -> list[Call]:
    """`calls`, each after casts of its floats to the type that it ran in."""
    return [each for call in calls for each in _with_casts(call)]


def _with_casts(call: Call) -> Iterator[Call]:
    dtype = call.results[0].dtype if call.results and call.results[0] else None
    floats = [
        each
        for each in dict.fromkeys(call.variables())
        if each.dtype and each.dtype.is_float and not each.is_number
    ]
    schema, casts = schema_of(call.operator), {}
    if schema and dtype and dtype.is_float and call.arguments.get("dtype") is None:
        is_widened = dtype is DType.FLOAT32 and all(each.dtype is not dtype for each in floats)
        if is_widened or schema.name.startswith(_NARROWED):
            for each in (each for each in floats if each.dtype is not dtype):
                like = Variable(each.name, each.type and attrs.evolve(each.type, dtype=dtype))
                yield (cast := call.helper("aten::_to_copy", like, self=each, dtype=dtype))
                casts[each] = cast.result
    yield call.reading(lambda each: casts.get(each, each))
