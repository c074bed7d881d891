"""The `ai.onnx.preview.training` domain: optimizer steps, and gradients."""

from collections.abc import Callable, Sequence
from typing import Literal

from irimport import InvalidModelError, NodeContext, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_DOMAIN = "ai.onnx.preview.training"


def _step_each(
    update: Callable[..., Sequence[Value]],
    rate: Value,
    count: Value,
    tensors: Sequence[Value],
    kinds: int,
) -> list[Value]:
    """`update` for each optimized tensor. Inputs and outputs are listed kind by kind."""
    number, left_over = divmod(len(tensors), kinds)
    if left_over:
        raise InvalidModelError(f"needs {kinds} inputs for each tensor, and has {len(tensors)}")
    updated = []
    for index in range(number):
        dtype = tensors[index].dtype
        scalars = (ops.cast(ops.reshape(s, shape=()), dtype=dtype) for s in (rate, count))
        updated.append(update(*scalars, *tensors[index::number]))
    return [value for kind in zip(*updated, strict=True) for value in kind]


@rules.lower(f"{_DOMAIN}::Adagrad")
def adagrad(
    rate: Value,
    count: Value,
    *tensors: Value,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Value]:
    def update(r: Value, t: Value, x: Value, g: Value, h: Value) -> list[Value]:
        g = norm_coefficient * x + g
        h = h + g * g
        return [x - r / (1 + t * decay_factor) * g / (ops.sqrt(h) + epsilon), h]

    return _step_each(update, rate, count, tensors, 3)


@rules.lower(f"{_DOMAIN}::Adam")
def adam(
    rate: Value,
    count: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Value]:
    def update(r: Value, t: Value, x: Value, g: Value, v: Value, h: Value) -> list[Value]:
        g = norm_coefficient * x + g
        v = alpha * v + (1 - alpha) * g
        h = beta * h + (1 - beta) * g * g
        corrected = r * ops.sqrt(1 - ops.power(beta, t)) / (1 - ops.power(alpha, t))
        x = x - ops.select(t > 0, corrected, r) * v / (ops.sqrt(h) + epsilon)
        return [(1 - norm_coefficient_post) * x, v, h]

    return _step_each(update, rate, count, tensors, 4)


@rules.lower(f"{_DOMAIN}::Momentum")
def momentum(
    rate: Value,
    count: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> list[Value]:
    def update(r: Value, t: Value, x: Value, g: Value, v: Value) -> list[Value]:
        g = norm_coefficient * x + g
        v = alpha * v + ops.select(t > 0, beta * g, g)
        return [x - r * (g + alpha * v if mode == "nesterov" else v), v]

    return _step_each(update, rate, count, tensors, 3)


@rules.lower(f"{_DOMAIN}::Gradient")
def gradient(
    *inputs: Value, node: NodeContext, xs: Sequence[str], y: str, zs: Sequence[str] = ()
) -> list[Value | None]:
    """The inputs stand in for the values named by `xs` and `zs`, and need not be those values."""
    names = [*xs, *zs]
    if len(inputs) != len(names) or len(set(names)) != len(names):
        raise InvalidModelError("needs one input for each of the distinct names in xs and zs")
    point = dict(zip(names, inputs, strict=True))
    wanted = [name for index, name in enumerate(xs) if node.wants(index)]

    def function(*varied: Value) -> Value:
        return node.recompute(y, point | dict(zip(wanted, varied, strict=True)))

    found = ops.gradients(function, *(point[name] for name in wanted))
    return list(map(dict(zip(wanted, found, strict=True)).get, xs))
