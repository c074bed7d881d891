"""Which class of `torch.nn` makes a call. Each function takes the call's own arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import nn
from torch.nn import functional

from irimport import ops
from irimport.ir import dims
from irimport.targets.torch.kernels.blocks import BlockLinear, BlockProduct
from irimport.targets.torch.tree.restoring import both_directions, is_all
from irimport.targets.torch.tree.steps import Step

Shapes = Mapping[str, Sequence[int]]


def _present(held: Mapping[str, Any]) -> Mapping[str, Any]:
    return {name: tensor for name, tensor in held.items() if tensor is not None}


@attrs.frozen(eq=False)
class Match:
    """A call as a layer.

    Attributes:
        inputs: What the layer is called with.
        tensors: What it is to hold, by attribute. Each must be a form of stored tensors.
        arguments: Those of the class, given the shape of each tensor.
        turned: Whether the layer's weight is the transpose of the call's.
        fixed: Those of the tensors that are buffers.
        implied: The operands of the call that the layer makes for itself.
    """

    class_: type[nn.Module]
    inputs: Sequence[Any]
    tensors: Mapping[str, Any] = attrs.field(factory=dict, converter=_present)
    arguments: Callable[[Shapes], dict[str, Any]] = lambda _: {}
    turned: bool = False
    fixed: Collection[str] = ()
    implied: Sequence[Any] = ()


def _rank(held: Any) -> int:
    return len(getattr(held, "shape", None) or ())


def _linear(_: Step, x: Any, weight: Any, bias: Any = None, turned: bool = False) -> Match:
    def arguments(shapes: Shapes) -> dict[str, Any]:
        rows, columns = shapes["weight"]
        return {"in_features": columns, "out_features": rows, "bias": bias is not None}

    return Match(nn.Linear, [x], {"weight": weight, "bias": bias}, arguments, turned)


def _product(step: Step, x: Any, y: Any) -> Match | None:
    return _linear(step, x, y, turned=True) if _rank(y) == 2 else None


def _block_linear(
    step: Step, x: Any, weight: Any, scales: Any, zeros: Any, bias: Any
) -> Match | None:
    if step.source is None:
        return None
    bits, depth = step.source.params["bits"], step.source.params["depth"]
    given = step.source.inputs[3]
    kind = given and ("float" if given.dtype.is_float else "packed")
    if given and kind == "float" and given.dtype is not step.source.outputs[0].dtype:
        return None

    def arguments(shapes: Shapes) -> dict[str, Any]:
        rows, _, length = shapes["weight"]
        sizes = {"in_features": depth, "out_features": rows, "block_size": length * 8 // bits}
        return sizes | {"bits": bits, "zero_points": kind, "bias": bias is not None}

    fixed = {"scales": scales, "weight": weight, "zero_points": zeros}
    return Match(BlockLinear, [x], fixed | {"bias": bias}, arguments, fixed=set(fixed))


def _lookup(_: Step, table: Any, index: Any) -> Match | None:
    is_rows = isinstance(index, tuple) and len(index) == 1 and _rank(index[0]) > 0
    if not is_rows or _rank(table) != 2:
        return None
    names = "num_embeddings", "embedding_dim"
    sizes = lambda shapes: dict(zip(names, shapes["weight"], strict=True))  # noqa: E731
    return Match(nn.Embedding, index, {"weight": table}, sizes)


def _one(sizes: Any) -> Any:
    """Sizes that are all the same, as one."""
    if isinstance(sizes, int) or len(set(sizes)) == 1:
        return sizes if isinstance(sizes, int) else sizes[0]
    return tuple(sizes)


def _convolution(class_: Any, _: Step, x: Any, weight: Any, bias: Any, *rest: Any) -> Match:
    is_transposed = "Transpose" in class_.__name__
    names = ["output_padding", "groups", "dilation"] if is_transposed else ["dilation", "groups"]
    options = dict(zip(["stride", "padding", *names], map(_one, rest), strict=False))

    def arguments(shapes: Shapes) -> dict[str, Any]:
        outer, inner, *window = shapes["weight"]
        inner *= options.get("groups", 1)
        before, after = (outer, inner) if is_transposed else (inner, outer)
        sizes = {"in_channels": before, "out_channels": after, "kernel_size": _one(window)}
        return sizes | options | {"bias": bias is not None}

    return Match(class_, [x], {"weight": weight, "bias": bias}, arguments)


def _layer_norm(_: Step, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Match | None:
    options = {"normalized_shape": _flat(shape), "eps": eps, "bias": bias is not None}
    tensors = {"weight": weight, "bias": bias}
    return weight and Match(nn.LayerNorm, [x], tensors, lambda _: options)


def _rms_norm(_: Step, x: Any, shape: Any, weight: Any, eps: float) -> Match | None:
    options = {"normalized_shape": _flat(shape), "eps": eps}
    return weight and Match(nn.RMSNorm, [x], {"weight": weight}, lambda _: options)


def _flat(shape: Sequence[int]) -> Any:
    return shape[0] if len(shape) == 1 else tuple(shape)


def _by_channel(
    class_: Any, x: Any, tensors: Mapping[str, Any], count: str = "num_features", **options: Any
) -> Match | None:
    if class_ is None or None in tensors.values():
        return None
    return Match(class_, [x], tensors, lambda shapes: {count: shapes["weight"][0]} | options)


def _shape_of_result(step: Step) -> Sequence[Any]:
    return step.source.outputs[0].shape if step.source else ()


def _batch_norm(step: Step, x: Any, *rest: Any) -> Match | None:
    names, eps = ("weight", "bias", "running_mean", "running_var"), rest[6]
    class_ = getattr(nn, f"BatchNorm{max(len(_shape_of_result(step)) - 2, 1)}d", None)
    tensors = dict(zip(names, rest, strict=False))
    return _by_channel(class_, x, tensors, eps=eps) if eps > 0 else None


def _has_extent(step: Step) -> bool:
    """The classes that normalize over an image refuse one of a single pixel."""
    return step.source is not None and any(size != 1 for size in _spatial(step))


def _spatial(step: Step) -> Sequence[Any]:
    shape = _shape_of_result(step)
    return shape[1:-1] if step.source and step.source.params.get("channels_last") else shape[2:]


def _group_norm(step: Step, x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if not _has_extent(step) and getattr(weight, "shape", ()) == (groups,):
        return None
    tensors = {"weight": weight, "bias": bias}
    return _by_channel(nn.GroupNorm, x, tensors, "num_channels", num_groups=groups, eps=eps)


def _instance_norm(step: Step, x: Any, weight: Any, bias: Any, *rest: Any) -> Match | None:
    class_ = getattr(nn, f"InstanceNorm{len(_spatial(step))}d", None) if _has_extent(step) else None
    return _by_channel(class_, x, {"weight": weight, "bias": bias}, eps=rest[4], affine=True)


def _prelu(_: Step, x: Any, weight: Any) -> Match | None:
    return _by_channel(nn.PReLU, x, {"weight": weight}, "num_parameters")


def _recurrent(
    class_: Any, options: dict[str, Any], step: Step, x: Any, state: Any, held: Any, /, **how: Any
) -> Match | None:
    def arguments(shapes: Shapes) -> dict[str, Any]:
        sizes = {"input_size": shapes["weight_ih_l0"][1], "hidden_size": shapes["weight_hh_l0"][1]}
        return sizes | options | {"bias": how["has_biases"], "bidirectional": how["bidirectional"]}

    kinds = ["weight", "bias"] if how["has_biases"] else ["weight"]
    ways = ["", "_reverse"] if how["bidirectional"] else [""]
    names = [f"{k}_{part}_l0{way}" for way in ways for k in kinds for part in ("ih", "hh")]
    if how["num_layers"] != 1 or how["batch_first"]:  # Someone's kernel calls it so.
        return None
    tensors = dict(zip(names, held, strict=True))
    first = tuple(state) if isinstance(state, list) else state
    if _starts_at_zero(step, len(ways), class_ is nn.LSTM):
        return Match(class_, [x], tensors, arguments, implied=[first])
    return Match(class_, [x, first], tensors, arguments)


def _starts_at_zero(step: Step, directions: int, has_cell: bool) -> bool:
    """Then the layer makes its own first state, and the exporter's zeros are no parameter."""
    if step.source is None or step.source.op not in (ops.rnn, ops.gru, ops.lstm, both_directions):
        return False
    operands = step.source.inputs[1:]
    starts = range(0, len(operands), len(operands) // directions)
    return all(is_all(operands[start + 2 + i], 0) for start in starts for i in range(1 + has_cell))


def _dropout(_: Step, x: Any, p: float, train: bool) -> Match:  # noqa: ARG001
    return Match(nn.Dropout, [x], {}, lambda _: {"p": p})


LAYERS: Mapping[Any, Callable[..., Match | None]] = {
    functional.linear: _linear,
    torch.matmul: _product,
    BlockProduct: _block_linear,
    operator.getitem: _lookup,
    functional.layer_norm: _layer_norm,
    functional.rms_norm: _rms_norm,
    torch.batch_norm: _batch_norm,
    torch.group_norm: _group_norm,
    torch.instance_norm: _instance_norm,
    torch.prelu: _prelu,
    torch.dropout: _dropout,
    torch.lstm: functools.partial(_recurrent, nn.LSTM, {}),
    torch.gru: functools.partial(_recurrent, nn.GRU, {}),
    torch.rnn_tanh: functools.partial(_recurrent, nn.RNN, {}),
    torch.rnn_relu: functools.partial(_recurrent, nn.RNN, {"nonlinearity": "relu"}),
    **{
        getattr(functional, f"{function}{rank}d"): functools.partial(
            _convolution, getattr(nn, f"{class_}{rank}d")
        )
        for function, class_ in (("conv", "Conv"), ("conv_transpose", "ConvTranspose"))
        for rank in (1, 2, 3)
    },
}


def _plain(class_: type[nn.Module], *names: str) -> Callable[..., Match]:
    def match(_: Step, x: Any, *args: Any, **kwargs: Any) -> Match:
        options = dict(zip(names, args, strict=False)) | kwargs
        options = {k: _one(v) if isinstance(v, tuple | list) else v for k, v in options.items()}
        return Match(class_, [x], {}, lambda _: options)

    return match


def _flatten(step: Step, x: Any, shape: Any) -> Match | None:
    before, after = list(getattr(x, "shape", ())), _shape_of_result(step)
    is_flattening = len(before) > len(after) == 2 and before[0] == after[0]
    if not is_flattening or dims.product(before[1:]) != after[1]:
        return None
    return Match(nn.Flatten, [x], implied=[shape])


ACTIVATIONS: Mapping[Any, Callable[..., Match | None]] = {
    "reshape": _flatten,
    torch.relu: _plain(nn.ReLU),
    torch.sigmoid: _plain(nn.Sigmoid),
    torch.tanh: _plain(nn.Tanh),
    torch.softmax: _plain(nn.Softmax, "dim"),
    functional.silu: _plain(nn.SiLU),
    functional.elu: _plain(nn.ELU, "alpha"),
    functional.gelu: _plain(nn.GELU),
    functional.hardswish: _plain(nn.Hardswish),
    functional.leaky_relu: _plain(nn.LeakyReLU, "negative_slope"),
    **{
        getattr(torch, f"max_pool{rank}d"): _plain(
            getattr(nn, f"MaxPool{rank}d"), "kernel_size", "stride", "padding", "dilation"
        )
        for rank in (1, 2, 3)
    },
}
"""Calls without weights. They are layers only where a `Sequential` has a place for them."""
