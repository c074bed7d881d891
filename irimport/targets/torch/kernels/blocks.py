"""Products with a weight that stays packed. Generated code has a copy of these classes."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from irimport import ops
from irimport.targets.torch.kernels.conditions import is_filled
from irimport.targets.torch.recorder import Operand, Traced, current_recorder
from irimport.targets.torch.target import TORCH


def unpacked(packed: Any, bits: int) -> Any:
    """The quantized values in each row of bytes, from the low bits up."""
    if bits == 8:
        return packed
    codes = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return torch.stack(codes, -1).flatten(-2)


def zero_of_blocks(zero_points: Any, rows: int, blocks: int, bits: int) -> Any:
    """The zero points as [rows, blocks, 1], or as one number."""
    if zero_points is None:
        return 2 ** (bits - 1)
    zeros = zero_points.reshape(rows, -1)
    return (unpacked(zeros, bits)[:, :blocks] if zeros.dtype is torch.uint8 else zeros)[..., None]


def decoded_product(x: Any, weight: Any, scales: Any, zeros: Any, bias: Any, bits: int) -> Any:
    """`linear` with the weight as floats, which last for this call only."""
    rows, blocks = weight.size(0), weight.size(1)
    codes = unpacked(weight, bits).to(torch.promote_types(scales.dtype, torch.float32))
    reals = (codes - zero_of_blocks(zeros, rows, blocks, bits)) * scales.reshape(rows, blocks, 1)
    return functional.linear(x, reals.flatten(1).narrow(1, 0, x.size(-1)).to(x.dtype), bias)


class DecodedTwice(torch.autograd.Function):  # type: ignore[misc]
    """`decoded_product`, whose backward pass decodes the weight again and so need not keep it."""

    generate_vmap_rule = True
    forward = staticmethod(decoded_product)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:  # noqa: ARG004
        """Keep the operands as they came."""
        *tensors, context.bits = inputs
        context.save_for_backward(*tensors)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        """The gradient of each operand that needs one."""
        operands = dict(enumerate([*context.saved_tensors, context.bits]))
        wanted = {i: operands[i] for i in operands if context.needs_input_grad[i]}
        y, pull = torch.func.vjp(lambda own: decoded_product(*(operands | own).values()), wanted)
        return tuple(map(pull(gradient.to(y.dtype))[0].get, operands))


def snapshot(x: Any) -> Any:
    """A copy that shares the memory of `x` until that is written, unless others may write it."""
    if x.untyped_storage().resizable():  # Not so once NumPy has seen it.
        with contextlib.suppress(RuntimeError):  # Shared or mapped memory.
            return torch._lazy_clone(x)
    return x.clone()


def is_unchanged(x: Any, earlier: Any) -> bool:
    """Any write, also through `.data`, moves `x` out of the shared memory. So do some reads."""
    places = [(torch._C._data_address(t), t.storage_offset(), t.stride()) for t in (x, earlier)]
    if places[0] == places[1]:
        return True
    if x.dtype is torch.uint8 and x.ndim == 3 and x.is_contiguous() and not x.storage_offset():
        x, earlier = x.view(torch.int64), earlier.contiguous().view(torch.int64)  # It is faster.
    return bool(torch.equal(x, earlier))


class BlockProduct(nn.Module):  # type: ignore[misc]
    """`linear` with a weight of integers in blocks, each of which has a scale and a zero point.

    For inference in bfloat16 on the CPU, PyTorch has a product with 4-bit weights. The order of its
    quantized values depends on the processor, so they are a copy that is never saved.
    """

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits, self.repacked = bits, None

    def forward(self, x: Any, weight: Any, scales: Any, zeros: Any, bias: Any) -> Any:
        """The product."""
        operands = x, weight, scales, zeros, bias
        is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
        if is_traced or not isinstance(x, torch.Tensor):
            return decoded_product(*operands, self.bits)
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in operands):
            self.repacked = None
            return DecodedTwice.apply(*operands, self.bits)
        rows, blocks, length = weight.shape
        fits = rows % 16 == 0 and length in (16, 32, 64, 128) and x.size(-1) == 2 * length * blocks
        if not (self.bits == 4 and fits and x.dtype is torch.bfloat16 and x.is_cpu):
            return decoded_product(*operands, self.bits)
        codes, table = self.repack(weight, scales, zeros)
        flat = x.reshape(-1, x.size(-1)).contiguous()
        y = torch._weight_int4pack_mm_for_cpu(flat, codes, 2 * length, table)
        y = y.view(*x.shape[:-1], rows)
        return y if bias is None else y + bias

    def repack(self, weight: Any, scales: Any, zeros: Any) -> Any:
        """The operands of PyTorch's product, made anew once a tensor has been changed."""
        given, held = [t for t in (weight, scales, zeros) if t is not None], self.repacked
        if held is None or not all(map(is_unchanged, given, held[0])):
            rows, blocks, _ = weight.shape
            codes = unpacked(weight, 4).flatten(1).int()
            steps = scales.detach().reshape(rows, blocks, 1).float()
            offsets = (8.0 - zero_of_blocks(zeros, rows, blocks, 4)) * steps
            table = torch.cat((steps, offsets), 2).transpose(0, 1).bfloat16().contiguous()
            made = torch._convert_weight_to_int4pack_for_cpu(codes, 1), table.detach()
            held = self.repacked = [snapshot(t.detach()) for t in given], made  # type: ignore[assignment]
        return held[1]

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.repacked = None
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"repacked": None}


class BlockLinear(BlockProduct):
    """A linear layer that holds such a weight, as uint8 [out_features, blocks, bytes]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bits: int,
        block_size: int,
        zero_points: str | None = None,
        bias: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(bits)
        self.in_features, self.out_features = in_features, out_features
        blocks, rows = -(-in_features // block_size), functools.partial(torch.empty, out_features)
        self.register_buffer("weight", rows(blocks, block_size * bits // 8, dtype=torch.uint8))
        self.register_buffer("scales", rows(blocks, dtype=dtype))
        packed = rows(-(-blocks * bits // 8), dtype=torch.uint8)
        zeros = {None: None, "packed": packed, "float": rows(blocks, dtype=dtype)}[zero_points]
        self.register_buffer("zero_points", zeros)
        self.bias = nn.Parameter(rows(dtype=dtype)) if bias else None

    def forward(self, x: Any) -> Any:  # type: ignore[override]
        """The product."""
        return super().forward(x, self.weight, self.scales, self.zero_points, self.bias)


@TORCH.implement(ops.block_quantized_linear, when=is_filled)
def _(
    x: Operand,
    weight: Operand,
    scales: Operand,
    zero_points: Operand | None,
    bias: Operand | None,
    *,
    bits: int,
    depth: int,  # noqa: ARG001
) -> Traced:
    def in_rows(each: Operand | None) -> Traced:
        is_so = each is None or (each.ndim == 2 and each.value.shape[0] == weight.value.shape[0])
        return each if is_so else each.reshape(weight.size(0), -1)  # type: ignore[union-attr]

    product = current_recorder().submodule(BlockProduct, bits)
    return product(x, weight, in_rows(scales), in_rows(zero_points), bias)
