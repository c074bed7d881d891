"""Fusing biases and activations into the operators before them."""

from __future__ import annotations

from collections.abc import Mapping

from irimport.formats.tflite.export.graph import Operator, Subgraph, Term, stored_term
from irimport.ir import DType, Tensor

ACTIVATION = "fused_activation_function"

_BIASES = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
_HOSTS = (*_BIASES, "CONV_3D", "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")


def fuse_into_layers(graph: Subgraph) -> None:
    """Change `graph` so."""
    uses, same = graph.uses(), dict[Term, Term]()
    for node in graph.nodes:
        node.inputs = [same.get(term, term) for term in node.inputs]
        if _fuse_activation(node, uses) or _fuse_bias(node, uses):
            same[node.outputs[0]] = node.inputs[0]
            uses[node.inputs[0]] = uses[node.outputs[0]]
    graph.outputs = [same.get(term, term) for term in graph.outputs]
    graph.remove_dead_nodes()


def _host(x: Term, uses: Mapping[Term, int], *op_types: str) -> Operator | None:
    host = x.made_by(*op_types) if uses[x] == 1 and x.dtype is DType.FLOAT32 else None
    return host if host and ACTIVATION not in host.options else None


def _fuse_activation(node: Operator, uses: Mapping[Term, int]) -> bool:
    """It passes the views that lie between."""
    if node.op_type not in ("RELU", "RELU6", "RELU_N1_TO_1"):
        return False
    x = node.inputs[0]
    while uses[x] == 1 and (view := x.made_by(*_VIEWS)):
        x = view.inputs[0]
    if host := _host(x, uses, *_HOSTS):
        host.options[ACTIVATION] = node.op_type
    return host is not None


def _fuse_bias(node: Operator, uses: Mapping[Term, int]) -> bool:
    """`fold_weights` leaves the bias of a layer whose weight is quantized."""
    if node.op_type != "ADD" or (host := _host(node.inputs[0], uses, *_BIASES)) is None:
        return False
    (y, vector), position = node.inputs, _BIASES[host.op_type]
    own = (*host.inputs, None)[position]
    is_free = own is None or (own.initializer is not None and not own.numpy().any())
    if not is_free or vector.initializer is None or y.type != node.outputs[0].type:
        return False
    if vector.shape != (*[1] * (vector.rank - 1), y.shape[-1]):
        return False
    flat = stored_term(Tensor(vector.numpy().reshape(-1)), vector.name)
    host.inputs[position : position + 1] = [vector if vector.rank == 1 else flat]
    return True
