"""From a converted model to the code of its classes, and the tensors that they are to hold."""

from __future__ import annotations

import ast
import collections
import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import nn

from irimport.core.graph import CoreModel, Value
from irimport.ir import DType, Role
from irimport.modules import Layer, Module, ModuleTree, Repeat, module_tree
from irimport.modules.tree import is_index, prefixes
from irimport.passes.definition import with_graph
from irimport.targets.target import Target
from irimport.targets.torch.kept import KeepsTypes
from irimport.targets.torch.mixed_precision import is_kept
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.caches import cache_among
from irimport.targets.torch.source.classes import class_definitions
from irimport.targets.torch.source.constructions import Construction, Entry, Instance
from irimport.targets.torch.source.definitions import Definitions
from irimport.targets.torch.source.forward import Forward
from irimport.targets.torch.source.layers import recipe_of
from irimport.targets.torch.source.members import RESERVED, Context, Members
from irimport.targets.torch.source.preparation import for_layers
from irimport.targets.torch.source.recorder import SourceRecorder
from irimport.targets.torch.tensors import TORCH_DTYPES, copy_of

_AXES = {
    **dict.fromkeys(["in_features", "input_size", "normalized_shape"], (0, -1)),
    **dict.fromkeys(["in_channels", "num_channels", "num_features", "num_parameters"], (0, 1)),
    **dict.fromkeys(["out_features", "embedding_dim"], (1, -1)),
    "groups": (0, 1),
    "out_channels": (1, 1),
    "hidden_size": (2, -1),
    "num_embeddings": (3, 0),
}
"""The axis that an argument of a layer is: of its input, first or last result, or weight."""


@attrs.frozen
class GeneratedCode:
    """The code of a class `Model`.

    Attributes:
        weights: What its `state_dict` is to hold. A tied weight has one key.
        constants: What it asks `load_constant` for, by key.
        buffers: The path of each buffer that holds a constant.
    """

    definitions: Definitions
    classes: Sequence[ast.stmt]
    weights: Mapping[str, torch.Tensor]
    constants: Mapping[str, torch.Tensor]
    tree: ModuleTree
    buffers: Mapping[Value, Sequence[str]]


def tree_of(model: CoreModel) -> ModuleTree:
    """The modules that PyTorch's code has for a model."""
    model = with_graph(model, for_layers(model.graph))
    return module_tree(model, is_layer=lambda node: bool(recipe_of(node)), reserved=RESERVED)


def generated_code(
    model: CoreModel, target: Target, followed: Collection[torch.dtype], *, packs: bool = False
) -> GeneratedCode:
    """The code for a model whose nodes `target` all has kernels for.

    If it `packs`, its `forward` takes the tensors of a decoder's cache as one starred parameter.
    """
    tree = tree_of(model)
    context = Context(tree, followed, packs and not model.state)
    root = _Printer(context, target).construction(tree[()]).callee
    assert isinstance(root, Instance)
    classes = class_definitions(root, context.sizes, context.definitions.names)
    weights = {".".join(paths[0]): copy_of(weight) for weight, paths in tree.paths.items()}
    constants = {key: copy_of(value) for key, value in context.tables.values()}
    return GeneratedCode(context.definitions, classes, weights, constants, tree, context.buffers)


class _Printer:
    """Describes each module, the innermost first."""

    def __init__(self, context: Context, target: Target) -> None:
        self._context, self._tree, self._target = context, context.tree, target
        self._kept = {path for w, own in self._tree.paths.items() if is_kept(w) for path in own}
        modules = [each for each in self._tree.modules.values() if isinstance(each, Module)]
        self._chains = collections.Counter(filter(None, map(_layers_in, modules)))
        steps = (step for each in modules if each.forward for step in each.forward.steps)
        self._loops = [step for step in steps if isinstance(step, Repeat)]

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
            entries += [self._loose(name, weight) for name, weight in module.weights.items()]
        if module.forward is None and (container := _container(entries)):
            return container
        members, code = Members(self._context, module), None
        if module.forward is not None:
            code = Forward(members, SourceRecorder(members), self._target).code(module.forward)
            members.drop_unread(code)
            self._context.forwards[module.path] = code
            if module.path and not is_index(module.path[-1]):
                code.drop_parameters(code.unused_parameters())
        last = [] if module.path else self._ties_and_frozen(members)
        inside = sorted(path for path in self._kept if path[: len(module.path)] == module.path)
        self._kept.difference_update(inside)
        bases = ["nn.Sequential"] * is_list
        if kept := (*(".".join(path[len(module.path) :]) for path in inside), *members.kept):
            bases.insert(0, self._context.definitions.name_of(KeepsTypes))
            last.append(syntax.assign(syntax.name("self.kept"), kept))
        entries += members.entries
        return Construction(Instance(module, tuple(bases or ["nn.Module"]), entries, code, last))

    def _ties_and_frozen(self, members: Members) -> list[ast.stmt]:
        """What the model's `__init__` does once all modules are made."""
        paths = self._tree.paths
        ties = ((own, first) for first, *others in paths.values() for own in others)
        trained = [weight for weight in paths if weight.role is Role.PARAMETER]
        free = (own for weight in trained if not weight.provenance.frozen for own in paths[weight])
        mixed = {prefix for path in free for prefix in [(), *prefixes(path)]}
        frozen = dict.fromkeys(
            next(prefix for prefix in [(), *prefixes(paths[weight][0])] if prefix not in mixed)
            for weight in trained
            if weight.provenance.frozen
        )
        owners = (members.reach(path) if path else syntax.name("self") for path in frozen)
        return [
            *(syntax.assign(*map(members.reach, pair)) for pair in ties),
            *(ast.Expr(syntax.call(syntax.attribute(x, "requires_grad_"), False)) for x in owners),
        ]

    def _list(self, module: Module) -> Construction:
        items = map(module.children.get, map(str, range(self._tree.lists[module.path][-1] + 1)))
        made = [self.construction(item) if item else Construction("nn.Identity") for item in items]
        # A loop calls all its items alike.
        found = (self._context.forwards.get(each.path) for each in module.children.values())
        codes = list(filter(None, found))
        unused = set.intersection(*(code.unused_parameters() for code in codes)) if codes else set()
        for code in codes:
            code.drop_parameters(unused - {0})
        runs = [list(run) for _, run in itertools.groupby(made, lambda m: m.outline(exact=True))]
        start = len(made) - len(runs[-1])
        has_depth = start < 2 <= len(runs[-1]) and bool(made[-1].instances())
        has_depth = has_depth and self._is_open(module, start)
        own: list[Construction] = []
        for run in runs:
            for each in run[0].instances():
                each.is_repeated = len(run) > 1
            if has_depth and run is runs[-1]:
                count = self._context.sizes.depth(module.path) - start
                own.append(attrs.evolve(run[0], count=count))
            else:
                own += [attrs.evolve(run[0], count=len(run))] if run[2:] or not runs[1:] else run
        is_chain = module.is_chain or not module.path
        whole = Construction("nn.Sequential" if is_chain else "nn.ModuleList", items=own)
        if module.path and len(own) > 2 and self._chains[_layers_in(module)] > 2:
            return Construction(Instance(module, (), [Entry("base", "", whole)], None))
        return whole

    def _is_open(self, module: Module, start: int) -> bool:
        """Whether the code runs however many items a list has from `start` on."""
        ends = {(*module.path, str(index)) for index in (start, self._tree.lists[module.path][-1])}
        cache = cache_among(self._tree.graph.inputs, self._tree) if self._context.packs else None
        lists = cache.lists if cache and cache.take_turns else ()
        return module.is_chain or any(
            [ends <= {*paths} for paths in loop.callees.values()] == [True]
            and all(column in lists for column in loop.items)
            and (bool(loop.items) or not loop.collected)
            for loop in self._loops
        )

    def _layer(self, layer: Layer) -> Construction:
        recipe = recipe_of(layer.node)
        assert recipe is not None
        class_, arguments = recipe
        dtype = layer.node.outputs[0].dtype
        if dtype is not DType.FLOAT64:
            arguments = {name: syntax.shortest(value) for name, value in arguments.items()}
        arguments = {name: self._sized(layer, name, value) for name, value in arguments.items()}
        if layer.weights:
            arguments["dtype"] = TORCH_DTYPES[dtype]
        # The signatures of the recurrent layers themselves say nothing.
        formals = inspect.signature(nn.RNNBase if issubclass(class_, nn.RNNBase) else class_)
        defaults = {name: formal.default for name, formal in formals.parameters.items()}
        defaults = {"nonlinearity": "tanh"} | defaults | {"dtype": torch.float32}
        named = {k: v for k, v in defaults.items() if v is not inspect.Parameter.empty}
        return Construction(self._context.definitions.name_of(class_), arguments, named)

    def _sized(self, layer: Layer, name: str, number: Any) -> Any:
        """An argument of a layer, in those of the model if it depends on them."""
        if name not in _AXES:
            return number
        node, sizes, (which, axis) = layer.node, self._context.sizes, _AXES[name]
        value: Any = (node.inputs[0], node.outputs[0], node.outputs[-1], *node.inputs[1:2])[which]
        dim = sizes.shape(value)[axis]
        return sizes.named(dim) if sizes.number(dim) == number else number

    def _loose(self, name: str, weight: Value) -> Entry:
        shape = map(self._context.sizes.named, self._context.sizes.shape(weight))
        sizes: dict[str, object] = {f"size_{axis}": size for axis, size in enumerate(shape)}
        arguments = (sizes or {"size": ()}) | {"dtype": TORCH_DTYPES[weight.dtype]}
        # Loading fills it. A model of other sizes must not start from whatever is in memory.
        made = Construction("torch.zeros", arguments, {"dtype": torch.float32})
        return Entry("parameter" if weight.role is Role.PARAMETER else "buffer", name, made)


def _layers_in(module: Module) -> tuple[object, ...]:
    """The ops of a chain that is all layers. One that comes often is made by a function."""
    layers = [(k, each.node.op) for k, each in module.children.items() if isinstance(each, Layer)]
    return tuple(layers) if module.is_chain and len(layers) == len(module.children) else ()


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
