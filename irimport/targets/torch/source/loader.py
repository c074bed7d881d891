"""Running generated code as the module that it describes."""

from __future__ import annotations

import inspect
import linecache
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from irimport.ir.quotes import quoted
from irimport.modules.report import active_layers
from irimport.targets.torch.checkpoints.loading import Migrating
from irimport.targets.torch.checks import Checked
from irimport.targets.torch.pickles import reduced
from irimport.targets.torch.source.namespace import LOCK, defined_by, is_generated
from irimport.targets.torch.source.printer import GeneratedCode


class _Uninitialized(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Spares the time, and the random numbers, that first values for the weights would take."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


class _Model(Checked, Migrating):
    """What the built model has beyond its generated class."""

    def _parameter_names(self: Any) -> Sequence[str]:
        return list(inspect.signature(self.forward).parameters)

    def _origin_of(self: Any, error: Exception) -> str:
        paths = {id(module): path for path, module in self.named_modules()}
        origin = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            path = paths.get(id(frame.f_locals.get("self")))
            if path is not None and is_generated(frame.f_globals["__name__"]):
                code = linecache.getline(frame.f_code.co_filename, line).strip()
                origin = f"{f'module {quoted(path)}' if path else 'the model'} failed in `{code}`"
        return origin


def instance_of(code: GeneratedCode) -> Any:
    """A module of the class `Model` that holds the tensors of `code`, in its file's mode."""
    defined = _classes(code.definitions.module(*code.classes), code.definitions.foreign)
    with LOCK, torch.device("cpu"), _Uninitialized():
        defined["load_constant"] = lambda key: code.constants[key].clone()
        try:
            model = defined["Model"]()
        finally:
            del defined["load_constant"]
    held = model.state_dict(keep_vars=True)
    for key, tensor in code.weights.items():
        held[key].data = tensor
    model.eval()
    for path in active_layers(code.tree):
        model.get_submodule(path).train()
    return model


def blank(text: str, foreign: Mapping[str, Any], name: str) -> Any:
    """A module of the class `name` in `text`, which is yet to get its state."""
    class_ = _classes(text, foreign)[name]
    return class_.__new__(class_)


def _classes(text: str, foreign: Mapping[str, Any]) -> dict[str, Any]:
    def finish(defined: dict[str, Any]) -> None:
        home = {"__module__": defined["__name__"]}
        defined["Model"] = type("Model", (_Model, defined["Model"]), home)
        for held in defined.values():
            if isinstance(held, type) and held.__module__ == defined["__name__"]:
                _let_pickle(held, text, foreign)

    return defined_by(text, foreign, finish)


def _let_pickle(class_: Any, text: str, foreign: Mapping[str, Any]) -> None:
    """Another process cannot import the class, so a saved module brings the code along."""
    data = {"text": text, "foreign": foreign, "name": class_.__name__}
    class_.__reduce_ex__ = lambda self, _: reduced("generated", data, self.__getstate__())
