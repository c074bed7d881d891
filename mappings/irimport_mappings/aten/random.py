"""Random numbers. They follow the same distributions as PyTorch's, and are not the same numbers."""

from collections.abc import Callable, Sequence

from irimport import Dim, DType, NodeContext, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.family import lower

rules = RuleSet("pt2")


def _drawn(draw: Callable[..., Value], shape: Sequence[Dim], dtype: DType | None) -> Value:
    dtype = dtype or DType.FLOAT32
    return ops.cast(draw(shape=shape, dtype=dtype.widened), dtype=dtype)


@lower(rules, "rand rand.generator")
def rand(*, size: Sequence[Dim], dtype: DType | None = None) -> Value:
    """Rounding to a narrow float must not reach 1."""
    x = _drawn(ops.random_uniform, size, dtype)
    return x if x.dtype.bits >= 32 else ops.select(x < 1, x, 0)


@lower(rules, "randn randn.generator")
def randn(*, size: Sequence[Dim], dtype: DType | None = None) -> Value:
    return _drawn(ops.random_normal, size, dtype)


@lower(rules, "rand_like")
def rand_like(x: Value, *, dtype: DType | None = None) -> Value:
    return rand(size=x.shape, dtype=dtype or x.dtype)


@lower(rules, "randn_like")
def randn_like(x: Value, *, dtype: DType | None = None) -> Value:
    return randn(size=x.shape, dtype=dtype or x.dtype)


@lower(rules, "normal_functional")
def normal_like(x: Value, *, mean: float, std: float) -> Value:
    return randn_like(x) * std + mean


@lower(rules, "randint randint.low")
def randint(*, low: Dim = 0, high: Dim, size: Sequence[Dim], dtype: DType | None = None) -> Value:
    is_small = dims.at_most(high - low, 2**16)
    drawn = rand(size=size, dtype=DType.FLOAT32 if is_small else DType.FLOAT64) * (high - low)
    offsets = ops.minimum(ops.cast(drawn, dtype=DType.INT64), high - low - 1)
    return ops.cast(offsets + low, dtype=dtype or DType.INT64)


@lower(rules, "randint_like randint_like.low_dtype")
def randint_like(x: Value, *, low: Dim = 0, high: Dim, dtype: DType | None = None) -> Value:
    return randint(low=low, high=high, size=x.shape, dtype=dtype or x.dtype)


@lower(rules, "randperm")
def randperm(*, n: Dim, dtype: DType | None = None) -> Value:
    return ops.cast(ops.argsort(rand(size=[n]), axis=0), dtype=dtype or DType.INT64)


@lower(rules, "bernoulli.Tensor")
def bernoulli_with(x: Value, chances: Value) -> Value:
    drawn = rand(size=x.shape)
    return ops.cast(drawn < ops.cast(chances, dtype=drawn.dtype), dtype=x.dtype)


@lower(rules, "bernoulli bernoulli.p")
def bernoulli(x: Value, *, p: float | None = None) -> Value:
    return bernoulli_with(x, x if p is None else ops.constant(p))


@lower(rules, "multinomial")
def multinomial(weights: Value, *, num_samples: Dim, replacement: bool) -> Value:
    """Of clocks that ring at random at these rates, the first to ring are drawn."""
    weights = ops.cast(weights, dtype=weights.dtype.widened)
    if replacement:
        totals = ops.cumsum(weights, axis=-1)
        whole = ops.narrow(totals, -1, totals.shape[-1] - 1, 1)
        marks = rand(size=[*weights.shape[:-1], num_samples], dtype=weights.dtype) * whole
        passed = (totals < whole) & (totals <= ops.move_axis(ops.unsqueeze(marks, -1), -2, 0))
        return ops.move_axis(ops.reduce_sum(ops.cast(passed, dtype=DType.INT64), axes=[-1]), 0, -1)
    times = -ops.log(rand_like(weights))
    return ops.top_k(weights / times, k=num_samples, axis=-1)[1]


@rules.lower("aten::uniform", ignore=["from"])
def uniform(x: Value, *, node: NodeContext, to: float) -> Value:
    """Python lets no parameter be called "from", so that is read from the node."""
    if any(node.source.inputs[1:]):
        raise UnsupportedError("its range must be constant")
    low = given.as_float() if (given := node.source.attributes.get("from")) else 0.0
    return rand_like(x) * (to - low) + low


@lower(rules, "exponential")
def exponential(x: Value, *, lambd: float) -> Value:
    return ops.cast(-ops.log1p(-rand(size=x.shape, dtype=x.dtype.widened)) / lambd, dtype=x.dtype)
