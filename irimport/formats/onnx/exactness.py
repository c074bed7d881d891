"""Rewriting a model so that onnxruntime takes none of its shortcuts, which are no rule's fault."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper


class _Product(NamedTuple):
    """Where an integer product has each operand with its zero point, and that of its result."""

    operands: Sequence[tuple[int, int]]
    result: int | None = None


_PRODUCTS: Mapping[tuple[str, str], _Product] = {
    ("", "MatMulInteger"): _Product([(0, 2), (1, 3)]),
    ("", "ConvInteger"): _Product([(0, 2), (1, 3)]),
    ("", "QLinearMatMul"): _Product([(0, 2), (3, 5)], 7),
    ("", "QLinearConv"): _Product([(0, 2), (3, 5)], 7),
    ("com.microsoft", "QGemm"): _Product([(0, 2), (3, 5)], 8),
    ("com.microsoft", "MatMulIntegerToFloat"): _Product([(0, 4), (1, 5)]),
    ("com.microsoft", "DynamicQuantizeMatMul"): _Product([(1, 3)]),
    ("com.microsoft", "QAttention"): _Product([(0, 6), (1, 7)]),
    ("com.microsoft", "DynamicQuantizeLSTM"): _Product([(1, 9), (2, 11)]),
}
_N_BITS = ("com.microsoft", "MatMulNBits")

ROUNDING_OPERATORS = frozenset({*_PRODUCTS, _N_BITS})
"""The domain and op type of each operator that `make_exact` may change."""


def make_exact(model: onnx.ModelProto) -> list[str]:
    """Change `model` into one of the same meaning, and tell where onnxruntime would round."""
    rewriter = _Rewriter()
    rewriter.rewrite(model.graph, frozenset())
    return [
        f"{count} {op_type} node{'s' * (count > 1)} ({cause})"
        for (op_type, cause), count in rewriter.changed.items()
    ]


class _Rewriter:
    def __init__(self) -> None:
        self.changed: collections.Counter[tuple[str, str]] = collections.Counter()
        self._names = (f"irimport.exact.{number}" for number in itertools.count())

    def rewrite(self, graph: onnx.GraphProto, outer: frozenset[str]) -> None:
        signed = outer.union(_signed_bytes(graph))
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    self.rewrite(attribute.g, signed)
            if (node.domain, node.op_type) == _N_BITS:
                self._in_full_precision(node)
            product = _PRODUCTS.get((node.domain, node.op_type))
            nodes += self._unsigned(node, product, signed) if product else [node]
        if len(nodes) > len(graph.node):
            count = len(graph.node)
            graph.node.extend(nodes)
            del graph.node[:count]

    def _in_full_precision(self, node: onnx.NodeProto) -> None:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level" and attribute.i > 1:
                cause = f"accuracy_level={attribute.i} lets it round the activations"
                self.changed[node.op_type, cause] += 1
                attribute.i = 0

    def _unsigned(
        self, node: onnx.NodeProto, product: _Product, signed: frozenset[str]
    ) -> list[onnx.NodeProto]:
        """`node` on uint8. With int8, some processors add pairs of products in 16 bits."""
        before, after, names = [], [], dict(enumerate(node.input))
        shifted = [
            position
            for pair in product.operands
            if not signed.isdisjoint(map(names.get, pair))
            for position in pair
        ]
        if not shifted:
            return [node]
        if product.result is not None and names.get(product.result) in signed:
            shifted.append(product.result)
            result, node.output[0] = node.output[0], next(self._names)
            after = self._shift(node.output[0], -128, TensorProto.INT8, result)
        for position in shifted:
            node.input.extend([""] * (position + 1 - len(node.input)))
            old, node.input[position] = node.input[position], next(self._names)
            before += self._shift(old, 128, TensorProto.UINT8, node.input[position])
        self.changed[node.op_type, "its sums of int8 products saturate on some processors"] += 1
        return [*before, node, *after]

    def _shift(self, source: str, by: int, dtype: int, result: str) -> list[onnx.NodeProto]:
        """Nodes that add `by` to `source`, which counts as 0 if it is absent."""
        amount, wide, total = itertools.islice(self._names, 3)
        tensor = helper.make_tensor(amount, TensorProto.INT32, [], [by])
        nodes = [helper.make_node("Constant", [], [amount], value=tensor)]
        if source:
            nodes.append(helper.make_node("Cast", [source], [wide], to=TensorProto.INT32))
            nodes.append(helper.make_node("Add", [wide, amount], [total]))
        return [*nodes, helper.make_node("Cast", [total if source else amount], [result], to=dtype)]


def _signed_bytes(graph: onnx.GraphProto) -> Iterator[str]:
    """The values that `graph` declares or stores as int8."""
    yield from (t.name for t in graph.initializer if t.data_type == TensorProto.INT8)
    for value in (*graph.input, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.INT8:
            yield value.name
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].t.data_type == TensorProto.INT8:
            yield node.output[0]
