"""What became of a model's weights in its module tree, where that is not the plain case."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

import attrs

from irimport.ir import Role
from irimport.ir.quotes import quoted
from irimport.modules.modes import ACTIVE
from irimport.modules.tree import Layer, ModuleTree

_MAX_SHOWN = 8


@attrs.frozen
class WeightReport:
    """Weights are named by their keys in the `state_dict`. `str` gives a summary.

    Attributes:
        roles: The role of each key.
        tied: Each group of keys that share one tensor.
        frozen: The keys that training leaves alone: buffers and frozen parameters.
        constants: What the file calls the tensors that are part of the code, and have no key.
        folded: The keys whose tensors the exporter has computed. The original has no such tensor.
        training: The layers that come in training mode, since the file was exported so.
    """

    roles: Mapping[str, Role] = attrs.field(repr=False)
    tied: Sequence[Sequence[str]]
    frozen: Sequence[str]
    constants: Sequence[str]
    folded: Sequence[str]
    training: Sequence[str]

    def __str__(self) -> str:
        sections = {
            "Tied": _summary(" = ".join(keys) for keys in self.tied),
            "Frozen": _summary(self.frozen),
            "Constant, and not in the state_dict": _summary(map(quoted, self.constants)),
            "Folded by the exporter, so not as in the original": _summary(self.folded),
            "In training mode until eval()": _summary(self.training),
        }
        return "\n".join(
            "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        )


def _summary(names: Iterable[str]) -> list[str]:
    """Names that differ only in their numbers are one glob."""
    groups = collections.defaultdict(list)
    for name in names:
        groups[re.sub(r"(?<=[._])\d+(?![A-Za-z0-9])", "*", name)].append(name)
    lines = [f"{glob} ({len(each)})" if each[1:] else each[0] for glob, each in groups.items()]
    rest = sum(map(len, list(groups.values())[_MAX_SHOWN:]))
    return lines[:_MAX_SHOWN] + [f"and {rest} more"] * bool(rest)


def report_of(tree: ModuleTree) -> WeightReport:
    """The report on a module tree."""
    keys = {w: [".".join(path) for path in paths] for w, paths in tree.paths.items()}
    weights = {key: weight for weight, each in keys.items() for key in each}
    return WeightReport(
        {key: weight.role for key, weight in weights.items() if weight.role},
        [each for each in keys.values() if each[1:]],
        [key for key, w in weights.items() if w.role is not Role.PARAMETER or w.provenance.frozen],
        [v.name for v in tree.graph.initializers if v.is_weight and not v.in_checkpoint],
        [key for key, weight in weights.items() if weight.provenance.folding],
        active_layers(tree),
    )


def active_layers(tree: ModuleTree) -> list[str]:
    """The paths of the layers that come in training mode."""
    layers = (each for each in tree.modules.values() if isinstance(each, Layer))
    return [".".join(layer.path) for layer in layers if layer.node.op in ACTIVE]
