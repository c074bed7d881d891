"""Finding the dimensions in an integer tensor that serves as a list of sizes.

Folding follows a tensor only while every element is a dimension, and the arithmetic is in integers.
This looks further back: past an element that only the data can tell, and through floats.
"""

from __future__ import annotations

import numpy as np

from irimport.core.builder import current_builder
from irimport.core.float_sizes import Limits, size_from_floats
from irimport.core.folding import INDEX_DTYPES, dims_of, is_plain, is_small
from irimport.core.graph import CoreNode, Value
from irimport.core.op import CORE_OPS
from irimport.ir import Array, DType

_MOVING = frozenset({"reshape", "transpose", "strided_slice", "concat", "gather"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "rem", "mod", "neg", "minimum", "maximum"})
_MAX_VISITS = 64


def sizes_in(x: Value) -> Array:
    """The elements of an integer tensor of a fixed size. Those that are unknown get symbols.

    What serves as a size is taken not to have wrapped around on the way.
    """
    finder = _Finder()
    content = finder.content(x)
    for dim, most in finder.limits:
        current_builder().assume_at_most(dim, most)
    return _read(x) if content is None else content


def _read(x: Value) -> Array:
    if x.size == 0:
        return np.empty(x.shape, object)  # type: ignore[type-var]
    dtype = x.dtype if x.dtype in INDEX_DTYPES else DType.INT64
    vector = CORE_OPS["cast"](CORE_OPS["reshape"](x, shape=[x.size]), dtype=dtype)
    content = dims_of(CORE_OPS["read_dims"](vector), exact=False)
    assert content is not None
    return content.reshape(x.shape)  # type: ignore[arg-type]


class _Finder:
    def __init__(self) -> None:
        self.limits: Limits = []
        self._visits = 0

    def content(self, x: Value) -> Array | None:
        """The dimensions in `x`, unless nothing is known of any."""
        content, node = dims_of(x, exact=False), x.producer
        if content is not None or node is None or node.domain:
            return content
        self._visits += 1
        if x.dtype not in INDEX_DTYPES or not is_small(x.type) or self._visits > _MAX_VISITS:
            return None
        known = len(self.limits)
        content = self._result(node, [value for value in node.inputs if value is not None])
        if content is None:
            del self.limits[known:]
        return content

    def _result(self, node: CoreNode, operands: list[Value]) -> Array | None:
        name, dtype = node.op.name, node.outputs[0].dtype
        if name == "count_steps" or (name == "cast" and operands[0].dtype.is_float):
            return self._from_floats(node)
        if name == "cast":
            return self.content(operands[0]) if dtype is DType.INT64 else None
        if name in _MOVING and not node.symbols:
            return self._moved(node, operands)
        if name not in _ARITHMETIC or all(dims_of(x, exact=False) is not None for x in operands):
            return None  # In the second case, folding has declined.
        held = []
        for operand in operands:
            if (part := self.content(operand)) is None:
                return None
            held.append(CORE_OPS["from_dims"](values=[*part.flat], shape=part.shape, dtype=dtype))
        return dims_of(node.op(*held), exact=False)

    def _moved(self, node: CoreNode, operands: list[Value]) -> Array | None:
        assert node.op.compute is not None
        if node.op.name == "gather":
            chosen = operands[1].known
            if chosen is None or (whole := self.content(operands[0])) is None:
                return None
            return np.asarray(whole.take(chosen, **node.params), object)
        parts = list(map(self.content, operands))
        if all(part is None for part in parts):
            return None
        filled = [
            _read(x) if part is None else part for x, part in zip(operands, parts, strict=True)
        ]
        return np.asarray(node.op.compute(*filled, **node.params), object)

    def _from_floats(self, node: CoreNode) -> Array | None:
        found = size_from_floats(node)
        if found is None or (found[1] and not current_builder().may_assume):
            return None
        content, limits = found
        if not all(is_plain(dim, node.outputs[0].dtype) for dim in content.flat):
            return None
        self.limits += limits
        return content
