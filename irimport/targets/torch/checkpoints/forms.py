"""How a tensor of a `state_dict` is made of the file's tensors, as plain data that can be pickled.

A form is `(number, shape)` for one of those, or `(op, parameters, result index, operand forms)`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import Array, IRTensor
from irimport.modules.rearrangements import RearrangedTensor
from irimport.passes.weights.computed import kernel_of

Form: TypeAlias = tuple[Any, ...]


class Forms:
    """Gives the forms of weights. Those that share a tensor of the file share its number."""

    def __init__(self) -> None:
        self._tensors: dict[int, tuple[int, IRTensor]] = {}

    def __call__(self, value: Value) -> Form:
        """That of a stored or rearranged value."""
        tensor, node = value.initializer, value.producer
        if isinstance(tensor, RearrangedTensor):
            return self(tensor.value)
        if node is None:
            assert tensor is not None
            number, _ = self._tensors.setdefault(id(tensor), (len(self._tensors), tensor))
            return number, tuple(tensor.shape)
        operands = tuple(self(operand) for operand in node.inputs if operand)
        if node.op is ops.cast:
            return operands[0]
        return node.op.name, tuple(node.params.items()), node.outputs.index(value), operands


def leaves_of(form: Form) -> list[Form]:
    """The file's tensors in `form`."""
    if len(form) == 2:
        return [form]
    return [*dict.fromkeys(leaf for operand in form[3] for leaf in leaves_of(operand))]


def _numbers(form: Form, starts: Mapping[Form, int]) -> Array:
    """Which element of all leaves each element of `form` is."""
    if len(form) == 2:
        return (np.arange(np.prod(form[1], dtype=int)) + starts[form]).reshape(form[1])
    name, params, index, operands = form
    kernel = kernel_of(ops.core_ops()[name], dict(params), index)
    return np.array(kernel(*(_numbers(operand, starts) for operand in operands)), order="C")


class Tensors:
    """Tensors of known forms, from which those of other forms can be had."""

    def __init__(self, tensors: Iterable[tuple[Form, torch.Tensor]]) -> None:
        self._tensors = dict(tensors)
        self._holding: dict[Form, list[Form]] = {}
        for form in self._tensors:
            for leaf in leaves_of(form):
                self._holding.setdefault(leaf, []).append(form)

    def get(self, form: Form, rest: torch.Tensor | None = None) -> torch.Tensor | None:
        """The tensor of `form`. An element that is not known is that of `rest`, if there is any."""
        if form in self._tensors:
            return self._tensors[form]
        sources = [*{each: 0 for leaf in leaves_of(form) for each in self._holding.get(leaf, ())}]
        if not sources:
            return None
        leaves = [*dict.fromkeys(leaf for each in (form, *sources) for leaf in leaves_of(each))]
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for _, shape in leaves)])
        starts = dict(zip(leaves, ends.tolist(), strict=False))
        first = self._tensors[sources[0]]
        pool, is_known = first.new_empty(int(ends[-1])), np.zeros(ends[-1], bool)
        for source in sources:
            numbers, tensor = _numbers(source, starts), self._tensors[source]
            if numbers.shape != tensor.shape:
                return None
            pool[torch.from_numpy(numbers)], is_known[numbers] = tensor.detach().to(pool), True
        numbers = _numbers(form, starts)
        found = pool[torch.from_numpy(numbers)]
        if is_known[numbers].all():
            return found
        if rest is None:
            return None
        return torch.where(
            torch.from_numpy(is_known[numbers]).to(pool.device), found, rest.to(pool)
        )


def is_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether `second` has the elements of `first`, as far as the type of that can tell."""
    if first is second or first.is_meta or second.is_meta:
        return True
    if first.shape != second.shape:
        return False
    first, second = first.detach(), second.detach().to(first)
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def digest(tensor: torch.Tensor) -> bytes:
    """Equal for equal numbers, in any type that holds them."""
    return hashlib.sha256(tensor.detach().to("cpu", torch.float64).contiguous().numpy()).digest()
