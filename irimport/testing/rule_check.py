"""Testing one rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irimport import plugins
from irimport.api.extensions import Rules, TargetLike, chosen_format, rule_sets
from irimport.api.load import load_among
from irimport.api.runner import ArrayRunner
from irimport.ir import SourceFormat
from irimport.ir.tensors import as_array
from irimport.testing.comparison import mismatch


def check_rule(
    operator: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    expected: Any = None,
    rules: Rules = (),
    opset: int | None = None,
    outputs: int = 1,
    targets: Sequence[TargetLike] = ("numpy", "primitives"),
    rtol: float = 1e-4,
    atol: float = 1e-5,
    format: str | SourceFormat | None = None,
) -> None:
    """Raise `AssertionError` unless a node of `operator` gives the right dtype, shape and elements.

    Args:
        operator: An op type, or "domain::OpType".
        inputs: An array for each input, or None for one that is skipped.
        attributes: The node's attributes.
        expected: The output, or a tuple of them. By default, that of the format's runtime.
        rules: Rules of your own.
        opset: The version of the operator or its domain; by default its newest schema's, or 1.
        outputs: How many outputs the node has, where `expected` does not tell.
        targets: Where to run it.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        format: The operator's format. By default that of `rules`, or else ONNX.
    """
    domain, _, op_type = operator.rpartition("::")
    own = [] if format is None else [plugins.source_format(format)]
    rules = rule_sets(rules, own)
    found = chosen_format(format, rules)
    opset = opset or max((d.version for d in found.definitions(domain, op_type)), default=1)
    wanted = None if expected is None else expected if isinstance(expected, tuple) else (expected,)
    given = [None if x is None else as_array(x) for x in inputs]
    count = len(wanted) if wanted else outputs
    model = found.single_node(operator, given, attributes or {}, outputs=count, version=opset)
    model = load_among(model, [found])
    arrays = {v.name: given[int(v.name[1:])] for v in model.graph.inputs}
    wanted = wanted or tuple(found.oracle(model)(arrays))
    for target in targets:
        actual = ArrayRunner(model, target, rules=rules)(arrays)
        if difference := mismatch(actual, wanted, rtol=rtol, atol=atol):
            raise AssertionError(f"{operator} at opset {opset}, on target {target}: {difference}")
