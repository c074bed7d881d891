"""The experimental operators of the first opsets, which ONNX withdrew and has no schemas for."""

from collections.abc import Sequence

from irimport import InvalidModelError, OperandError, Value, ops
from irimport_mappings.onnx import slices
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.lower("DynamicSlice", schemaless=True)(slices.slice_)


@rules.lower("Affine", schemaless=True)
@ops.widened
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@rules.lower("Scale", schemaless=True)
@ops.widened
def scaled(x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@rules.lower("ScaledTanh", schemaless=True)
@ops.widened
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * ops.tanh(beta * x)


@rules.lower("ParametricSoftplus", schemaless=True)
@ops.widened
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * ops.softplus(beta * x)


@rules.lower("ImageScaler", schemaless=True)
@ops.widened
def image_scaler(x: Value, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Value:
    _expect_images(x)
    if not bias:
        return x * scale
    ops.require_equal(x.shape[1], len(bias), "each channel needs a bias")
    return x * scale + ops.unsqueeze(ops.constant(list(bias), x.dtype), 1, 2)


@rules.lower("Crop", schemaless=True)
def crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`scale` is the height and the width that remain, in place of the right and bottom borders."""
    _expect_images(x)
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise InvalidModelError("needs four borders, and two sizes or none, that are not negative")
    left, top, right, bottom = border
    sizes = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return ops.strided_slice(x, axes=(2, 3), starts=(top, left), sizes=sizes, steps=(1, 1))


def _expect_images(x: Value) -> None:
    if x.rank != 4:
        raise OperandError(f"needs images of rank 4, not {x.type}")
