"""An engine as a target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from irimport import ops
from irimport.core.constancy import follows_from_sizes, follows_from_weights
from irimport.core.graph import CoreModel, CoreNode, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import rebuild
from irimport.core.scratch import scratch_builder
from irimport.ir import DType, Expr
from irimport.ir.errors import OperandError, UnsupportedError
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.definition import Pass, with_graph
from irimport.passes.layout import CHANNELS_LAST
from irimport.passes.legalization import legalize, store_refused, stored
from irimport.passes.pipeline import CLEANUP, PassLike, find_passes, simplify
from irimport.rules import RuleSet
from irimport.rules.formulas.evaluation import failing_part
from irimport.rules.formulas.syntax import shown
from irimport.targets.engine.definitions import Definition, names_of
from irimport.targets.engine.selection import Selector
from irimport.targets.engine.spellings import DETOURS
from irimport.targets.numpy import NUMPY
from irimport.targets.target import Target

T = TypeVar("T")

_MAX_ANSWERS = 10_000

_MAX_DETOURS = 3
"""So many may follow one another, as from one axis to two, to no padding, to the other layout."""

_EXPANDING = (ops.dequantize, ops.broadcast, ops.tile)
"""An engine that has one of these gets the small weight, and not the large result."""


def _is_constant(node: CoreNode) -> bool:
    return bool(node.outputs) and follows_from_weights(node.outputs[0])


def _is_size_check(node: CoreNode) -> bool:
    """A check that is known to fail is all that is left of an invalid branch."""
    condition = node.inputs[0] if node.op is ops.check else None
    return condition is not None and condition.known is None and follows_from_sizes(condition)


def _likeness(node: CoreNode) -> Hashable:
    """All that a form can tell about a node by itself, and nothing that keeps its graph alive."""
    facts: list[Any] = [node.op, *node.params.values()]
    for x in filter(None, node.inputs):
        shape = getattr(x.type, "shape", None) or ()
        facts += [x.type, *((dim.low, dim.high) for dim in shape if isinstance(dim, Expr))]
        facts.append(None if x.known is None else x.known.tobytes())
        facts.append(None if x.symbolic is None else tuple(x.symbolic.flat))
        maker = x.producer
        facts.append(maker.params["perm"] if maker and maker.op is ops.transpose else None)
        facts.append(follows_from_weights(x))
    return (*facts, *(x and node.inputs.index(x) for x in node.inputs))


class Engine(Target):
    """A target whose ops are defined by what they compute.

    While a model is lowered, a core op counts as accepted if one of the engine's can take its
    place. That happens last, so that what decomposing makes is still cleaned up as core ops. Only
    an op that covers several nodes is put in at once, by a pattern.

    Args:
        name: What messages call it, and the domain of its ops.
        definitions: Its ops. Of those that do equally well, the first is chosen.
        core_ops: The core ops that it takes as they are.
        dtypes: The element types that it has, or None for all.
        rules: As for any target.
        passes: As for any target.
        check_sizes: Whether a model's checks on its sizes stay. If not, its caller must heed them.
    """

    def __init__(
        self,
        name: str,
        definitions: Sequence[Definition],
        *,
        core_ops: Collection[AnyOp] = (),
        dtypes: Collection[DType] | None = None,
        rules: RuleSet | None = None,
        passes: Iterable[PassLike] = (),
        check_sizes: bool = True,
    ) -> None:
        self._check_sizes = check_sizes
        self.definitions = {each.op: each for each in definitions}
        self._selector = Selector(definitions, dtypes, core_ops)
        self._dtypes = dtypes
        self._answers: dict[Hashable, Any] = {}
        called = {call.op for _, form in self._selector.forms for call in form.root.walk()}
        self._expanding = {*called, *core_ops}.intersection(_EXPANDING)
        passes = find_passes(passes, {})
        if self._has_only_channels_last() and CHANNELS_LAST.name not in (p.name for p in passes):
            passes.append(CHANNELS_LAST)
        passes.append(Pass("store_constants", self._with_constants_stored))
        super().__init__(name, rules=rules, patterns=self._selector.patterns(), passes=passes)
        self.declare(*core_ops, *self.definitions)

    def _has_only_channels_last(self) -> bool:
        calls = (call for _, form in self._selector.forms for call in form.root.walk())
        flags = [call.params.get("channels_last") for call in calls if call.op is ops.conv]
        return bool(flags) and all(flag and shown(flag).lower() == "true" for flag in flags)

    def takes(self, op: AnyOp) -> bool:
        """Whether the engine takes at least some nodes of `op` by themselves."""
        return op.full_name in self.ops or bool(self._selector.forms_for(op))

    def conditions(self, op: AnyOp) -> list[str]:
        """For each op of the engine that stands for `op`, which nodes it does so for."""
        common = [f"in {' or '.join(map(str, self._dtypes))}"] if self._dtypes else []
        if op.full_name in self.ops:
            when = self.definitions[op].when if op in self.definitions else None
            text = ", ".join([*super().conditions(op), *([str(when)] if when else []), *common])
            return [text] if text else []
        texts = []
        for definition, form in self._selector.forms_for(op):
            other = [] if form.root.op is op else [f"written as {form.root.op.name}"]
            if not (parts := [*other, *definition.conditions(form), *common]):
                return []
            texts.append(f"{definition.op.name}: {', '.join(parts)}")
        return list(dict.fromkeys(texts))

    def accepts(self, node: CoreNode) -> bool:
        """Whether `node` is of one of the engine's ops, or will become one."""
        if self._is_listed(node):
            return not self._own_objections(node)
        return self._remembered("accepts", node, lambda: any(self._selector.choices(node)))

    def _remembered(self, question: str, node: CoreNode, answer: Callable[[], T]) -> T:
        """The legalizer asks many times, and a model repeats a few layers."""
        if not (self._selector.forms_for(node.op) or any(node.op in each for each, _ in DETOURS)):
            return answer()
        if len(self._answers) > _MAX_ANSWERS:
            self._answers = {}
        answers, key = self._answers, (question, _likeness(node))
        if key not in answers:
            answers[key] = answer()
        return answers[key]  # type: ignore[no-any-return]

    def objections(self, node: CoreNode) -> list[str]:
        """What the ops that come closest to `node` need."""
        if self._is_listed(node):
            return self._own_objections(node)
        if _is_size_check(node) and not self.takes(node.op):
            return ["it is on sizes: pin them, or say `check_sizes = false`"]
        return self._selector.objections(node)

    def _is_listed(self, node: CoreNode) -> bool:
        """An op of the same name from another reading of the file may mean something else."""
        return self.ops.get(node.op.full_name) is node.op and super().accepts(node)

    def _own_objections(self, node: CoreNode) -> list[str]:
        if dtype := self._selector.foreign_dtype(node):
            return [f"{dtype} is not among the dtypes"]
        definition = self.definitions.get(node.op)
        if definition is None or definition.when is None:
            return []
        names = names_of(node.op.signature, node.inputs, node.params)
        unmet = failing_part(definition.when.tree, names)
        return [f"it needs {unmet}"] if unmet else []

    def lowering(self, node: CoreNode) -> Callable[..., Any] | None:
        """The shortest detour that leads to the engine's ops, if there is one."""
        depths = () if _is_constant(node) else range(1, _MAX_DETOURS + 1)
        found = (self._detour(node, depth) for depth in depths)
        shortest = functools.partial(next, filter(None, found), None)
        return super().lowering(node) or self._remembered("lowering", node, shortest)

    def _detour(self, node: CoreNode, depth: int) -> Callable[..., Any] | None:
        for function in (each for taken, each in DETOURS if depth and node.op in taken):
            try:
                with scratch_builder().active() as builder:
                    function(node.op, *node.inputs, **node.params)
            except (OperandError, UnsupportedError):
                continue
            running = (each for each in builder.nodes if not _is_constant(each))
            if all(self.accepts(each) or self._detour(each, depth - 1) for each in running):
                return functools.partial(function, node.op)
        return None

    def finish(self, model: CoreModel) -> CoreModel:
        """`model` in the engine's own ops. Further rounds take the transposes that those need."""
        model = store_refused(self._with_constants_stored(model), self)
        model = with_graph(model, self._selector.select(model.graph))
        if not all(map(self._is_listed, all_nodes(model.graph))):
            model = simplify(model, CLEANUP)  # Ops that share a weight share its transpose too.
            model = store_refused(self._with_constants_stored(model), self)
        while any(any(self._selector.choices(node)) for node in all_nodes(model.graph)):
            model = with_graph(model, self._selector.select(model.graph))
        return model

    def _with_constants_stored(self, model: CoreModel) -> CoreModel:
        """An engine trains nothing, so all that follows from weights is worked out ahead."""
        if not self._check_sizes and any(map(_is_size_check, all_nodes(model.graph))):
            unchecked = rebuild(model.graph, lambda node, _: () if _is_size_check(node) else None)
            model = with_graph(model, remove_dead_code(unchecked))
        nodes = all_nodes(model.graph)
        spared = {node for node in nodes if node.op in self._expanding}
        return with_graph(model, stored(model.graph, nodes, spared))

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """A simulation on NumPy, in which each op does what its definition says."""
        return NUMPY.build(legalize(model, NUMPY, ()))
