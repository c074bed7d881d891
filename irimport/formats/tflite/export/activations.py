"""Fusing activations into the operators before them."""

from __future__ import annotations

from irimport.formats.tflite.export.emitter import Emitter
from irimport.formats.tflite.export.graph import Term
from irimport.ir import DType

ACTIVATION = "fused_activation_function"

_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")
_HOSTS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "FULLY_CONNECTED"),
    *("ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
)


def fuse_activations(out: Emitter) -> None:
    """Change the current graph so. An activation passes the views that lie between."""
    graph, same = out.graph, dict[Term, Term]()
    uses = graph.uses()
    for node in graph.nodes:
        node.inputs = [same.get(term, term) for term in node.inputs]
        if node.op_type not in ("RELU", "RELU6", "RELU_N1_TO_1"):
            continue
        x = node.inputs[0]
        while uses[x] == 1 and (view := x.made_by(*_VIEWS)):
            x = view.inputs[0]
        host = x.made_by(*_HOSTS)
        if host and uses[x] == 1 and x.dtype is DType.FLOAT32 and ACTIVATION not in host.options:
            host.options[ACTIVATION] = node.op_type
            same[node.outputs[0]] = node.inputs[0]
            uses[node.inputs[0]] = uses[node.outputs[0]]
    graph.outputs = [same.get(term, term) for term in graph.outputs]
    graph.remove_dead_nodes()
