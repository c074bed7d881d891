"""What `inspect` tells of a model's parameters, arithmetic and memory."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import attrs
from rich.filesize import decimal

from irimport import api
from irimport.api import queries
from irimport.api.extensions import Rules
from irimport.cli.terminal import show, show_table
from irimport.core.graph import CoreModel
from irimport.ir import Dim, Expr, IRModel, TensorType
from irimport.ir.errors import InputError, IRImportError
from irimport.surgery.costs import Cost

_MAX_ROWS = 24
"""By default, modules are listed to the deepest level that has no more than these."""

_MAX_FORMULA = 80


@attrs.frozen
class Costs:
    """The cost of each module, which is none if the model cannot be converted; and a remark."""

    modules: Mapping[str, Cost]
    remark: str = ""

    def as_json(self) -> dict[str, Any]:
        """The keys that `inspect --json` has for it."""
        rows = {path: _as_json(cost) for path, cost in self.modules.items()}
        total = rows.pop("", dict.fromkeys(attrs.fields_dict(Cost)))
        return total | {"modules": rows}

    def show(self, depth: int | None) -> None:
        """Print a table down to `depth`."""
        levels, parents = {}, [""]
        for path, cost in sorted(self.modules.items(), key=lambda item: self._place(item[0])):
            while parents[-1] and not path.startswith(f"{parents[-1]}."):
                parents.pop()
            if path and (cost.parameters or cost.multiply_adds != 0):
                levels[path] = len(parents)
                parents.append(path)
        if depth is None:
            depth = max((sorted(levels.values())[_MAX_ROWS:] or [len(levels) + 1])[0] - 1, 0)
        paths = ["", *(path for path, level in levels.items() if level <= depth)]
        if self.modules:
            rows = [(path or "(total)", *_as_text(self.modules[path])) for path in paths]
            show_table(["Module", "Parameters", "Multiply-adds", "Peak memory"], rows)
        hidden = len(levels) + 1 - len(paths)
        more = f"{hidden} deeper modules are left out: give --depth {depth + 1}." if hidden else ""
        if remark := " ".join(filter(None, [self.remark, more])):
            show(remark)

    def _place(self, path: str) -> list[int]:
        """What sorts each module after its parent, and otherwise in running order."""
        parts = path.split(".")
        parents = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return [self._order[each] for each in parents if each in self._order]

    _order: Mapping[str, int] = attrs.field(init=False)

    @_order.default
    def _numbered(self) -> Mapping[str, int]:
        return {path: index for index, path in enumerate(self.modules)}


def counted(model: IRModel, rules: Rules, pins: Mapping[str, Any]) -> Costs:
    """The costs at the sizes that `pins` give, and with a batch of 1 where that is left open."""
    try:
        converted = api.convert(model, rules=rules, **pins)
    except IRImportError as error:
        if isinstance(error, InputError) and any(pins.values()):
            raise
        return Costs({}, "Nothing is counted, as the model cannot be converted: `check` tells why.")
    remarks = []
    if shapes := _single_items(converted):
        with contextlib.suppress(IRImportError):
            converted = api.convert(converted, shapes=shapes)
            remarks.append("Counted with a batch of 1.")
    costs = queries.costs(converted)
    if costs[""].peak_bytes is None:
        remarks.append("Some sizes are open: --dim and --shape fix those of the inputs.")
    return Costs(costs, " ".join(remarks))


def _single_items(model: CoreModel) -> dict[str, list[int | None]]:
    shapes = {v.name: v.type.shape for v in model.graph.inputs if isinstance(v.type, TensorType)}
    return {
        name: [1, *[None] * (len(shape) - 1)]
        for name, shape in shapes.items()
        if shape and isinstance(shape[0], Expr)
    }


def _as_json(cost: Cost) -> dict[str, Any]:
    numbers = attrs.asdict(cost, recurse=False)
    return {key: str(n) if isinstance(n, Expr) else n for key, n in numbers.items()}


def _as_text(cost: Cost) -> tuple[str, str, str]:
    peak = "?" if cost.peak_bytes is None else decimal(cost.peak_bytes)
    return _count(cost.parameters), _count(cost.multiply_adds), peak


def _count(number: Dim | None) -> str:
    if isinstance(number, int):
        return f"{number:,}"
    return "?" if number is None or len(str(number)) > _MAX_FORMULA else str(number)
