"""Strings, tokens and encoded images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irimport import ops
from irimport.formats.onnx.export.emitter import ML, Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import writes
from irimport.formats.onnx.export.writers.elementwise import same_as
from irimport.formats.onnx.export.writers.movement import reshaped
from irimport.ir import Array, DType, TensorType

same_as(ops.string_concat, "StringConcat")


@writes(ops.format_number)
def _(out: Writer, x: Term) -> Term:
    return out.cast(x, DType.STRING)


@writes(ops.parse_number)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    return out.cast(x, dtype)


@writes(ops.regex_match)
def _(out: Writer, x: Term, *, pattern: str) -> Term:
    return out.op("RegexFullMatch", x, pattern=pattern)


@writes(ops.string_split)
def _(out: Writer, x: Term, *, delimiter: str, limit: int | None) -> Sequence[Term]:
    return out.ops("StringSplit", x, delimiter=delimiter or None, maxsplit=limit)


@writes(ops.look_up)
def _(out: Writer, x: Term, *, keys: Sequence[str]) -> Term:
    positions = {key: position for position, key in enumerate(keys)} or {"": -1}
    return out.op(
        f"{ML}::LabelEncoder", x, keys_strings=[*positions], values_int64s=[*positions.values()]
    )


@writes(ops.change_case, when=lambda node, _: node.outputs[0].has_rank)
def _(out: Writer, x: Term, *, to: str) -> Term:
    """StringNormalizer takes a vector that is not empty, so it gets one string more."""
    size = out.node.outputs[0].size
    longer, flat = TensorType(DType.STRING, [size + 1]), TensorType(DType.STRING, [size])
    texts = out.emit(
        "Concat", longer, reshaped(out, x, [size]), out.constant(["a"], x.dtype), axis=0
    )
    changed = out.emit(
        "StringNormalizer", longer, texts, case_change_action=to.upper(), is_case_sensitive=1
    )
    return reshaped(
        out, out.emit("Slice", flat, changed, out.constant([0]), out.constant([-1])), x.shape
    )


@writes(ops.count_ngrams, when=lambda node, _: node.params["ngrams"].size > 0)
def _(out: Writer, x: Term, *, ngrams: Array, max_skip: int) -> Term:
    places: dict[tuple[object, ...], int] = {}
    columns = [places.setdefault(tuple(row), len(places)) for row in ngrams.tolist()]
    length = ngrams.shape[1]
    pool = "pool_strings" if x.dtype is DType.STRING else "pool_int64s"
    counts = out.emit(
        "TfIdfVectorizer",
        TensorType(DType.FLOAT32, (x.shape[0], len(places))),
        x,
        mode="TF",
        min_gram_length=length,
        max_gram_length=length,
        max_skip_count=max_skip,
        ngram_counts=[0] * length,
        ngram_indexes=range(len(places)),
        **{pool: [token for ngram in places for token in ngram]},
    )
    counts = out.cast(counts, DType.INT64)
    if len(places) == len(columns):
        return counts
    return out.op("Gather", counts, out.constant(np.array(columns)), axis=1)


@writes(ops.decode_image)
def _(out: Writer, data: Term, *, gray: bool) -> Term:
    return out.op("ImageDecoder", data, pixel_format="Grayscale" if gray else "RGB")
