"""A model's stored tensors as the parameters and buffers of a module."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import nn

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes, operands_named
from irimport.targets.torch.anchors import anchor_in, followed_types
from irimport.targets.torch.naming import Hierarchy
from irimport.targets.torch.tensors import from_numpy


def stored_behind(value: Value | None) -> Value | None:
    """The stored tensor that `value` is, is a view of, or is cast from; None if it is computed."""
    while value is not None and (node := value.producer) is not None:
        value = node.inputs[0] if node.op.traits.view or node.op is ops.cast else None
    return value if value is not None and value.initializer is not None else None


def statistics_of(graph: CoreGraph) -> set[Value | None]:
    """The stored tensors that are running statistics."""
    return {
        stored_behind(value)
        for node in all_nodes(graph)
        for value in operands_named(node, node.op.traits.statistics)
    }


def is_trainable(weight: Value) -> bool:
    """Whether PyTorch has gradients of the type of `weight`."""
    return weight.dtype.is_float and weight.dtype.bits >= 16


class State:
    """Gives `module` a copy of each weight of `graph`, and of each constant that is asked for."""

    is_for_source = False

    def __init__(self, module: nn.Module, graph: CoreGraph) -> None:
        self._module = module
        self._paths: dict[Value, str] = {}
        self.followed: Collection[torch.dtype] = followed_types(graph)
        statistics = statistics_of(graph)
        hierarchy = Hierarchy(module)
        for value in graph.initializers:
            if value.is_weight:
                owner, attribute, self._paths[value] = hierarchy.place(value.name)
                if is_trainable(value) and value not in statistics:
                    owner.register_parameter(attribute, nn.Parameter(_copy_of(value)))
                else:
                    owner.register_buffer(attribute, _copy_of(value))

    def attribute_of(self, value: Value) -> str:
        """The path of a stored value. A mere constant is a buffer outside the `state_dict`."""
        if value not in self._paths:
            self._paths[value] = name = f"_constant{len(self._paths)}"
            self._module.register_buffer(name, _copy_of(value), persistent=False)
        return self._paths[value]

    def anchor_of(self, dtype: torch.dtype) -> str:
        """The path of the anchor of a float type."""
        return anchor_in(self._module, dtype)


def _copy_of(value: Value) -> torch.Tensor:
    array = value.constant
    assert array is not None
    return from_numpy(array)
