"""What training does with a model's weights, and carrying over those that a release has trained."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from irimport.api.convert import convert
from irimport.api.extensions import find_target
from irimport.api.load import ModelSource
from irimport.core.graph import CoreModel

if TYPE_CHECKING:
    from irimport.modules import WeightReport

_TARGET = "torch.nn"


def weight_report(source: ModelSource, **options: Any) -> WeightReport:
    """Which weights of a model's PyTorch tree are tied, frozen, or folded by its exporter.

    `options` are those of `convert`, but for the target.
    """
    return report_on(convert(source, _TARGET, **options))


def report_on(converted: CoreModel) -> WeightReport:
    """The same, for a model that is converted for the tree."""
    target: Any = find_target(_TARGET)
    report: WeightReport = target.report(converted)
    return report


def upgrade(
    source: ModelSource, state_dict: Mapping[str, Any] | str | os.PathLike[str], **options: Any
) -> CoreModel:
    """A converted model with the weights that an earlier release saved from its PyTorch tree.

    Args:
        source: What `load` takes, or a loaded or converted model.
        state_dict: The tensors, or a file of `torch.save` or of safetensors that holds them.
        **options: Those of `convert` that the tree was built with, but for the target.

    Raises:
        InputError: If the keys or the shapes are not those of that tree.
    """
    converted = convert(source, _TARGET, **options)
    from irimport.formats.pytorch.weights_file import read_weights
    from irimport.targets.torch.checkpoints.upgrade import with_released_state

    state = state_dict if isinstance(state_dict, Mapping) else read_weights(state_dict)
    return with_released_state(converted, state)
