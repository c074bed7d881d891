"""A pass: a named function from a converted model to a converted model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from irimport.core import rebuild as copying
from irimport.core.graph import CORE, CoreGraph, CoreModel, CoreNode
from irimport.ir import Model, Type
from irimport.ir.errors import InputError, IRImportError, OperandError, RuleError
from irimport.ir.quotes import quoted
from irimport.options import checked_options
from irimport.passes.rewrite.pattern import Pattern
from irimport.passes.rewrite.precedence import apply_patterns
from irimport.plugins import Named


@attrs.frozen(eq=False)
class Pass(Named):
    """A transformation. `function` leaves its model as it is, and returns that or a new one.

    Its keyword-only parameters are the options of the pass. `needs` is what it works on, for the
    message that it has found nothing to do. None is for a pass that no user has asked for.
    """

    name: str
    function: Callable[..., CoreModel] = attrs.field(repr=False)
    options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    needs: str | None = attrs.field(default="", kw_only=True, repr=False)

    def with_options(self, /, **options: Any) -> Pass:
        """The pass with these options. Text is read as the parameter's annotation says."""
        kinds = [formal.kind for formal in inspect.signature(self.function).parameters.values()]
        is_open = inspect.Parameter.VAR_KEYWORD in kinds
        given = checked_options(
            options, f"pass {quoted(self.name)}", self.function, is_open=is_open
        )
        return attrs.evolve(self, options={**self.options, **given})

    @classmethod
    def from_patterns(cls, name: str, patterns: Iterable[Pattern]) -> Pass:
        """A pass that applies `patterns`. Where matches overlap, the one of more nodes wins."""
        listed = tuple(patterns)
        return cls(name, lambda model: with_graph(model, apply_patterns(model.graph, listed)))

    @classmethod
    def from_visitor(cls, visit: copying.Visitor) -> Pass:
        """A decorator: a pass of the function's name, which calls `rebuild` with it."""

        def function(model: CoreModel) -> CoreModel:
            has_changed = False

            def watched(node: CoreNode, new: copying.Rebuilder) -> Any:
                nonlocal has_changed
                results = visit(node, new)
                has_changed |= results is not None
                return results

            rebuilt = rebuild(model, watched)
            return rebuilt if has_changed else model

        return cls(visit.__name__, function)

    def __call__(self, model: CoreModel) -> CoreModel:
        """The transformed model."""
        _check_converted(model)
        try:
            result = self.function(model, **self.options)
        except (OperandError, RuleError) as error:
            raise type(error)(f"pass {quoted(self.name)}: {error}") from error
        except (IRImportError, MemoryError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise RuleError(f"pass {quoted(self.name)} failed: {problem}") from error
        if not isinstance(result, Model) or result.format != CORE:
            raise RuleError(
                f"pass {quoted(self.name)} returns a {type(result).__name__}, not a converted model"
            )
        return result


def rebuild(
    model: CoreModel,
    visit: copying.Visitor | None = None,
    *,
    input_types: Mapping[str, Type] | None = None,
) -> CoreModel:
    """A copy of a converted model that shares its weights. Types are inferred anew.

    Args:
        model: The model, which is left as it is.
        visit: Called with each node, those of subgraphs too, and a `Rebuilder`. It emits ops and
            returns what takes the place of the node's results, or None to have the node copied.
        input_types: Other types for inputs, by name.
    """
    _check_converted(model)
    if unknown := set(input_types or ()).difference(value.name for value in model.graph.inputs):
        raise InputError(f"there is no input {quoted(min(unknown))}")
    return with_graph(model, copying.rebuild(model.graph, visit, input_types=input_types))


def unasked(passes: Iterable[Pass]) -> list[Pass]:
    """The same passes, which say nothing when they find nothing to do."""
    return [attrs.evolve(each, needs=None) for each in passes]


def with_graph(model: CoreModel, graph: CoreGraph) -> CoreModel:
    """`model` around `graph`: itself, if that is its own."""
    return model if graph is model.graph else attrs.evolve(model, graph=graph)


def _check_converted(model: object) -> None:
    if getattr(model, "format", None) != CORE:
        raise InputError("a pass works on a converted model: call convert first")
