"""Products and convolutions, fused with a transposition before or an activation after."""

from collections.abc import Callable, Mapping, Sequence

from irimport import UnsupportedError, Value, ops
from irimport_mappings.onnx import activations, convolution, matrices
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.windows import AutoPad, Ints

rules = new_family()


@rules.lower("com.microsoft::TransposeMatMul")
@rules.lower("com.microsoft::FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    a, b = _transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB)
    return a @ b if alpha == 1 else _scaled_product(a, b, alpha=alpha)


@rules.lower("com.microsoft::FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = matrices.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, activation_alpha, activation_beta, activation_gamma)


@rules.lower("com.microsoft::FusedMatMulActivation")
def fused_matmul_activation(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    activation_axis: int = -1,
) -> Value:
    turns = {"transBatchA": transBatchA, "transBatchB": transBatchB}
    y = fused_matmul(a, b, alpha=alpha, transA=transA, transB=transB, **turns)
    if activation == "Softmax":
        return ops.softmax(y, axis=activation_axis)
    return _activated(y, activation, activation_alpha, activation_beta, activation_gamma)


def _activated(y: Value, activation: str, *numbers: float | None) -> Value:
    given = zip(("alpha", "beta", "gamma"), numbers, strict=True)
    parameters = {name: number for name, number in given if number is not None}
    function, names = _ACTIVATIONS.get(activation, (None, ()))
    if function is None or parameters.keys() != set(names):
        raise UnsupportedError(f"no rule for the activation {activation!r} with {parameters}")
    return function(y, **parameters)


@rules.lower("com.microsoft::FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    y = convolution.conv(
        x,
        w,
        b,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    function, names = _ACTIVATIONS.get(activation, (None, ()))
    if function is None or len(activation_params) != len(names):
        raise UnsupportedError(
            f"no rule for the activation {activation!r} with {activation_params}"
        )
    return function(y + z if z else y, **dict(zip(names, activation_params, strict=True)))


_ACTIVATIONS: Mapping[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "": (ops.identity, ()),
    "Clip": (ops.clip, ("low", "high")),
    "Elu": (ops.elu, ("alpha",)),
    "HardSigmoid": (ops.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (ops.hard_swish, ()),
    "LeakyRelu": (lambda x, alpha: ops.leaky_relu(x, slope=alpha), ("alpha",)),
    "Relu": (ops.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (ops.sigmoid, ()),
    "Softplus": (ops.softplus, ()),
    "Softsign": (ops.softsign, ()),
    "Tanh": (ops.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _transposed(x: Value, matrix: bool, batch: bool) -> Value:
    """With `batch`, the rows are axis 0 and come behind the batch axes. A vector stays as it is."""
    x = ops.move_axis(x, 0, -2) if batch else x
    return ops.move_axis(x, -1, -2) if matrix and x.rank > 1 else x


@ops.widened
def _scaled_product(a: Value, b: Value, *, alpha: float) -> Value:
    return (a @ b) * alpha
