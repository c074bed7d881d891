"""Which class of `torch.nn` a core node is. Each function takes the node's own arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from torch import nn

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType, dims
from irimport.modules import channel_prelu, embedding, recurrent
from irimport.modules.modes import active_batch_norm, active_dropout
from irimport.targets.torch.emulation import WORKING
from irimport.targets.torch.kernels.blocks import BlockLinear
from irimport.targets.torch.kernels.conditions import is_filled
from irimport.targets.torch.kernels.windows import pads_itself, pool_pads_itself
from irimport.targets.torch.source import layer_classes

Recipe: TypeAlias = tuple[type[nn.Module], dict[str, Any]]
"""A class, and its arguments in the order of its signature."""


def recipe_of(node: CoreNode) -> Recipe | None:
    """The layer that computes `node` when it is called on the operands that are not weights."""
    make, values = _RECIPES.get(node.op), [v for v in (*node.inputs[:1], *node.outputs) if v]
    if make is None or not all(v.has_rank and v.dtype not in WORKING for v in values):
        return None
    if node.params.get("channels_last") or not is_filled(node) or not values[-1].dtype.is_float:
        return None
    if node.op is ops.reshape:
        return _flatten(values[0], node.params["shape"])
    params = {name: value for name, value in node.params.items() if name != "channels_last"}
    return None if node.symbols else make(*node.inputs, **params)


def _one(sizes: Sequence[Any]) -> Any:
    """Sizes that are all the same, as one."""
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)


def _linear(_: Value, weight: Value, bias: Value | None, *, transposed: bool) -> Recipe:
    depth, width = weight.shape[:: -1 if transposed else 1]
    class_ = nn.Linear if transposed else layer_classes.TransposedLinear
    return class_, {"in_features": depth, "out_features": width, "bias": bias is not None}


def _block_linear(
    x: Value, weight: Value, scales: Value, zeros: Value | None, bias: Value | None, **params: int
) -> Recipe | None:
    rows, _, length = weight.shape
    if any(v and (v.rank != 2 or v.shape[0] != rows) for v in (scales, zeros)):
        return None
    if zeros and zeros.dtype.is_float and zeros.dtype is not x.dtype:
        return None
    return BlockLinear, {
        "in_features": params["depth"],
        "out_features": rows,
        "bits": params["bits"],
        "block_size": length * 8 // params["bits"],
        "zero_points": zeros and ("float" if zeros.dtype.is_float else "packed"),
        "bias": bias is not None,
    }


def _conv(
    is_transposed: bool, x: Value, weight: Value, bias: Value | None, *, groups: int, **window: Any
) -> Recipe | None:
    before, after, strides = window["before"], window["after"], window["strides"]
    outer, inner, *taps = weight.shape
    extra = [low - high for low, high in zip(before, after, strict=True)]
    if is_transposed:
        fits = min(before) >= 0 and all(0 <= n < s for n, s in zip(extra, strides, strict=True))
    else:
        fits = pads_itself(x, weight, window["dilations"], before, after)
    if not fits or len(taps) > 3:
        return None
    channels = (outer, inner * groups)[:: 1 if is_transposed else -1]
    arguments = dict(zip(("in_channels", "out_channels"), channels, strict=True))
    arguments |= {"kernel_size": _one(taps), "stride": _one(strides), "padding": _one(before)}
    arguments |= {"output_padding": _one(extra)} if is_transposed else {}
    arguments |= {"dilation": _one(window["dilations"]), "groups": groups, "bias": bool(bias)}
    return getattr(nn, f"Conv{'Transpose' * is_transposed}{len(taps)}d"), arguments


def _last_axes_norm(
    x: Value, scale: Value | None, *bias: Value | None, axis: int, epsilon: float
) -> Any:
    shape = x.shape[axis:]
    if any(v and (v.shape != shape or not scale) for v in (scale, *bias)) or not _is_static(shape):
        return None
    arguments = {"normalized_shape": shape if shape[1:] else shape[0], "eps": epsilon}
    arguments["elementwise_affine"] = bool(scale)
    if not bias:
        return nn.RMSNorm, arguments
    return nn.LayerNorm, arguments | ({"bias": bool(bias[0])} if scale else {})


def _is_static(shape: Sequence[Dim]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _batch_norm(x: Value, scale: Value, *_: Value, epsilon: float, momentum: float) -> Any:
    class_ = getattr(nn, f"BatchNorm{max(x.rank - 2, 1)}d", None)
    arguments = {"num_features": scale.shape[0], "eps": epsilon, "momentum": round(1 - momentum, 7)}
    return (class_, arguments) if class_ and epsilon > 0 else None


def _has_extent(x: Value) -> bool:
    """The classes that normalize over an image refuse a single element."""
    return any(dims.at_most(2, size) for size in x.shape[2:])


def _is_by_channel(x: Value, affine: Sequence[Value | None]) -> bool:
    """Whether a normalization has both vectors for its channels, or neither."""
    has_both = all(each and each.shape == x.shape[1:2] for each in affine)
    return has_both or (not any(affine) and _is_static(x.shape[1:2]))


def _group_norm(x: Value, *affine: Value | None, groups: int, epsilon: float) -> Recipe | None:
    if not _is_by_channel(x, affine):
        return None
    is_plain = _has_extent(x) or x.shape[1] != groups
    class_ = nn.GroupNorm if is_plain else layer_classes.GroupNorm
    sizes = {"num_groups": groups, "num_channels": x.shape[1]}
    return class_, sizes | {"eps": epsilon, "affine": any(affine)}


def _instance_norm(x: Value, *affine: Value | None, epsilon: float) -> Recipe | None:
    is_plain = _has_extent(x) and dims.at_most(1, x.shape[0])
    class_ = getattr(nn if is_plain else layer_classes, f"InstanceNorm{x.rank - 2}d", None)
    channels = affine[0].shape[0] if affine[0] else x.shape[1]
    arguments = {"num_features": channels, "eps": epsilon, "affine": any(affine)}
    return (class_, arguments) if class_ and (all(affine) or _is_by_channel(x, affine)) else None


def _recurrent(x: Value, *operands: Any, kind: str, directions: int, **stack: Any) -> Any:
    _, _, weight, recurrence, *rest = operands
    arguments = {"input_size": weight.shape[1], "hidden_size": recurrence.shape[1]}
    arguments["num_layers"] = stack["layers"]
    arguments |= {"nonlinearity": kind} if kind == "relu" else {}
    arguments["bias"] = len(rest) + 2 == 4 * directions * stack["layers"]
    arguments |= {"batch_first": stack["batch_first"], "dropout": stack["dropout"]}
    arguments["bidirectional"] = directions == 2
    return (
        ({"lstm": nn.LSTM, "gru": nn.GRU}.get(kind, nn.RNN), arguments)
        if x.dtype.bits > 16
        else None
    )


def _flatten(x: Value, shape: Sequence[Dim]) -> Recipe | None:
    is_flattening = x.rank > 2 and tuple(shape) == (x.shape[0], dims.product(x.shape[1:]))
    return (nn.Flatten, {}) if is_flattening else None


def _max_pool(_: Value, *, strides: Sequence[int], **window: Any) -> Recipe | None:
    if not pool_pads_itself(**window):
        return None
    sizes = {"kernel_size": window["window"], "stride": strides, "padding": window["before"]}
    return getattr(nn, f"MaxPool{len(strides)}d"), {k: _one(v) for k, v in sizes.items()}


def _average_pool(x: Value, *, count_padding: bool, **window: Any) -> Recipe | None:
    found = _max_pool(x, **window)
    class_ = getattr(nn, f"AvgPool{x.rank - 2}d", nn.Module)
    return found and (class_, found[1] | {"count_include_pad": count_padding})


def _plain(class_: type[nn.Module], **names: str) -> Callable[..., Recipe]:
    """For an op whose parameters the class has by these names."""
    return lambda _, **params: (class_, {names[name]: value for name, value in params.items()})


_RECIPES: Mapping[AnyOp, Callable[..., Recipe | None]] = {
    ops.linear: _linear,
    ops.block_quantized_linear: _block_linear,
    ops.conv: functools.partial(_conv, False),
    ops.conv_transpose: functools.partial(_conv, True),
    ops.layer_norm: _last_axes_norm,
    ops.rms_norm: _last_axes_norm,
    ops.batch_norm: _batch_norm,
    active_batch_norm: _batch_norm,
    ops.group_norm: _group_norm,
    ops.instance_norm: _instance_norm,
    recurrent: _recurrent,
    embedding: lambda _, w: (
        nn.Embedding,
        {"num_embeddings": w.shape[0], "embedding_dim": w.shape[1]},
    ),
    channel_prelu: lambda _, weight: (nn.PReLU, {"num_parameters": weight.shape[0]}),
    ops.dropout: _plain(nn.Dropout, ratio="p"),
    active_dropout: _plain(nn.Dropout, ratio="p"),
    ops.reshape: _flatten,
    ops.max_pool: _max_pool,
    ops.average_pool: _average_pool,
    ops.relu: _plain(nn.ReLU),
    ops.sigmoid: _plain(nn.Sigmoid),
    ops.tanh: _plain(nn.Tanh),
    ops.softmax: _plain(nn.Softmax, axis="dim"),
    ops.silu: _plain(nn.SiLU),
    ops.elu: _plain(nn.ELU, alpha="alpha"),
    ops.hard_swish: _plain(nn.Hardswish),
    ops.leaky_relu: _plain(nn.LeakyReLU, slope="negative_slope"),
    ops.gelu: lambda x, approximate: (
        (nn.GELU, {"approximate": "tanh" if approximate else "none"})
        if approximate or x.dtype is DType.FLOAT64
        else None
    ),
}
