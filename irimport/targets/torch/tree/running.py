"""Running generated code as the module that it describes."""

from __future__ import annotations

import hashlib
import inspect
import linecache
import sys
import threading
import traceback
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from irimport.ir.errors import UnsupportedError
from irimport.ir.quoting import quoted
from irimport.targets.torch.calling import Checked
from irimport.targets.torch.tree.source import GeneratedCode

_PACKAGE = "irimport_generated_"
_lock = threading.Lock()


class _Uninitialized(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Spares the time, and the random numbers, that first values for the weights would take."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


class _Model(Checked):
    """What the built model has beyond its generated class."""

    def _parameter_names(self: Any) -> Sequence[str]:
        return list(inspect.signature(self.forward).parameters)

    def _origin_of(self: Any, error: Exception) -> str:
        paths = {id(module): path for path, module in self.named_modules()}
        origin = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            path = paths.get(id(frame.f_locals.get("self")))
            if path is not None and frame.f_globals["__name__"].startswith(_PACKAGE):
                code = linecache.getline(frame.f_code.co_filename, line).strip()
                origin = f"{f'module {quoted(path)}' if path else 'the model'} failed in `{code}`"
        return origin


def instance_of(source: GeneratedCode) -> Any:
    """A module of the class `Model` that holds the tensors of `source`, in eval mode."""
    text = "\n".join([*sorted(source.imports), source.code])
    class_ = _classes(text, source.foreign)["Model"]
    with torch.device("cpu"), _Uninitialized():
        model = class_()
    held = model.state_dict(keep_vars=True)
    for key, tensor in source.tensors.items():
        held[key].data = tensor
    return model.eval()


def restored(text: str, foreign: Mapping[str, Any], name: str) -> Any:
    """A blank module of the class `name` in `text`. Saved modules name this function."""
    class_ = _classes(text, foreign)[name]
    return class_.__new__(class_)


def _classes(text: str, foreign: Mapping[str, Any]) -> Mapping[str, Any]:
    """What `text` defines. It runs once, as a Python module that tracebacks and compilers find."""
    digest = hashlib.sha256(f"{text}{list(map(id, foreign.values()))}".encode()).hexdigest()
    name = _PACKAGE + digest[:24]
    with _lock:
        if name not in sys.modules:
            module, file = types.ModuleType(name), f"<{name}>.py"
            try:
                code = compile(text, file, "exec", dont_inherit=True)
            except (SyntaxError, RecursionError) as error:
                raise UnsupportedError(
                    f"the model is nested too deeply for Python: {error}"
                ) from error
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
            vars(module).update(foreign, __file__=file)
            exec(code, vars(module))
            module.Model = type("Model", (_Model, module.Model), {"__module__": name})  # type: ignore[attr-defined]
            for held in vars(module).values():
                if isinstance(held, type) and held.__module__ == name:
                    _let_pickle(held, (text, foreign, held.__name__))
            sys.modules[name] = module
    return vars(sys.modules[name])


def _let_pickle(class_: Any, arguments: tuple[Any, ...]) -> None:
    """Another process cannot import the class, so a saved module brings the code along."""
    class_.__reduce_ex__ = lambda self, _: (restored, arguments, self.__getstate__())
