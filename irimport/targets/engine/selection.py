"""Choosing, among an engine's ops, the one for a node; and putting it in the node's place."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs

from irimport import ops
from irimport.core.constancy import follows_from_weights
from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.scratch import scratch_builder
from irimport.ir import DType, TensorType
from irimport.ir.errors import OperandError, RuleError, UnsupportedError
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.rewrite.expressions import Expression, call, var
from irimport.passes.rewrite.pattern import Pattern
from irimport.targets.engine.definitions import Definition
from irimport.targets.engine.forms import Call, Form, Input
from irimport.targets.engine.matching import Fit, fits
from irimport.targets.engine.spellings import RESPELT_FROM


@attrs.frozen
class Choice:
    """Nodes that belong to no graph, of which the last is of the engine's op.

    The others prepare its operands. `cost` orders choices: by the nodes that they add at run time,
    less the transposes that they absorb, and then by the weights that they rearrange.
    """

    nodes: Sequence[CoreNode]
    covered: frozenset[CoreNode]
    cost: tuple[int, int]

    def emit(self, new: Rebuilder | None = None) -> Sequence[Value]:
        """Emit the nodes, on the values that `new` has for their operands."""
        made: dict[Value | None, Value | None] = {}
        for node in self.nodes:
            operands = new.operands(node) if new else node.inputs
            operands = list(map(made.get, node.inputs, operands))
            results = node.op(*operands, **(new.params(node) if new else node.params))
            results = results if node.op.signature.returns_tuple else (results,)
            made.update(zip(node.outputs, results, strict=True))
        return results  # type: ignore[no-any-return]


class Selector:
    """Knows the forms of every op. The arguments are those of `Engine`."""

    def __init__(
        self,
        definitions: Iterable[Definition],
        dtypes: Collection[DType] | None,
        core_ops: Collection[AnyOp],
    ) -> None:
        self._has_transpose = ops.transpose in core_ops
        self.forms = [(each, form) for each in definitions for form in each.forms]
        self._dtypes = dtypes
        self._by_root: dict[AnyOp, list[tuple[Definition, Form]]] = {}
        for definition, form in self.forms:
            roots = () if form.is_fused else (form.root.op, *RESPELT_FROM.get(form.root.op, ()))
            for op in roots:
                self._by_root.setdefault(op, []).append((definition, form))

    def forms_for(self, op: AnyOp) -> Sequence[tuple[Definition, Form]]:
        """The forms that may cover a node of `op` by itself."""
        return self._by_root.get(op, ())

    def choices(self, node: CoreNode) -> Iterator[Choice]:
        """Each op that can take the place of `node` alone, in the order of the file."""
        for definition, form in self.forms_for(node.op):
            found = self._tried(definition, form, node)
            yield from (each for each in found if isinstance(each, Choice))

    def objections(self, node: CoreNode) -> list[str]:
        """For each op that comes close to `node`, the first thing that it needs."""
        needs: dict[str, str] = {}
        for definition, form in self.forms_for(node.op):
            for found in self._tried(definition, form, node):
                if isinstance(found, str):
                    needs.setdefault(definition.op.name, found)
        return [f"{name} needs {need}" for name, need in needs.items()]

    def foreign_dtype(self, node: CoreNode) -> DType | None:
        """An element type in `node` that the engine lacks, if there is one."""
        types = (value.type for value in (*node.inputs, *node.outputs) if value is not None)
        dtypes = (each.dtype for each in types if isinstance(each, TensorType))
        return next((d for d in dtypes if self._dtypes is not None and d not in self._dtypes), None)

    def select(self, graph: CoreGraph) -> CoreGraph:
        """`graph` with an engine's op for each node that has one. Their operands may need more."""

        def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
            best = min(self.choices(node), key=lambda choice: choice.cost, default=None)
            return best.emit(new) if best else None

        return remove_dead_code(rebuild(graph, visit))

    def patterns(self) -> list[Pattern]:
        """A pattern for each form that covers several nodes."""
        return [self._pattern(*each) for each in self.forms if each[1].is_fused]

    def _pattern(self, definition: Definition, form: Form) -> Pattern:
        def replace(**results: Value) -> Value | None:
            root = results["0"]
            if root.producer is None or follows_from_weights(root):
                return None
            matched = {value.producer for value in results.values()}
            found = self._tried(definition, form, root.producer)
            choices = (c for c in found if isinstance(c, Choice) and c.covered == matched)
            best = min(choices, key=lambda choice: choice.cost, default=None)
            return best.emit()[0] if best else None

        replace.__name__ = definition.op.name
        outline = _outline(form.root, map(str, itertools.count()))
        return Pattern(outline, replace, False, sorted(outline.names - {""}))

    def _tried(self, definition: Definition, form: Form, node: CoreNode) -> list[Choice | str]:
        with scratch_builder().active() as builder:
            try:
                return [
                    fit
                    if isinstance(fit, str)
                    else self._choice(definition, fit, node, builder.nodes)
                    for fit in fits(definition, form, node)
                ]
            except (OperandError, UnsupportedError) as error:
                return [f"other operands: {error}"]
            except RuleError as error:
                raise RuleError(f"op {definition.op.full_name}: {error}") from error

    def _choice(
        self, definition: Definition, fit: Fit, node: CoreNode, drafted: list[CoreNode]
    ) -> Choice | str:
        try:
            definition.op(*fit.operands, **fit.params)
        except (OperandError, UnsupportedError) as error:
            return f"other operands: {error}"
        chosen = drafted[-1]
        if len(chosen.outputs) != len(node.outputs) or not all(
            map(_is_alike, chosen.outputs, node.outputs)
        ):
            return "a result of another type"
        if dtype := self.foreign_dtype(chosen):
            return f"{dtype} to be among the dtypes"
        before = _behind(chosen, drafted)
        running = [each for each in before if not follows_from_weights(each.outputs[0])]
        if not all(map(self._is_plain_transpose, running)):
            return "an operand transposed, and no op does that"
        read = {value for each in (*before, chosen) for value in each.inputs}
        feeding = (value for each in fit.covered for value in each.inputs if value)
        absorbed = {
            x for x in feeding if x not in read and x.producer and x.producer.op is ops.transpose
        }
        cost = len(running) - len(absorbed), len(before) - len(running)
        return Choice([*before, chosen], fit.covered, cost)

    def _is_plain_transpose(self, node: CoreNode) -> bool:
        """Whether an op takes this transpose as it is, and does not ask for a further one."""
        return self._has_transpose or any(
            isinstance(found, Choice)
            for definition, form in self.forms_for(node.op)
            if not any(isinstance(term, Input) and term.perm for term in form.terms())
            for found in self._tried(definition, form, node)
        )


def _is_alike(new: Value, old: Value) -> bool:
    """A size that each binds for itself has two names."""
    if old.binds and new.binds:
        return (new.dtype, new.rank) == (old.dtype, old.rank)
    return new.type == old.type


def _behind(last: CoreNode, drafted: Sequence[CoreNode]) -> list[CoreNode]:
    """Those of `drafted` that `last` needs."""
    read, needed = set(last.inputs), []
    for node in reversed(drafted):
        if not read.isdisjoint(node.outputs):
            read.update(node.inputs)
            needed.append(node)
    return needed[::-1]


def _outline(tree: Call, names: Iterator[str]) -> Expression:
    """The ops of a form with any leaves and parameters. Each call's result gets the next name."""
    name = next(names)
    parts = [_outline(each, names) if isinstance(each, Call) else var() for each in tree.operands]
    outline = call(tree.op, *parts, **{key: var() for key in tree.op.signature.parameters})
    for op in RESPELT_FROM.get(tree.op, ()):
        if not any(isinstance(each, Call) for each in tree.operands[len(op.inputs) :]):
            outline |= call(op, *parts[: len(op.inputs)])
    return outline.named(name)
