"""Testing one rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from irimport.api.extensions import Rules, rule_sets
from irimport.api.running import ArrayRunner
from irimport.ir.tensors import as_array
from irimport.sources.onnx import ONNX
from irimport.sources.onnx.single_node import single_node_model
from irimport.targets import Target
from irimport.testing.comparison import mismatch
from irimport.testing.oracle import Oracle


def check_rule(
    operator: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    expected: Any = None,
    rules: Rules = (),
    opset: int | None = None,
    outputs: int = 1,
    targets: Sequence[str | Target] = ("numpy", "primitives"),
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> None:
    """Raise `AssertionError` unless a node of `operator` gives the right dtype, shape and elements.

    Args:
        operator: An op type, or "domain::OpType".
        inputs: An array for each input, or None for one that is skipped.
        attributes: The node's attributes.
        expected: The output, or a tuple of them. By default, onnxruntime's.
        rules: Rules of your own.
        opset: The version of the operator's domain; by default that of its newest schema, or 1.
        outputs: How many outputs the node has, where `expected` does not tell.
        targets: Where to run it.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
    """
    domain, _, op_type = operator.rpartition("::")
    opset = opset or max((d.version for d in ONNX.definitions(domain, op_type)), default=1)
    wanted = None if expected is None else expected if isinstance(expected, tuple) else (expected,)
    arrays = {f"x{index}": as_array(x) for index, x in enumerate(inputs) if x is not None}
    node = helper.make_node(
        op_type,
        [f"x{index}" if x is not None else "" for index, x in enumerate(inputs)],
        [f"y{index}" for index in range(len(wanted) if wanted else outputs)],
        domain=domain,
    )
    for name, value in (attributes or {}).items():
        held = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        node.attribute.append(helper.make_attribute(name, held))
    model = single_node_model(node, arrays, opset)
    wanted, rules = wanted or tuple(Oracle(model)(arrays)), rule_sets(rules)
    for target in targets:
        actual = ArrayRunner(model, target, rules=rules)(arrays)
        if difference := mismatch(actual, wanted, rtol=rtol, atol=atol):
            raise AssertionError(f"{operator} at opset {opset}, on target {target}: {difference}")
