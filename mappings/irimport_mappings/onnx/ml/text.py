"""onnxruntime's Tokenizer, with which the text pipelines of scikit-learn begin."""

from collections.abc import Sequence

from irimport import DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_START, _END = "\x02", "\x03"


@rules.lower("com.microsoft::Tokenizer")
def tokenizer(
    x: Value,
    *,
    mark: bool,
    mincharnum: int,
    pad_value: str,
    tokenexp: str = "",
    separators: Sequence[str] = (),
) -> Value:
    """A lone "." or empty separator asks for characters. With no tokens there are no marks."""
    if bool(tokenexp) == bool(separators):
        raise InvalidModelError("must have either tokenexp or separators")
    if tokenexp == "." or list(separators) == [""]:
        tokenexp = "(?s:.)"
    patterns = [tokenexp] if tokenexp else separators
    tokens = ops.tokenize(x, patterns=patterns, between=not tokenexp, min_length=mincharnum)
    if mark:
        tokens = _marked(tokens)
    return ops.select(ops.equal(tokens, ops.constant("")), ops.constant(pad_value), tokens)


def _marked(tokens: Value) -> Value:
    *outer, width = tokens.shape
    start, blank = (ops.full((*outer, 1), text, DType.STRING) for text in (_START, ""))
    tokens = ops.concat(start, tokens, blank, axis=-1)
    is_token = ops.cast(~ops.equal(tokens, ops.constant("")), dtype=DType.INT64)
    is_end = ops.equal(ops.iota(size=width + 2), ops.reduce_sum(is_token, axes=[-1], keep=True))
    tokens = ops.select(is_end, ops.constant(_END), tokens)
    return ops.narrow(tokens, -1, 0, dims.if_zero(width, 0, width + 2))
