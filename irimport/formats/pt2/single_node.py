"""A model of one call, for testing a rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport.formats.pt2.graphs import graph_of
from irimport.formats.pt2.overloads import with_tensor_operands
from irimport.formats.pt2.program import Body, Call, Variable
from irimport.formats.pt2.schemas import LENGTHS, schema_of
from irimport.ir import Array, DType, IRModel, Model, Tensor
from irimport.ir.errors import InputError


def model_of(
    operator: str, inputs: Sequence[Array | None], attributes: Mapping[str, Any], outputs: int
) -> IRModel:
    """A list of tensors takes the inputs that the other operands leave."""
    operator = operator.removesuffix(".default")
    variables = [
        None if x is None else Variable(f"x{i}", Tensor(x).type) for i, x in enumerate(inputs)
    ]
    arguments = {name: _literal(value) for name, value in attributes.items()}
    lengths, pending = arguments.pop(LENGTHS, None), list(variables)
    schema = schema_of(operator)
    formals = [f for f in schema.formals.values() if f.name not in arguments] if schema else []
    formals = [formal for formal in formals if formal.type.startswith("Tensor")]
    for index, formal in enumerate(formals):
        if formal.type == "Tensor[]":
            count = lengths.pop(0) if lengths else len(pending) - len(formals[index + 1 :])
            arguments[formal.name], pending = pending[:count], pending[count:]
        elif pending:
            arguments[formal.name] = pending.pop(0)
    if schema and pending:
        raise InputError(f"{operator} takes fewer tensors. Give its numbers as attributes")
    arguments = {f"x{index}": variable for index, variable in enumerate(pending)} | arguments
    results = [Variable(f"y{index}") for index in range(outputs)]
    calls = list(with_tensor_operands(Call(operator, arguments, results, "node")))
    graph = graph_of(Body([each for each in variables if each], calls, results), {}, name=operator)
    return Model("pt2", graph, {node.domain: 1 for node in graph.nodes})


def _literal(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [*map(_literal, value)]
    is_dtype = type(value).__name__ == "dtype"  # PyTorch's own.
    return DType(str(value).removeprefix("torch.")) if is_dtype else value
