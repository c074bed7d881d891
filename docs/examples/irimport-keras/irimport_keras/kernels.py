"""The ops in `keras.ops`. Tensors come by position, and parameters by keyword."""

import math

import keras.ops as K

from irimport import CoreNode, Target, dims, modules, ops


def data_format(channels_last):
    """What Keras calls a layout of images."""
    return "channels_last" if channels_last else "channels_first"


def padding(window, strides, dilations, before, after):
    """What Keras calls this padding, if it has a name for it."""
    if set(before + after) == {0}:
        return "valid"
    reach = [(size - 1) * dilation for size, dilation in zip(window, dilations, strict=True)]
    halves = tuple(n // 2 for n in reach), tuple(n - n // 2 for n in reach)
    return "same" if set(strides) == {1} and (before, after) == halves else None


def _all_axes(amounts, channels_last):
    return (0, *amounts, 0) if channels_last else (0, 0, *amounts)


def _conv(x, weight, bias, *, strides, dilations, before, after, channels_last, **_):
    kernel = K.transpose(weight, (*range(2, len(weight.shape)), 1, 0))
    mode = padding(kernel.shape[:-2], strides, dilations, before, after)
    y = K.conv(x, kernel, strides, mode, data_format(channels_last), dilations)
    ones = () if channels_last else (1,) * len(strides)
    return y if bias is None else y + K.reshape(bias, (-1, *ones))


def _padded_conv(x, weight, bias, *, before, after, channels_last, **params):
    before, after = (_all_axes(each, channels_last) for each in (before, after))
    x, zeros = ops.pad(x, before=before, after=after), [0] * (x.rank - 2)
    params |= {"before": zeros, "after": zeros, "channels_last": channels_last}
    return ops.conv(x, weight, bias, **params)


def _pad(x, fill, *, before, after):
    return K.pad(x, list(zip(before, after, strict=True)), constant_values=fill)


def _pool(pool, fill):
    def run(x, *, window, strides, before, after, channels_last, **_):
        before, after = (_all_axes(each, channels_last) for each in (before, after))
        x = _pad(x, fill, before=before, after=after)
        return pool(x, window, strides, "valid", data_format(channels_last))

    return run


def _linear(x, weight, bias, *, transposed):
    y = K.matmul(x, K.transpose(weight) if transposed else weight)
    return y if bias is None else y + bias


def _batch_norm(x, scale, bias, mean, variance, *, epsilon, channels_last):
    axis = -1 if channels_last else 1
    return K.batch_normalization(x, mean, variance, axis, bias, scale, epsilon)


def _layer_norm(x, scale, bias, *, axis, epsilon):
    wide = K.cast(x, "float32")
    mean, variance = K.moments(wide, list(range(axis, len(x.shape))), keepdims=True)
    y = (wide - mean) * K.rsqrt(variance + epsilon) * (1 if scale is None else scale)
    return y if bias is None else y + bias


def _strided_slice(x, *, axes, starts, sizes, steps):
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        if step < 0:  # The PyTorch back end has no negative steps.
            x, start, step = K.flip(x, axis), x.shape[axis] - 1 - start, -step
        x = x[(slice(None),) * axis + (slice(start, start + size * step, step),)]
    return x


def _integer_div(x, y):
    floored = K.floor_divide(x, y)
    return K.where((floored < 0) & (floored * y != x), floored + 1, floored)


def _reduction(reduce):
    return lambda x, *, axes, keep: reduce(x, axes, keepdims=keep) if axes else x


_ON_ANY = {
    **{ops.add: K.add, ops.sub: K.subtract, ops.mul: K.multiply, ops.div: _integer_div},
    **{ops.equal: K.equal, ops.less: K.less, ops.less_equal: K.less_equal, ops.select: K.where},
    **{ops.maximum: K.maximum, ops.minimum: K.minimum, ops.absolute: K.absolute},
    **{ops.bit_and: lambda x, y: x & y, ops.bit_xor: lambda x, y: x ^ y, ops.matmul: K.matmul},
    ops.rem: lambda x, y: x - _integer_div(x, y) * y,
    ops.cast: lambda x, *, dtype: x,  # noqa: ARG005 (every result is cast)
    ops.iota: lambda *, size: K.arange(size),
    ops.reshape: lambda x, *, shape: K.reshape(x, shape),
    ops.transpose: lambda x, *, perm: K.transpose(x, perm),
    ops.broadcast: lambda x, *, shape: K.broadcast_to(x, shape),
    ops.strided_slice: _strided_slice,
    ops.concat: lambda *xs, axis: K.concatenate(xs, axis),
    ops.gather: lambda x, indices, *, axis: K.take(x, indices, axis),
    ops.scatter: lambda x, at, rows: K.scatter_update(x, at[:, None] % x.shape[0], rows),
    ops.scatter_add: lambda x, at, rows: x + K.scatter(at[:, None] % x.shape[0], rows, x.shape),
    ops.argsort: lambda x, *, axis: K.argsort(x, axis),
    ops.reduce_prod: _reduction(K.prod),
    ops.cumsum: lambda x, *, axis: K.cumsum(x, axis),
    ops.reduce_sum: _reduction(K.sum),
    ops.reduce_max: _reduction(K.max),
    modules.embedding: lambda indices, weight: K.take(weight, indices, 0),
}
_ON_FLOATS = {
    **{ops.div: K.divide, ops.rem: K.fmod, ops.power: K.power, ops.floor: K.floor},
    **{ops.exp: K.exp, ops.expm1: K.expm1, ops.log: K.log, ops.log1p: K.log1p, ops.sqrt: K.sqrt},
    **{ops.sin: K.sin, ops.cos: K.cos, ops.tanh: K.tanh, ops.erf: K.erf, ops.atan2: K.arctan2},
    **{ops.relu: K.relu, ops.sigmoid: K.sigmoid, ops.silu: K.silu, ops.hard_swish: K.hard_swish},
    **{ops.linear: _linear, ops.batch_norm: _batch_norm, ops.layer_norm: _layer_norm},
    ops.gelu: lambda x, *, approximate: K.gelu(x, approximate),
    ops.softmax: lambda x, *, axis: K.softmax(x, axis),
    **{ops.dropout: lambda x, **_: x, ops.stop_gradient: K.stop_gradient},
    ops.reduce_mean: _reduction(K.mean),
}


def _is_float(node: CoreNode) -> bool:
    """The operands are floats."""
    return node.inputs[0].dtype.is_float


def _only_grows(node: CoreNode) -> bool:
    """No padding is negative."""
    return all(dims.at_most(0, n) for n in node.params["before"] + node.params["after"])


def _has_window(node: CoreNode) -> bool:
    """Floats with up to 3 spatial axes, which are not both strided and dilated."""
    is_plain = 1 in (max(node.params["strides"]), max(node.params["dilations"]))
    return _is_float(node) and node.inputs[0].rank <= 5 and is_plain


def conv_padding(node: CoreNode) -> str | None:
    """The padding is Keras's "valid" or "same", and the window is one that it has."""
    rest = (node.params[name] for name in ("strides", "dilations", "before", "after"))
    return padding(node.inputs[1].shape[2:], *rest) if _has_window(node) else None


def _is_plain_pool(node: CoreNode) -> bool:
    """The window is not dilated, and an average counts any padding."""
    params = node.params
    counts = params.get("count_padding", True) or set(params["before"] + params["after"]) == {0}
    return _has_window(node) and _only_grows(node) and max(params["dilations"]) == 1 and counts


def implement(target: Target) -> None:
    """Give `target` its kernels. Of several that apply to a node, the last one runs."""
    for op, kernel in _ON_ANY.items():
        target.implement(op, kernel)
    for op, kernel in _ON_FLOATS.items():
        target.implement(op, kernel, when=_is_float)
    target.implement(ops.pad, _pad, when=lambda node: _only_grows(node) and not node.inputs[1])
    target.implement(ops.max_pool, _pool(K.max_pool, -math.inf), when=_is_plain_pool)
    target.implement(ops.average_pool, _pool(K.average_pool, 0), when=_is_plain_pool)
    target.implement(ops.conv, _conv, when=conv_padding)
    target.lower(ops.conv, when=_has_window)(_padded_conv)
