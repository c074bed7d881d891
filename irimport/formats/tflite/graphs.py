"""Reading subgraphs, in which tensors are overwritten, as graphs in which values are not.

A variable becomes a chain of values, one for each time that it is written. A node that updates
variables, itself or in its subgraphs, has their new contents as further outputs, and a subgraph
has those that it uses as further inputs and outputs. Handles are resolved here, and leave no value.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from irimport.formats.tflite.custom_options import read_custom_options
from irimport.formats.tflite.operators import BLOCKWISE_INPUTS, builtins, updated_inputs
from irimport.formats.tflite.options import find_options, read_options
from irimport.formats.tflite.schema import members
from irimport.formats.tflite.tables import Buffer, Table
from irimport.formats.tflite.tensors import TensorInfo, item_at, read_tensor
from irimport.ir import Attribute, DType, Graph, GraphValue, IRTensor, Kind, Node, State, Tensor
from irimport.ir.errors import InvalidModelError, LimitError, UnsupportedError
from irimport.ir.interfaces import MAX_DEPTH
from irimport.ir.names import Names
from irimport.ir.quotes import quoted

CUSTOM_DOMAIN = "custom"
"""The domain of a custom operator that has the name of a builtin."""

INTERMEDIATES = "intermediates"
"""The key of a node's metadata for the scale and zero point of each tensor that it uses inside."""

_WORK_PER_ITEM = 256
_RETYPING = ("ADD", "SUB", "MUL")
"""Their kernels give the result the type of the operands, whatever it declares."""


@attrs.frozen
class _Operator:
    domain: str
    op_type: str
    version: int
    is_custom: bool


@attrs.define(eq=False)
class _Variable:
    """`initial` is None until something gives the variable a content to start with."""

    name: str
    tensor: TensorInfo | None = None
    initial: IRTensor | None = None


class ModelReader:
    """What the subgraphs of one file share."""

    def __init__(self, root: Table, file: Buffer) -> None:
        self.file = file
        self.subgraphs = root.tables("subgraphs", "SubGraph")
        self.buffers = root.tables("buffers", "Buffer")
        self.operators = [_operator(code) for code in root.tables("operator_codes", "OperatorCode")]
        self.names = Names()
        self._variables: dict[Hashable, _Variable] = {}

    def variable(self, key: Hashable, name: str) -> _Variable:
        """The one variable that `key` stands for."""
        return self._variables.setdefault(key, _Variable(name))

    def main_graph(
        self, index: int, ends: Sequence[Mapping[str, int]] | None
    ) -> tuple[Graph[Node, GraphValue], list[State]]:
        """A subgraph and its state. `ends` gives the tensor of each input and output by name."""
        reader = _GraphReader(self, (index,))
        inputs, outputs = [[*each.values()] for each in ends] if ends else reader.ends
        given = {tensor: name for each in reversed(ends or ()) for name, tensor in each.items()}
        reader.reserve({i: given.get(i) or reader.tensor(i).name for i in [*inputs, *outputs]})
        reader.read(inputs, outputs, {})
        state = []
        for variable, before in reader.entered.items():
            assert variable.tensor is not None
            before.initializer = variable.initial or variable.tensor.blank()
            before.type = before.initializer.type
            reader.stored.append(before)
            if (after := reader.content(variable)) is not before:
                state.append(State(before.name, after.name, before.initializer))
        return reader.graph((), ()), state


def _operator(code: Table) -> _Operator:
    number = max(code.scalar("builtin_code"), code.scalar("deprecated_builtin_code"))
    name = members("BuiltinOperator").get(number, f"BUILTIN_{number}")
    version = max(code.scalar("version"), 1)  # Early converters left it 0.
    if name != "CUSTOM":
        return _Operator("", name, version, False)
    domain, _, name = code.text("custom_code").rpartition("::")
    return _Operator(domain or CUSTOM_DOMAIN * (name in builtins()), name, version, True)


class _GraphReader:
    """One use of a subgraph. `path` holds the index of each subgraph that leads here, and its own.

    Attributes:
        entered: The content, at the start, of each variable that it uses.
        written: The latest content of each variable that it updates.
    """

    def __init__(self, model: ModelReader, path: tuple[int, ...]) -> None:
        if path[-1] in path[:-1]:
            raise InvalidModelError(f"subgraph {path[-1]} calls itself")
        if len(path) > MAX_DEPTH:
            raise LimitError(f"subgraphs nest more than {MAX_DEPTH} deep")
        self._model, self._path = model, path
        self._table = item_at(model.subgraphs, path[-1], "subgraph")
        self._tensors = self._table.tables("tensors", "Tensor")
        self.ends = self._table.items("inputs"), self._table.items("outputs")
        self._infos: dict[int, TensorInfo] = {}
        self.entered: dict[_Variable, GraphValue] = {}
        self.written: dict[_Variable, GraphValue] = {}
        self.stored: list[GraphValue] = []
        self.nodes: list[Node] = []
        self._values: dict[int, GraphValue] = {}
        self._handles: dict[int, _Variable] = {}
        self._reserved: dict[int, str] = {}
        self._inputs: list[GraphValue] = []
        self._outputs: list[GraphValue] = []

    def reserve(self, names: Mapping[int, str]) -> None:
        """Let these tensors have their names, which others may repeat."""
        fresh = self._model.names.fresh
        self._reserved = {index: fresh(name or f"tensor_{index}") for index, name in names.items()}

    def read(
        self, inputs: Sequence[int], outputs: Sequence[int], handles: Mapping[int, _Variable]
    ) -> None:
        """Read every node. `handles` has the variable of the inputs, by position, that are such."""
        for position, index in enumerate(inputs):
            if self.tensor(index).is_handle and position in handles:
                self._handles[index] = handles[position]
            else:
                self._inputs.append(self._define(index))
        for position, table in enumerate(self._table.tables("operators", "Operator")):
            try:
                self._read_node(table)
            except InvalidModelError as error:
                raise InvalidModelError(
                    f"operator {position} of subgraph {self._path[-1]}: {error}"
                ) from error
        self._outputs = [self._value(i) for i in outputs if i not in self._handles]

    def graph(
        self, taken: Iterable[_Variable], returned: Iterable[_Variable]
    ) -> Graph[Node, GraphValue]:
        """What was read, with these variables as further inputs and outputs."""
        inputs = [*self._inputs, *map(self._entry, taken)]
        outputs = [*self._outputs, *map(self.content, returned)]
        return Graph(inputs, outputs, self.nodes, self.stored, self._table.text("name"))

    def content(self, variable: _Variable) -> GraphValue:
        """What a variable holds now."""
        return self.written.get(variable) or self._entry(variable)

    def _name_of(self, variable: _Variable) -> str:
        """The plain name is kept for the main graph, where it becomes that of an input."""
        return variable.name if len(self._path) == 1 else f"{variable.name}_inner"

    def _entry(self, variable: _Variable) -> GraphValue:
        if variable not in self.entered:
            self.entered[variable] = self._new(self._name_of(variable), variable.tensor)
        return self.entered[variable]

    def _write(self, variable: _Variable) -> GraphValue:
        self._entry(variable)
        self.written[variable] = self._new(f"{self._name_of(variable)}_next", variable.tensor)
        return self.written[variable]

    def tensor(self, index: int) -> TensorInfo:
        """What the file says of a tensor."""
        if index not in self._infos:
            self._infos[index] = self._read_tensor(index)
        return self._infos[index]

    def _read_tensor(self, index: int, dtype: DType | None = None) -> TensorInfo:
        table, model = item_at(self._tensors, index, "tensor"), self._model
        return read_tensor(table, model.buffers, model.file, dtype)

    def _new(self, name: str, like: TensorInfo | None, *, is_reserved: bool = False) -> GraphValue:
        assert like is not None
        self._model.file.spend(_WORK_PER_ITEM)
        name = name if is_reserved else self._model.names.fresh(name)
        return GraphValue(name, like.type, quantization=like.quantization)

    def _define(self, index: int) -> GraphValue:
        tensor, reserved = self.tensor(index), self._reserved.pop(index, None)
        name = reserved or tensor.name or f"tensor_{index}"
        self._values[index] = self._new(name, tensor, is_reserved=reserved is not None)
        return self._values[index]

    def _value(self, index: int) -> GraphValue:
        tensor = self.tensor(index)
        if (variable := self._variable_tensor(index)) is not None:
            return self.content(variable)
        if index not in self._values:
            data = tensor.data or (tensor.blank() if 0 in tensor.shape else None)
            if data is None:
                raise InvalidModelError(
                    f"tensor {quoted(tensor.name)} is read, but has no data, and nothing writes it "
                    "before"
                )
            self.stored.append(self._define(index))
            self.stored[-1].initializer = data
        return self._values[index]

    def _variable_tensor(self, index: int) -> _Variable | None:
        """The variable that a tensor is, unless the caller gives it a value at each call."""
        if index == -1 or not (tensor := self.tensor(index)).is_variable or index in self.ends[0]:
            return None
        variable = self._model.variable((self._path[-1], index), tensor.name or "state")
        variable.tensor, variable.initial = tensor, tensor.blank()
        return variable

    def _result(self, index: int) -> GraphValue:
        variable = self._variable_tensor(index)
        return self._define(index) if variable is None else self._write(variable)

    def _read_node(self, table: Table) -> None:
        self._model.file.spend(_WORK_PER_ITEM)
        operator = item_at(self._model.operators, table.scalar("opcode_index"), "operator code")
        reads, writes = table.items("inputs"), table.items("outputs")
        attributes, subgraphs = self._attributes(table, operator)
        builtin = "" if operator.is_custom else operator.op_type
        inputs: list[GraphValue | None]
        outputs: list[GraphValue | None]
        if builtin == "VAR_HANDLE":
            key = tuple(
                a.value if (a := attributes.get(n)) else "" for n in ("container", "shared_name")
            )
            for index in writes:
                self._handles[index] = self._model.variable(key, key[1] or "state")
            inputs, outputs = [], []
        elif builtin in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            inputs, outputs = self._access(builtin == "ASSIGN_VARIABLE", reads, writes)
        else:
            inputs = [None if i == -1 else self._value(i) for i in reads if i not in self._handles]
            inputs += self._block_scales(builtin, reads)
            if builtin in _RETYPING:
                self._retype(reads, writes)
            if subgraphs:
                outputs = self._call(builtin, subgraphs, reads, writes, inputs, attributes)
            else:
                outputs = [None if i == -1 else self._result(i) for i in writes]
                updated = (reads[i] for i in updated_inputs(builtin, len(reads)) if i < len(reads))
                outputs += map(self._write, filter(None, map(self._variable_tensor, updated)))
        inner = [self.tensor(index).quantization for index in table.items("intermediates")]
        scales = " ".join(f"{q.scales[0]!r},{q.zero_points[0]}" if q else "0,0" for q in inner)
        node = Node(
            operator.op_type,
            inputs,
            outputs,
            attributes,
            operator.domain,
            version=operator.version,
            metadata={INTERMEDIATES: scales} if scales else {},
        )
        self.nodes.append(node)

    def _retype(self, reads: Sequence[int], writes: Sequence[int]) -> None:
        """Converters leave a float tensor with a scale between two sums. Kernels go by the data."""
        if len(reads) != 2 or len(writes) != 1 or -1 in (*reads, *writes):
            return
        operand, declared = self.tensor(reads[1]), self.tensor(writes[0]).type
        if operand.type and operand.quantization and declared and declared.dtype.is_float:
            self._infos[writes[0]] = self._read_tensor(writes[0], operand.type.dtype)

    def _block_scales(self, builtin: str, reads: Sequence[int]) -> list[GraphValue | None]:
        """What to add to the inputs of a node, if its weight is quantized in blocks."""
        found: list[GraphValue | None] = []
        for position, index in enumerate(reads):
            if index == -1 or (weight := self.tensor(index)).blocks is None:
                continue
            expected, last = BLOCKWISE_INPUTS.get(builtin, (None, 0))
            if position != expected or len(weight.shape) != 2 or len(reads) > last:
                raise UnsupportedError(
                    f"tensor {quoted(weight.name)} is quantized in blocks, which only the matrix "
                    f"of {' or '.join(BLOCKWISE_INPUTS)} may be"
                )
            (scales, size), (rows, depth) = weight.blocks, weight.shape
            count = math.prod(self.tensor(scales).shape)
            if size < 1 or depth % size or count != rows * depth // size or not count:
                raise InvalidModelError(
                    f"the quantization of tensor {quoted(weight.name)} is corrupt: {count} scales "
                    f"do not fit blocks of {size} in {list(weight.shape)}"
                )
            found = [*[None] * (last - len(reads)), self._value(scales)]
        return found

    def _attributes(
        self, table: Table, operator: _Operator
    ) -> tuple[dict[str, Attribute], dict[str, int]]:
        file = self._model.file
        if operator.is_custom:
            data = table.vector("custom_options", np.uint8)
            if (offset := table.scalar("large_custom_options_offset")) > 1:
                data = file.span(
                    offset, table.scalar("large_custom_options_size"), "Custom options"
                )
            return read_custom_options(data, file), {}
        if operator.op_type not in builtins() or (options := find_options(table)) is None:
            return {}, {}
        return read_options(
            options, defaults=options.name == builtins()[operator.op_type][0].options
        )

    def _access(
        self, assigns: bool, reads: Sequence[int], writes: Sequence[int]
    ) -> tuple[list[GraphValue | None], list[GraphValue | None]]:
        """The inputs and outputs of a node that reads or assigns a resource variable."""
        if (len(reads), len(writes)) != ((2, 0) if assigns else (1, 1)):
            raise InvalidModelError("it has the wrong number of inputs or outputs")
        if reads[0] not in self._handles:
            raise UnsupportedError("a variable is used whose handle is known only at run time")
        variable = self._handles[reads[0]]
        variable.tensor = variable.tensor or self.tensor(reads[1] if assigns else writes[0])
        if assigns:
            return [self._value(reads[1])], [self._write(variable)]
        is_empty = len(self._path) == 1 and not variable.initial and variable not in self.written
        return [None if is_empty else self.content(variable)], [self._result(writes[0])]

    def _call(
        self,
        builtin: str,
        subgraphs: Mapping[str, int],
        reads: Sequence[int],
        writes: Sequence[int],
        inputs: list[GraphValue | None],
        attributes: dict[str, Attribute],
    ) -> list[GraphValue | None]:
        """The outputs of a node with subgraphs. It adds to `inputs` and `attributes`."""
        arguments = enumerate(reads[builtin == "IF" :])
        handles = {position: self._handles[i] for position, i in arguments if i in self._handles}
        readers = {}
        for name, index in subgraphs.items():
            reader = readers[name] = _GraphReader(self._model, (*self._path, index))
            reader.read(*reader.ends, handles)
        if builtin == "CALL_ONCE" and self._starts_variables(reader):
            return []
        used = list({variable: None for each in readers.values() for variable in each.entered})
        results = {name: each for name, each in readers.items() if name != "cond_subgraph"}
        for name, each in readers.items():
            graph = each.graph(used, used if name in results or each.written else ())
            attributes[name] = Attribute(name, Kind.GRAPH, graph)
        if builtin == "CALL_ONCE":
            done = self._model.variable((builtin, *subgraphs.values()), "initialized")
            done.tensor = attrs.evolve(_FLAG, name=done.name)
            used.insert(0, done)
        inputs += map(self.content, used)
        for position, index in enumerate(writes):
            if self.tensor(index).is_handle:
                found = {each._returned_handle(position) for each in results.values()}
                if builtin == "WHILE":
                    found.add(handles.get(position))
                if len(found) == 1 and (variable := found.pop()):
                    self._handles[index] = variable
        kept = (index for index in writes if not self.tensor(index).is_handle)
        return [*map(self._result, kept), *map(self._write, used)]

    def _returned_handle(self, position: int) -> _Variable | None:
        return self._handles.get(item_at(self.ends[1], position, "output"))

    def _starts_variables(self, initializing: _GraphReader) -> bool:
        """If a subgraph that runs once only assigns constants, variables start with those."""
        nodes = [node for node in initializing.nodes if node.op_type != "VAR_HANDLE"]
        is_plain = all(
            node.op_type == "ASSIGN_VARIABLE" and all(v and v.initializer for v in node.inputs)
            for node in nodes
        )
        if not is_plain or len(self._path) > 1 or self.entered.keys() & initializing.written:
            return False
        for variable, content in initializing.written.items():
            assert content.producer is not None
            variable.initial = content.producer.dependencies[0].initializer
        return True


_FLAG = TensorInfo("", Tensor(False).type, (), None, None, True, False)
