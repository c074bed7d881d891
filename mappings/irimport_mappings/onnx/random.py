"""Operators that draw random numbers."""

import struct
from collections.abc import Sequence

import numpy as np

from irimport import Dim, DType, NodeContext, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


def _seed(seed: float | None) -> int | None:
    """A seed of 32 bits. A fraction gives its bits, so that 0.25 and 0.5 are different seeds."""
    if seed is None:
        return None
    if isinstance(seed, int) or seed.is_integer():
        return int(seed) % 2**32
    return int.from_bytes(struct.pack("<f", seed), "little")


def _uniform(shape: Sequence[Dim], dtype: DType, seed: float | None) -> Value:
    return ops.random_uniform(shape=shape, dtype=dtype.widened, seed=_seed(seed))


@rules.lower("RandomUniform")
def random_uniform(
    *, shape: Sequence[Dim], dtype: DType, low: float, high: float, seed: float | None = None
) -> Value:
    unit = _uniform(shape, dtype, seed)
    return ops.cast(unit if (low, high) == (0, 1) else low + (high - low) * unit, dtype=dtype)


@rules.lower("RandomNormal")
def random_normal(
    *, shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None = None
) -> Value:
    unit = ops.random_normal(shape=shape, dtype=dtype.widened, seed=_seed(seed))
    return ops.cast(unit if (mean, scale) == (0, 1) else mean + scale * unit, dtype=dtype)


@rules.lower("RandomUniformLike")
def random_uniform_like(
    x: Value, *, low: float, high: float, dtype: DType | None = None, seed: float | None = None
) -> Value:
    return random_uniform(shape=x.shape, dtype=dtype or x.dtype, low=low, high=high, seed=seed)


@rules.lower("RandomNormalLike")
def random_normal_like(
    x: Value, *, mean: float, scale: float, dtype: DType | None = None, seed: float | None = None
) -> Value:
    return random_normal(shape=x.shape, dtype=dtype or x.dtype, mean=mean, scale=scale, seed=seed)


@rules.lower("Bernoulli")
def bernoulli(p: Value, *, dtype: DType | None = None, seed: float | None = None) -> Value:
    """1 with probability `p`. The schema's function body has the comparison the wrong way round."""
    hits = _uniform(p.shape, p.dtype, seed) < ops.cast(p, dtype=p.dtype.widened)
    return ops.cast(hits, dtype=dtype or p.dtype)


@rules.lower("Multinomial")
@ops.widened
def multinomial(
    logits: Value, *, dtype: DType, sample_size: int, seed: float | None = None
) -> Value:
    """A sample is the number of classes whose cumulative probability a uniform number reaches."""
    if logits.rank != 2:
        raise OperandError(f"needs a batch of log-probabilities, not {logits.type}")
    batch, classes = logits.shape
    totals = ops.cumsum(ops.softmax(logits, axis=1), axis=1)
    # This makes the last bound exactly 1, which no draw reaches, however the sum was rounded.
    bounds = totals / ops.narrow(totals, 1, classes - 1, 1)
    reached = ops.unsqueeze(bounds, 1) <= _uniform([batch, sample_size, 1], logits.dtype, seed)
    return ops.reduce_sum(ops.cast(reached, dtype=dtype), axes=[2])


def _drop(x: Value, ratio: Value, seed: int | None) -> tuple[Value, Value]:
    working = x.dtype.widened
    ratio = ops.cast(ops.reshape(ratio, shape=()), dtype=working)
    ops.require((ratio >= 0) & (ratio < 1), "the ratio of a Dropout must be in [0, 1)")
    if seed is None and ratio.known is not None and 0 < ratio.known < 1 and x.dtype.bits > 8:
        y, mask = ops.dropout_training(x, ratio=float(ratio.known))
        return y, mask
    mask = _uniform(x.shape, working, seed) >= ratio
    scaled = ops.cast(x, dtype=working) * ops.cast(mask, dtype=working) / (1 - ratio)
    return ops.cast(scaled, dtype=x.dtype), mask


@rules.lower("Dropout", until=6)
def dropout_by_attribute(
    x: Value, *, node: NodeContext, is_test: bool, ratio: float
) -> tuple[Value, Value | None]:
    if is_test:
        return dropout_for_inference(x, node=node, ratio=ratio)
    y, mask = _drop(x, ops.constant(ratio), None)
    return y, ops.cast(mask, dtype=x.dtype)


@rules.lower("Dropout", since=7, until=11)
def dropout_for_inference(
    x: Value, *, node: NodeContext, ratio: float
) -> tuple[Value, Value | None]:
    """These versions cannot ask for training. Before opset 10 the mask has the type of `x`."""
    dtype = x.dtype if node.version < 10 else DType.BOOL
    y = (
        ops.dropout(x, ratio=ratio)
        if 0 < ratio < 1 and x.dtype.is_float and x.dtype.bits > 8
        else x
    )
    return y, ops.full(x.shape, 1, dtype) if node.wants(1) else None


@rules.lower("Dropout", since=12)
def dropout(
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    node: NodeContext,
    seed: int | None = None,
) -> Sequence[Value]:
    def train() -> Sequence[Value]:
        return _drop(x, ratio or ops.constant(0.5), seed)[: 1 + node.wants(1)]

    def infer() -> list[Value]:
        known = np.float32(0.5) if ratio is None else ratio.known
        share = float(known.item()) if known is not None and known.size == 1 else 0
        return [value for value in dropout_for_inference(x, node=node, ratio=share) if value]

    return ops.cond(training_mode, train, infer) if training_mode else infer()
