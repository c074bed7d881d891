"""Running sums and products."""

from collections.abc import Callable

from irimport import Value, attr, ops
from irimport_mappings.common.axes import with_axis
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("LogCumSumExp", to=ops.log_cumsum_exp, axis=attr("axis"))


def _cumulative(op_type: str, accumulate: Callable[..., Value], neutral: int) -> None:
    @rules.lower(op_type)
    def cumulative(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
        def along(axis: int) -> Value:
            terms = ops.flip(x, axis) if reverse else x
            if exclusive:  # Taking each element back out of its total would lose precision.
                lead = ops.full([*x.shape[:axis], 1, *x.shape[axis + 1 :]], neutral, x.dtype)
                terms = ops.narrow(ops.concat(lead, terms, axis=axis), axis, 0, x.shape[axis])
            totals = accumulate(terms, axis=axis)
            return ops.flip(totals, axis) if reverse else totals

        return with_axis(axis, x.rank, along)


_cumulative("CumSum", ops.cumsum, 0)
_cumulative("CumProd", ops.cumprod, 1)
