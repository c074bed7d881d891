"""Holding each result against what the file declares, so that a wrong one is refused."""

from irimport import DType, IRNode, RuleSet, TensorType, UnsupportedError, Value, dims, ops

rules = RuleSet("pt2")


@rules.after()
def as_declared(node: IRNode, results: list[Value | None]) -> list[Value | None]:
    for index, (output, result) in enumerate(zip(node.outputs, results, strict=False)):
        declared = output and output.type
        if not isinstance(declared, TensorType) or result is None or not result.has_rank:
            continue
        if _is_default_float(result, declared):
            result = results[index] = ops.cast(result, dtype=declared.dtype)
        if not _fits(result, declared):
            raise UnsupportedError(
                f"its result would be {result.type}, and PyTorch's is {declared}"
            )
    return results


def _is_default_float(result: Value, declared: TensorType) -> bool:
    """Integers become float32, unless the exporting process had set a narrower default."""
    return (
        result.dtype is DType.FLOAT32
        and declared.dtype.widened is result.dtype is not declared.dtype
    )


def _fits(result: Value, declared: TensorType) -> bool:
    shape = declared.shape or ()
    if result.dtype is not declared.dtype or result.rank != len(shape):
        return False
    pairs = zip(result.shape, shape, strict=True)
    return not any(isinstance(size, int) and dims.differ(dim, size) for dim, size in pairs)
