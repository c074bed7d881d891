"""Turning calls into layers that hold their weights in PyTorch's layouts."""

from __future__ import annotations

import collections
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import torch
from torch import nn

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.targets.torch.tree.forms import Form, Forms, are_apart
from irimport.targets.torch.tree.literals import shortest
from irimport.targets.torch.tree.reading import Recipe
from irimport.targets.torch.tree.recognizing import ACTIVATIONS, LAYERS, Match
from irimport.targets.torch.tree.steps import (
    CodeBlock,
    Member,
    Step,
    Stored,
    Variable,
    mapped,
    variables_in,
)

_STATISTICS = ("running_mean", "running_var")


@attrs.define(eq=False, slots=False, kw_only=True)
class Layer(Member):
    """A submodule whose class exists already.

    Attributes:
        arguments: Those of the class, by name.
        tensors: What it holds, by attribute. Layers that hold the same one are tied.
        names: What the model calls the weights that those are made of.
    """

    class_: type[nn.Module]
    arguments: dict[str, Any]
    tensors: dict[str, Stored] = attrs.Factory(dict)
    names: list[str] = attrs.Factory(list)


def from_start(indices: Any, count: int) -> Any:
    """A negative index counts from the end, which `nn.Embedding` does not allow."""
    return torch.where(indices < 0, indices + count, indices)


def layer_of(step: Step) -> Layer | None:
    """The layer that `step` calls, if it calls one."""
    callee = step.args[0] if step.target is operator.call else None
    return callee if isinstance(callee, Layer) else None


def make_layers(block: CodeBlock) -> None:
    """Let each step that can be the call of a layer be one. The layers have no paths yet."""
    forms, steps = Forms(block), list(block.walk())
    alone = collections.Counter(step.source.scope for step in steps if step.source)
    found: dict[Step, tuple[Match, dict[str, Form]]] = {}
    for step in steps:
        scope = step.source.scope if step.source else ()
        is_item = alone[scope] == 1 and scope and scope[-1].name.rpartition(".")[2].isdigit()
        match = _matched(step, {**LAYERS, **ACTIVATIONS} if is_item else LAYERS)
        if match and _is_fixed(step, match) and (held := _held(match, forms)) is not None:
            found[step] = match, held
    while spoilt := _spoilt(block, found, forms):
        for step in spoilt:
            del found[step]
    made: dict[str, Stored] = {}
    for each in block.blocks():
        calls = []
        for step in each.steps:
            if step in found:
                calls += _as_call(step, found[step][0], _layer(*found[step], made))
            elif isinstance(step.target, Recipe):
                calls += _as_call(step, Match(step.target.class_, step.args), _own(step.target))
            else:
                calls.append(step)
        each.steps = calls


def _matched(step: Step, table: Mapping[Any, Callable[..., Match | None]]) -> Match | None:
    callee = step.target.class_ if isinstance(step.target, Recipe) else step.target
    recognize = table.get(callee) if isinstance(callee, Hashable) else None
    if recognize is None:
        return None
    try:
        inspect.signature(recognize).bind(step, *step.args, **step.kwargs)
    except TypeError:  # Someone's kernel calls the function in another way.
        return None
    return recognize(step, *step.args, **step.kwargs)


def _is_fixed(step: Step, match: Match) -> bool:
    """Whether the call's options are all known now."""
    return len(step.operands()) == len(variables_in([match.inputs, match.tensors, match.implied]))


def _held(match: Match, forms: Forms) -> dict[str, Form] | None:
    held = {}
    for name, variable in match.tensors.items():
        form = forms(variable)
        if form and name == "bias" and "weight" in held and _is_lone_number(variable):
            form = forms(attrs.evolve(variable, role="parameter"))
        if form is None or not (name in (*_STATISTICS, *match.fixed) or form.is_trainable):
            return None
        held[name] = form.turned() if name == "weight" and match.turned else form
    return held


def _is_lone_number(variable: Variable) -> bool:
    """A constant of one element is never taken for a weight, although one channel's bias is one."""
    return isinstance(variable, Stored) and variable.role == "constant" and variable.shape == (1,)


def _spoilt(
    block: CodeBlock, found: Mapping[Step, tuple[Match, dict[str, Form]]], forms: Forms
) -> list[Step]:
    """The steps that cannot be layers, since a weight of theirs would then be held twice."""
    read = [variable for each in block.blocks() for variable in each.outputs]
    claims: dict[Stored, dict[str, Form]] = collections.defaultdict(dict)
    for step in block.walk():
        if step in found:
            match, held = found[step]
            read += variables_in(match.inputs)
            for form in held.values():
                for weight in form.weights:
                    claims[weight][form.key] = form
        elif not (step.results and forms(step.results[0])):
            read += step.operands()
    used = {weight for form in map(forms, read) if form for weight in form.weights}
    twice = {
        weight
        for weight, claimed in claims.items()
        if weight in used or (len(claimed) > 1 and not are_apart(claimed.values()))
    }
    return [
        step
        for step, (_, held) in found.items()
        if any(form.step and not twice.isdisjoint(form.weights) for form in held.values())
    ]


def _layer(match: Match, held: Mapping[str, Form], made: dict[str, Stored]) -> Layer:
    tensors, loaded = {}, {}
    for name, form in held.items():
        if name in _STATISTICS:  # Each layer learns its own.
            stored = Stored(name=name, role="buffer", load=form.tensor)
        else:
            is_fixed = name in match.fixed
            fresh = Stored(name=name, role="buffer" if is_fixed else "parameter", load=form.tensor)
            stored = made.setdefault(form.key, form.stored or fresh)
        stored.load = _kept(stored.load)
        tensors[name], loaded[name] = stored, stored.load()
    arguments = match.arguments({name: tensor.shape for name, tensor in loaded.items()})
    dtype = next((tensor.dtype for tensor in loaded.values()), torch.float32)
    if dtype is not torch.float64:
        arguments = mapped(arguments, shortest)
    arguments |= {"dtype": dtype} if loaded else {}
    names = [weight.name for form in held.values() for weight in form.weights]
    return Layer(path=(), class_=match.class_, arguments=arguments, tensors=tensors, names=names)


def _kept(load: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """`load`, done now. Its tensor is dense, and shares memory with no other."""
    tensor = load()
    is_whole = tensor.untyped_storage().nbytes() == tensor.nbytes and tensor.is_contiguous()
    tensor = tensor if is_whole else tensor.clone(memory_format=torch.contiguous_format)
    return lambda: tensor


def _own(recipe: Recipe) -> Layer:
    bound = inspect.signature(recipe.class_).bind(*recipe.arguments)
    return Layer(path=(), class_=recipe.class_, arguments=dict(bound.arguments))


def _as_call(step: Step, match: Match, layer: Layer) -> list[Step]:
    inputs, before = match.inputs, []
    if layer.class_ is nn.Embedding and _may_be_negative(step.source):
        given, inputs = [*inputs, layer.arguments["num_embeddings"]], [Variable(["indices"])]
        before = [Step(from_start, given, inputs, source=step.source)]
    call = attrs.evolve(step, target=operator.call, args=[layer, *inputs], kwargs={})
    return [*before, call]


def _may_be_negative(lookup: CoreNode | None) -> bool:
    indices = lookup.inputs[-1] if lookup else None
    while indices is not None and (node := indices.producer) and node.op.traits.view:
        indices = node.inputs[0]
    if indices is None or indices.producer is not None:
        return indices is None or indices.producer.op is not ops.iota  # type: ignore[union-attr]
    return indices.constant is None or bool((indices.constant < 0).any())
