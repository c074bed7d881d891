"""Operators that change the element type."""

from irimport import DType, UnsupportedError, Value, ops
from irimport_mappings.family import new_family

rules = new_family()


@rules.lower("Cast", since=6, ignore=["saturate", "round_mode"])
def cast(x: Value, *, to: DType) -> Value:
    if DType.STRING in (x.dtype, to) or (to.is_float and to.bits <= 8):
        raise UnsupportedError(f"no rule for a cast from {x.dtype} to {to}")
    return ops.cast(x, dtype=to)
