"""Calling a rule on one node, and making sense of what it returns or raises."""

from __future__ import annotations

from typing import Any

from irimport import ops
from irimport.core.builder import current_builder
from irimport.core.graph import NotStaticError, Value
from irimport.core.op import Op
from irimport.ir import IRNode, TensorType
from irimport.ir.errors import IRImportError, OperandError, RuleError, UnsupportedError
from irimport.rules.context import NodeContext
from irimport.rules.hooks import Values
from irimport.rules.plan import Attributes, Plan
from irimport.rules.refusals import DependsOnRefusedError


def apply_rule(
    plan: Plan, node: IRNode, inputs: Values, attributes: Attributes, context: NodeContext | None
) -> Values:
    """Call a rule; if it needs a rank or a length that is unknown, once for each possibility."""
    rule = plan.rule
    try:
        operands, params = plan.arguments(inputs, attributes)
        if type(rule.to) is Op:
            return current_builder().apply(rule.to, tuple(operands), params)
        if rule.context:
            params[rule.context] = context
        results: Any = rule.to(*operands, **params)  # type: ignore[operator]
        if results is NotImplemented:
            raise UnsupportedError(f"{rule} does not apply")
        is_one = type(results) is Value or not isinstance(results, list | tuple)
        return (results,) if is_one else results
    except NotStaticError as error:
        vague = _vague_input(inputs, error.value)
        if vague is None:
            raise
    except (IRImportError, DependsOnRefusedError):
        raise
    except (ValueError, IndexError, ArithmeticError) as error:
        types = ", ".join(str(value.type) for value in inputs if value is not None)
        raise OperandError(f"does not apply to ({types}): {error}") from error
    except Exception as error:
        raise RuleError(f"{rule} failed: {type(error).__name__}: {error}") from error
    return _apply_to_each(vague, plan, node, inputs, attributes, context)


def result_at(results: Values, index: int) -> Value:
    """One result of a rule, which must be there, and be a value."""
    result = results[index] if index < len(results) else None
    if result is None:
        raise UnsupportedError(f"nothing provides its output {index}")
    if type(result) is not Value:
        raise RuleError(f"the rule returns a {type(result).__name__}, not a Value")
    return result


def _apply_to_each(
    vague: Value,
    plan: Plan,
    node: IRNode,
    inputs: Values,
    attributes: Attributes,
    context: NodeContext | None,
) -> Values:
    wanted = [index for index, output in enumerate(node.outputs) if output is not None]

    def retry(precise: Value) -> list[Value]:
        operands = [precise if value is vague else value for value in inputs]
        results = apply_rule(plan, node, operands, attributes, context)
        return [result_at(results, index) for index in wanted]

    specialize = ops.for_each_length if vague.has_rank else ops.for_each_rank
    by_index = dict(zip(wanted, specialize(vague, retry), strict=True))
    return [by_index.get(index) for index in range(len(node.outputs))]


def _vague_input(inputs: Values, culprit: Value) -> Value | None:
    """The input whose unknown rank or length most likely made that of `culprit` unknown."""
    tensors = [v for v in inputs if v is not None and isinstance(v.type, TensorType)]
    if culprit.has_rank:
        same = (v for v in tensors if v.has_rank and v.rank == 1 and v.size == culprit.size)
        return next(same, None)
    return culprit if culprit in tensors else next((v for v in tensors if not v.has_rank), None)
