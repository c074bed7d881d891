"""Fixing inputs of a model to constants."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from irimport.core.builder import Builder, stored
from irimport.core.graph import CoreGraph, all_nodes
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import IRTensor, IRValue, Tensor, TensorType
from irimport.ir.errors import InputError
from irimport.ir.lossless_cast import cast_without_loss
from irimport.ir.quotes import listed, quoted
from irimport.ir.tensors import as_array


def fixed_tensors(inputs: Iterable[IRValue], values: Mapping[str, Any]) -> dict[str, IRTensor]:
    """Each of `values` in the dtype of its input. One number fills an input of a fixed shape."""
    types = {formal.name: formal.type for formal in inputs if formal.initializer is None}
    tensors: dict[str, IRTensor] = {}
    for name, data in values.items():
        if name not in types:
            have = f"the model's inputs are {listed(types) or 'none'}"
            raise InputError(f"there is no input {quoted(str(name))} to set: {have}")
        type_ = types[name]
        if not isinstance(type_, TensorType):
            raise InputError(f"input {quoted(name)} is {type_}, and only a tensor can be set")
        try:
            array = cast_without_loss(as_array(data), type_.dtype)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(
                f"the value of input {quoted(name)} is not {type_}: {error}"
            ) from error
        shape: Any = type_.shape
        if array.ndim == 0 and shape and all(isinstance(dim, int) for dim in shape):
            array = np.full(shape, array)
        tensors[name] = Tensor(array, name)
    return tensors


def fix_inputs(graph: CoreGraph, tensors: Mapping[str, IRTensor]) -> CoreGraph:
    """`graph` without the inputs in `tensors`, whose shapes are pinned already, and folded anew."""
    with Builder(first_symbol=first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        new = Rebuilder(builder, None)
        arguments = [
            stored(tensors[old.name], old.name) if old.name in tensors else new.input(old, None)
            for old in graph.inputs
        ]
        inputs = [value for value in arguments if value.initializer is None]
        return finish_as(graph, builder, inputs, new.inline(graph, arguments))
