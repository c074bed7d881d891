"""Weights as a layer takes them: transposed, cut, reordered or cast, once and for all."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence

import attrs
import torch

from irimport.targets.torch.tree.steps import CodeBlock, Step, Stored, Variable, mapped

_REARRANGING = {
    *("t", "permute", "movedim", "reshape", "squeeze", "unsqueeze", "contiguous", "to"),
    *("narrow", "select", "chunk", "split"),
    *(operator.getitem, getattr, torch.cat, torch.zeros_like),
}
_MAX_DEPTH = 16


@attrs.frozen(eq=False)
class Form:
    """What `step` makes of stored tensors; without one, the one tensor `stored`.

    Attributes:
        key: Equal for forms that are made in the same way.
        weights: The tensors of the `state_dict` that it is made of.
    """

    key: str
    weights: Sequence[Stored]
    stored: Stored | None = None
    step: Step | None = None
    index: int | None = None
    depth: int = 0

    def tensor(self, load: Callable[[Stored], torch.Tensor] = lambda x: x.load()) -> torch.Tensor:
        """The elements, if `load` gives those of each stored tensor."""
        if self.step is None:
            assert self.stored is not None
            return load(self.stored)
        target, given = self.step.target, (self.step.args, self.step.kwargs)
        args, kwargs = mapped(given, lambda a: a.tensor(load) if isinstance(a, Form) else a)
        function = getattr(torch.Tensor, target) if isinstance(target, str) else target
        result = function(*args, **kwargs)
        return result if self.index is None else result[self.index]

    def turned(self) -> Form:
        """The transpose of a matrix. It has one key, however the model spells it."""
        if self.step is not None and self.step.target == "t":
            return self.step.args[0]  # type: ignore[no-any-return]
        return Form(f"{self.key}.T", self.weights, step=Step("t", [self], []), depth=self.depth + 1)

    @property
    def is_trainable(self) -> bool:
        """Whether it is made of parameters."""
        return {weight.role for weight in self.weights} == {"parameter"}


class Forms:
    """Knows which variables of a block are forms."""

    def __init__(self, block: CodeBlock) -> None:
        self._forms: dict[Variable, Form] = {}
        for step in block.walk():
            self._add(step)

    def __call__(self, held: object) -> Form | None:
        """The form that `held` is, if it is one."""
        if not isinstance(held, Variable):
            return None
        if held not in self._forms and isinstance(held, Stored):
            weights = [] if held.role == "constant" else [held]
            self._forms[held] = Form(str(id(held)), weights, held)
        elif held not in self._forms and held.formula and held.formula.target is getattr:
            self._add(held.formula)
        return self._forms.get(held)

    def _add(self, step: Step) -> None:
        if not isinstance(step.target, Hashable) or step.target not in _REARRANGING:
            return
        operands = [form for form in map(self, step.operands()) if form is not None]
        depth = 1 + max((form.depth for form in operands), default=_MAX_DEPTH)
        if len(operands) < len(step.operands()) or depth > _MAX_DEPTH:
            return
        if (step.target, step.args[1:]) in (("t", ()), ("permute", ((1, 0),))):
            self._forms[step.results[0]] = operands[0].turned()
            return
        weights = list(dict.fromkeys(weight for form in operands for weight in form.weights))
        if step.target == "to" and not isinstance(step.args[-1], Variable):
            return  # A cast to a type that does not follow the module's.
        args, kwargs = mapped((step.args, step.kwargs), lambda a: self(a) or a)
        made = Step(step.target, args, [], kwargs)
        key = repr(mapped((step.target, args, kwargs), lambda a: getattr(a, "key", a)))
        for position, result in enumerate(step.results):
            index = position if step.unpacks else None
            self._forms[result] = Form(f"{key}{index}", weights, None, made, index, depth)


def are_apart(forms: Collection[Form]) -> bool:
    """Whether no element of a weight is in two of `forms`, as with a layer's two directions."""
    numbers: dict[Stored, torch.Tensor] = {}
    last = 0
    for weight in dict.fromkeys(weight for form in forms for weight in form.weights):
        tensor = weight.load()
        numbers[weight] = torch.arange(last + 1, last + tensor.numel() + 1).view(tensor.shape)
        last += tensor.numel()

    def numbered(stored: Stored) -> torch.Tensor:
        return numbers[stored] if stored in numbers else torch.zeros_like(stored.load())

    taken = torch.cat([form.tensor(numbered).flatten().long() for form in forms])
    return bool((torch.bincount(taken)[1:] <= 1).all())
