"""PyTorch's own decomposition of one operator, as the function body of a node that has no rule.

It is traced on tensors without data, so it gives a graph and never a result.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import sympy  # type: ignore[import-untyped]
import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from irimport.formats.pt2.decoder import named_arguments
from irimport.formats.pt2.expressions import parse_conditions, parse_size
from irimport.formats.pt2.functionalization import functional
from irimport.formats.pt2.graphs import arguments_of, graph_of, literal_of
from irimport.formats.pt2.guards import Sizes
from irimport.formats.pt2.program import Body, Call, Layout, Stored, Variable
from irimport.formats.pt2.schemas import Schema
from irimport.formats.pt2.torch_values import array_of, call_arguments, dtype_of, overload_of
from irimport.ir import Dim, DType, IRAttribute, IRFunction, Tensor, TensorType, dims
from irimport.ir.errors import UnsupportedError
from irimport.ir.provenance import CONSTANT
from irimport.ir.quotes import printable

_EXAMPLE_SIZE = 24
"""An open size is traced as this. A trace that relies on that is refused."""

_ADD_A_RULE = "Add a rule: docs/mappings.md"


def decomposition_of(name: str) -> Callable[..., Any] | None:
    """The function that expresses an operator in others, if PyTorch has one."""
    if (op := overload_of(name)) is None or name.startswith("prims::"):
        return None
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    function: Callable[..., Any] | None = decomposition_table.get(op)
    return op.decompose if op.has_kernel_for_dispatch_key(key) else function


def decompose(
    schema: Schema, attributes: Mapping[str, IRAttribute], inputs: Sequence[Any]
) -> IRFunction:
    """The function for a node with these attributes and input types."""
    literals = {name: literal_of(each) for name, each in attributes.items()}
    return _decomposed(schema, _Literals(literals), tuple(inputs))


@attrs.frozen
class _Literals:
    """Arguments that are compared by their text, which tells 1 from 1.0 and from True."""

    by_name: Mapping[str, Any] = attrs.field(eq=repr)


@functools.lru_cache(maxsize=256)
def _decomposed(schema: Schema, key: _Literals, types: tuple[Any, ...]) -> IRFunction:
    for formal, type_ in zip(schema.inputs, types, strict=False):
        if type_ is not None and formal.name in schema.attributes:
            raise UnsupportedError(
                f"no rule, and PyTorch decomposes it only for a fixed {formal.name}. {_ADD_A_RULE}"
            )
    literals, shapes = key.by_name, ShapeEnv()
    try:
        with _quiet():
            traced = _trace(schema, literals, types, shapes)
            body, stored = _body_of(traced, types, schema.name)
    except Exception as error:
        cause = printable((str(error).strip() or type(error).__name__).splitlines()[0][:200])
        raise UnsupportedError(
            f"no rule, and PyTorch's decomposition fails ({cause}). {_ADD_A_RULE}"
        ) from error
    if any(call.operator == schema.operator for call in body.calls):
        raise UnsupportedError(f"no rule, and PyTorch does not decompose this node. {_ADD_A_RULE}")
    body = Body(body.inputs, [*_checks(body.inputs, shapes), *body.calls], body.outputs)
    graph = graph_of(functional(body)[0], stored, name=schema.name)
    return IRFunction(schema.domain, schema.name, "", graph, dict.fromkeys(literals), {})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch logs a traceback for each error that it then raises."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logger.disabled = was_disabled


def _trace(
    schema: Schema, literals: Mapping[str, Any], types: Sequence[Any], shapes: ShapeEnv
) -> torch.fx.GraphModule:
    function, op = decomposition_of(schema.operator), overload_of(schema.operator)
    assert function is not None

    @functools.cache
    def size(dim: Dim) -> Any:
        if isinstance(dim, int):
            return dim
        source = torch._dynamo.source.ConstantSource(f"size_{len(shapes.var_to_range)}")
        symbol = shapes.create_symbol(_EXAMPLE_SIZE, source, DimDynamic.DYNAMIC)
        return shapes.create_symintnode(symbol, hint=_EXAMPLE_SIZE)

    def call(*tensors: Any) -> Any:
        positional, keywords = call_arguments(op, arguments_of(schema, tensors, literals))
        return torch.utils._pytree.tree_leaves(function(*positional, **keywords))

    with FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True):
        tensors = [
            each and torch.empty([*map(size, each.shape)], dtype=getattr(torch, each.dtype.value))
            for each in types
        ]
    return make_fx(call, tracing_mode="symbolic")(*tensors)


def _checks(inputs: Sequence[Variable], shapes: ShapeEnv) -> list[Call]:
    def resolve(tree: ast.expr) -> Dim | None:
        return dims.symbol(tree.id) if isinstance(tree, ast.Name) else None

    parsed = [parse_conditions(str(guard.expr), resolve) for guard in shapes.guards]
    ranges = {str(symbol): (2, None) for symbol in shapes.var_to_range}
    calls = Sizes(inputs).checks(ranges, [each for found in parsed for each in found or ()])
    is_fixed = any(value.is_number for value in shapes.replacements.values())
    if None in parsed or is_fixed or any(map(_is_narrowing, calls)):
        raise UnsupportedError(
            "no rule, and PyTorch's decomposition depends on the sizes. Pin them, or add a rule"
        )
    return calls


def _is_narrowing(call: Call) -> bool:
    """Whether a check asks for more than that two axes agree. It would reflect the example."""
    sides = (call.arguments.get(side) for side in ("left", "right"))
    are_axes = all(getattr(side, "name", None) for side in sides)
    return call.operator == "pt2::guard" and not (are_axes and call.arguments["relation"] == "==")


def _dim(size: Any) -> Dim | None:
    return size if isinstance(size, int) else parse_size(sympy.srepr(size.node.expr))


def _variable(name: str, example: Any) -> Variable | None:
    if isinstance(example, torch.Tensor):
        layout = Layout([*map(_dim, example.stride())], _dim(example.storage_offset()))
        return Variable(name, TensorType(dtype_of(example.dtype), map(_dim, example.shape)), layout)
    return None if example is None else Variable(name, is_number=True)


def _body_of(
    module: torch.fx.GraphModule, types: Sequence[Any], prefix: str
) -> tuple[Body, dict[Variable, Stored]]:
    values: dict[Any, Any] = {}
    inputs, calls, stored, outputs = [], [], {}, []

    def argument(item: Any) -> Any:
        if isinstance(item, torch.fx.Node):
            return values[item]
        if isinstance(item, list | tuple):
            return [*map(argument, item)]
        if isinstance(item, torch.device | torch.layout | torch.memory_format):
            return str(item).removeprefix("torch.")
        return dtype_of(item) if isinstance(item, torch.dtype) else item

    module.graph.eliminate_dead_code()
    for node in module.graph.nodes:
        name, example = f"{prefix}/{node.name}", node.meta.get("val")
        if node.op == "placeholder":
            values[node] = _variable(name, example) or Variable(name)
            inputs.append(values[node])
        elif node.op == "get_attr":
            tensor = Tensor(array_of(getattr(module, node.target)))
            values[node] = Variable(name, tensor.type)
            stored[values[node]] = Stored(tensor, CONSTANT)
        elif node.op == "output":
            outputs = [each for each in argument(node.args[0]) if each is not None]
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        else:
            is_list = isinstance(example, list | tuple)
            results = [_variable(name, each) for each in (example if is_list else [example])]
            calls.append(_call(node, argument, results, name))
            values[node] = results if is_list else results[0]
    for index, output in enumerate(outputs):
        if not isinstance(output, Variable):
            outputs[index] = Variable(prefix)
            dtype = {bool: DType.BOOL, int: DType.INT64}.get(type(output), DType.FLOAT64)
            given = {"s": output, "dtype": dtype}
            calls.append(Call("aten::scalar_tensor", given, [outputs[index]], prefix))
    assert len(inputs) == len(types)
    return Body(inputs, calls, outputs), stored


def _call(node: Any, argument: Callable[[Any], Any], results: Sequence[Any], name: str) -> Call:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        called, names = target.name(), [each.name for each in target._schema.arguments]
    else:
        called, names = f"python::{target.__name__}", [""] * len(node.args)
    given = [*zip(names, node.args, strict=False), *node.kwargs.items()]
    arguments = named_arguments(called, [(key, argument(value)) for key, value in given])
    return Call(called, arguments, results, name)
