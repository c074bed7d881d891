"""A faster form of a module's graph, for plain calls that need no gradient.

The graph that users print, edit, train and export stays one of native calls.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx, nn

from irimport.targets.torch.substitutes import substitute


def is_plain_inference(module: nn.Module, args: tuple[Any, ...]) -> bool:
    """Whether a call would now just run `forward`, with nothing recording or changing its calls."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or _is_intercepted(module)
        or torch.overrides.has_torch_function(args)  # Proxies, subclasses and modes.
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
        or torch.jit.is_tracing()
    )


def _is_intercepted(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or nn.modules.module._has_any_global_hook()
        or module._compiled_call_impl
        or "forward" in vars(module)
    )


def member(owner: Any, name: str) -> Any:
    """`getattr`, which would find a module's members only after raising an error inside."""
    try:
        return nn.Module.__getattr__(owner, name)
    except AttributeError:  # A pruned or parametrized weight is an ordinary attribute.
        return getattr(owner, name)


def for_inference(graph: fx.Graph) -> fx.Graph:
    """`graph` with substitutes, as a function of its module and then its inputs.

    Each call looks the weights up anew, all at once, and visits each submodule once on the way.
    """
    result = fx.Graph()
    members = {"": result.placeholder("_module")}

    def at(path: str) -> fx.Node:
        if path not in members:
            owner, _, name = path.rpartition(".")
            members[path] = result.call_function(member, (at(owner), name))
        return members[path]

    inputs = enumerate(graph.find_nodes(op="placeholder"))
    copies = {node: result.placeholder(f"_input{index}") for index, node in inputs}
    copies |= {node: at(node.target) for node in graph.find_nodes(op="get_attr")}
    for node in graph.nodes:
        if node in copies:
            continue
        target: Any
        op, target, args = node.op, node.target, node.args
        if op == "call_function":
            target, args = substitute(node)
        args, kwargs = fx.map_arg((args, node.kwargs), copies.__getitem__)
        if op == "call_module":
            op, target, args = "call_function", operator.call, (at(target), *args)
        copies[node] = result.create_node(op, target, args, kwargs)
        copies[node].meta = node.meta
    # A substitute takes its weight as it is stored, which leaves the transpose unread.
    for node in result.find_nodes(op="call_method"):
        if node.target == "t" and not node.users:
            result.erase_node(node)
    return result
