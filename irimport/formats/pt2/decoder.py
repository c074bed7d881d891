"""The graphs in a program's JSON, as calls.

Whatever is not as `torch/_export/serde/schema.yaml` has it raises one of `MALFORMED`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from irimport.formats.pt2.autocast import with_casts
from irimport.formats.pt2.expressions import parse_size
from irimport.formats.pt2.program import Body, Call, Layout, Variable
from irimport.formats.pt2.schemas import schema_of
from irimport.ir import Dim, DType, Scope, TensorType
from irimport.ir.errors import InvalidModelError, LimitError, UnsupportedError
from irimport.ir.interfaces import MAX_DEPTH
from irimport.ir.quotes import quoted
from irimport.ir.scopes import nested_scopes

T = TypeVar("T")

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

_DTYPES = {
    1: DType.UINT8,
    2: DType.INT8,
    3: DType.INT16,
    4: DType.INT32,
    5: DType.INT64,
    6: DType.FLOAT16,
    7: DType.FLOAT32,
    8: DType.FLOAT64,
    10: DType.COMPLEX64,
    11: DType.COMPLEX128,
    12: DType.BOOL,
    13: DType.BFLOAT16,
    28: DType.UINT16,
    29: DType.FLOAT8_E4M3FN,
    30: DType.FLOAT8_E5M2,
    31: DType.FLOAT8_E4M3FNUZ,
    32: DType.FLOAT8_E5M2FNUZ,
    33: DType.FLOAT8_E8M0FNU,
    34: DType.UINT32,
    35: DType.UINT64,
}
_STRIDED = 7
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d"}
_NUMBERS = {"sym_int": DType.INT64, "sym_bool": DType.BOOL, "sym_float": DType.FLOAT64}
_LISTS = {
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}

_REGIONS = {
    "higher_order::wrap_with_set_grad_enabled": (1, 2),
    "higher_order::wrap_with_autocast": (4, 5),
    "higher_order::invoke_subgraph": (0, 2),
}
"""Operators that only run a graph: which argument that is, and where its operands start."""


def typed(type_: type[T], value: Any) -> T:
    """`value`, which must be of that type."""
    if type(value) is not type_ or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        raise TypeError(f"expected {type_.__name__}, not {quoted(str(value)[:40])}")
    return value


def variant(union: Any) -> tuple[str, Any]:
    """The one field of a union, and its value."""
    (field,) = typed(dict, union).items()
    return field


def dtype_of(code: Any) -> DType:
    """The element type that has this number in a file."""
    if typed(int, code) not in _DTYPES:
        raise UnsupportedError(f"PyTorch's element type number {code} is not supported")
    return _DTYPES[code]


def operator_of(target: str) -> str:
    """The name of what a file calls `torch.ops.aten.relu.default`, or `_operator.add`."""
    if not target.startswith("torch.ops."):
        return f"python::{target.rpartition('.')[2]}"
    domain, _, name = target.removeprefix("torch.ops.").partition(".")
    return f"{domain}::{name.removesuffix('.default')}"


def named_arguments(operator: str, given: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Arguments by name. Where PyTorch has no schema, it is their position that tells."""
    schema = schema_of(operator) if operator.startswith(("python::", "higher_order::")) else None
    names = list(schema.formals) if schema else []
    return {
        names[index] if index < len(names) else name or f"argument_{index}": value
        for index, (name, value) in enumerate(given)
    }


@functools.lru_cache(maxsize=4096)
def _scope(stack: str) -> tuple[Scope, ...]:
    """From "key,path,class;…". The first level is the model, and a second call has "@1"."""
    levels = [level.split(",") for level in stack.split(";")]
    return nested_scopes(
        (level[-2].partition("@")[0], level[-1])
        for level in levels
        if len(level) > 2 and not level[-2].startswith("_empty_nn_module_stack")
    )


class Decoder:
    """Reads one graph.

    Attributes:
        variables: What is defined so far, by its name there.
        examples: The value that each size had when it was traced.
    """

    def __init__(self, graph: Any, outer: Decoder | None = None) -> None:
        self._graph = graph
        self._depth: int = outer._depth + 1 if outer else 0
        self._sizes: dict[str, Dim | None] = outer._sizes if outer else {}
        self.variables: dict[str, Variable] = {}
        self.calls: list[Call] = []
        self.examples: dict[Dim, int] = {}
        if self._depth > MAX_DEPTH:
            raise LimitError(f"subgraphs nest more than {MAX_DEPTH} deep")

    def body(self, operands: Sequence[Any] | None = None) -> Body:
        """The graph as a body of its own, or as calls that read `operands`."""
        inputs = [self.define(each) or Variable("unused") for each in self._graph["inputs"]]
        if operands is not None:
            for formal, operand in zip(inputs, operands, strict=True):
                self.variables[formal.name] = operand
        self.read_nodes()
        outputs = [self.argument(each) for each in self._graph["outputs"]]
        return Body(inputs, self.calls, [self.held(each) for each in outputs if each is not None])

    def held(self, value: Any) -> Variable:
        """A variable, also for a number."""
        if isinstance(value, Variable):
            return value
        dtype = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}[type(value)]
        result = Variable("number", TensorType(dtype, ()))
        arguments = {"s": value, "dtype": dtype}
        self.calls.append(Call("aten::scalar_tensor", arguments, [result], "number"))
        return result

    def read_nodes(self) -> None:
        """Add a call for each node, and those inside a region in its place."""
        for node in self._graph["nodes"]:
            operator = operator_of(typed(str, node["target"]))
            if operator in _REGIONS:
                self._inline(node, operator)
                continue
            given = [(typed(str, a["name"]), self.argument(a["arg"])) for a in node["inputs"]]
            results = [self.define(each) for each in _flattened(node["outputs"])]
            name = node.get("name") or next((each.name for each in results if each), "")
            scope = _scope(typed(str, node["metadata"].get("nn_module_stack", "")))
            arguments = named_arguments(operator, given)
            if "pin_memory" in arguments and results and results[0]:
                # A factory's default type is whatever the exporting process had set.
                arguments["dtype"] = arguments.get("dtype") or results[0].dtype
            self.calls.append(Call(operator, arguments, results, typed(str, name), scope))

    def _inline(self, node: Any, operator: str) -> None:
        (position, first), given = _REGIONS[operator], [each["arg"] for each in node["inputs"]]
        inner = Decoder(given[position]["as_graph"]["graph"], self)
        body = inner.body([self.argument(each) for each in given[first:]])
        self.calls += with_casts(body.calls) if operator.endswith("autocast") else body.calls
        results = filter(None, map(self.define, _flattened(node["outputs"])))
        is_frozen = operator.endswith("set_grad_enabled") and not self.argument(given[0])
        made = {result for call in body.calls for result in call.results}
        for result, output in zip(list(results), body.outputs, strict=True):
            if is_frozen and output in made and not output.is_number:
                detached = body.calls[-1].helper("aten::detach", output, self=output)
                self.calls.append(detached)
                output = detached.result
            self.variables[result.name] = output

    def define(self, argument: Any) -> Variable | None:
        """The variable that an input or a result names, if it names one."""
        tag, value = variant(argument)
        kind = tag.removeprefix("as_")
        if kind == "tensor":
            name = typed(str, value["name"])
            variable = self.tensor(name, self._graph["tensor_values"][name])
        elif kind in _NUMBERS and "as_name" in value:
            name = typed(str, value["as_name"])
            number = self._size(self._graph["sym_int_values"][name]) if kind == "sym_int" else None
            variable = Variable(name, TensorType(_NUMBERS[kind], ()), None, True, number)
        elif kind in ("token", "custom_obj"):
            variable = Variable(typed(str, value["name"]))
        else:
            return None
        self.variables[variable.name] = variable
        return variable

    def tensor(self, name: str, meta: Mapping[str, Any]) -> Variable:
        """A variable as `meta` declares it."""
        if meta["layout"] != _STRIDED:
            raise UnsupportedError(f"tensor {quoted(name)} is sparse. Export it as a dense one")
        shape, strides = ([*map(self._size, meta[key])] for key in ("sizes", "strides"))
        if len(shape) != len(strides) or any(isinstance(n, int) and n < 0 for n in shape):
            raise ValueError(f"tensor {quoted(name)} has an impossible shape")
        layout = Layout(strides, self._size(meta["storage_offset"]))
        return Variable(name, TensorType(dtype_of(meta["dtype"]), shape), layout)

    def _size(self, size: Any) -> Dim | None:
        if "as_int" in size:
            return typed(int, size["as_int"])
        text = typed(str, size["as_expr"]["expr_str"])
        if text not in self._sizes:
            self._sizes[text] = dim = parse_size(text)
            if dim is not None and "as_int" in (hint := size["as_expr"].get("hint") or {}):
                self.examples[dim] = typed(int, hint["as_int"])
        return self._sizes[text]

    def argument(self, argument: Any) -> Any:
        """A variable, a body, a literal or a list."""
        return self._decoded(*variant(argument))

    def _decoded(self, tag: str, value: Any) -> Any:
        match tag.removeprefix("as_"):
            case "none":
                return None
            case "tensor" | "token":
                return self._variable(value["name"])
            case "name":
                return self._variable(value)
            case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
                return self.argument(value)
            case "int" | "bool" | "string" as kind:
                return typed({"int": int, "bool": bool, "string": str}[kind], value)
            case "float":
                return float(value)  # What is not finite is written as a string.
            case "complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "scalar_type":
                return dtype_of(value)
            case "device":
                return typed(str, value["type"])
            case "layout":
                return "strided"  # The layout of each result is checked.
            case "memory_format":
                return _MEMORY_FORMATS.get(value, "preserve_format")
            case "graph":
                return Decoder(value["graph"], self).body()
            case "operator":
                return typed(str, value)
            case _ if isinstance(value, list):
                return [self._decoded(_LISTS.get(tag, tag[:-1]), item) for item in value]
        return {
            "kind": tag
        }  # Such as an object of a custom class. No operator is imported with one.

    def _variable(self, name: Any) -> Variable:
        if typed(str, name) not in self.variables:
            raise InvalidModelError(f"the program reads the undefined value {quoted(name)}")
        return self.variables[name]


def _flattened(outputs: Any) -> list[Any]:
    flat = []
    for output in outputs:
        tag, value = variant(output)
        flat += [{tag[:-1]: item} for item in value] if isinstance(value, list) else [output]
    return flat
