"""Turning calls that write in place into calls that return new values.

A write gives its target a new value, and each tensor that the target is a view of one too. Other
views of the same memory are taken again when they are next read.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Mapping

import attrs

from irimport.formats.pt2 import views
from irimport.formats.pt2.overloads import functional_form, with_tensor_operands
from irimport.formats.pt2.program import Body, Call, Variable
from irimport.ir.errors import LimitError
from irimport.ir.quotes import quoted

MAX_ADDED_VALUES = 250_000
MAX_VIEW_DEPTH = 100
"""Of how many views in a row a tensor may be one, if their memory is written to."""

_GIVES_BOOL = re.compile(r"aten::(eq|ne|lt|le|gt|ge|logical_\w+|less\w*|greater\w*|not_equal)\b")
_KEEPS_STATISTICS = {
    "aten::batch_norm": "training",
    "aten::native_batch_norm": "training",
    "aten::_native_batch_norm_legit": "training",
    "aten::_batch_norm_with_update": None,
    "aten::instance_norm": "use_input_stats",
}
"""Operators that update running statistics, with the argument that tells whether they do."""


@attrs.frozen
class _View:
    """That a variable is result `index` of `call` on `parent`, in the memory of `root`."""

    call: Call
    index: int
    parent: Variable
    root: Variable
    depth: int


def functional(
    body: Body, overlapping: Collection[Variable] = ()
) -> tuple[Body, Mapping[Variable, Variable]]:
    """`body` without writes, and the last value of each stored tensor that it writes to."""
    state = _Functionalizer()
    for call in views.without_sign_checks(body):
        state.call(call)
    outputs = [state.read(each) for each in body.outputs]
    made = {result for call in body.calls for result in call.results}
    written = {root: state.read(root) for root in state.writers if root not in made}
    for root, last in list(written.items()):
        if root in overlapping:
            reason = f"it writes to {quoted(root.name)}, which overlaps another stored tensor"
        elif root in body.inputs and written.pop(root) and last not in outputs:
            reason = (
                f"it writes to the input {quoted(root.name)}, which a converted model cannot do. "
                "Clone that input first, or return it too"
            )
        else:
            continue
        state.calls.append(attrs.evolve(state.writers[root], results=()).refused(reason))
    return Body(body.inputs, state.calls, outputs), written


class _Functionalizer:
    """Collects the new `calls`. `writers` has the first call that writes to each root."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.writers: dict[Variable, Call] = {}
        self._same: dict[Variable, Variable] = {}  # An in-place call returns its target.
        self._views: dict[Variable, _View] = {}
        self._current: dict[Variable, Variable] = {}
        self._writes: collections.Counter[Variable] = collections.Counter()
        self._seen: dict[Variable, int] = {}  # The writes that a view's current value has.
        self._doubts: dict[Variable, Call] = {}  # Memory that this call may or may not share.
        self._added = 0

    def call(self, call: Call) -> None:
        call = call.reading(lambda each: self._same.get(each, each))
        bodies = {k: functional(v)[0] for k, v in call.arguments.items() if isinstance(v, Body)}
        call = attrs.evolve(call, arguments={**call.arguments, **bodies}) if bodies else call
        call, targets = functional_form(call) or (call, [])
        call = views.with_layout_checked(call)
        sources = views.viewed(call)
        if targets and not sources:
            self._in_place(call, targets)
        elif _updates_statistics(call):
            self._batch_norm(call)
        else:  # That includes `squeeze_` and the like, which write to no element.
            self._emit(new := call.reading(self.read))
            self._note_views(call, new, sources)

    def _emit(self, call: Call) -> None:
        self.calls += with_tensor_operands(call)

    def _spend(self, count: int) -> None:
        self._added += count
        if self._added > MAX_ADDED_VALUES:
            raise LimitError(f"writes through views add more than {MAX_ADDED_VALUES:,} values")

    def _root(self, variable: Variable) -> Variable:
        return self._views[variable].root if variable in self._views else variable

    def _note_views(self, call: Call, new: Call, sources: list[Variable | None]) -> None:
        for index, (result, parent) in enumerate(zip(call.results, sources, strict=False)):
            if result and parent:
                depth = self._views[parent].depth + 1 if parent in self._views else 1
                self._views[result] = _View(call, index, parent, root := self._root(parent), depth)
                self._seen[result] = self._writes[root]
        if not views.is_decidable(call):
            ends = [*call.variables(), *filter(None, call.results)]
            self._doubts |= {self._root(each): new for each in ends}

    def read(self, variable: Variable) -> Variable:
        """What `variable` holds now."""
        variable = self._same.get(variable, variable)
        view = self._views.get(variable)
        if view and self._seen[variable] != self._writes[view.root]:
            _check_depth(view)
            results = [each and attrs.evolve(each) for each in view.call.results]
            self._spend(len(results))
            self._emit(attrs.evolve(view.call.reading(self.read), results=results))
            for old, new in zip(view.call.results, results, strict=True):
                if old and new and old in self._views:
                    self._current[old], self._seen[old] = new, self._writes[self._root(old)]
        return self._current.get(variable, variable)

    def _in_place(self, call: Call, targets: list[Variable]) -> None:
        """The result has the type of the target, whatever the operands are promoted to."""
        dtypes = {each.dtype for each in (*call.variables(), *targets) if not each.is_number}
        needs_cast = len(dtypes) > 1 or bool(_GIVES_BOOL.match(call.operator))
        declared = [each or target for each, target in zip(call.results, targets, strict=False)]
        declared += targets[len(declared) :]
        results = [Variable(call.name) if needs_cast else attrs.evolve(v) for v in declared]
        self._emit(attrs.evolve(call.reading(self.read), results=results))
        for target, like, result in zip(targets, declared, results, strict=True):
            if needs_cast:
                cast = call.helper("aten::_to_copy", like, self=result, dtype=target.dtype)
                self._emit(cast)
                result = cast.result
            self._write(call, target, result)
            self._same[like] = target

    def _batch_norm(self, call: Call) -> None:
        if call.operator == "aten::instance_norm":
            reason = "instance normalization updates its running statistics. Call eval() first"
            self.calls.append(call.refused(reason))
            return
        kept = [call.arguments[name] for name in ("running_mean", "running_var")]
        updated = [attrs.evolve(each) for each in kept]
        arguments = {k: v for k, v in call.arguments.items() if k != "cudnn_enabled"}
        results = [*[*call.results, None, None][:3], *updated]
        operator = "aten::_native_batch_norm_legit_functional"
        new = Call(operator, arguments | {"training": True}, results, call.name, call.scope)
        self._emit(new.reading(self.read))
        for reserve in filter(None, call.results[3:]):
            empty = {"size": [0], "dtype": reserve.dtype}
            self._emit(
                attrs.evolve(call, operator="aten::zeros", arguments=empty, results=[reserve])
            )
        for target, value in zip(kept, updated, strict=True):
            self._write(call, target, value)

    def _write(self, call: Call, target: Variable, value: Variable) -> None:
        root, values = self._root(target), {target: value}
        if doubt := self._doubts.pop(root, None):
            reason = f"the file does not tell whether {quoted(doubt.name)} sees this write"
            self.calls.append(attrs.evolve(call, results=()).refused(reason))
        while view := self._views.get(target):
            _check_depth(view)
            self._spend(len(view.call.results))
            whole, taken = self.read(view.parent), view.call.reading(self.read)
            taken = attrs.evolve(taken, scope=call.scope)
            self.calls += views.writing_back(taken, view.index, whole, value)
            target, value = view.parent, self.calls[-1].result
            values[target] = value
        self.writers.setdefault(root, call)
        self._writes[root] += 1
        self._current |= values
        self._seen |= dict.fromkeys(values, self._writes[root])


def _check_depth(view: _View) -> None:
    if view.depth > MAX_VIEW_DEPTH:
        raise LimitError(f"a write reaches through more than {MAX_VIEW_DEPTH} views")


def _updates_statistics(call: Call) -> bool:
    if call.operator not in _KEEPS_STATISTICS:
        return False
    flag = _KEEPS_STATISTICS[call.operator]
    kept = (call.arguments.get(name) for name in ("running_mean", "running_var"))
    return all(isinstance(each, Variable) for each in kept) and bool(
        call.arguments.get(flag or "", 1)
    )
