"""The layers of Keras. Each function gives one, and its weights in the order that it has them."""

from keras import layers

from irimport import CoreNode, modules, ops
from irimport_keras.kernels import conv_padding, data_format

_BLANK = {"kernel_initializer": "zeros"}
"""JAX would compile a random initializer for each shape, only for its numbers to be replaced."""


def _dense(node, named, weight, bias=None):
    kernel = weight.T if node.params["transposed"] else weight
    return layers.Dense(kernel.shape[1], None, bias is not None, **named, **_BLANK), [kernel, bias]


def _conv(node, named, weight, bias=None):
    params = node.params
    kernel = weight.transpose(*range(2, weight.ndim), 1, 0)
    *window, _, filters = kernel.shape
    named |= {"data_format": data_format(params["channels_last"]), "use_bias": bias is not None}
    named |= {"dilation_rate": params["dilations"], "groups": params["groups"], **_BLANK}
    class_ = getattr(layers, f"Conv{len(window)}D")
    return class_(filters, window, params["strides"], conv_padding(node), **named), [kernel, bias]


def _batch_norm(node, named, weight, bias, running_mean, running_var):
    axis, params = -1 if node.params["channels_last"] else 1, node.params
    layer = layers.BatchNormalization(axis, params["momentum"], params["epsilon"], **named)
    return layer, [weight, bias, running_mean, running_var]


def _layer_norm(node, named, weight=None, bias=None):
    axes = list(range(node.params["axis"], node.inputs[0].rank))
    named |= {"center": bias is not None, "scale": weight is not None}
    return layers.LayerNormalization(axes, node.params["epsilon"], **named), [weight, bias]


def _embedding(_, named, weight):
    return layers.Embedding(*weight.shape, "zeros", **named), [weight]


LAYERS = {
    ops.linear: _dense,
    ops.conv: _conv,
    ops.batch_norm: _batch_norm,
    ops.layer_norm: _layer_norm,
    modules.embedding: _embedding,
    ops.dropout: lambda node, named: (layers.Dropout(node.params["ratio"], **named), []),
}


def has_layer(node: CoreNode) -> bool:
    """Whether Keras has a layer for `node`. It takes the sizes of the weights from its input."""
    if node.op not in LAYERS or not node.outputs[0].dtype.is_float:
        return False
    x, *weights = filter(None, node.inputs)
    if node.op is ops.layer_norm:
        return all(each.shape == x.shape[node.params["axis"] :] for each in weights)
    if node.op in (ops.linear, ops.conv, ops.batch_norm):
        channels = x.shape[-1 if node.params.get("channels_last", True) else 1]
        return x.rank > 1 and isinstance(channels, int)
    return True
