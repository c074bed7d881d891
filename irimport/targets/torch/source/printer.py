"""From a converted model to the code of its classes, and the tensors that they are to hold."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection, Mapping, Sequence

import attrs
import torch
from torch import nn

from irimport.core.graph import CoreModel, Value
from irimport.ir import DType, Role
from irimport.modules import Layer, Module, ModuleTree, module_tree
from irimport.modules.tree import is_index
from irimport.passes.definition import with_graph
from irimport.targets.target import Target
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.classes import Classes, Construction, Entry
from irimport.targets.torch.source.definitions import Definitions
from irimport.targets.torch.source.forward import Forward
from irimport.targets.torch.source.layers import recipe_of
from irimport.targets.torch.source.members import RESERVED, Members
from irimport.targets.torch.source.preparation import for_layers
from irimport.targets.torch.source.recorder import SourceRecorder
from irimport.targets.torch.source.variables import value_hints
from irimport.targets.torch.tensors import TORCH_DTYPES, copy_of


@attrs.frozen
class GeneratedCode:
    """The code of a class `Model`.

    Attributes:
        weights: What its `state_dict` is to hold. A tied weight has one key.
        constants: What it asks `load_constant` for, by key.
    """

    definitions: Definitions
    classes: Sequence[ast.stmt]
    weights: Mapping[str, torch.Tensor]
    constants: Mapping[str, torch.Tensor]


def generated_code(
    model: CoreModel, target: Target, followed: Collection[torch.dtype]
) -> GeneratedCode:
    """The code for a model whose nodes `target` all has kernels for."""
    model = with_graph(model, for_layers(model.graph))
    tree = module_tree(model, is_layer=lambda node: bool(recipe_of(node)), reserved=RESERVED)
    printer = _Printer(tree, target, followed)
    printer.construction(tree[()])
    classes = printer.classes.definitions(printer.definitions.names)
    weights = {".".join(paths[0]): copy_of(weight) for weight, paths in tree.paths.items()}
    constants = {key: copy_of(value) for value, key in printer.tables.items()}
    return GeneratedCode(printer.definitions, classes, weights, constants)


class _Printer:
    """Describes each module to `classes`, the innermost first."""

    def __init__(self, tree: ModuleTree, target: Target, followed: Collection[torch.dtype]) -> None:
        self.definitions, self.classes = Definitions(), Classes()
        self.tables: dict[Value, str] = {}
        self._tree, self._target, self._followed = tree, target, followed
        self._hints = value_hints(tree.graph)

    def construction(self, module: Module | Layer) -> Construction:
        if isinstance(module, Layer):
            return self._layer(module)
        is_list = module.path in self._tree.lists
        if is_list and module.path:
            return self._list(module)
        if is_list:
            entries = [Entry("base", "", self._list(module))]
        else:
            entries = [Entry("module", k, self.construction(m)) for k, m in module.children.items()]
            entries += [_loose(name, weight) for name, weight in module.weights.items()]
        if module.forward is None:
            return _container(entries) or self.classes.construction(module, entries, None)
        members = Members(self._tree, module, self.definitions, self.tables)
        recorder = SourceRecorder(members, self._followed, self._hints)
        code = Forward(members, recorder, self._target).code(module.forward)
        ties = [
            syntax.assign(members.reach(path), members.reach(first))
            for first, *others in ([] if module.path else self._tree.paths.values())
            for path in others
        ]
        return self.classes.construction(module, [*entries, *members.entries], code, ties)

    def _list(self, module: Module) -> Construction:
        items = map(module.children.get, map(str, range(self._tree.lists[module.path][-1] + 1)))
        made = [self.construction(item) if item else Construction("nn.Identity") for item in items]
        is_chain = module.is_chain or not module.path
        return Construction("nn.Sequential" if is_chain else "nn.ModuleList", items=made)

    def _layer(self, layer: Layer) -> Construction:
        recipe = recipe_of(layer.node)
        assert recipe is not None
        class_, arguments = recipe
        dtype = layer.node.outputs[0].dtype
        if dtype is not DType.FLOAT64:
            arguments = {name: syntax.shortest(value) for name, value in arguments.items()}
        if layer.weights:
            arguments["dtype"] = TORCH_DTYPES[dtype]
        # The signatures of the recurrent layers themselves say nothing.
        formals = inspect.signature(nn.RNNBase if issubclass(class_, nn.RNNBase) else class_)
        defaults = {name: formal.default for name, formal in formals.parameters.items()}
        defaults = {"nonlinearity": "tanh"} | defaults | {"dtype": torch.float32}
        named = {k: v for k, v in defaults.items() if v is not inspect.Parameter.empty}
        return Construction(self.definitions.name_of(class_), arguments, named)


def _loose(name: str, weight: Value) -> Entry:
    sizes: dict[str, object] = {f"size_{axis}": size for axis, size in enumerate(weight.shape)}
    arguments = (sizes or {"size": ()}) | {"dtype": TORCH_DTYPES[weight.dtype]}
    made = Construction("torch.empty", arguments, {"dtype": torch.float32})
    return Entry("parameter" if weight.role is Role.PARAMETER else "buffer", name, made)


def _container(entries: Sequence[Entry]) -> Construction | None:
    """The dictionary for a module that is never called, if it holds one kind of thing."""
    kinds = {entry.kind for entry in entries}
    class_ = nn.ModuleDict if kinds == {"module"} else nn.ParameterDict
    if kinds not in ({"module"}, {"parameter"}):
        return None
    if any(is_index(entry.name) or hasattr(class_, entry.name) for entry in entries):
        return None
    keys = [entry.name for entry in entries]
    return Construction(f"nn.{class_.__name__}", items=[e.made for e in entries], keys=keys)
