"""Small float models to quantize, and how close a result comes to them."""

import collections

import numpy as np
from onnx import numpy_helper

import irimport
from irimport.quantizer.noise import Noise
from tests.support.models import parse


def network(text, opset=21, **weights):
    """`parse(text)` with initializers. A shape stands for random numbers of a layer's size."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, given in weights.items():
        if isinstance(given, tuple):
            given = np.float32(rng.standard_normal(given) / np.sqrt(np.prod(given[1:])))
        model.graph.initializer.append(numpy_helper.from_array(given, name))
    return model


def blocks():
    """An inverted residual block with a gate, a joined branch and a classifier."""
    return network(
        """g (float[n, 3, h, w] x) => (float[n, 5] y) {
            ["/stem/Conv"] a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            ["/stem/Relu"] b = Relu (a)
            ["/block/depthwise/Conv"] c = Conv <group = 8, pads = [1, 1, 1, 1]> (b, w2)
            ["/block/HardSwish"] d = HardSwish (c)
            ["/block/gate/Pool"] e = GlobalAveragePool (d)
            ["/block/gate/Conv"] f = Conv (e, w3, b1)
            ["/block/gate/HardSigmoid"] g = HardSigmoid (f)
            ["/block/Mul"] i = Mul (d, g)
            ["/block/project/Conv"] j = Conv (i, w4)
            ["/block/Add"] k = Add (j, b)
            ["/Concat"] l = Concat <axis = 1> (k, b)
            ["/MaxPool"] m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (l)
            ["/Pool"] o = GlobalAveragePool (m)
            ["/Flatten"] p = Flatten (o)
            ["/head/Gemm"] y = Gemm <transB = 1> (p, w5, b5)
        }""",
        **{"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1)},
        **{"w4": (8, 8, 1, 1), "w5": (5, 16), "b5": (5,)},
    )


def images(count, seed=0, shape=(3, 8, 8)):
    return np.float32(np.random.default_rng(seed).standard_normal((count, *shape)))


def snr(actual, expected):
    return Noise().add(np.asarray(actual), np.asarray(expected)).ratio


def snr_of(result, source, *inputs):
    return snr(irimport.build(result)(*inputs), irimport.build(source)(*inputs))


def kinds(model):
    return collections.Counter(node.op_type for node in model.graph.walk())
