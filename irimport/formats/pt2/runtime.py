"""PyTorch's kernels, as something to compare with. No result of irimport's ever comes from them.

`torch.export.load` unpickles and evaluates parts of a file, so the calls are made from here: as
they were exported, with their writes in place.
"""

from __future__ import annotations

import importlib
import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from irimport.formats.pt2.expressions import Condition
from irimport.formats.pt2.graphs import arguments_of, literal_of
from irimport.formats.pt2.program import Body, Call, Variable
from irimport.formats.pt2.reader import Pt2Model
from irimport.formats.pt2.schemas import schema_of
from irimport.formats.pt2.torch_values import array_of, call_arguments, overload_of, tensor_of
from irimport.ir import IRGraph, IRModel, IRValue, dims, topological_order
from irimport.ir.errors import RunError
from irimport.ir.quotes import printable, quoted

_Values = dict[Variable, Any]


class Session:
    """A model on PyTorch's kernels. It keeps its state from call to call."""

    def __init__(self, model: IRModel) -> None:
        self._names = [value.name for value in model.graph.inputs]
        variables: dict[IRValue, Variable] = {}
        if isinstance(model, Pt2Model):
            self._body = model.program.body
            stored = {variable: each.tensor for variable, each in model.program.stored.items()}
        else:
            self._body = _body_of(model.graph, variables)
            stored = {each: v.initializer for v, each in variables.items() if v.initializer}
        self._stored = {variable: tensor_of(held.numpy()) for variable, held in stored.items()}
        self._inner = {} if isinstance(model, Pt2Model) else self._stored

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Every output."""
        given = [tensor_of(np.asarray(inputs[name], order="C")) for name in self._names]
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results = self._run(self._body, given, self._stored)
        return [np.array(array_of(each) if torch.is_tensor(each) else each) for each in results]

    def _run(self, body: Body, inputs: Sequence[Any], stored: _Values) -> list[Any]:
        values = stored | dict(zip(body.inputs, inputs, strict=True))
        for call in body.calls:
            arguments = {
                name: self._closed(each) if isinstance(each, Body) else each
                for name, each in call.reading(values.__getitem__).arguments.items()
            }
            try:
                results = _apply(call.operator, arguments)
            except RunError:
                raise
            except Exception as error:
                cause = printable(" ".join(str(error).split()))[:600]
                raise RunError(f"PyTorch cannot run {quoted(call.name)}: {cause}") from error
            if call.operator != "python::list":
                results = torch.utils._pytree.tree_leaves(results)
            pairs = zip(call.results, results, strict=False)
            values |= {variable: result for variable, result in pairs if variable}
        return [values[each] for each in body.outputs]

    def _closed(self, body: Body) -> Callable[..., list[Any]]:
        return lambda *inputs: self._run(body, inputs, self._inner)


def _body_of(graph: IRGraph, variables: dict[IRValue, Variable]) -> Body:
    def variable(value: IRValue) -> Variable:
        return variables.setdefault(value, Variable(value.name))

    calls = []
    for node in topological_order(graph):
        name, inputs = f"{node.domain}::{node.op_type}", [v and variable(v) for v in node.inputs]
        arguments = {
            key: _body_of(each.value, variables) if each.graphs else literal_of(each)
            for key, each in node.attributes.items()
        }
        if schema := schema_of(name):
            arguments = arguments_of(schema, inputs, arguments)
        elif op := overload_of(name):
            free = [each for each in op._schema.arguments if each.name not in arguments]
            for formal in free:
                is_list = str(formal.type) == "List[Tensor]"
                count = int(node.metadata.get(f"length of {formal.name}", len(inputs) * is_list))
                arguments[formal.name] = inputs[:count] if count else next(iter(inputs), None)
                inputs = inputs[count or 1 :]
        results = [variable(value) if value else None for value in node.outputs]
        calls.append(Call(name, arguments, results, node.label))
    return Body([*map(variable, graph.inputs)], calls, [*map(variable, graph.outputs)])


def _number(value: Any) -> Any:
    """A part of a model is given its numbers as tensors."""
    return value.tolist() if torch.is_tensor(value) else value


def _apply(name: str, arguments: dict[str, Any]) -> Any:
    domain, _, op_type = name.partition("::")
    schema = schema_of(name)
    if schema and name in _OWN:
        return _OWN[name](**arguments)
    if schema and domain == "python":
        homes = (
            (torch,) if "sym" in op_type else (operator, math, importlib.import_module("builtins"))
        )
        function = next(getattr(home, op_type) for home in homes if hasattr(home, op_type))
        return function(*map(_number, arguments.values()))
    if domain == "quantized_decomposed":
        importlib.import_module("torch.ao.quantization.fx._decomposed")
    if (op := overload_of(name)) is None:
        raise RunError(f"PyTorch does not know {quoted(name)}. Import the package that defines it")
    for formal in op._schema.arguments:
        if "Tensor" not in str(formal.type) and formal.name in arguments:
            arguments[formal.name] = _number(arguments[formal.name])
    if name == "aten::view":  # An input may have had other strides when it was exported.
        op = torch.ops.aten.reshape.default
        arguments["shape"] = arguments["size"]
    positional, keywords = call_arguments(op, arguments)
    return op(*positional, **keywords)


def _guard(
    sizes: list[Any], symbols: list[str], left: Any, relation: Any, right: Any, message: str
) -> None:
    values = dict(zip(symbols, map(int, sizes), strict=True))
    if dims.evaluate(Condition(left - right, relation).violation, values):
        raise RunError(message)


def _unsupported(reason: str) -> None:
    raise RunError(reason)


def _while_loop(test: Any, body: Any, state: list[Any], others: list[Any]) -> list[Any]:
    while test(*state, *others)[0]:
        state = body(*state, *others)
    return state


def _scan(body: Any, state: list[Any], xs: list[Any], others: list[Any]) -> list[Any]:
    steps = []
    for slices in zip(*xs, strict=True):
        results = body(*state, *slices, *others)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return [*state, *map(torch.stack, zip(*steps, strict=True))]


_OWN: Mapping[str, Callable[..., Any]] = {
    "python::list": lambda items: [[*map(int, items)]],
    "python::sym_sum": lambda items: sum(map(int, items)),
    "higher_order::cond": lambda pred, then, otherwise, operands: (then if pred else otherwise)(
        *operands
    ),
    "higher_order::while_loop": _while_loop,
    "higher_order::scan": _scan,
    "higher_order::map_impl": lambda body, xs, others: _scan(body, [], xs, others),
    "pt2::guard": _guard,
    "pt2::unsupported": _unsupported,
}
