"""Operators that draw random numbers. They have LiteRT's distributions, and not its numbers."""

from irimport import DType, NodeContext, RuleSet, Value, ops
from irimport_mappings.tflite.quantized_values import result_dtype

rules = RuleSet("tflite")


def _seed(first: int, second: int) -> int | None:
    """Two zeros ask for other numbers each time."""
    return (first * 2654435761 + second) % 2**32 if first or second else None


@rules.lower("RANDOM_UNIFORM")
def random_uniform(shape: Value, *, seed: int, seed2: int) -> Value:
    return ops.random_uniform(
        shape=ops.as_dims(shape), dtype=DType.FLOAT32, seed=_seed(seed, seed2)
    )


@rules.lower("RANDOM_STANDARD_NORMAL")
def random_standard_normal(shape: Value, *, seed: int, seed2: int) -> Value:
    return ops.random_normal(shape=ops.as_dims(shape), dtype=DType.FLOAT32, seed=_seed(seed, seed2))


@rules.lower("MULTINOMIAL")
def multinomial(logits: Value, count: Value, *, node: NodeContext, seed: int, seed2: int) -> Value:
    """The greatest of the logits plus Gumbel noise is a sample of their softmax."""
    batch, classes = logits.shape
    shape = batch, ops.as_dim(count), classes
    noise = ops.random_uniform(shape=shape, dtype=logits.dtype, seed=_seed(seed, seed2))
    scores = ops.unsqueeze(logits, 1) - ops.log(-ops.log(ops.maximum(noise, 1e-30)))
    return ops.cast(ops.argmax(scores, axis=2), dtype=result_dtype(node))
